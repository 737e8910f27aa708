"""Made-up traces of any size, for timing the tools that read them."""

import numpy as np

from hiptrace.trace.catalog import Device, Name, Process, Stream, Thread
from hiptrace.trace.model import Events, Method, Trace, blank_ops


def synthetic_trace(
    launches: int, *, kernels: int = 60, streams: int = 8, threads: int = 2, devices: int = 1, seed: int = 0
) -> Trace:
    """Kernels in random order, with log-normal durations that keep each stream about half busy."""
    random = np.random.default_rng(seed)
    trace = Trace(origin_unix_ns=1_800_000_000 * 10**9)
    trace.processes.add(Process(1000 + seed, "synthetic", "node", rank=seed))
    trace.threads.extend(Thread(0, 1000 + index) for index in range(threads))
    trace.devices.extend(
        Device(0, n, "Synthetic (modelled times)", "gfx90a", 104, 64) for n in range(devices)
    )
    trace.streams.extend(Stream(index % devices, index + 1) for index in range(streams))
    for index in range(kernels):
        short = f"kernel_{index}"
        trace.names.add(Name(f"_Z{len(short)}{short}Pfi", f"{short}(float*, int)", short))

    op_count = max(kernels, streams)
    ops = trace.ops = blank_ops(op_count)
    ops["api"] = trace.names.add(Name.plain("hipLaunchKernel"))
    ops["process"] = 0
    ops["name"], ops["stream"] = np.arange(op_count) % kernels, np.arange(op_count) % streams
    ops["thread"], ops["device"] = ops["stream"] % threads, ops["stream"] % devices
    ops["grid_x"], ops["block_x"] = random.integers(1, 4096, op_count), 256
    ops["grid_y"] = ops["grid_z"] = ops["block_y"] = ops["block_z"] = 1

    events = trace.events = Events.blank(launches)
    events.op[:] = random.integers(0, op_count, launches)
    events.method[:] = Method.BOUND
    events.call_start_ns[:] = np.cumsum(random.integers(2500, 7500, launches))
    events.call_end_ns[:] = events.call_start_ns + random.integers(1500, 2400, launches)
    typical_ns = random.lognormal(0, 1, op_count)
    typical_ns *= 2500 * streams / typical_ns.mean()
    duration_ns = (typical_ns[events.op] * random.lognormal(0, 0.05, launches)).astype(np.int64) + 500
    stream = trace.column("stream")
    order = np.argsort(stream, kind="stable")
    for rows in np.split(order, np.cumsum(np.bincount(stream))[:-1]):
        ahead_ns = np.cumsum(duration_ns[rows]) - duration_ns[rows]
        events.gpu_start_ns[rows] = ahead_ns + np.maximum.accumulate(
            events.call_end_ns[rows] + 3000 - ahead_ns
        )
    events.gpu_end_ns[:] = events.gpu_start_ns + duration_ns
    return trace
