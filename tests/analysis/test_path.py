"""The critical path, on traces whose times are exact."""

from collections import Counter

import pytest

from hiptrace.analysis.advice.ranking import advise
from hiptrace.analysis.core.selection import Selection
from hiptrace.report.tables import grouped
from hiptrace.trace.catalog import Resources
from hiptrace.trace.model import Direction, Kind
from tests.analysis.build import US, Builder


def path(builder, to=None, field="name", start=0):
    found = Counter()
    for row in grouped(builder.build(), "path", Selection(start * US, to and to * US)).rows:
        found[getattr(row, field)] += row.total_ns / US
    return found


def two_streams(*, is_linked):
    """`last` waits for `needed`. `beside` ends later than that, and before `last` starts."""
    builder = Builder()
    side, other = builder.stream(), builder.stream()
    builder.kernel(2, 50, "first", call=(0, 2))
    needed = builder.kernel(4, 300, "needed", call=(2, 4), stream=side)
    builder.kernel(6, 302, "beside", call=(4, 6), stream=other)
    if is_linked:
        record = builder.add(Kind.CALL, (6, 7), name="hipEventRecord", parent=needed, stream=side)
        builder.add(Kind.STREAM_WAIT, (7, 8), parent=record)
    builder.kernel(305, 400, "last", call=(8, 9))
    return builder


def test_it_follows_an_event_to_another_stream():
    expected = {"launching too slowly": 4, "needed": 296, "dispatch latency": 5, "last": 95}
    assert path(two_streams(is_linked=True)) == expected


def test_with_no_event_it_follows_what_ended_just_before():
    assert path(two_streams(is_linked=False)).keys() >= {"beside", "last"}


def test_kernels_that_the_host_does_not_wait_for_are_off_the_path():
    builder = Builder()
    for start in range(0, 500, 50):
        builder.kernel(start + 10, start + 15, call=(start, start + 10))
    assert path(builder) == {"launching too slowly": 460, "k": 5}


@pytest.mark.parametrize("by_copy", [False, True])
def test_it_goes_through_a_wait_to_the_host_and_names_the_line(by_copy):
    builder = Builder()
    builder.kernel(5, 400, "one", call=(0, 5), site=builder.site(1))
    if by_copy:
        back = {"direction": Direction.DEVICE_TO_HOST, "blocking": True}
        builder.copy(400, 404, 4, call=(6, 410), site=builder.site(2), **back)
    else:
        builder.add(Kind.WAIT, (6, 410), site=builder.site(2))
    builder.kernel(1015, 1100, "two", call=(1010, 1015), site=builder.site(3))
    waiting = {"copy": 4, "blocking_copy": 6} if by_copy else {"wait": 10}
    assert path(builder, field="cause") == {"kernel": 480, "launching": 10, "host_work": 600, **waiting}
    assert path(builder, field="site") == {
        f"main (app.hip:{n})": ns for n, ns in ((1, 400), (2, 10), (3, 690))
    }


def test_a_wait_for_one_stream_is_not_held_by_another():
    builder = Builder()
    builder.kernel(1, 200, "awaited", call=(0, 1))
    builder.kernel(2, 203, "beside", call=(1, 2), stream=builder.stream())
    builder.add(Kind.WAIT, (2, 205))
    builder.kernel(210, 300, "last", call=(205, 210))
    assert "beside" not in path(builder) and path(builder)["awaited"] == 199


def test_it_takes_the_longer_branch_of_a_graph():
    builder = Builder()
    replay = builder.add(Kind.REPLAY, (0, 5), (10, 300))
    for name, start, end in (("root", 10, 50), ("long", 50, 250), ("short", 50, 120), ("join", 250, 300)):
        builder.kernel(start, end, name, parent=replay)
    assert path(builder) == {"dispatch latency": 10, "root": 40, "long": 200, "join": 50}


def test_at_a_collective_it_goes_over_to_the_rank_that_came_last():
    builder = Builder(processes=2)
    for start in range(0, 3000, 1000):
        for process, length in enumerate((200, 900)):
            queued = {"call": (0, 0), "process": process}
            builder.kernel(start, start + length, f"compute{process}", **queued)
            builder.kernel(start + length, start + 1000 - process, "ncclDevKernel_Generic", **queued)
    found = path(builder)
    assert (found["compute1"], found["compute0"], found["ncclDevKernel_Generic"]) == (2700, 0, 297)


def test_a_window_clips_it():
    assert path(two_streams(is_linked=True), start=100, to=350) == {
        "needed": 200,
        "dispatch latency": 5,
        "last": 45,
    }


def test_a_window_beyond_the_trace_adds_nothing():
    assert path(two_streams(is_linked=True), start=-500, to=9000) == path(two_streams(is_linked=True))
    assert path(two_streams(is_linked=True), start=500, to=9000) == {}


def test_long_waiting_that_nothing_explains_is_unknown():
    builder = Builder()
    builder.kernel(5, 10, call=(0, 5))
    builder.kernel(60_000, 60_010, call=(5, 6))
    assert path(builder)["unknown"] == 59_990
    assert [each.cause.label for each in advise(builder.build()).idle] == ["unknown"]


@pytest.mark.parametrize(("length", "stakes"), [(90, []), (110, [1100 * US])])
def test_a_kernel_off_the_path_is_not_worth_tuning(length, stakes):
    builder = Builder()
    side = builder.stream()
    builder.trace.resources.add(Resources(builder.name("spilling"), "gfx90a", vgprs=64, vgpr_spills=3))
    for number in range(10):
        builder.kernel(number * 100, number * 100 + 100, "main", call=(-9, -8))
        builder.kernel(number * length, (number + 1) * length, "spilling", call=(-9, -8), stream=side)
    assert [each.stake_ns for each in advise(builder.build()).findings] == stakes
