"""An SQLite file of another tool, opened read-only."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np

from hiptrace.formats.core.detect import Input
from hiptrace.formats.core.records import Records
from hiptrace.trace.model import Progress

_BATCH_ROWS = 1 << 15
Row = tuple[Any, ...]


class Query(NamedTuple):
    records: Records[Any]
    sql: str
    """It gives the start, the end, the link and the address, and then what is passed to describe."""
    describe: Callable[[Row], Any]


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        connection.text_factory = lambda text: text.decode(errors="replace")
        self.connection = connection
        self.tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}

    def rows(self, table: str, *columns: str) -> list[Row]:
        """None stands for a column that the table lacks. A table that is missing has no rows."""
        if table not in self.tables:
            return []
        return self.connection.execute(f"SELECT {self.columns(table, *columns)} FROM {table}").fetchall()

    def columns(self, table: str, *wanted: str) -> str:
        """A list for a SELECT. Each is the first of its spellings, as in "new|old", that the table has."""
        present = {row[1] for row in self.connection.execute(f"PRAGMA table_info({table})")}
        found = (next((name for name in each.split("|") if name in present), None) for each in wanted)
        return ", ".join(f'{table}."{name}"' if name else "NULL" for name in found)

    def read(self, queries: Sequence[Query], counted_tables: Sequence[str], progress: Progress) -> None:
        counts = (f"SELECT COUNT(*) FROM {table}" for table in counted_tables if table in self.tables)
        done, total = 0, sum(self.connection.execute(sql).fetchone()[0] for sql in counts)
        for records, sql, describe in queries:
            cursor = self.connection.execute(sql)
            while rows := cursor.fetchmany(_BATCH_ROWS):
                records.extend((row[4:] for row in rows), describe, *_numbers([row[:4] for row in rows]).T)
                done += len(rows)
                progress(done / max(done, total))


def _numbers(rows: list[Row]) -> np.ndarray[Any, Any]:
    """A value that is null or no number becomes 0, which stands for an unknown time, link or address."""
    try:
        return np.array(rows, np.int64)
    except (TypeError, ValueError):
        return np.array([[each if isinstance(each, int) else 0 for each in row] for row in rows], np.int64)


@contextmanager
def open_database(source: Input) -> Iterator[Database]:
    with (
        source.unpacked() as path,
        closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection,
    ):
        yield Database(connection)
