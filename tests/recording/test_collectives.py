"""Collectives, sends and receives, on the stand-in for RCCL."""

import signal
from collections import defaultdict

import pytest

from hiptrace.capture.decode.collectives import SLOW_CALL_NAME
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Status
from hiptrace.trace.reader import read_trace
from tests import rig
from tests.recording.lab import on, on_all, wait_until
from tests.recording.recording import Recording

KERNEL = "ncclDevKernel_Generic"


def collectives(recording, rank=None):
    chosen = (each for each in recording.of(Kind.COLLECTIVE) if rank in (None, each.process.rank))
    return sorted(chosen, key=lambda each: each.call_start_ns)


def numbers(recording, rank=None, name="AllReduce"):
    return [each.sequence for each in collectives(recording, rank) if each.text == name]


def communicator(recording, event):
    return recording.trace.communicators[event.collective.communicator]


def carrier(recording, event):
    assert event.parent != NONE, event
    return recording.events[event.parent]


def source_line(recording, event):
    site = recording.line(event)
    return (rig.SAMPLES / site.file.rpartition("/")[2]).read_text().splitlines()[site.line - 1]


def open_calls(recording):
    return [each.text for each in recording.events if each.status == Status.UNFINISHED and not each.call_ns]


def assert_ranks_agree(recording):
    """Each all-reduce is there once for every rank of its communicator, with a kernel of its own."""
    met = defaultdict(dict)
    for each in collectives(recording):
        if each.text == "AllReduce":
            own, kernel = communicator(recording, each), carrier(recording, each)
            assert own.key and each.sequence and (kernel.name.short, kernel.status) == (KERNEL, Status.TIMED)
            met[own.key, own.size, each.sequence][own.rank] = kernel
    assert met
    for (_, size, _), by_rank in met.items():
        assert sorted(by_rank) == [*range(size)]
    kernels = [id(kernel) for by_rank in met.values() for kernel in by_rank.values()]
    assert len(set(kernels)) == len(kernels)


def start_ranks(lab, count, traced=0):
    """Returns each, once it is ready. Only one runs under hiptrace, or none."""
    ranks = []
    for rank in range(count):
        lab.configure(RANK=rank, WORLD_SIZE=count)
        ranks.append(lab.run("collectives") if rank == traced else lab.start("collectives"))
    return [each.ready() for each in ranks]


def step_all(ranks, *steps):
    for step in steps:
        for each in ranks:
            each.send(step)
        for each in ranks:
            each.read_until("done")


@on_all
def test_each_collective_has_its_arguments_line_and_kernel(lab):
    recording = lab.record("collectives", "ranks=2", "join", "each")
    for rank in range(2):
        own = collectives(recording, rank)
        assert [
            (e.text, e.collective.data_type, e.collective.count, e.collective.peer, e.bytes) for e in own
        ] == [
            ("AllReduce", "bfloat16", 100, NONE, 200),
            ("AllGather", "int8", 200, NONE, 400),
            ("ReduceScatter", "float32", 300, NONE, 2400),
            ("Broadcast", "float64", 400, 1, 3200),
            ("Broadcast", "int32", 500, 1, 2000),
            ("Reduce", "float16", 600, 1, 1200),
            ("AllToAll", "int64", 700, NONE, 11200),
            ("Gather", "uint8", 800, 1, 1600),
            ("Scatter", "uint32", 900, 1, 7200),
            ("AllToAll", "uint64", 0, NONE, 16000),
        ]
        assert [each.sequence for each in own] == [*range(1, 11)]
        assert {(communicator(recording, each).size, communicator(recording, each).rank) for each in own} == {
            (2, rank)
        }
        for each in own:
            kernel = carrier(recording, each)
            assert (kernel.name.short, kernel.stream, each.status) == (KERNEL, each.stream, Status.DONE)
            assert each.call_start_ns <= kernel.call_start_ns <= kernel.call_end_ns <= each.call_end_ns
            assert f"{each.api.full}(" in source_line(recording, each)
    assert len({each.key for each in recording.trace.communicators}) == 1
    assert len(recording.kernels) == len(lab.kernel_commands()) == 20


def test_a_nested_group_shares_one_kernel_and_counts_for_each_peer(lab):
    recording = lab.record("collectives", "ranks=3", "join", "reduce", "sync", "ring=2")
    for rank in range(3):
        _, *passed = collectives(recording, rank)
        following, before = (rank + 1) % 3, (rank - 1) % 3
        assert [(each.text, each.collective.peer, each.sequence) for each in passed] == [
            *(("Send", following, 1), ("Recv", before, 1), ("Send", following, 2), ("Recv", before, 2))
        ]
        assert passed[0].parent == passed[1].parent != passed[2].parent == passed[3].parent
        assert carrier(recording, passed[0]).name.short == KERNEL
    assert sum(each.text == "ncclGroupEnd" for each in recording.events) == 3 * 2


@on_all
def test_captured_collectives_stand_again_for_each_replay(lab):
    steps = "join", "reduce", "capture", "replay=2", "reduce", "stop", "replay=3", "start", "replay"
    recording = lab.record("collectives", "ranks=2", *steps)
    assert numbers(recording, 0) == numbers(recording, 1) == [1, 2, 3, 4, 8]
    assert numbers(recording, 0, "Send") == numbers(recording, 1, "Recv") == [1, 2, 6]
    replayed = [each for each in collectives(recording, 0) if each.api.full == "hipGraphLaunch"]
    assert [each.text for each in replayed] == ["AllReduce", "Send", "Recv"] * 3
    assert "the captured one" in source_line(recording, replayed[0])
    for reduced, sent, received in zip(*[iter(replayed)] * 3, strict=True):
        first, second = carrier(recording, reduced), carrier(recording, sent)
        assert sent.parent == received.parent
        if lab.runtime == rig.HIP_5:
            assert first is second and first.kind == Kind.REPLAY
        else:
            assert first.name.short == second.name.short == KERNEL and first.gpu_end_ns <= second.gpu_start_ns
            assert carrier(recording, first).call_start_ns == reduced.call_start_ns


def test_every_way_to_make_a_communicator_gives_its_ranks_one_key(lab):
    steps = (
        "join",
        "split=2",
        "sync",
        "shrink",
        "nonblocking=3",
        "sync",
        "destroy",
        "join_scalable",
        "reduce=2",
    )
    recording = lab.record("collectives", "ranks=3", *steps, "sync", "abort", "join", "reduce")
    assert_ranks_agree(recording)
    sizes = {each.key: each.size for each in recording.trace.communicators}
    assert sorted(sizes.values()) == [1, 1, 2, 2, 2, 3, 3, 3, 3]
    assert numbers(recording, 0) == [1, 1, 2, 1, 1, 2, 3, 1, 2, 1]
    whole, half = collectives(recording, 0)[:2]
    assert communicator(recording, half).rank == 1
    assert whole.stream == carrier(recording, whole).stream != carrier(recording, half).stream


def test_one_process_with_a_rank_on_each_device(lab):
    lab.configure(VGPU_COUNT=2)
    recording = lab.record("collectives", "devices=2")
    assert_ranks_agree(recording)
    for each in collectives(recording):
        assert (
            each.device.ordinal
            == carrier(recording, each).device.ordinal
            == communicator(recording, each).rank
        )


def test_a_failed_call_has_its_errors_name_and_ends_the_numbering(lab):
    program = lab.run("collectives", "join", "reduce", "fail", "reduce", "fail_to_join").finish()
    recording = lab.recording()
    assert program.output.split() == ["4", "4"]
    failed = {each.api.full: each.error.full for each in recording.events if each.status == Status.FAILED}
    assert failed == {"ncclBcast": "ncclInvalidArgument", "ncclCommInitRank": "ncclInvalidArgument"}
    assert numbers(recording) == [1, 0]


@on(rig.HIP_7)
def test_an_attach_has_no_numbers_for_older_communicators_and_keeps_count_of_newer_ones(lab):
    first, second = ranks = start_ranks(lab, 2, traced=None)
    step_all(ranks, "join", "reduce")
    tracer = lab.attach(second.pid)
    step_all(ranks, "reduce", "sync", "destroy", "join", "reduce", "sync")
    recording = lab.detach(tracer)
    old, new = (communicator(recording, each) for each in collectives(recording))
    assert (old.key, old.size, old.rank, numbers(recording)) == ("", 2, 1, [0, 1])
    assert carrier(recording, collectives(recording)[0]).status == Status.TIMED

    step_all(ranks, "reduce=3")
    tracer = lab.attach(second.pid)
    step_all(ranks, "reduce", "sync")
    recording = lab.detach(tracer)
    assert (numbers(recording), recording.trace.communicators[0].key) == ([5], new.key)

    # Nobody could count the replays of this graph.
    step_all(ranks, "capture", "replay")
    tracer = lab.attach(second.pid)
    step_all(ranks, "reduce", "sync")
    assert numbers(lab.detach(tracer)) == [0]
    first.finish(), second.finish()


def test_the_numbers_are_right_after_a_pause_and_after_drops(lab):
    del lab.environment["VGPU_LOG"]
    program = lab.start("collectives").ready()
    tracer = lab.attach(program.pid)
    program.step("join", "reduce", "stop", "reduce=2", "start", "reduce")
    tracer.process.send_signal(signal.SIGSTOP)
    program.step("events=200000", "reduce=5")
    tracer.process.send_signal(signal.SIGCONT)
    lab.follow_until(lambda so_far: len(so_far.trace.events) > 300_000, "there is room")
    program.step("reduce", "sync")
    trace = lab.detach(tracer).trace
    assert trace.events.sequence[trace.column("kind") == Kind.COLLECTIVE].tolist() == [1, 4, 10]


def test_sampling_times_every_kernel_of_a_collective(lab):
    recording = lab.record("collectives", "join", "compute=300", "reduce=300", options=["--overhead", "0.01"])
    assert recording.count(Status.SAMPLED_OUT) > 0
    assert [carrier(recording, each).status for each in collectives(recording)] == [Status.TIMED] * 300


def test_calls_that_wait_for_another_rank_show_as_open_and_then_as_whole(lab):
    early, late = ranks = start_ranks(lab, 2)
    for step, expected in (
        ("join", {"ncclCommInitRank"}),
        ("reduce", {"AllReduce"}),
        ("ring", {"ncclGroupEnd", "Send", "Recv"}),
    ):
        early.send(step)
        lab.follow_until(
            lambda so_far, expected=expected: set(open_calls(so_far)) == expected, f"{step} is open"
        )
        late.step(step)
        early.read_until("done")
        step_all(ranks, "sync")
    early.finish(), late.finish()
    recording = lab.recording()
    assert not open_calls(recording)
    whole = [
        (each.text, each.sequence, carrier(recording, each).name.short) for each in collectives(recording)
    ]
    assert whole == [(name, 1, KERNEL) for name in ("AllReduce", "Send", "Recv")]
    assert sum(each.text == SLOW_CALL_NAME for each in recording.of(Kind.CALL)) == 3


def test_a_replay_that_hangs_shows_its_collectives(lab):
    early, _ = ranks = start_ranks(lab, 2)
    step_all(ranks, "join", "capture")
    early.step("replay")
    lab.follow_until(lambda so_far: len(collectives(so_far)) == 3, "they are in the file")
    recording = lab.recording()
    assert {
        (carrier(recording, each).kind, carrier(recording, each).status) for each in collectives(recording)
    } == {(Kind.REPLAY, Status.UNFINISHED)}


@pytest.mark.parametrize(("fault", "last"), [("skip", ("AllReduce", 2)), ("other", ("Broadcast", 3))])
def test_a_planted_fault_leaves_the_others_in_their_collective(lab, fault, last):
    lab.run("ranks", "ranks=2", f"{fault}=1", "at=3", "train=4")
    wait_until(lab.output.exists, "the recording has begun")

    def is_stuck(so_far):
        lasts = [[(each.text, each.sequence) for each in collectives(so_far, rank)][-1:] for rank in range(2)]
        return lasts == [[("AllReduce", 3)], [last]]

    lab.follow_until(is_stuck, "the job hangs")
    recording = lab.recording()
    assert carrier(recording, collectives(recording, 0)[-1]).status == Status.UNFINISHED


@pytest.mark.parametrize("order", ["around", "under"])
def test_the_real_torchrun(lab, order):
    torchrun = [*rig.torchrun(rig.python("3.13"), 2), "--no-python"]
    program = [lab.runtime.sample("ranks"), "train=3"]
    if order == "around":
        recordings = [lab.record(*torchrun, *program)]
        assert_ranks_agree(recordings[0])
    else:
        lab.start(*torchrun, rig.HIPTRACE, "run", "-o", "out/{rank}.hiptrace", *program).finish()
        recordings = [Recording(read_trace(lab.folder / "out" / f"{rank}.hiptrace")) for rank in range(2)]
    seen = [
        (each.process.rank, communicator(recording, each).rank, each.sequence)
        for recording in recordings
        for each in collectives(recording)
    ]
    assert sorted(seen) == [(rank, rank, number) for rank in range(2) for number in (1, 2, 3)]
    assert len({each.key for recording in recordings for each in recording.trace.communicators}) == 1
