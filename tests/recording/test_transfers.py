"""Copies, fills, waits and memory."""

from statistics import median

import pytest

from hiptrace.analysis.stats.summary import summarise
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import COPY_NAMES, Direction, HostMemory, Kind, Method, Status
from tests import rig
from tests.recording.lab import on, on_all, on_exact

MIB = 1 << 20
UP, DOWN, ACROSS = Direction.HOST_TO_DEVICE, Direction.DEVICE_TO_HOST, Direction.DEVICE_TO_DEVICE
PINNED, PAGEABLE, NO_HOST = HostMemory.PINNED, HostMemory.PAGEABLE, HostMemory.UNKNOWN


@on_all
def test_copies(lab):
    assert lab.run("transfers", "copies").finish().output == "1048576 bytes came back\n"
    copies = lab.recording().of(Kind.COPY)
    assert [
        (each.api.mangled, each.bytes, each.direction, each.host_memory, each.blocking) for each in copies
    ] == [
        ("hipMemcpy", 1 * MIB, UP, PAGEABLE, True),
        ("hipMemcpy", 2 * MIB, DOWN, PINNED, True),
        ("hipMemcpyAsync", 3 * MIB, UP, PINNED, False),
        ("hipMemcpyAsync", 4 * MIB, DOWN, PAGEABLE, False),
        ("hipMemcpyAsync", 5 * MIB, ACROSS, NO_HOST, False),
        ("hipMemcpyAsync", 6 * MIB, UP, PINNED, False),
        ("hipMemcpyWithStream", 7 * MIB, DOWN, PAGEABLE, True),
        ("hipMemcpyHtoD", 8 * MIB, UP, PINNED, True),
        ("hipMemcpyDtoHAsync", 9 * MIB, DOWN, PINNED, False),
        ("hipMemcpyDtoDAsync", 10 * MIB, ACROSS, NO_HOST, False),
        ("hipMemcpy2DAsync", 11 * 1024, ACROSS, NO_HOST, False),
        ("hipMemcpyToSymbol", 12, UP, PAGEABLE, True),
        ("hipMemcpyFromSymbolAsync", 13, DOWN, PINNED, False),
    ]
    assert all(each.status == Status.TIMED and each.text == COPY_NAMES[each.direction] for each in copies)


@on_all
def test_a_copy_between_devices_counts_once(lab):
    lab.configure(VGPU_COUNT=2)
    [copy] = lab.record("transfers", "peer").of(Kind.COPY)
    assert (copy.api.mangled, copy.bytes, copy.direction) == ("hipMemcpyPeerAsync", 14 * MIB, ACROSS)


@on_all
def test_the_bandwidth_of_copies_is_the_gpus(lab):
    copies = lab.record("transfers", "uploads=20").of(Kind.COPY)
    true_ns = median(each.duration_ns for each in rig.read_packets(lab.log) if each.kind == "copy")
    assert median(each.duration_ns for each in copies) == pytest.approx(true_ns, rel=0.02)


@on_exact
def test_copies_take_their_time_from_the_runtimes_records(lab):
    copies = lab.record("transfers", "uploads=20").of(Kind.COPY)
    assert {each.method for each in copies} == {Method.ACTIVITY}
    true_ns = [each.duration_ns for each in rig.read_packets(lab.log) if each.kind == "copy"]
    assert [each.duration_ns for each in copies] == pytest.approx(true_ns, abs=10)


def transfers_of_log(lab):
    return [
        each for each in rig.read_packets(lab.log) if each.kind != "barrier" and not each.is_programs_kernel
    ]


@on_exact
def test_staging_is_the_calls_time_and_not_the_gpus(lab):
    copies = lab.record("transfers", "copies").of(Kind.COPY)
    assert {each.method for each in copies} == {Method.ACTIVITY}
    true_ns = sorted(each.duration_ns for each in transfers_of_log(lab))
    assert sorted(each.duration_ns for each in copies) == pytest.approx(true_ns, abs=10)


@on(rig.HIP_5)
def test_a_copy_whose_markers_can_include_staging_is_an_upper_bound(lab):
    copies = lab.record("transfers", "copies").of(Kind.COPY)
    assert {each.method for each in copies if each.host_memory == PAGEABLE or each.blocking} == {
        Method.AT_MOST
    }


@on_exact
@pytest.mark.parametrize("way", ["run", "attach"])
def test_copies_and_fills_are_exact_and_add_next_to_no_packets(lab, way):
    lab.start("transfers", "steps=3000", "sync").finish()
    untraced = len(rig.read_packets(lab.log))
    lab.forget_packets()
    recording = lab.record_by(way, "transfers", "steps=3000", "sync")
    assert len(rig.read_packets(lab.log)) - untraced <= 0.05 * 3000
    lab.assert_matches_log(recording)
    found_ns = sorted(each.duration_ns for each in recording.of(Kind.COPY) + recording.of(Kind.FILL))
    assert found_ns == pytest.approx(sorted(each.duration_ns for each in transfers_of_log(lab)), abs=10)


@on_exact
def test_a_kernel_that_hangs_behind_a_copy_is_named(lab):
    program = lab.start("transfers").ready()
    tracer = lab.attach(program.pid)
    program.step("steps=50", "sync", "steps=50", "hang")
    lab.follow_until(lambda recording: recording.count(Status.TIMED) == 100, "those before it are timed")
    assert [each.name for each in summarise(lab.detach(tracer).trace).in_flight][-1] == "work"
    assert lab.recording().count(Status.UNFINISHED) == 1


@on_all
def test_2d_and_3d_copies(lab):
    copies = lab.record("transfers", "shapes").of(Kind.COPY)
    assert [(each.bytes, each.direction, each.host_memory) for each in copies] == [
        (3 * 1024, UP, PAGEABLE),
        (20 * 1024, DOWN, PINNED),
    ]


@on(rig.HIP_7)
def test_a_batch_of_copies(lab):
    [copy] = lab.record("transfers", "batch").of(Kind.COPY)
    assert (copy.bytes, copy.direction, copy.host_memory) == (3 * MIB, UP, PAGEABLE)
    assert copy.duration_ns == pytest.approx(sum(each.duration_ns for each in transfers_of_log(lab)), abs=10)


@on_all
def test_fills(lab):
    recording = lab.record("transfers", "fills")
    assert [(each.api.mangled, each.bytes, each.status) for each in recording.of(Kind.FILL)] == [
        ("hipMemset", 1000, Status.TIMED),
        ("hipMemsetAsync", 2000, Status.TIMED),
        ("hipMemsetD16", 3000, Status.TIMED),
        ("hipMemsetD32Async", 4000, Status.TIMED),
        ("hipMemset2DAsync", 5000, Status.TIMED),
    ]
    assert recording.kernels == []


@on_all
def test_waits_last_until_the_work_that_they_wait_for_has_ended(lab):
    recording = lab.record("transfers", "waits")
    waits, kernels = recording.of(Kind.WAIT), recording.kernels
    assert [each.api.mangled for each in waits] == [
        f"hip{what}Synchronize" for what in ("Stream", "Event", "Device")
    ]
    for wait, kernel in zip(waits, kernels, strict=True):
        assert wait.status == Status.DONE
        assert wait.call_start_ns < kernel.gpu_end_ns < wait.call_end_ns + 100_000
    assert (waits[0].stream, waits[2].stream) == (kernels[0].stream, None)
    [stream_wait] = recording.of(Kind.STREAM_WAIT)
    assert stream_wait.stream == kernels[2].stream
    # The time that a stream waits for another is not its next kernel's.
    assert kernels[2].duration_ns == pytest.approx(100e6, rel=0.01)


@on_all
def test_allocations_and_their_frees(lab):
    program = lab.run("transfers", "memory").finish()
    recording = lab.recording()
    assert [
        (each.api.mangled, each.bytes // MIB, bool(each.device)) for each in recording.of(Kind.ALLOC)[3:]
    ] == [
        ("hipMalloc", 1, True),
        ("hipMalloc", 2, True),
        ("hipHostMalloc", 3, False),
        ("hipExtMallocWithFlags", 4, True),
    ]
    frees = [each for each in recording.of(Kind.FREE) if each.parent != NONE]
    assert [(each.bytes // MIB, recording.events[each.parent].bytes // MIB) for each in frees] == [
        (1, 1),
        (3, 3),
        (4, 4),
    ]
    assert "3 never freed" in program.errors


def test_a_free_of_memory_from_before_the_attach(lab):
    program = lab.start("transfers").ready()
    tracer = lab.attach(program.pid)
    program.step("free_early")
    [free] = lab.detach(tracer).of(Kind.FREE)
    assert (free.parent, free.status) == (NONE, Status.DONE)


@on_all
def test_a_failed_call_carries_its_errors_name(lab):
    program = lab.run("transfers", "too_much").finish()
    failed = lab.recording().of(Kind.ALLOC)[-1]
    assert (failed.status, failed.error.mangled) == (Status.FAILED, program.output.strip())
    assert "hipErrorOutOfMemory" in program.errors
