"""The table of libcuda's entry points, on a stand-in."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Direction, HostMemory, Kind, Method, Status
from hiptrace.trace.reader import read_trace
from tests.rig import HIPTRACE

HERE = Path(__file__).parent


@pytest.fixture(scope="module", params=["run", "attach"])
def traced(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    library, output = folder / "libcuda.so.1", folder / "trace.hiptrace"
    flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter"]
    subprocess.run(["cc", *flags, HERE / "driver.c", "-o", library], check=True)
    client = [sys.executable, HERE / "client.py", library]
    if request.param == "run":
        done = subprocess.run(
            [HIPTRACE, "run", "-o", output, *client], capture_output=True, text=True, check=True
        )
        return read_trace(output), done.stdout, done.stderr
    pipe = subprocess.PIPE
    with subprocess.Popen([*client, "wait"], stdin=pipe, stdout=pipe, text=True) as program:
        program.stdout.readline()
        with subprocess.Popen(
            [HIPTRACE, "attach", str(program.pid), "-o", output], stderr=pipe, text=True
        ) as tracer:
            assert "recording" in tracer.stderr.readline()
            printed = program.communicate("\n")[0]
            summary = tracer.stderr.read()
    return read_trace(output), printed, summary


def of_kind(trace, kind):
    events = trace.events[trace.column("kind") == kind]
    return events, trace.ops[events.op]


def test_the_program_sees_its_own_error_and_only_its_own_graph_node(traced):
    assert traced[1] == "refused 1, captured 1, sum 2024.75\n"


def test_every_launch_form_is_named_and_counted(traced):
    trace, _, summary = traced
    _, ops = of_kind(trace, Kind.KERNEL)
    seen = [(trace.names[op["api"]].full, trace.names[op["name"]].short, op["grid_x"]) for op in ops]
    assert seen == [("cuLaunchKernel", "scale<float>", 10)] * 300 + [
        ("cuLaunchKernel_ptsz", "tile", 20),
        ("cuLaunchCooperativeKernel", "tile", 30),
        ("cuLaunchKernel", "tile", 60),
        ("cuLaunchKernelEx", "tile", 40),
        ("cuLaunchKernel", "tile", 0),
        ("cuLaunchKernel", "tile", 50),
    ]
    assert ops[0][["grid_y", "grid_z", "block_x", "block_y", "shared_bytes"]].tolist() == (5, 2, 32, 4, 512)
    assert len(set(ops["stream"][299:302])) == 3
    assert "launched 306 = timed 305 + failed 1 + untimed 0 + unfinished 0 + dropped 0" in summary
    assert trace.names[ops[-2]["error"]].full == "CUDA_ERROR_INVALID_VALUE"


def test_a_busy_stream_takes_one_marker_a_launch_and_its_bias_is_removed(traced):
    events = of_kind(traced[0], Kind.KERNEL)[0][:300]
    assert (events.method == Method.CHAINED).mean() > 0.9
    assert abs(np.median(events.gpu_end_ns - events.gpu_start_ns) - 100_000) <= 20


def test_functions_and_kernels_have_their_resources(traced):
    trace = traced[0]
    found = {(trace.names[row.name].short, row.arch, row.vgprs, row.lds_bytes) for row in trace.resources}
    assert found == {("scale<float>", "sm_90", 40, 2048), ("tile", "sm_90", 64, 0)}


def test_a_replay_is_one_slice_and_the_summary_says_so(traced):
    trace, _, summary = traced
    assert of_kind(trace, Kind.REPLAY)[0].status.tolist() == [Status.TIMED]
    assert "1 replay whose inside was not seen" in summary


def test_copies_fills_waits_and_memory(traced):
    trace = traced[0]
    assert of_kind(trace, Kind.COPY)[1][["direction", "host_memory", "blocking", "bytes"]].tolist() == [
        (Direction.HOST_TO_DEVICE, HostMemory.PINNED, False, 1024),
        (Direction.DEVICE_TO_HOST, HostMemory.PAGEABLE, True, 256),
    ]
    assert of_kind(trace, Kind.FILL)[1]["bytes"].tolist() == [400]
    assert of_kind(trace, Kind.WAIT)[0].status.tolist() == [Status.DONE]
    array_bytes, mipmap_bytes = 8 * 64, 8 * (64 + 8 + 2)
    assert of_kind(trace, Kind.ALLOC)[1][["device", "bytes"]].tolist() == [
        *((0, 4096), (NONE, 1024), (0, array_bytes), (0, mipmap_bytes))
    ]
    # The reset frees the last two.
    assert of_kind(trace, Kind.FREE)[1][["device", "bytes"]].tolist() == [
        *((0, 4096), (0, array_bytes), (NONE, 1024), (0, mipmap_bytes))
    ]


def test_a_function_that_hiptrace_does_not_know_is_recorded_when_it_fails_or_is_slow(traced):
    trace = traced[0]
    events, ops = of_kind(trace, Kind.CALL)
    calls = {trace.names[api].full: events[[row]] for row, api in enumerate(ops["api"])}
    assert calls["cuLaterFailure"].status == Status.FAILED
    assert calls["cuLaterSum"].call_end_ns - calls["cuLaterSum"].call_start_ns > 990_000


def test_the_work_of_such_a_function_is_not_counted_into_the_next_kernel(traced):
    events, ops = of_kind(traced[0], Kind.KERNEL)
    after = events[ops["grid_x"] == 40]
    assert after.method != Method.CHAINED
    assert after.gpu_end_ns - after.gpu_start_ns == pytest.approx(40_000, abs=100)


def test_tidying_up_after_the_drivers_shutdown_is_no_failure(traced):
    assert "cuLaterFailure" in traced[2] and "cuLibraryUnload" not in traced[2]
