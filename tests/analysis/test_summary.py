import numpy as np
import pytest

from benchmarks.synthetic import synthetic_trace
from hiptrace.analysis.core import units
from hiptrace.analysis.core.selection import Selection
from hiptrace.analysis.stats.figures import kernel_stats
from hiptrace.analysis.stats.groups import group_stats
from hiptrace.analysis.stats.summary import Accounts, summarise
from hiptrace.trace.catalog import NONE, Hole, Resources, Site
from hiptrace.trace.model import HostMemory, Kind, Status
from tests.analysis.build import US, Builder, kernels_in_a_row


@pytest.mark.parametrize(
    ("ns", "text"),
    [
        (999, "999 ns"),
        (1000, "1.00 us"),
        (9996, "10.0 us"),
        (999_600, "1.00 ms"),
        (-25e9, "-25.0 s"),
        (None, "-"),
    ],
)
def test_durations_have_three_digits(ns, text):
    assert units.duration(ns) == text


def test_accounts_add_up_with_drops_and_sampling():
    builder = Builder()
    for status in (Status.TIMED, Status.FAILED, Status.UNTIMED, Status.SAMPLED_OUT, Status.UNFINISHED):
        builder.kernel(10, 20, status=status)
    builder.copy(30, 40, 100)
    builder.trace.holes.add(Hole(0, 15 * US, 16 * US, dropped_launches=7))
    assert summarise(builder.build()).accounts == Accounts(12, 1, 1, 2, 1, 7)


@pytest.mark.parametrize("flaw", [None, Status.UNTIMED, Status.SAMPLED_OUT, Status.UNFINISHED, "hole"])
def test_busy_time_is_a_lower_bound_when_work_went_unseen(flaw):
    builder = kernels_in_a_row([10, 10])
    if flaw == "hole":
        builder.trace.holes.add(Hole(0, 5 * US, 6 * US, dropped_launches=1))
    elif flaw:
        builder.kernel(10, 20, status=flaw)
    assert summarise(builder.build()).devices[0].complete == (flaw is None)


def test_a_hang_names_the_oldest_kernel_of_each_stream_and_the_open_wait():
    builder = Builder()
    other = builder.stream()
    builder.kernel(30, 31, "behind", status=Status.UNFINISHED)
    builder.kernel(20, 21, "other", status=Status.UNFINISHED, stream=other)
    builder.kernel(10, 11, "stuck", status=Status.UNFINISHED, site=builder.site(7))
    builder.add(Kind.WAIT, (40, 40), status=Status.UNFINISHED)
    summary = summarise(builder.build())
    assert [(each.name, each.behind) for each in summary.in_flight] == [("stuck", 1), ("other", 0)]
    assert summary.in_flight[0].site == "main (app.hip:7)"
    assert [each.name for each in summary.open_calls] == ["hipDeviceSynchronize"]
    assert (summary.waits[0].calls, summary.waits[0].mean_ns) == (1, None)


def graph_trace():
    builder = Builder()
    builder.add(Kind.RANGE, (0, 10), name="decode")
    replay = builder.add(Kind.REPLAY, (1, 2), (20, 60), site=builder.site(3))
    builder.kernel(20, 30, parent=replay)
    builder.kernel(50, 60, parent=replay)
    builder.add(Kind.REPLAY, (11, 12), (70, 100), site=builder.site(4))
    return builder.build()


def test_a_replay_counts_by_its_kernels_or_else_as_a_whole():
    summary = summarise(graph_trace())
    assert summary.devices[0].busy_ns == 50 * US
    graphs = summary.graphs
    assert (graphs.replays, graphs.kernels, graphs.total_ns) == (2, 2, 50 * US)
    assert (graphs.unseen_replays, graphs.unseen_ns) == (1, 30 * US)


def test_graph_kernels_belong_to_their_replays_range_and_site():
    (decode,) = group_stats(graph_trace(), "range")
    assert (decode.total_ns, decode.launches, decode.share, decode.host_ns) == (20 * US, 2, 0.4, 10 * US)
    sites = {row.name: row.total_ns for row in group_stats(graph_trace(), "site")}
    assert sites == {"main (app.hip:3)": 20 * US, "main (app.hip:4)": 30 * US}


def test_copies_of_one_source_line_are_one_site():
    builder = Builder()
    for offset in (16, 32):
        builder.kernel(10, 20, site=builder.trace.sites.add(Site("app", offset, "main", "app.hip", 5)))
    assert [(row.name, row.calls) for row in group_stats(builder.build(), "site")] == [
        ("main (app.hip:5)", 2)
    ]


def test_nested_open_and_recursive_ranges():
    builder = Builder()
    builder.add(Kind.RANGE, (0, 0), name="open", status=Status.UNFINISHED)
    builder.add(Kind.RANGE, (0, 50), name="solve")
    builder.add(Kind.RANGE, (10, 20), name="solve")
    builder.kernel(100, 110, "inner", call=(12, 13))
    builder.kernel(110, 130, "late", call=(60, 61))
    trace = builder.build()
    assert {row.name: row.total_ns for row in group_stats(trace, "range")} == {
        "open": 30 * US,
        "solve": 10 * US,
    }
    assert [row.name for row in group_stats(trace, "range", Selection(kernel="^la"))] == ["open"]


def test_copies_have_bytes_bandwidth_and_a_pageable_share():
    builder = Builder()
    builder.copy(10, 20, 30_000, host_memory=HostMemory.PAGEABLE)
    builder.copy(20, 30, 10_000, host_memory=HostMemory.PINNED)
    builder.copy(30, 90, 0)
    (row,) = summarise(builder.build()).copies
    assert (row.calls, row.bytes, row.bytes_per_s, row.pageable_share) == (3, 40_000, 2e9, 0.75)


def test_memory_has_its_peak_and_what_was_never_freed():
    builder = Builder()
    first = builder.add(Kind.ALLOC, (0, 1), bytes=100)
    builder.add(Kind.ALLOC, (2, 3), bytes=50)
    builder.add(Kind.FREE, (4, 5), parent=first, bytes=100)
    builder.add(Kind.FREE, (6, 7))
    builder.add(
        Kind.ALLOC, (8, 9), bytes=10**12, status=Status.FAILED, error=builder.name("hipErrorOutOfMemory")
    )
    builder.add(Kind.ALLOC, (10, 11), bytes=8, device=NONE)
    summary = summarise(builder.build())
    found = [
        (each.where, each.peak_bytes, each.never_freed, each.never_freed_bytes) for each in summary.memory
    ]
    assert found == [("GPU 0", 150, 1, 50), ("pinned host", 8, 1, 8)]
    assert [(each.error, each.call) for each in summary.failures] == [("hipErrorOutOfMemory", "hipMalloc")]


def test_shapes_have_their_occupancy():
    builder = kernels_in_a_row([10], shared_bytes=32768)
    kernels_in_a_row([5], builder, start=10)
    builder.trace.resources.add(Resources(builder.name("k"), "gfx90a", vgprs=32))
    assert [(row.shape, row.occupancy, row.limiter) for row in group_stats(builder.build(), "shape")] == [
        ("<<<1024, 256, 32768>>>", 0.25, "LDS"),
        ("<<<1024, 256>>>", 1, ""),
    ]


def test_estimates_follow_the_shape_and_fall_back_on_the_name():
    builder = kernels_in_a_row([10, 10, 10], blocks=1)
    kernels_in_a_row([1000], builder, blocks=100)
    kernels_in_a_row([0] * 9, builder, blocks=100, status=Status.SAMPLED_OUT)
    kernels_in_a_row([20, 40], builder, "pooled", blocks=1)
    kernels_in_a_row([0], builder, "pooled", blocks=2, status=Status.SAMPLED_OUT)
    kernels_in_a_row([0], builder, "never", status=Status.SAMPLED_OUT)
    builder.add(Kind.RANGE, (-200, 0), name="all")
    trace = builder.build()
    shaped, pooled, never = kernel_stats(trace)
    assert (shaped.total_ns, pooled.total_ns, never.mean_ns) == (10_030 * US, 90 * US, None)
    assert pooled.error_ns > 10 * US
    (whole,) = group_stats(trace, "range")
    assert (whole.total_ns, whole.share) == (10_120 * US, 1)
    assert whole.error_ns >= shaped.error_ns


def test_the_error_of_an_estimate_holds_about_95_times_in_100():
    trace = synthetic_trace(200_000, kernels=400)
    truth = {row.name: row.total_ns for row in kernel_stats(trace)}
    trace.events.status[np.random.default_rng(1).random(200_000) > 0.03] = Status.SAMPLED_OUT
    held = [abs(row.total_ns - truth[row.name]) <= row.error_ns for row in kernel_stats(trace)]
    assert 0.92 < np.mean(held) < 0.98
