"""The tables of `stats --by`, the viewer's breakdown and the Python API. Imports no numpy, for `--help`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from hiptrace.analysis.core import units

GroupingName = Literal[
    "kernel", "call", "copy", "range", "site", "line", "function", "operator", "stream", "process", "shape"
]
ComparedBy = Literal["kernel", "site", "line", "function", "operator"]


@dataclass(frozen=True)
class Column:
    title: str
    field: str
    spell: Callable[[Any], str]

    def text(self, row: Any) -> str:
        return self.spell(getattr(row, self.field))


@dataclass(frozen=True)
class Grouping:
    title: str
    subject: str
    """What a trace must have for the table to have rows."""
    columns: tuple[Column, ...] = ()
    """Those beyond the counts and times that every table has."""
    is_host_time: bool = False
    has_percentiles: bool = True
    has_names: bool = False
    """Its rows are named as slices are, and so can be searched for."""


_SELF = (Column("Self", "self_ns", units.duration),)
GROUPINGS: dict[str, Grouping] = {
    "kernel": Grouping("Kernel", "kernel", has_names=True),
    "call": Grouping("Call", "call", is_host_time=True, has_names=True),
    "copy": Grouping(
        "Copy or fill",
        "copy",
        (
            Column("Bytes", "bytes", lambda size: units.size(size or None)),
            Column("Bandwidth", "bytes_per_s", units.bandwidth),
            Column("Pageable", "pageable_share", units.percent),
        ),
        has_names=True,
    ),
    "range": Grouping(
        "Range",
        "range",
        (Column("Launches", "launches", units.count), Column("On host", "host_ns", units.duration)),
        has_names=True,
    ),
    "site": Grouping("Call site", "GPU work"),
    "line": Grouping("Line", "GPU work", _SELF, has_percentiles=False),
    "function": Grouping("Function", "GPU work", _SELF, has_percentiles=False),
    "operator": Grouping("Operator", "GPU work", _SELF, has_percentiles=False),
    "stream": Grouping("Stream", "GPU work"),
    "process": Grouping("Process", "GPU work"),
    "shape": Grouping(
        "Launch shape",
        "kernel",
        (
            Column("Occupancy", "occupancy", units.percent),
            Column("Limit", "limiter", lambda name: name or ""),
        ),
    ),
}
