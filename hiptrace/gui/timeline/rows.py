"""Which rows the timeline has, in what order and how high."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from hiptrace.analysis.core import units
from hiptrace.gui.document import Document
from hiptrace.gui.index.lanes import Lane, LaneKey, Role
from hiptrace.trace.catalog import NONE, Process

Group = tuple[str, int]

PADDING = 2
_TRACK_HEIGHTS = range(34, 19, -2)
_GROUP_HEIGHT = 24
_BUSY_TRACKS = 1.4
_MOST_OPEN_PROCESSES = 8
_MOST_UNGROUPED_THREADS = 3
_MOST_NUMBERED_STREAMS = 32
_FOLDED_FROM_TRACKS, _FOLDED_TRACKS = 5, 2


@dataclass
class Row:
    title: str
    detail: str = ""
    key: LaneKey | None = None
    group: Group | None = None
    children: list[Row] = field(default_factory=list)
    about: str = ""
    process: int = NONE
    indent: int = 0
    is_open: bool = True
    depths: range = range(0)
    """The tracks of its lane that are shown."""
    top: int = 0
    height: int = 0

    @property
    def is_heading(self) -> bool:
        return bool(self.children)

    def walk(self) -> Iterator[Row]:
        yield self
        for child in self.children:
            yield from child.walk()


class Rows:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._chosen_open: dict[Group, bool] = {}
        self._all_open: bool | None = None
        self._tree: list[Row] = []
        self.shown: list[Row] = []
        self.by_key: dict[LaneKey, Row] = {}
        self.height = 0
        self.track_height = _TRACK_HEIGHTS[-1]

    def rebuild(self) -> None:
        self._tree = _Builder(self._document).processes()

    def arrange(self, room: int) -> None:
        """Tracks grow a little where the window has room to spare."""
        self.shown = []
        for row in self._tree:
            self._show(row, 0, row.process)
        tracks = [self._tracks(row) for row in self.shown]
        fixed = sum(PADDING if count else _GROUP_HEIGHT for count in tracks)
        fitting = (height for height in _TRACK_HEIGHTS if fixed + height * sum(tracks) <= room)
        self.track_height, self.height = next(fitting, _TRACK_HEIGHTS[-1]), 0
        for row, count in zip(self.shown, tracks, strict=True):
            row.top = self.height
            row.height = round(count * self.track_height) + PADDING if count else _GROUP_HEIGHT
            self.height += row.height
        self.by_key = {row.key: row for row in self.shown if row.key}

    def between(self, top: int, bottom: int) -> list[Row]:
        first = bisect_right(self.shown, top, key=lambda row: row.top + row.height)
        return self.shown[first : bisect_right(self.shown, bottom, key=lambda row: row.top)]

    def toggle(self, row: Row) -> None:
        if row.group:
            self._chosen_open[row.group] = not row.is_open

    def open_all(self, is_open: bool) -> None:
        self._chosen_open = {}
        self._all_open = is_open

    def open_down_to(self, key: LaneKey, depth: int) -> None:
        for row in (row for top in self._tree for row in top.walk()):
            holds_it = any(each.key == key for child in row.children for each in child.walk())
            if row.group and (holds_it or (row.key == key and depth not in row.depths)):
                self._chosen_open[row.group] = True

    def _is_open(self, group: Group, by_default: bool) -> bool:
        return self._chosen_open.get(group, by_default if self._all_open is None else self._all_open)

    def _fold(self, row: Row, lane: Lane) -> None:
        """A deep stack of ranges would push the GPU out of sight, so it starts folded."""
        row.depths = range(max(lane.depth, 1))
        if lane.depth < _FOLDED_FROM_TRACKS:
            return
        row.group = lane.key.role.name, lane.key.owner
        row.is_open = self._is_open(row.group, lane.key.role not in (Role.RANGES, Role.PROJECTED))
        if not row.is_open:
            # The outermost are often one range each, such as main, which tells nothing.
            first = next((depth for depth, track in enumerate(lane.tracks) if len(track) > 1), 0)
            first = min(first, lane.depth - _FOLDED_TRACKS)
            row.depths = range(first, first + _FOLDED_TRACKS)

    def _show(self, row: Row, indent: int, process: int) -> None:
        row.indent, row.process = indent, process
        self.shown.append(row)
        if row.key and (lane := self._document.lane(row.key)):
            self._fold(row, lane)
        if row.group is None or not row.is_heading:
            return
        row.is_open = self._is_open(row.group, indent > 0 or len(self._tree) <= _MOST_OPEN_PROCESSES)
        if indent == 0:
            # A closed process still shows its first GPU, so that ranks can be compared at a glance.
            busy = (child.key for child in row.children if child.key and child.key.role == Role.BUSY)
            row.key = None if row.is_open else next(busy, None)
        for child in row.children if row.is_open else ():
            self._show(child, indent + 1, process)

    def _tracks(self, row: Row) -> float:
        if row.key is None or row.indent == 0:
            return 0
        if row.key.role in (Role.BUSY, Role.MEMORY):
            return _BUSY_TRACKS if row.key.role == Role.BUSY else 1
        return len(row.depths)


def _tell_apart(process: Process) -> str:
    return f"pid {process.pid}" if process.rank == NONE else f"rank {process.rank}"


class _Builder:
    def __init__(self, document: Document) -> None:
        self._document, self._trace = document, document.trace

    def processes(self) -> list[Row]:
        trace = self._trace
        streams: dict[int, list[Row]] = defaultdict(list)
        threads: dict[int, list[list[Row]]] = defaultdict(list)
        projected: dict[int, list[Row]] = defaultdict(list)
        devices: dict[int, list[Row]] = defaultdict(list)
        gpus = [*trace.gpu_of_devices(), NONE]
        shared = {gpu for gpu, users in Counter(gpus).items() if users > 1}
        for index in self._stream_order():
            gpu = gpus[trace.streams[index].device]
            streams[gpu] += self._stream(index, is_shared=gpu in shared)
        for index, thread in enumerate(trace.threads):
            threads[thread.process] += filter(None, [self._thread(index)])
            is_one_of_many = len(self._document.derived.range_rows) > len(trace.processes)
            title = f"Ranges of {thread.tid}" if is_one_of_many else "Ranges"
            about = f"The ranges of thread {thread.tid}, each over the GPU work that was launched in it."
            projected[thread.process] += self._lane(Role.PROJECTED, index, title, "on the GPU", about)
        for index, device in sorted(enumerate(trace.devices), key=lambda item: item[1].ordinal):
            devices[NONE if index in shared else device.process] += self._device(index, streams[index])
        rows = []
        for index, process in sorted(enumerate(trace.processes), key=lambda item: item[1].rank):
            host = [row for thread_rows in threads[index] for row in thread_rows]
            if len(threads[index]) > _MOST_UNGROUPED_THREADS:
                host = [
                    Row("Host threads", str(len(threads[index])), group=("threads", index), children=host)
                ]
            if len(devices[index]) == 1:
                below = devices[index][0].children
                charts = sum(bool(row.key and row.key.role in (Role.GAPS, Role.MEMORY)) for row in below)
                below[charts:charts] = projected.pop(index, [])
            facts = [
                f"pid {process.pid}",
                process.host,
                process.runtime,
                "attached late" if process.attached_late else "",
            ]
            row = Row(
                process.name or "Process",
                _tell_apart(process),
                group=("process", index),
                process=index,
                children=[*host, *self._troubles(index), *projected[index], *devices[index]],
                about=" · ".join(filter(None, facts)),
            )
            rows += [row] if row.children else []
        # These belong to no one process.
        loose = [*devices[NONE], *streams[NONE], *self._memory(NONE, "Pinned memory")]
        if loose and len(rows) == 1:
            rows[0].children += loose
        elif loose:
            rows.append(Row("All processes", group=("process", NONE), children=loose))
        return rows

    def _stream_order(self) -> list[int]:
        """Of hundreds of streams most are all but empty, so the busiest come first once nothing moves."""
        streams = self._trace.streams
        counts = Counter(stream.device for stream in streams)

        def place(index: int) -> tuple[int, int]:
            is_ranked = counts[streams[index].device] > _MOST_NUMBERED_STREAMS and not is_growing
            lane = self._document.lane(LaneKey(Role.WORK, index)) if is_ranked else None
            return -lane.tracks[0].total_ns if lane else 0, streams[index].number

        is_growing = self._document.is_growing
        return sorted(range(len(streams)), key=place)

    def _lane(self, role: Role, owner: int, title: str, detail: str, about: str) -> list[Row]:
        lane = self._document.lane(LaneKey(role, owner))
        if lane is None:
            return []
        if lane.too_deep:
            detail, about = "cut off", f"{about} Slices that lie more than {lane.depth} deep are not drawn."
        return [Row(title, detail, lane.key, about=about)]

    def _thread(self, index: int) -> list[Row]:
        thread = self._trace.threads[index]
        is_named = thread.name and thread.name != self._trace.processes[thread.process].name
        title = thread.name if is_named else "Thread"
        title += f" {thread.tid}" if str(thread.tid) not in title else ""
        return [
            *self._lane(Role.RANGES, index, title, "ranges", "The ranges and marks that the program made."),
            *self._lane(Role.CALLS, index, title, "calls", "The thread's calls to the GPU runtime."),
        ]

    def _troubles(self, process: int) -> list[Row]:
        rows = [
            *self._lane(Role.FAILED, process, "Failed", "calls", "Calls that returned an error."),
            *self._lane(Role.UNTIMED, process, "Not timed", "calls", "Calls whose GPU work was not timed."),
        ]
        lane, is_growing = self._document.lane(LaneKey(Role.UNFINISHED, process)), self._document.is_growing
        if lane and (is_growing or lane.depth):
            title = "In flight" if is_growing else "Unfinished"
            rows += self._lane(
                Role.UNFINISHED, process, title, "calls", "Calls whose GPU work has no result."
            )
        return rows

    def _device(self, index: int, streams: list[Row]) -> list[Row]:
        device = self._trace.devices[index]
        children = [
            *self._lane(
                Role.GAPS, index, "Idle", "by cause", "What the host did while this GPU had no work."
            ),
            *self._memory(index, "Memory"),
            *self._lane(Role.STREAMLESS, index, "Unknown stream", "", "Work whose stream was not recorded."),
            *streams,
        ]
        place = self._trace.place_of(index)
        facts = [
            device.name,
            device.arch,
            place.bus_id,
            place.uuid,
            "the height of the bars is its busy share",
        ]
        about = " · ".join(filter(None, facts))
        key, detail = LaneKey(Role.BUSY, index), device.name
        return (
            [Row(f"GPU {device.ordinal}", detail, key, ("device", index), children, about)]
            if children
            else []
        )

    def _memory(self, device: int, title: str) -> list[Row]:
        if device not in self._document.derived.memory:
            return []
        peak = units.size(self._document.derived.peak_bytes[device])
        return [
            Row(title, f"peak {peak}", LaneKey(Role.MEMORY, device), about="Bytes allocated and not freed.")
        ]

    def _stream(self, index: int, *, is_shared: bool) -> list[Row]:
        stream = self._trace.streams[index]
        title = "Null stream" if stream.is_null else f"Stream {stream.number}"
        detail = stream.name
        if is_shared:
            process = self._trace.processes[self._trace.devices[stream.device].process]
            detail = f"{_tell_apart(process)} {detail}".rstrip()
        return [
            *self._lane(Role.REPLAYS, index, title, "graphs", "Graph replays. Their kernels are below them."),
            *self._lane(Role.WORK, index, title, detail, "Kernels, copies and fills."),
        ]
