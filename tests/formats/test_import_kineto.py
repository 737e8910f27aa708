"""What PyTorch's profiler, and the tools that join its files, write beyond calls and kernels."""

import pytest

from hiptrace.analysis.stats.memory import memory_tracks
from hiptrace.formats.discover.load import load
from hiptrace.formats.export.files import export
from tests.formats.kineto import call, gpu, host, launch, read
from tests.formats.made import content, hiptrace, kinds, notes, rows


@pytest.mark.parametrize(
    ("label", "in_pid"),
    [("[TP0{}]", True), ("[TP00-DP0{}]", True), ("rank {}:", True), ("python (rank {})", False)],
)
def test_ranks_in_one_file_keep_their_own_links(tmp_path, label, in_pid):
    events = []
    for rank in range(3):
        own = [
            *launch(f"k{rank}", rank, 1),
            gpu(f"early{rank}", 50, 99),
            host("Trace", "all", 0, 9, pid="Spans"),
        ]
        for event in own if in_pid else own[:-1]:
            pid = f"{label.format(rank)} {event['pid']}" if in_pid else event["pid"] + 100 * rank
            named = {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": label.format(rank)}}
            events += [event | {"pid": pid}, *([] if in_pid else [named])]
    trace = read(tmp_path, events, distributedInfo={"rank": 0})
    assert {(row["name"], row["rank"], row["call_start_ns"]) for row in rows(trace)} == {
        each for rank in range(3) for each in ((f"k{rank}", rank, rank * 1000), (f"early{rank}", rank, None))
    }
    assert (len(trace.processes), notes(trace)) == (3, "")


def test_python_frames_with_pid_0_belong_to_the_program(tmp_path):
    trace = read(tmp_path, [host("python_function", "train.py(3): step", 0, 9, pid=0), *launch("k", 1, 1)])
    assert [process.pid for process in trace.processes] == [9]
    assert rows(trace, name="k", source_function="step")


def memory(ts, change, address, total, device_type=6):
    args = {
        "Bytes": change,
        "Addr": address,
        "Total Allocated": total,
        "Device Type": device_type,
        "Device Id": 1,
    }
    return host("cpu_instant_event", "[memory]", ts, None, args) | {"ph": "i"}


MEMORY = [
    *launch("k", 0, 1),
    host("cuda_runtime", "hipMalloc", 1, 1, {"correlation": 2, "size": 8192, "ptr": "0x1000"}),
    memory(5, 1000, 0x1000, 1512),
    memory(6, 300, 0x2000, 1812),
    memory(7, -512, 0x9000, 1300),
    memory(8, -1000, 0x1000, 300),
    memory(9, 64, 0x7000, 64, device_type=0),
    host("cpu_op", "aten::view", 20, 1, {"Input Dims": [[2, 3]], "Input type": ["float"]}),
]


def test_the_allocators_events_give_the_memory_in_use(tmp_path):
    trace = read(tmp_path, MEMORY)
    [track] = memory_tracks(trace).values()
    assert track.bytes_in_use.tolist() == [0, 1000, 1300, 300]
    assert (len(trace.devices), "begins with 512 B" in notes(trace)) == (1, True)
    assert rows(trace, kind="mark", bytes=64)


@pytest.mark.parametrize("name", ["out.json", "out.hiptrace"])
def test_an_export_keeps_memory_and_the_shapes_of_every_operator(tmp_path, name):
    trace = read(tmp_path, MEMORY)
    again = load(export(trace, tmp_path / name))
    assert content(again) == content(trace)
    assert rows(again, name="aten::view", operator_inputs='{"Input Dims":[[2,3]],"Input type":["float"]}')


def test_frees_with_no_address_leave_nothing_never_freed(tmp_path):
    names = ["cudaMalloc", "cudaMallocHost", "cudaMalloc", "cudaFree", "cudaFree", "cudaFreeHost"]
    trace = read(
        tmp_path, [*launch("k", 0, 9), *(call(name, 2 * n + 2, n + 1) for n, name in enumerate(names))]
    )
    assert [(len(each.allocations), len(each.never_freed)) for each in memory_tracks(trace).values()] == [
        (1, 0),
        (2, 0),
    ]


def test_a_blocking_copy_with_no_record_is_blamed_for_the_gap(tmp_path):
    events = []
    for n in range(20):
        events += [*launch("k", n * 2000, 2 * n + 1), call("hipMemcpy", n * 2000 + 2, 2 * n + 2, dur=1990)]
    assert "20 blocking copy calls" in notes(read(tmp_path, events))
    assert "Mostly: The host was held in a blocking" in hiptrace("advise", tmp_path / "t.json").output


def test_launches_count_where_kernels_were_not_traced(tmp_path):
    trace = read(tmp_path, [call("hipLaunchKernel", 1, 1), call("hipExtModuleLaunchKernel", 3, 2)])
    assert len(rows(trace, kind="kernel", status="untimed")) == 2
    assert "no record of their kernels" in notes(trace)
    assert "launched 2" in hiptrace("stats", tmp_path / "t.json").output
    captured = [call("hipStreamBeginCapture", 1, 1), call("hipLaunchKernel", 3, 2)]
    assert kinds(read(tmp_path, captured)) == {"call": 2}
