"""Writes Chrome trace JSON the way Kineto does, piece by piece."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO

import msgspec
import numpy as np
import pyarrow as pa

from hiptrace.analysis.core.columns import Ints, Mask, ops_of, split
from hiptrace.analysis.core.selection import LATEST_NS, Selection
from hiptrace.analysis.stats.memory import memory_tracks
from hiptrace.formats.chrome.own_json import encode_catalog
from hiptrace.formats.core.progress import part_of
from hiptrace.formats.export.chrome_collectives import CollectiveArgs
from hiptrace.formats.export.chrome_levels import DisjointLevels, nesting_levels
from hiptrace.formats.export.chrome_lines import Lines, beginning, digits, line, microseconds, optional
from hiptrace.formats.export.chrome_ranges import Ranges
from hiptrace.formats.export.chrome_slices import Slices
from hiptrace.formats.export.chrome_tracks import Tracks
from hiptrace.formats.export.feed import Feed
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Method, Progress, Status, Trace
from hiptrace.trace.piece import Piece

_SURVEY_SHARE = 0.1
_WRITES_AHEAD = 4
_FROM_CALL, _TO_WORK, _TO_REPLAY = range(3)
_SIDE_LANES: dict[int, str] = {Kind.SAMPLE: "samples", Kind.COLLECTIVE: "collectives"}
"""For kinds that would overlap a thread's calls."""
_Text = Iterator[bytes | pa.Buffer]


def write_chrome(feed: Feed, rank: int, file: BinaryIO, progress: Progress) -> None:
    slices = Slices(feed.catalog)
    file.write(_header(feed.catalog, slices, rank))
    texts = _Writer(feed.catalog, slices, feed.window).texts(feed, progress)
    file.write(memoryview(next(texts, b","))[1:])
    # Writing and compressing release the interpreter, and so go on beside the formatting.
    with ThreadPoolExecutor(1) as thread:
        writes: deque[Future[int]] = deque()
        for text in texts:
            writes.append(thread.submit(file.write, text))
            if len(writes) > _WRITES_AHEAD:
                writes.popleft().result()
        for write in writes:
            write.result()
    file.write(b"\n]}\n")


def _header(catalog: Trace, slices: Slices, rank: int) -> bytes:
    ranks = {process.rank for process in catalog.processes} if rank == NONE else {rank}
    devices = {
        each.ordinal: {
            "id": each.ordinal,
            "name": each.name,
            "numSms": each.compute_units,
            "warpSize": each.wave_size,
        }
        for each in catalog.devices
    }
    keys = {"schemaVersion": b"1"}
    if len(ranks) == 1 and NONE not in ranks:
        # HTA searches the text for the rank, and finds it only with this space.
        keys["distributedInfo"] = b'{"rank": %d}' % ranks.pop()
    keys |= {
        "displayTimeUnit": b'"ms"',
        "baseTimeNanoseconds": b"%d" % catalog.origin_unix_ns,
        "deviceProperties": msgspec.json.encode(list(devices.values())),
        "hiptrace": encode_catalog(catalog),
        "stackFrames": msgspec.json.encode(slices.stack_frames.table()),
        "traceEvents": b"[",
    }
    return b"{" + b",\n".join(b'"%s": %s' % (key.encode(), value) for key, value in keys.items())


class _Writer:
    """An event's correlation is its row plus 1. Work inside a graph has that of its replay."""

    def __init__(self, catalog: Trace, slices: Slices, window: Selection) -> None:
        self._catalog, self._window = catalog, window
        self._tracks, self._slices = Tracks(catalog), slices
        self._levels, self._replay_levels = DisjointLevels(), DisjointLevels()
        self._side_levels = {kind: DisjointLevels() for kind in _SIDE_LANES}
        self._collective_args = CollectiveArgs(catalog, Piece.join([]))
        self._kind = np.ascontiguousarray(catalog.ops["kind"])
        self._has_call = catalog.ops["thread"] != NONE
        self._bytes = np.ascontiguousarray(catalog.ops["bytes"])
        self._call_lines, self._work_lines = Lines(self._begin_call), Lines(self._begin_work)
        self._flow_lines, self._projection_lines = Lines(self._begin_flow), Lines(self._begin_projection)
        self._operator_lines = Lines(self._begin_operator)
        self._counted_pids: set[int] = set()

    def texts(self, feed: Feed, progress: Progress) -> _Text:
        ranges, memory, opened_replays = self._survey(feed, part_of(progress, 0, _SURVEY_SHARE))
        for piece in feed.pieces(part_of(progress, _SURVEY_SHARE, 1 - _SURVEY_SHARE)):
            yield from self._piece(piece, ranges, opened_replays)
        yield from self._ranges(ranges)
        yield from self._memory(memory)
        yield from self._remarks()
        yield from map(line, self._tracks.metadata(self._counted_pids))

    def _survey(self, feed: Feed, progress: Progress) -> tuple[Ranges, Piece, Ints]:
        """Collects what cannot be written from one piece alone."""
        is_range, is_collective = ops_of(self._catalog, Kind.RANGE), ops_of(self._catalog, Kind.COLLECTIVE)
        ranges, memory, collectives, parents = [], [], [], [np.array([LATEST_NS])]
        live_ids = np.empty(0, np.int64)
        if ops_of(self._catalog, Kind.RANGE, Kind.ALLOC, Kind.REPLAY, Kind.COLLECTIVE).any():
            for piece in feed.segments(progress):
                op, parent = piece.events.op, piece.events.parent
                ranges.append(feed.within(piece[is_range[op]]))
                collectives.append(piece[is_collective[op]])
                calls = piece.memory_calls(self._catalog.ops)
                memory.append(calls[~np.isin(calls.ids, live_ids)])
                live_ids = piece.live_allocations(self._catalog.ops).ids
                parents.append(np.unique(parent[(parent != NONE) & ~self._has_call[op]]))
        self._collective_args = CollectiveArgs(self._catalog, Piece.join(collectives))
        found = Ranges(self._catalog, Piece.join(ranges), self._tracks.of_call)
        return found, Piece.join(memory), np.unique(np.concatenate(parents))

    def _piece(self, piece: Piece, ranges: Ranges, opened_replays: Ints) -> _Text:
        events, tracks = piece.events, self._tracks
        kind, has_call, is_timed = (
            self._kind[events.op],
            self._has_call[events.op],
            events.status == Status.TIMED,
        )
        is_opened = kind == Kind.REPLAY
        rows = piece.ids[is_opened]
        is_opened[is_opened] = opened_replays[np.searchsorted(opened_replays, rows)] == rows

        calls = _chosen(piece, has_call & (kind != Kind.RANGE))
        track, levels = tracks.of_call[calls.events.op], np.zeros(len(calls), np.int64)
        start_ns, end_ns = calls.events.call_start_ns, calls.events.call_end_ns
        takes_room = ~np.isin(self._kind[calls.events.op], (Kind.MARK, *_SIDE_LANES))
        levels[takes_room] = self._levels.place(track[takes_room], start_ns[takes_room], end_ns[takes_room])
        for side_kind, placer in self._side_levels.items():
            beside = self._kind[calls.events.op] == side_kind
            levels[beside] = placer.place(track[beside], start_ns[beside], end_ns[beside])
        yield from self._operators(calls, levels)
        yield from self._calls(calls, levels)
        ranges.add_calls(_chosen(calls, takes_room & (levels == 0)))
        ranges.add_work(_chosen(piece, is_timed & has_call))

        yield from self._work(_chosen(piece, is_timed & ~is_opened), is_opened=False)
        yield from self._work(piece[is_timed & is_opened], is_opened=True)
        unplaced = piece[~is_timed & ~has_call]
        keys = [unplaced.events.op, unplaced.events.status, *np.zeros((3, len(unplaced)), np.int64)]
        times = microseconds(unplaced.events.call_start_ns)
        links, collective = digits(self._links(unplaced)), self._collective_args.on_work(unplaced)
        yield from self._work_lines.format(keys, links, collective, '},"ts":', times, "}")

    def _links(self, piece: Piece) -> Ints:
        is_inside = ~self._has_call[piece.events.op] & (piece.events.parent != NONE)
        links: Ints = np.where(is_inside, piece.events.parent, piece.ids)
        return links + 1

    def _operators(self, calls: Piece, levels: Ints) -> _Text:
        """One for each launch, since a stack does not tell when its operator began."""
        chosen = self._slices.has_operator[calls.events.op] & (calls.events.status == Status.TIMED)
        events = calls.events[chosen]
        start, duration = (
            microseconds(events.call_start_ns),
            microseconds(events.call_end_ns - events.call_start_ns),
        )
        yield from self._operator_lines.format([events.op, levels[chosen]], start, ',"dur":', duration, "}")

    def _calls(self, piece: Piece, levels: Ints) -> _Text:
        events = piece.events
        duration_ns = events.call_end_ns - events.call_start_ns
        links, start = digits(piece.ids + 1), microseconds(events.call_start_ns)
        parent = optional("parent", lambda: digits(events.parent + 1), events.parent != NONE)
        sequence = optional("sequence", lambda: digits(events.sequence), events.sequence != 0)
        keys = [events.op, events.status, events.is_open(), levels]
        yield from self._call_lines.format(
            keys, links, parent, sequence, '},"ts":', start, ',"dur":', microseconds(duration_ns), "}"
        )
        track = self._tracks.of_call[events.op]
        yield from self._flows(track, levels, _FROM_CALL, links, start, events.status == Status.TIMED)

    def _work(self, piece: Piece, *, is_opened: bool) -> _Text:
        events = piece.events
        track, size = self._tracks.of_work[events.op], self._bytes[events.op]
        duration_ns = np.maximum(events.gpu_end_ns - events.gpu_start_ns, 0)
        placer = self._replay_levels if is_opened else self._levels
        levels = placer.place(track, events.gpu_start_ns, events.gpu_start_ns + duration_ns)
        links, start = digits(self._links(piece)), microseconds(events.gpu_start_ns)
        divisor_ns = duration_ns.clip(min=1)
        bandwidth = optional(
            "memory bandwidth (GB/s)",
            lambda: digits(np.round(size / divisor_ns, 6)),
            (size > 0) & (duration_ns > 0),
        )
        keys = [events.op, events.status, events.method, np.full(len(piece), is_opened), levels]
        collective = self._collective_args.on_work(piece)
        yield from self._work_lines.format(
            keys, links, bandwidth, collective, '},"ts":', start, ',"dur":', microseconds(duration_ns), "}"
        )
        end = _TO_REPLAY if is_opened else _TO_WORK
        yield from self._flows(track, levels, end, links, start, self._has_call[events.op])

    def _flows(
        self, track: Ints, levels: Ints, end: int, links: pa.Array, times: pa.Array, chosen: Mask
    ) -> _Text:
        if not chosen.all():
            track, levels, links, times = (
                track[chosen],
                levels[chosen],
                links.filter(chosen),
                times.filter(chosen),
            )
        yield from self._flow_lines.format(
            [track, levels, np.full(len(track), end)], links, ',"ts":', times, "}"
        )

    def _ranges(self, ranges: Ranges) -> _Text:
        yield from self._calls(ranges.piece, ranges.levels())
        position, stream, start_ns, end_ns = ranges.projections()
        track = self._tracks.of_stream[stream]
        keys = [ranges.piece.events.op[position], track, nesting_levels(track, start_ns, end_ns)]
        yield from self._projection_lines.format(
            keys, microseconds(start_ns), ',"dur":', microseconds(end_ns - start_ns), "}"
        )

    def _memory(self, memory: Piece) -> _Text:
        from_ns, to_ns = self._window.window
        for process, part in split(self._catalog.ops["process"][memory.events.op]).items():
            for device, track in memory_tracks(memory[part].as_trace(self._catalog)).items():
                first_op = int(memory[part].events.op[track.allocations[0]])
                own_device = self._catalog.ops["device"][first_op]
                pid = self._tracks.pid(process, None if device == NONE else int(own_device))
                self._counted_pids.add(pid)
                # The last step before a window gives its first value.
                first, end = np.searchsorted(track.time_ns, [from_ns + 1, to_ns])
                steps = slice(max(first - 1, 0), end)
                time_ns = np.maximum(track.time_ns[steps], from_ns)
                keys = [np.full(len(time_ns), pid), np.full(len(time_ns), device == NONE)]
                values = (
                    microseconds(time_ns),
                    ',"args":{"bytes in use":',
                    digits(track.bytes_in_use[steps]),
                    "}}",
                )
                yield from Lines(_begin_counter).format(keys, *values)

    def _remarks(self) -> _Text:
        holes, tracks = self._catalog.holes, self._tracks
        columns = np.array([(hole.process, hole.start_ns, hole.end_ns) for hole in holes], np.int64)
        for hole, level in zip(holes, nesting_levels(*columns.reshape(-1, 3).T).tolist(), strict=True):
            name = "Not recorded: paused" if hole.paused else "Not recorded: records were dropped"
            ids = tracks.ids(tracks.of_process(hole.process), level)
            times = {"ts": hole.start_ns / 1000, "dur": (hole.end_ns - hole.start_ns) / 1000}
            args = {"dropped launches": hole.dropped_launches, "dropped others": hole.dropped_others}
            yield line({"ph": "X", "cat": "hole", "name": name, **ids, **times, "args": args})
        for note in self._catalog.notes:
            ids = tracks.ids(tracks.of_process(0 if self._catalog.processes else NONE))
            time_us = (self._window.from_ns or 0) / 1000
            yield line({"ph": "i", "s": "p", "cat": "note", "name": note.text, **ids, "ts": time_us})

    def _begin_call(self, op: int, status: int, is_open: int, level: int) -> bytes:
        fields, args = self._slices.call(op, Status(status))
        args |= self._collective_args.of_op(op)
        phase = {"ph": "i", "s": "t"} if self._kind[op] == Kind.MARK else {"ph": "B" if is_open else "X"}
        purpose = "ranges" if level and self._kind[op] == Kind.RANGE else ""
        ids = self._tracks.ids(
            int(self._tracks.of_call[op]), level, _SIDE_LANES.get(int(self._kind[op]), purpose)
        )
        return beginning(phase | fields | ids, args) + b',"correlation":'

    def _begin_operator(self, op: int, level: int) -> bytes:
        fields, args = self._slices.operator(op)
        ids = self._tracks.ids(int(self._tracks.of_call[op]), level)
        return beginning({"ph": "X"} | fields | ids | {"args": args}) + b',"ts":'

    def _begin_work(self, op: int, status: int, method: int, is_opened: int, level: int) -> bytes:
        fields, args = self._slices.work(op, Status(status), Method(method), bool(is_opened))
        phase = {"ph": "X"} if status == Status.TIMED else {"ph": "i", "s": "t"}
        ids = self._tracks.ids(int(self._tracks.of_work[op]), level, "graphs" if is_opened else "")
        return beginning(phase | fields | ids, args) + b',"correlation":'

    def _begin_flow(self, track: int, level: int, end: int) -> bytes:
        phase = {"ph": "s"} if end == _FROM_CALL else {"ph": "f", "bp": "e"}
        ids = self._tracks.ids(track, level, "graphs" if end == _TO_REPLAY else "")
        return beginning(phase | {"cat": "ac2g", "name": "ac2g"} | ids) + b',"id":'

    def _begin_projection(self, op: int, track: int, level: int) -> bytes:
        fields = {
            "ph": "X",
            "cat": "gpu_user_annotation",
            "name": self._slices.call(op, Status.DONE)[0]["name"],
            "args": {},  # TraceLens needs them of whatever has an operator's name.
        }
        return beginning(fields | self._tracks.ids(track, level, "ranges")) + b',"ts":'


def _chosen(piece: Piece, mask: Mask) -> Piece:
    return piece if mask.all() else piece[mask]


def _begin_counter(pid: int, is_of_host: int) -> bytes:
    name = "Pinned host memory" if is_of_host else "Device memory"
    return beginning({"ph": "C", "name": name, "pid": pid, "tid": 0}) + b',"ts":'
