"""Parses the event array of a Chrome JSON file block by block, so that the text is never held whole.

A block is parsed in one call. Only one that fails is taken apart, and its malformed events mended.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any, TextIO

import msgspec

from hiptrace.analysis.core.units import count
from hiptrace.formats.core.mend import mended

_BLOCK_CHARS = 1 << 20
_CUTS_TRIED = 4
_MAX_UNCUT_CHARS = 1 << 27
_MOST_INNER_OBJECTS = 256
_SHOWN_CHARS = 100
_ARRAY_KEY = re.compile(r'"traceEvents"\s*:\s*\[')
_NEXT_OBJECT = re.compile(r"\s*,\s*(?=\{)")
_NEXT_EVENT = re.compile(r'\}(?=[\s,]*\{\s*(?:"(?:ph|cat|name|pid|tid|ts|dur|id|args)"\s*:|\}))')
_ARRAY_END = re.compile(r"\}(?=[\s,]*\])")
_END_OF_EVENTS = re.compile(r'\]\s*(\}|,\s*"|,?\s*$)')
_GAP = re.compile(r"[\s,]*")
_UNFINISHED_NUMBER = ".eE+-"


class EventStream[Event]:
    def __init__(self, file: TextIO, event_type: type[Event]) -> None:
        self._file, self._event_type = file, event_type
        self._events = msgspec.json.Decoder(list[event_type], strict=False)  # type: ignore[valid-type]
        self._text = file.read(_BLOCK_CHARS).lstrip()
        self._is_bare = self._text.startswith("[")
        self.keys: dict[str, msgspec.Raw] = {}
        """The other keys of the file. Those that follow the events are added after the last batch."""
        self._has_ended = self._is_cut_short = False
        self._count = self._mended = self._skipped = 0
        self._first_skipped = ""
        start = 1 if self._is_bare else self._read_leading_keys()
        self._text = self._text[start:]

    def batches(self) -> Iterator[list[Event]]:
        is_last = False
        while not self._has_ended:
            events = self._take_whole_events() or self._take_one_by_one(is_last)
            self._count += len(events)
            yield events
            is_last = not self._read_more()
        if self._skipped > self._count:
            raise ValueError(f"most of its events are malformed, such as `{self._first_skipped}`")
        while self._read_more():
            pass
        self._read_trailing_keys()

    def faults(self) -> list[str]:
        """What was wrong with the file, each as the predicate of a sentence."""
        faults = []
        if self._mended:
            faults.append(f"has malformed values in {count(self._mended, 'record')}, mended or blanked here.")
        if self._skipped:
            skipped = count(self._skipped, "record")
            faults.append(f"has {skipped} past mending, left out here. The first is `{self._first_skipped}`.")
        if self._is_cut_short:
            faults.append("is cut short: its writing or copying did not finish. It is shown up to the cut.")
        return faults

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
        self._add_keys(self._text[: key.end()] + "]}")
        return key.end()

    def _read_trailing_keys(self) -> None:
        text = '{"traceEvents":[' + self._text
        if self._is_bare or self._is_cut_short:
            return
        if _is_unfinished(text):
            self._is_cut_short = True
        else:
            self._add_keys(text)

    def _add_keys(self, text: str) -> None:
        try:
            self.keys |= msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        except msgspec.DecodeError:
            if (keys := _decoded(mended(text), dict[str, msgspec.Raw])) is None:
                self._skip(text)
            else:
                self.keys |= keys
                self._mended += 1

    def _take_whole_events(self) -> list[Event]:
        """A `},{` may lie inside an event or a string. The parser accepts the text before it only if not."""
        end, tries = len(self._text), _CUTS_TRIED
        while tries and (end := self._text.rfind("}", 0, end)) >= 0:
            if gap := _NEXT_OBJECT.match(self._text, end + 1):
                try:
                    events: list[Event] = self._events.decode(f"[{self._text[: end + 1]}]")
                except msgspec.DecodeError:
                    tries -= 1
                else:
                    self._text = self._text[gap.end() :]
                    return events
        return []

    def _take_one_by_one(self, is_last: bool) -> list[Event]:
        """Leaves the text from an event that may go on, or from the bracket that ends the array."""
        events: list[Event] = []
        text, start = self._text, 0
        while True:
            gap = _GAP.match(text, start)
            start = gap.end() if gap else start
            if _END_OF_EVENTS.match(text, start):
                self._has_ended = True
                break
            if text.startswith("]", start):
                start += 1
                continue
            event, end = self._event_at(text, start)
            if end == start:
                if is_last:
                    self._end_early(text[start:], events)
                break
            events += [] if event is None else [event]
            start = end
        self._text = text[start:]
        return events

    def _event_at(self, text: str, start: int) -> tuple[Event | None, int]:
        """The event, unless it is past mending, and its end. That is its start where the text has no end."""
        ends = (found.end() for found in _NEXT_EVENT.finditer(text, start))
        first_end = next(ends, None)
        # The array's last event is followed by no other.
        for last in itertools.islice(
            _ARRAY_END.finditer(text, start, first_end or len(text)), _MOST_INNER_OBJECTS
        ):
            if (event := self._event(text[start : last.end()])) is not None:
                return event, last.end()
        if first_end is None:
            return None, start
        # What looks like the next event may be an object inside this one.
        for end in itertools.islice(itertools.chain([first_end], ends, [len(text)]), _MOST_INNER_OBJECTS):
            if _decoded(text[start:end], msgspec.Raw) is not None:
                first_end = end
                break
            if not _is_unfinished(text[start:end]):
                last_ends = _ARRAY_END.finditer(text, first_end, end)
                whole = (each.end() for each in last_ends if _decoded(text[start : each.end()], msgspec.Raw))
                first_end = next(whole, first_end)
                break
            if end == len(text):
                return None, start
        event = self._event(text[start:first_end]) or self._without_args(text[start:first_end])
        return event, first_end

    def _end_early(self, rest: str, events: list[Event]) -> None:
        """The format lets a bare array never end."""
        self._has_ended = True
        rest = rest.rstrip(" \t\r\n,")
        if rest and (last := _decoded(rest, self._event_type)) is not None:
            events.append(last)
            rest = ""
        if not rest or (rest.startswith("{") and _is_unfinished(rest)):
            self._is_cut_short = bool(rest) or not self._is_bare
            return
        self._is_bare = True  # Where its keys begin cannot be told.
        if event := self._without_args(rest):
            events.append(event)

    def _event(self, text: str) -> Event | None:
        event: Event | None = _decoded(text, self._event_type)
        if event is not None or (fields := _decoded(mended(text), dict[str, Any])) is None:
            return event
        sound = {key: value for key, value in fields.items() if self._takes({key: value})}
        self._mended += 1
        mended_event: Event | None = _decoded(msgspec.json.encode(sound), self._event_type)
        return mended_event

    def _takes(self, fields: dict[str, Any]) -> bool:
        return _decoded(msgspec.json.encode(fields), self._event_type) is not None

    def _without_args(self, text: str) -> Event | None:
        head, has_args, _ = text.partition('"args"')
        event = self._event(head + '"args":,}') if has_args and '"ts"' in head else None
        if event is None:
            self._skip(text)
        return event

    def _skip(self, text: str) -> None:
        self._skipped += 1
        shown = "".join(filter(str.isprintable, " ".join(text[:_SHOWN_CHARS].split())))
        self._first_skipped = self._first_skipped or shown


def _decoded(text: str | bytes, of_type: Any) -> Any:
    """None where it is malformed or of another type."""
    try:
        return msgspec.json.decode(text, type=of_type, strict=False)
    except msgspec.DecodeError:
        return None


def _is_unfinished(text: str) -> bool:
    """Whether all that is wrong with the text is that it stops."""
    try:
        msgspec.json.decode(text.rstrip(_UNFINISHED_NUMBER), type=msgspec.Raw)
    except msgspec.DecodeError as error:
        return "truncated" in str(error)
    return False
