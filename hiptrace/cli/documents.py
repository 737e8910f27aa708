"""Writes results to stdout for programs to read."""

from __future__ import annotations

import csv
import sys
from collections.abc import Sequence
from typing import Any

import msgspec

from hiptrace.cli.tables import printable
from hiptrace.formats.tabular.cells import no_formula


def plain(result: object) -> Any:
    """Dataclasses as dictionaries."""
    return msgspec.to_builtins(result)


def write_json(document: object) -> None:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(document), indent=2) + b"\n")


def write_csv(columns: Sequence[str], rows: Sequence[dict[str, Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    return no_formula(printable(value))
