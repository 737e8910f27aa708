"""Reads a CSV table by column name, as rocprofv3 writes it or as a spreadsheet saves it again."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from hiptrace.formats.core.detect import Input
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
        """A few that are malformed become 0, which stands for an unknown time or link."""
        texts = self._batch[column]
        try:
            return np.asarray(np.from_dlpack(texts.cast(pa.int64())), np.int64)
        except pa.ArrowInvalid:
            numbers, errors = [], []
            for line, text in zip(self._lines.tolist(), texts.to_pylist(), strict=True):
                try:
                    numbers.append(_number(self._path, line, column, text))
                except HiptraceError as error:
                    numbers.append(0)
                    errors.append(error)
            if len(errors) * 2 > len(numbers):
                raise errors[0] from None
            return np.array(numbers, np.int64)

    def cut_to(
        self, columns: list[str], is_instant: NDArray[np.bool_], seen: dict[str, Row]
    ) -> Iterator[Row]:
        """Rows that are equal in these columns become one object, which seen keeps from batch to batch."""
        cells = (pa.array(is_instant).cast(pa.string()), *(self._batch[column] for column in columns))
        encoded = pc.binary_join_element_wise(*cells, "\0").dictionary_encode()
        which, texts = np.from_dlpack(encoded.indices), encoded.dictionary.to_pylist()
        lines = self._lines[np.unique(which, return_index=True)[1]].tolist()
        places = {column: place for place, column in enumerate(columns, 1)}
        rows = [
            seen.get(text) or seen.setdefault(text, Row(self._path, line, places, text))
            for text, line in zip(texts, lines, strict=True)
        ]
        return map(rows.__getitem__, which.tolist())


@dataclass(eq=False, slots=True)
class Row:
    path: Path
    line: int
    places: dict[str, int]
    joined: str

    def cells(self) -> Cells:
        return Cells(self, self.joined.split("\0"))


@dataclass(slots=True)
class Cells:
    """A column that is absent or blank is "" or 0."""

    _row: Row
    _texts: list[str]

    @property
    def is_instant(self) -> bool:
        return self._texts[0] == "true"

    def text(self, column: str) -> str:
        place = self._row.places.get(column)
        return self._texts[place].strip() if place else ""

    def number(self, column: str) -> int:
        text = self.text(column) or "0"
        return int(text) if text.isdecimal() else _number(self._row.path, self._row.line, column, text)


def _number(path: Path, line: int, column: str, text: str) -> int:
    digits = _DECIMALS.sub("", text.strip().lstrip("'"))
    digits = re.sub(_GROUP_MARK, "", digits) if _GROUPED.fullmatch(digits) else digits
    if digits.isdecimal() and int(digits) < 2**63:
        return int(digits)
    power = re.fullmatch(r"(?i)(\d)[.,]?(\d*)e\+?(\d+)", digits)
    if power and len(power[2]) == int(power[3]):
        return int(power[1] + power[2])
    cause = "which a spreadsheet has rounded" if power else "not a plain whole number"
    raise HiptraceError(
        f"{path}, line {line}: {column.title()} is {text!r}, {cause}. "
        "Use the file as rocprofv3 wrote it, or import that into the spreadsheet with columns as text."
    )


class Sheet:
    def __init__(self, source: Input) -> None:
        self.source = source
        self.malformed_rows = 0
        self._fault = ""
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
                    delimiter=self._delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=self._skip,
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
        if self.malformed_rows > first_line - self._header_line - 1:
            raise ValueError(self._fault)

    def _skip(self, row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(' \t,;|"\x1a'):
            self.malformed_rows += 1
            self._fault = f"Expected {row.expected_columns} columns, got {row.actual_columns}: {row.text}"
        return "skip"
