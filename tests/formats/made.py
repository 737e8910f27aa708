"""Traces made for these tests, and ways to look at one that do not depend on its row numbers."""

import json
from collections import Counter, defaultdict
from decimal import Decimal

import numpy as np
from click.testing import CliRunner
from hypothesis import strategies as st

from hiptrace.cli.main import main
from hiptrace.formats.tabular.table import event_table
from hiptrace.trace.catalog import Device, Hole, Name, Note, Process, Resources, Site, Stream, Thread
from hiptrace.trace.model import Direction, Events, HostMemory, Kind, Method, Status, Trace, blank_ops

ORIGIN_NS = 1_800_000_000 * 10**9
SAXPY = Name("_Z5saxpyPff", "saxpy(float*, float)", "saxpy")
ODD = Name.plain('=cmd|"a,b"\\ {"x":1},{ %s \n é')


class Maker:
    def __init__(self, pid=100, host="alpha", rank=-1, origin_ns=ORIGIN_NS):
        trace = self.trace = Trace(origin_unix_ns=origin_ns)
        trace.processes.add(Process(pid, "app", host, rank, "HIP 6.3"))
        trace.threads.extend([Thread(0, pid, "main"), Thread(0, pid + 1)])
        trace.devices.add(Device(0, 0, "Virtual (modelled times)", "gfx90a", 104, 64))
        trace.streams.extend([Stream(0, 1, is_null=True), Stream(0, 2, "side")])
        trace.sites.add(Site("app", 0x1234, "main", "app.hip", 42))
        self._rows = []

    def add(self, kind, name, call=None, gpu=None, status=None, parent=-1, method=Method.BOUND, **fields):
        op = blank_ops(1)
        fields = {"kind": kind, "name": name, "process": 0, "thread": 0 if call else -1} | fields
        if kind in (Kind.KERNEL, Kind.COPY, Kind.FILL, Kind.REPLAY):
            fields = {"device": 0, "stream": 0} | fields
        if call and kind not in (Kind.RANGE, Kind.MARK):
            fields.setdefault("api", "hipLaunchKernel" if kind == Kind.KERNEL else name)
        for column, value in fields.items():
            text = Name.plain(value) if isinstance(value, str) else value
            op[column] = self.trace.names.intern(text) if isinstance(text, Name) else value
        self.trace.ops = np.concatenate([self.trace.ops, op])
        status = (Status.TIMED if gpu else Status.DONE) if status is None else status
        row = len(self._rows)
        self._rows.append((row, status, method if gpu else 0, parent, *(call or (0, 0)), *(gpu or (0, 0))))
        return row

    def done(self):
        events = self.trace.events = Events.blank(len(self._rows))
        for column, values in zip(events.columns().values(), np.array(self._rows).T, strict=False):
            column[:] = values
        return self.trace


def everything(**who):
    """One of each thing that a trace can hold."""
    m = Maker(**who)
    shape = {"grid_x": 4, "grid_y": 2, "grid_z": 1, "block_x": 256, "block_y": 1, "block_z": 1}
    m.add(Kind.LOAD, "hipModuleLoad", (0, 900))
    freed = m.add(Kind.ALLOC, "hipMalloc", (1000, 2000), device=0, bytes=4096)
    m.add(Kind.ALLOC, "hipMalloc", (2000, 3000), device=0, bytes=1000)
    m.add(Kind.ALLOC, "hipHostMalloc", (3000, 3500), bytes=64)
    m.add(Kind.RANGE, "step", (4000, 12_000))
    copy = {"direction": Direction.HOST_TO_DEVICE, "host_memory": HostMemory.PAGEABLE, "blocking": True}
    m.add(Kind.COPY, "Memcpy HtoD", (4100, 9000), (5000, 7048), api="hipMemcpy", bytes=4096, **copy)
    m.add(Kind.KERNEL, SAXPY, (9001, 9999), (10_001, 20_003), site=0, shared_bytes=128, **shape)
    m.add(Kind.KERNEL, ODD, (10_000, 11_000), (20_003, 25_007), method=Method.MARKERS)
    m.add(Kind.FILL, "Memset", (12_500, 13_000), (14_000, 16_000), api="hipMemsetAsync", bytes=512, stream=1)
    m.add(Kind.MARK, "halfway", (13_500, 13_500))
    replay = m.add(Kind.REPLAY, "hipGraphLaunch", (14_000, 15_000), (30_000, 50_000))
    m.add(Kind.REPLAY, "hipGraphLaunch", (15_000, 16_000), (60_000, 70_000), method=Method.MARKERS)
    for gpu in ((30_000, 42_000), (40_000, 50_000)):
        m.add(Kind.KERNEL, "branch", gpu=gpu, parent=replay, method=Method.ACTIVITY)
    m.add(Kind.KERNEL, SAXPY, (17_000, 17_500), status=Status.FAILED, error="hipErrorInvalidValue", **shape)
    m.add(Kind.KERNEL, SAXPY, (18_000, 18_500), status=Status.UNTIMED, **shape)
    m.add(Kind.KERNEL, SAXPY, (19_000, 19_500), status=Status.SAMPLED_OUT, **shape)
    m.add(Kind.STREAM_WAIT, "hipStreamWaitEvent", (20_000, 20_500), device=0, stream=1)
    m.add(Kind.WAIT, "hipDeviceSynchronize", (21_000, 71_000), device=0)
    m.add(Kind.RANGE, "stopped elsewhere", (20_700, 40_000))
    m.add(Kind.FREE, "hipFree", (72_000, 73_000), parent=freed, device=0, bytes=4096)
    m.add(Kind.RANGE, "never closed", (90_000, 90_000), status=Status.UNFINISHED)
    m.add(Kind.KERNEL, "spin", (91_000, 92_000), status=Status.UNFINISHED, thread=1)
    m.add(Kind.WAIT, "hipStreamSynchronize", (93_000, 93_000), status=Status.UNFINISHED, stream=0, device=0)
    m.trace.resources.add(Resources(m.trace.names.intern(SAXPY), "gfx90a", 40, 8, 16, 1024, 0, 0, 0, 64))
    m.trace.holes.add(Hole(0, 75_000, 85_000, dropped_launches=7))
    m.trace.notes.add(Note("A note."))
    return m.done()


@st.composite
def traces(draw):
    """Any kinds and statuses at any times, which crowd and overlap."""
    m, parents = Maker(), {Kind.REPLAY: [], Kind.ALLOC: []}
    base_ns = draw(st.sampled_from([0, 10**14 + 1]))
    interval = st.lists(st.integers(base_ns, base_ns + 3000), min_size=2, max_size=2).map(sorted)
    for kind in draw(st.lists(st.sampled_from(Kind), max_size=25)):
        call, fields = draw(interval), {"thread": draw(st.integers(0, 1))}
        name = draw(st.text(min_size=1, max_size=5))
        if kind in (Kind.KERNEL, Kind.COPY, Kind.FILL, Kind.REPLAY):
            status = draw(st.sampled_from([Status.TIMED] * 5 + list(Status)[:-1]))
            fields |= {
                "gpu": draw(interval) if status == Status.TIMED else None,
                "stream": draw(st.integers(0, 1)),
            }
            if kind != Kind.REPLAY and parents[Kind.REPLAY] and draw(st.booleans()):
                call, fields["thread"], fields["parent"] = None, -1, parents[Kind.REPLAY][-1]
        else:
            status = Status.DONE
            call[1] = call[0] if kind == Kind.MARK else call[1]
            if kind == Kind.FREE and parents[Kind.ALLOC]:
                fields["parent"] = parents[Kind.ALLOC].pop()
        parents.get(kind, []).append(m.add(kind, name, call, status=status, **fields))
    return m.done()


def rows(trace, **equal):
    found = event_table(trace).to_pylist()
    return [row for row in found if all(row[column] == value for column, value in equal.items())]


def content(trace):
    """All that is known of each event and of its parent."""
    found = rows(trace)
    own = [tuple(item for item in row.items() if item[0] not in ("event", "parent")) for row in found]
    return Counter(
        (own[n], None if row["parent"] is None else own[row["parent"]]) for n, row in enumerate(found)
    )


def kinds(trace):
    return Counter(Kind(kind).name.lower() for kind in trace.column("kind"))


def notes(trace):
    return " ".join(note.text for note in trace.notes)


def chrome_events(path, **equal):
    events = json.loads(path.read_text(), parse_float=Decimal)["traceEvents"]
    return [event for event in events if all(event.get(key) == value for key, value in equal.items())]


def assert_slices_nest(path):
    lanes = defaultdict(list)
    for event in chrome_events(path):
        if event["ph"] in "XB":
            end = event["ts"] + event["dur"] if event["ph"] == "X" else Decimal("Infinity")
            lanes[event["pid"], event["tid"]].append((event["ts"], -end))
    for lane in lanes.values():
        open_ends = []
        for start, negated_end in sorted(lane):
            open_ends = [end for end in open_ends if end > start]
            assert not open_ends or -negated_end <= open_ends[-1]
            open_ends.append(-negated_end)


def hiptrace(*words):
    return CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
