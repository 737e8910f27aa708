"""Small traces whose every slice is known."""

import os

import numpy as np

from hiptrace.trace.catalog import NONE, Device, Hole, Name, Process, Resources, Site, Stream, Thread
from hiptrace.trace.model import Direction, Events, HostMemory, Kind, Method, Status, Trace, blank_ops
from hiptrace.trace.writer import TraceWriter

US = 1000
MARKUP_NAME = "scale<b><img src=x>"


class Scene:
    """One process, thread and GPU, with two streams. `rows` has the last row of each name."""

    def __init__(self, pid=4242):
        self.trace = trace = Trace(origin_unix_ns=1_800_000_000 * 10**9)
        trace.processes.add(Process(pid, "train"))
        trace.threads.add(Thread(0, pid))
        trace.devices.add(Device(0, 0, "Test GPU", "gfx90a", 104, 64))
        trace.streams.extend([Stream(0, 1), Stream(0, 2, "copies")])
        trace.sites.add(Site("train", 0x1234, "step", "train.hip", 57))
        self.rows = {}

    def name(self, text):
        return self.trace.names.intern(Name.plain(text))

    def add(self, kind, name, call=None, gpu=None, status=None, parent=NONE, **fields):
        trace, op, event = self.trace, blank_ops(1), Events.blank(1)
        op["kind"], op["process"], op["thread"] = kind, 0, NONE if call is None else 0
        op["name"] = trace.names.intern(name if isinstance(name, Name) else Name.plain(name))
        op["api"] = NONE if kind in (Kind.RANGE, Kind.MARK) or call is None else op["name"]
        for column, value in fields.items():
            op[column] = value
        event.op[:], event.parent[:] = len(trace.ops), parent
        event.status[:] = status if status is not None else Status.TIMED if gpu else Status.DONE
        event.method[:] = Method.BOUND if gpu else Method.NONE
        event.call_start_ns[:], event.call_end_ns[:] = call or (0, 0)
        event.gpu_start_ns[:], event.gpu_end_ns[:] = gpu or (0, 0)
        trace.ops = np.concatenate([trace.ops, op])
        pairs = zip(trace.events.columns().values(), event.columns().values(), strict=True)
        trace.events = Events(*map(np.concatenate, pairs))
        row = self.rows[trace.names[op["name"][0]].short] = len(trace.events) - 1
        return row

    def kernel(self, short, call=None, gpu=None, stream=0, **fields):
        name = Name(f"_Z{len(short)}{short}Pf", f"{short}(float*)", short)
        shape = {"grid_x": 1024, "grid_y": 2, "grid_z": 1, "block_x": 256, "block_y": 1, "block_z": 1}
        origin = {"api": self.name("hipLaunchKernel"), "site": 0} if call else {}
        return self.add(Kind.KERNEL, name, call, gpu, device=0, stream=stream, **shape | origin | fields)


def us(start, end):
    return start * US, end * US


def training(gemm_us=200):
    """Three steps of a millisecond, then one of everything that can go wrong."""
    scene = Scene()
    buffer = scene.add(Kind.ALLOC, "hipMalloc", us(0, 60), device=0, bytes=3 << 20)
    scene.add(Kind.ALLOC, "hipMalloc", us(60, 90), device=0, bytes=1 << 20)
    for step in range(3):
        at = 100 + 1000 * step
        scene.add(Kind.RANGE, "step", us(at, at + 900))
        scene.add(Kind.RANGE, "forward", us(at + 10, at + 400))
        scene.kernel("gemm", us(at + 20, at + 70), us(at + 80, at + 80 + gemm_us + step))
        scene.kernel(MARKUP_NAME, us(at + 100, at + 150), us(at + 400, at + 500))
        scene.add(Kind.WAIT, "hipDeviceSynchronize", us(at + 420, at + 880), site=0)
    copy = {"direction": Direction.HOST_TO_DEVICE, "host_memory": HostMemory.PAGEABLE, "bytes": 2_000_000}
    api = scene.name("hipMemcpyAsync")
    scene.add(Kind.COPY, "Memcpy HtoD", us(3010, 3090), us(3100, 3300), device=0, stream=1, api=api, **copy)
    replay = scene.add(Kind.REPLAY, "hipGraphLaunch", us(3300, 3380), us(3400, 3900), device=0, stream=0)
    scene.kernel("node_a", gpu=us(3400, 3600), parent=replay)
    scene.kernel("node_b", gpu=us(3650, 3900), parent=replay)
    scene.rows["seen replay"] = replay
    scene.add(Kind.REPLAY, "hipGraphLaunch", us(3900, 3980), us(4000, 4900), device=0, stream=0)
    scene.add(Kind.FREE, "hipFree", us(4100, 4180), parent=buffer, device=0, bytes=3 << 20)
    scene.kernel("broken", us(4300, 4500), status=Status.FAILED, error=scene.name("hipErrorInvalidValue"))
    scene.kernel("skipped", us(4900, 5100), status=Status.UNTIMED)
    scene.kernel("stuck", us(5600, 5800), status=Status.UNFINISHED)
    scene.trace.holes.add(Hole(0, 5150 * US, 5550 * US, dropped_launches=7))
    gemm = scene.trace.ops["name"][scene.rows["gemm"]]
    scene.trace.resources.add(Resources(int(gemm), "gfx90a", 128, 0, 40, 4096, 16, 3, 0, 64))
    return scene


class Recording:
    """Writes a scene piece by piece, as a recorder does."""

    def __init__(self, path, scene):
        self.path, self.scene, self._stored = path, scene, 0
        self._writer = TraceWriter(os.open(path, os.O_RDWR | os.O_CREAT), scene.trace.origin_unix_ns)
        self._writer.begin(0, 0)

    def flush(self):
        trace = self.scene.trace
        new = trace.events[self._stored :]
        timed = np.flatnonzero(new.status == Status.TIMED)
        self._writer.write_catalog(trace)
        self._writer.write_ops(new.op, trace.ops, lambda name: trace.names[name].full)
        self._writer.write_calls(new)
        self._writer.write_results(timed + self._stored, new[timed])
        self._stored = len(trace.events)

    def time(self, row, gpu):
        events = self.scene.trace.events
        events.status[row], (events.gpu_start_ns[row], events.gpu_end_ns[row]) = Status.TIMED, gpu
        self._writer.write_results(np.array([row]), events[row : row + 1])

    def close_call(self, row, end_ns):
        events = self.scene.trace.events
        events.status[row], events.call_end_ns[row] = Status.DONE, end_ns
        self._writer.write_returns(np.array([row]), events[row : row + 1])

    def finish(self):
        self._writer.finish()
        self._writer.close()
