"""Builds small traces by hand. Times are in microseconds."""

import numpy as np

from hiptrace.symbols.owners import user_frame
from hiptrace.trace.catalog import NONE, Device, Name, Process, Site, SiteKind, Stack, Stream, Thread
from hiptrace.trace.model import COPY_NAMES, Direction, Events, Kind, Status, Trace, blank_ops

US = 1000
APIS = {
    Kind.KERNEL: "hipLaunchKernel",
    Kind.COPY: "hipMemcpy",
    Kind.REPLAY: "hipGraphLaunch",
    Kind.WAIT: "hipDeviceSynchronize",
    Kind.STREAM_WAIT: "hipStreamWaitEvent",
    Kind.ALLOC: "hipMalloc",
    Kind.FREE: "hipFree",
    Kind.LOAD: "hipModuleLoad",
}


class Builder:
    """Each process has one device, with a thread and a stream of the same index. More streams follow."""

    def __init__(self, processes=1, device="MI250X"):
        self.trace = Trace()
        self._ops, self._events = {}, []
        for index in range(processes):
            self.trace.processes.add(Process(100 + index, "app", rank=index if processes > 1 else NONE))
            self.trace.threads.add(Thread(index, 100 + index))
            self.trace.devices.add(Device(index, 0, device, "gfx90a", 104, 64))
            self.trace.streams.add(Stream(index, 1))

    def name(self, name):
        return self.trace.names.intern(name if isinstance(name, Name) else Name.plain(name))

    def stream(self, **fields):
        return self.trace.streams.add(Stream(0, len(self.trace.streams) + 1, **fields))

    def site(self, line):
        return self.trace.sites.intern(Site("app", line, "main", "app.hip", line))

    def stack(self, *frames):
        """Each is a Site, or the function and line of a frame in the user's Python."""
        sites = [
            each if isinstance(each, Site) else Site("", 0, each[0], "app.py", each[1], SiteKind.PYTHON.value)
            for each in frames
        ]
        indexes = [*map(self.trace.sites.intern, sites)]
        return self.trace.stacks.intern(Stack.of(indexes, indexes[user_frame(sites)]))

    def add(
        self, kind, call=None, gpu=None, name=None, status=None, parent=NONE, process=0, sequence=0, **fields
    ):
        api = self.name(APIS[kind]) if call and kind in APIS else NONE
        op = {"kind": kind, "api": api, "name": api if name is None else self.name(name), "process": process}
        op |= {"thread": process if call else NONE, "device": process, "stream": process} | fields
        index = self._ops.setdefault(tuple(op.items()), len(self._ops))
        status = (Status.TIMED if gpu else Status.DONE) if status is None else status
        times = [round(time * US) for time in (*(call or gpu), *(gpu or (0, 0)))]
        self._events.append((index, status, 0, parent, *times, sequence))
        return len(self._events) - 1

    def kernel(self, start, end, name="k", *, call=None, blocks=1024, threads=256, **fields):
        """By default it is launched just in time. One with a parent has no call."""
        shape = {"grid_x": blocks, "block_x": threads}
        shape |= dict.fromkeys(("grid_y", "grid_z", "block_y", "block_z"), 1)
        call = call or (None if "parent" in fields else (start - 5, start - 3))
        is_timed = fields.get("status", Status.TIMED) == Status.TIMED
        return self.add(Kind.KERNEL, call, (start, end) if is_timed else None, name, **shape, **fields)

    def copy(self, start, end, size, *, call=None, direction=Direction.HOST_TO_DEVICE, **fields):
        call, name = call or (start - 5, start - 3), COPY_NAMES[direction]
        return self.add(Kind.COPY, call, (start, end), name, bytes=size, direction=direction, **fields)

    def build(self):
        trace = self.trace
        trace.ops, trace.events = blank_ops(len(self._ops)), Events.blank(len(self._events))
        for op, index in self._ops.items():
            for column, value in op:
                trace.ops[column][index] = value
        values = np.array(self._events, np.int64).reshape(-1, 9).T
        for column, each in zip(trace.events.columns().values(), values, strict=True):
            column[:] = each
        return trace


def kernels_in_a_row(durations, builder=None, name="k", start=0, **fields):
    """Back to back, and all launched long before."""
    builder = builder or Builder()
    for length in durations:
        builder.kernel(start, start := start + length, name, call=(-100, -99), **fields)
    return builder


def program(words):
    """Each word launches a kernel of 10 us, but for wait, upload, replay, and a number of idle us.

    A word that ends in ' is launched by autograd's thread.
    """
    builder, now = Builder(), 0
    autograd = builder.trace.threads.add(Thread(0, 200, "pt_autograd_0"))
    for word in words:
        if isinstance(word, int):
            now += word
        elif word == "wait":
            builder.add(Kind.WAIT, (now - 5, now + 1))
            now += 2
        else:
            call = now, now + 1
            if word == "upload":
                builder.copy(now + 1, now + 10, 1 << 20, call=call)
            elif word == "replay":
                replay = builder.add(Kind.REPLAY, call, (now + 1, now + 10))
                for start in (1, 4, 7):
                    builder.kernel(now + start, now + start + 3, "in_graph", parent=replay)
            else:
                builder.kernel(now + 1, now + 10, word, call=call, thread=autograd if "'" in word else 0)
            now += 10
    return builder
