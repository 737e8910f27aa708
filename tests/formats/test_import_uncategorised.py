"""The JSON of JAX and of the first rocprof, in which only a process's name tells what its slices are."""

import pytest

from tests.formats.kineto import read
from tests.formats.made import kinds, rows


def named(pid, name, tid=None):
    kind = "process_name" if tid is None else "thread_name"
    return {"ph": "M", "pid": pid, "tid": tid, "name": kind, "args": {"name": name}}


def span(pid, tid, name, ts, dur, **args):
    return {"ph": "X", "pid": pid, "tid": tid, "name": name, "ts": ts, "dur": dur, "args": args}


LANES = [
    named(701, "/host:CPU"),
    named(2, "/device:GPU:1"),
    *(named(2, name, tid) for tid, name in ((5, "Stream #13(Compute)"), (6, "XLA Ops"), (7, "Steps"))),
]
SHAPE = "regs:32 static_shared:16 dynamic_shared:8 grid:4,2,1 block:128,1,1 occ_pct:50"
COPY = "kind_src:pinned kind_dst:device size:4096 dest:0 async:1"
JAX = [
    span(701, 3, "fusion_1", 1, 2, correlation_id="0"),
    span(2, 5, "fusion_1", 10, 5, correlation_id="0", kernel_details=SHAPE),
    span(2, 6, "fusion.1", 10, 5),
    span(701, 3, "MemcpyH2D", 4, 1, correlation_id="1", memcpy_details=COPY),
    span(2, 5, "MemcpyH2D", 20, 5, correlation_id="1", memcpy_details=COPY),
    span(701, 3, "cuGraphLaunch (CudaGraph:2)", 6, 1, correlation_id="2"),
    span(2, 5, "in_graph", 30, 5, correlation_id="2"),
    span(2, 7, "41", 10, 25),
    {},
]


@pytest.mark.parametrize("names_come_first", [True, False])
def test_jax(tmp_path, names_come_first):
    events = [span(701, 3, "fit", 0, 40, step_num="0"), *JAX]
    trace = read(tmp_path, LANES + events if names_come_first else events + LANES, "node7.trace.json")
    assert kinds(trace) == {"kernel": 2, "copy": 1, "replay": 1, "range": 2}
    launch = {"call_start_ns": 1000, "grid_y": 2, "block_x": 128, "shared_bytes": 8, "vgprs": 32}
    assert rows(trace, name="fusion_1", device=1, stream=13, host="node7", **launch)
    assert rows(trace, direction="host_to_device", bytes=4096, host_memory="pinned", api="MemcpyH2DAsync")
    assert {row["name"] for row in rows(trace, kind="range", call_duration_ns=40_000)} == {"fit", "Step#0"}


def test_the_gpus_steps_stand_in_where_the_host_has_none(tmp_path):
    [step] = rows(read(tmp_path, LANES + JAX), kind="range")
    assert (step["name"], step["call_duration_ns"]) == ("Step#41", 25_000)


def test_the_first_rocprof(tmp_path):
    def timed(pid, tid, name, start_ns, end_ns, **args):
        times = {"BeginNs": str(10**12 + start_ns), "EndNs": str(10**12 + end_ns)}
        return span(pid, tid, name, str(start_ns // 1000), "1", **times, **args)

    def arrow(phase, pid, tid, ts):
        return {"ph": phase, "cat": "DataFlow", "name": "dep", "id": 0, "pid": pid, "tid": tid, "ts": ts}

    queue = {"dev-id": "1", "queue-id": "0"}
    events = [
        {},
        *(
            named(pid, name)
            for pid, name in enumerate(["Markers and Ranges", "COPY", "CPU HIP API", "CPU HSA API"])
        ),
        named(7, "4 GPU1"),
        timed(0, 40, "step", 0, 90_000),
        timed(2, 40, "hipLaunchKernel", 1200, 5300)
        | {"args": {"BeginNs": "1000000001200", "EndNs": "1000000005300", "pid": "39"}},
        timed(2, 40, "hipGetLastError", 5400, 5500),
        timed(3, 40, "hsa_signal_store", 2000, 3000),
        timed(7, 1, "scale(float*)", 10_250, 10_750, **queue),
        timed(7, 1, "<barrier packet>", 11_000, 12_000, **queue),
        timed(1, 0, "CopyDeviceToHost", 20_000, 30_000, **queue),
        arrow("s", 2, 40, 5),
        arrow("t", 7, 1, 10),
    ]
    trace = read(tmp_path, events)
    assert kinds(trace) == {"kernel": 1, "copy": 1, "call": 1, "range": 1}
    assert rows(
        trace, name="scale", call_start_ns=1200, gpu_start_ns=10_250, gpu_duration_ns=500, pid=39, device=1
    )
    assert (len(trace.processes), len(trace.devices)) == (1, 1)
