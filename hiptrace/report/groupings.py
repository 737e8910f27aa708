"""The tables of `stats --by`, the viewer's breakdown and the Python API. Imports no numpy, for `--help`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from hiptrace.analysis.core import units

GroupingName = Literal[
    "kernel", "class", "step", "path", "collective", "call", "copy", "range", "site", "line", "function",
    "operator", "stream", "process", "shape",
]  # fmt: skip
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
    has_totals: bool = True
    follows_steps: bool = False
    """It is of all the work, in its order."""
    label: Callable[[Any], str] = lambda row: row.name
    """Tells a row from the others."""


def with_callers(site: str, callers: str) -> str:
    return f"{site} < {callers}" if callers else site


def _step_label(row: Any) -> str:
    return (
        str(row.name) + (f" of {row.process}" if row.process else "") + (", warm-up" if row.warm_up else "")
    )


def _collective_label(row: Any) -> str:
    payload = " ".join(filter(None, [units.size(row.bytes) if row.bytes else "", row.data_type]))
    return (
        str(row.name)
        + (f" of {payload}" if payload else "")
        + (f" on {row.communicator}" if row.communicator else "")
    )


def _path_label(row: Any) -> str:
    return (
        str(row.name)
        + (f" at {row.site}" if row.site else "")
        + (f" in {row.process}" if row.process else "")
    )


_SELF = (Column("Self", "self_ns", units.duration),)
GROUPINGS: dict[str, Grouping] = {
    "kernel": Grouping("Kernel", "kernel", has_names=True),
    "class": Grouping("Class", "kernel"),
    "step": Grouping(
        "Step",
        "step (a range that marks one, or launches that repeat three times)",
        (
            Column("Wall", "wall_ns", units.duration),
            Column("Launches", "launches", units.count),
            Column("Compute", "compute_ns", units.duration),
            Column("Comm", "exposed_communication_ns", units.duration),
            Column("Copies", "copy_ns", units.duration),
            Column("Idle", "idle_ns", units.duration),
            Column("Start", "start_ns", units.duration),
        ),
        has_percentiles=False,
        has_totals=False,
        follows_steps=True,
        label=_step_label,
    ),
    "path": Grouping(
        "Critical path", "timed GPU work", has_percentiles=False, follows_steps=True, label=_path_label
    ),
    "collective": Grouping(
        "Collective",
        "communication",
        (
            Column("Bus", "bus_bytes_per_s", units.bandwidth),
            Column("Exposed", "exposed_ns", units.duration),
            Column("Waiting", "waiting_ns", units.duration),
            Column("Last rank", "last_rank", lambda rank: units.UNKNOWN if rank is None else str(rank)),
        ),
        label=_collective_label,
        has_percentiles=False,
    ),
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
        (
            Column("Launches", "launches", units.count),
            Column("On host", "host_ns", units.duration),
            Column("Wall median", "wall_median_ns", units.duration),
            Column("Wall P99", "wall_p99_ns", units.duration),
        ),
        has_names=True,
    ),
    "site": Grouping("Call site", "GPU work", label=lambda row: with_callers(row.name, row.callers)),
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
        label=lambda row: f"{row.shape} {row.name}",
    ),
}
