"""Reads a CSV table by column name, as rocprofv3 writes it or as a spreadsheet saves it again."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from hiptrace.formats.detect import Input
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.model import Progress

_HEAD_CHARS = 1 << 16
_BLOCK_BYTES = 1 << 22
_HEADER = re.compile(r"(?i)([,;\t|])[ \"']*(start|end)[_ ]timestamp")
_GROUP_MARK = "[,. '\u00a0\u202f\u2019]"
# Every figure is whole, so a mark before three digits groups them. Only 64.000 could be read both ways.
_GROUPED = re.compile(rf"(?!\d+[.,]000$)[1-9]\d{{0,2}}({_GROUP_MARK})\d{{3}}(\1\d{{3}})*")
_DECIMALS = re.compile(r"[.,]00?$")


class Rows:
    """Some rows of a sheet. Column names are in lower case."""

    def __init__(self, path: Path, batch: pa.RecordBatch, lines: NDArray[np.int64]) -> None:
        self._path, self._batch, self._lines = path, batch, lines

    def numbers(self, column: str) -> NDArray[np.int64]:
        texts = self._batch[column]
        try:
            return np.asarray(np.from_dlpack(texts.cast(pa.int64())), np.int64)
        except pa.ArrowInvalid:
            return np.array(
                [self._number(column, row, text) for row, text in enumerate(texts.to_pylist())], np.int64
            )

    def examples(self, columns: list[str], flags: NDArray[np.bool_]) -> Iterator[Row]:
        """For each row, the first one that has the same in these columns, and the same flag."""
        joined = pc.binary_join_element_wise(*(self._batch[column] for column in columns), "\0")
        keys = np.from_dlpack(joined.dictionary_encode().indices) * 2 + flags
        _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        return map([Row(self, row) for row in firsts.tolist()].__getitem__, which.tolist())

    def text(self, column: str, row: int) -> str:
        return str(self._batch[column][row].as_py()).strip() if column in self._batch.schema.names else ""

    def number(self, column: str, row: int) -> int:
        return self._number(column, row, self.text(column, row) or "0")

    def _number(self, column: str, row: int, text: str) -> int:
        digits = _DECIMALS.sub("", text.strip().lstrip("'"))
        digits = re.sub(_GROUP_MARK, "", digits) if _GROUPED.fullmatch(digits) else digits
        if digits.isdecimal():
            return int(digits)
        is_rounded = re.fullmatch(r"(?i)[\d.,]+e\+?\d+", digits)
        cause = "which a spreadsheet has rounded" if is_rounded else "not a plain whole number"
        raise HiptraceError(
            f"{self._path}, line {self._lines[row]}: {column.title()} is {text!r}, {cause}. "
            "Use the file as rocprofv3 wrote it, or import that into the spreadsheet with columns as text."
        )


class Row:
    """A column that is absent or blank is "" or 0."""

    def __init__(self, rows: Rows, index: int) -> None:
        self._rows, self._index = rows, index

    def text(self, column: str) -> str:
        return self._rows.text(column, self._index)

    def number(self, column: str) -> int:
        return self._rows.number(column, self._index)


class Sheet:
    def __init__(self, source: Input) -> None:
        self.source = source
        with source.open_text() as (file, _):
            lines = re.split(r"\r\n?|\n", file.read(_HEAD_CHARS))
        for number, line in enumerate(lines, 1):
            if found := _HEADER.search(line):
                self._header_line, self._delimiter = number, found[1]
                names = next(csv.reader([line], delimiter=found[1], skipinitialspace=True))
                self.columns = [name.strip().lower().replace(" ", "_") for name in names]
                return
        raise ValueError("its header has no Start_Timestamp column between commas, semicolons or tabs")

    def batches(self, progress: Progress) -> Iterator[Rows]:
        """Leaves out the rows that have no times: blank ones, and a header that is repeated."""
        # Arrow reads ahead in a thread of its own, which must not depend on the interpreter.
        with pa.OSFile(os.fsencode(self.source.path)) as file:
            reader = pyarrow.csv.open_csv(
                pa.CompressedInputStream(file, "gzip") if self.source.is_gzipped else file,
                pyarrow.csv.ReadOptions(
                    block_size=_BLOCK_BYTES, skip_rows=self._header_line, column_names=self.columns
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._delimiter, newlines_in_values=True, invalid_row_handler=_skip_blank
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self.columns, pa.string())),
            )
            first_line = self._header_line + 1
            for batch in reader:
                times = pc.binary_join_element_wise(batch["start_timestamp"], batch["end_timestamp"], "")
                is_filler = pc.match_substring_regex(times, r"(?i)^\s*(start.timestamp.*)?$")
                kept = pc.indices_nonzero(pc.invert(is_filler))
                yield Rows(
                    self.source.path, batch.take(kept), first_line + np.from_dlpack(kept).astype(np.int64)
                )
                first_line += len(batch)
                progress(file.tell() / file.size())


def _skip_blank(row: pyarrow.csv.InvalidRow) -> str:
    return "error" if row.text.strip(' \t,;|"\x1a') else "skip"
