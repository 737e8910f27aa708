"""Each trace has a kernel until 100 us, then one gap."""

import pytest

from hiptrace.analysis.idle.gaps import Cause, find_gaps
from hiptrace.trace.catalog import NONE, Hole, Thread
from hiptrace.trace.model import Kind, Status
from tests.analysis.build import US, Builder


@pytest.fixture
def builder():
    builder = Builder()
    builder.kernel(10, 100)
    return builder


def gap_of(builder):
    gaps = find_gaps(builder.build())[0]
    assert gaps.start_ns.tolist() == [100 * US]
    return gaps.cause[0], gaps.blamed_row[0]


@pytest.mark.parametrize(
    ("start", "call", "cause"),
    [
        (130, (120, 125), Cause.LAUNCHING),
        (102, (95, 97), Cause.LAUNCHING),
        (102, (20, 22), Cause.DISPATCH),
        (900, (890, 895), Cause.HOST_WORK),
        (900, (101, 895), Cause.LAUNCHING),
    ],
)
def test_with_no_other_call_the_launch_decides(builder, start, call, cause):
    row = builder.kernel(start, 1000, call=call)
    assert gap_of(builder) == (cause, row)


def test_a_long_first_launch_is_loading_code(builder):
    row = builder.kernel(900, 1000, "new", call=(101, 895))
    assert gap_of(builder) == (Cause.CODE_LOADING, row)


@pytest.mark.parametrize(
    ("kind", "call", "start", "cause"),
    [
        (Kind.WAIT, (20, 101), 130, Cause.WAIT),
        (Kind.WAIT, (20, 99), 130, Cause.WAIT),
        (Kind.FREE, (20, 101), 130, Cause.ALLOCATION),
        (Kind.ALLOC, (110, 880), 900, Cause.ALLOCATION),
        (Kind.LOAD, (110, 880), 900, Cause.CODE_LOADING),
    ],
)
def test_a_call_that_held_the_host_is_blamed(builder, kind, call, start, cause):
    row = builder.add(kind, call)
    builder.kernel(start, 1000)
    assert gap_of(builder) == (cause, row)


def test_a_blocking_copy_is_blamed_for_the_gap_before_it(builder):
    row = builder.copy(120, 150, 1000, call=(20, 160), blocking=True)
    assert gap_of(builder) == (Cause.BLOCKING_COPY, row)


def test_a_wait_is_not_blamed_for_long_host_work_after_it(builder):
    builder.add(Kind.WAIT, (20, 101))
    builder.kernel(900, 1000)
    assert gap_of(builder)[0] == Cause.HOST_WORK


def test_another_threads_wait_is_not_blamed(builder):
    builder.add(Kind.WAIT, (20, 101), thread=builder.trace.threads.add(Thread(0, 7)))
    builder.kernel(130, 1000)
    assert gap_of(builder)[0] == Cause.LAUNCHING


def test_queued_work_that_follows_another_stream(builder):
    builder.kernel(104, 200, call=(20, 22), stream=builder.stream())
    assert gap_of(builder)[0] == Cause.OTHER_STREAM


def test_queued_work_behind_a_stream_wait(builder):
    builder.add(Kind.STREAM_WAIT, (18, 19))
    builder.kernel(500, 600, call=(20, 22))
    assert gap_of(builder)[0] == Cause.OTHER_STREAM


def test_a_graphs_kernel_is_launched_by_its_replay(builder):
    replay = builder.add(Kind.REPLAY, (880, 890), (900, 1000))
    builder.kernel(900, 1000, parent=replay)
    assert gap_of(builder) == (Cause.HOST_WORK, replay)


def test_work_with_no_call_has_no_cause(builder):
    builder.kernel(900, 1000, parent=NONE)
    assert gap_of(builder)[0] == Cause.NO_CALL


def test_only_gaps_where_unseen_work_may_have_run_are_doubted(builder):
    builder.kernel(0, 0, call=(20, 22), status=Status.SAMPLED_OUT)
    for start in (500, 1000, 1500):
        builder.kernel(start, start + 100)
    builder.trace.holes.add(Hole(0, 1200 * US, 1300 * US, paused=True))
    assert find_gaps(builder.build())[0].cause.tolist() == [Cause.UNSEEN, Cause.HOST_WORK, Cause.UNSEEN]
