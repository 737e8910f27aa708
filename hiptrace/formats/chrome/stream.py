"""Parses the event array of a Chrome JSON file block by block, so that the text is never held whole."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TextIO

import msgspec

_BLOCK_CHARS = 1 << 20
_CUTS_TRIED = 4
_MAX_UNCUT_CHARS = 1 << 27
_ARRAY_KEY = re.compile(r'"traceEvents"\s*:\s*\[')
_NEXT_OBJECT = re.compile(r"\s*,\s*(?=\{)")
_UNFINISHED_NUMBER = ".eE+-"
_BLANKS = " \t\r\n"


class EventStream[Event]:
    def __init__(self, file: TextIO, event_type: type[Event]) -> None:
        self._file = file
        self._events = msgspec.json.Decoder(list[event_type], strict=False)  # type: ignore[valid-type]
        self._text = file.read(_BLOCK_CHARS).lstrip()
        self._is_bare = self._text.startswith("[")
        self.keys: dict[str, msgspec.Raw] = {}
        """The other keys of the file. Those that follow the events are added after the last batch."""
        self.is_cut_short = False
        self._count = 0
        start = 1 if self._is_bare else self._read_leading_keys()
        self._text = self._text[start:]

    def batches(self) -> Iterator[list[Event]]:
        while True:
            yield self._take_whole_events()
            if not self._read_more():
                yield from self._finish()
                return

    def _read_more(self) -> bool:
        if len(self._text) > _MAX_UNCUT_CHARS:
            raise ValueError(
                f"it has more than {_MAX_UNCUT_CHARS >> 20} MiB of text without the end of an event"
            )
        # Doubling keeps the time linear where a long stretch offers no cut.
        more = self._file.read(max(_BLOCK_CHARS, len(self._text)))
        self._text += more
        return bool(more)

    def _read_leading_keys(self) -> int:
        while not (key := _ARRAY_KEY.search(self._text)):
            if not self._read_more():
                msgspec.json.decode(self._text, type=msgspec.Raw)
                raise ValueError("it is JSON, but has no traceEvents array")
        self.keys = _keys(self._text[: key.end()] + "]}")
        return key.end()

    def _take_whole_events(self) -> list[Event]:
        """A `},{` may lie inside an event or a string. The parser accepts the text before it only if not."""
        end, tries = len(self._text), _CUTS_TRIED
        while tries and (end := self._text.rfind("}", 0, end)) >= 0:
            if gap := _NEXT_OBJECT.match(self._text, end + 1):
                if events := self._parse(self._text[: end + 1]):
                    self._text = self._text[gap.end() :]
                    return events
                tries -= 1
        return []

    def _parse(self, text: str) -> list[Event] | None:
        try:
            events: list[Event] = self._events.decode(f"[{text}]")
        except msgspec.ValidationError as error:
            place = re.sub(r"\$\[(\d+)]", lambda at: f"traceEvents[{self._count + int(at[1])}]", str(error))
            raise ValueError(place) from error
        except msgspec.DecodeError:
            return None
        self._count += len(events)
        return events

    def _finish(self) -> Iterator[list[Event]]:
        rest = self._text.rstrip(_BLANKS)
        # The format lets a bare array end with a comma, or never end.
        if (
            self._is_bare
            and (events := self._parse(rest.removesuffix("]").rstrip(_BLANKS + ","))) is not None
        ):
            yield events
            return
        text = '{"traceEvents":[' + rest + ("}" if self._is_bare else "")
        try:
            self.keys |= _keys(text)
        except msgspec.DecodeError as error:
            if not _is_beginning(rest.rstrip(_UNFINISHED_NUMBER), self._is_bare):
                cause = re.sub(r"\(byte (\d+)\)", lambda at: _text_at(text, int(at[1])), str(error))
                raise ValueError(cause) from error
            self.is_cut_short = True
            yield self._parse(rest.rstrip(",")) or self._parse(rest.rpartition("]")[0]) or []
        else:
            yield self._parse(str(self.keys["traceEvents"], "utf-8")[1:-1]) or []


def _keys(text: str) -> dict[str, msgspec.Raw]:
    return msgspec.json.decode(text, type=dict[str, msgspec.Raw])


def _text_at(text: str, offset: int) -> str:
    """The parser counts bytes from the last cut, which would tell the user nothing."""
    near = text[: offset + 10].encode()[max(offset - 60, 0) : offset + 10].decode(errors="ignore")
    return f"at the end of `{' '.join(near.split())}`"


def _is_beginning(rest: str, is_bare: bool) -> bool:
    """Whether all that is wrong with the text is that it stops."""
    try:
        msgspec.json.decode(("[" if is_bare else '{"traceEvents":[') + rest, type=msgspec.Raw)
    except msgspec.DecodeError as error:
        return "truncated" in str(error)
    return False


CUT_SHORT = "is cut short: its writing or copying did not finish. It is shown up to the cut."
