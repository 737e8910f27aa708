"""A sample stands for what was not timed, in every figure. Work that hangs is not lost from any."""

import dataclasses

import numpy as np
import pytest

from hiptrace.analysis.compare.changes import compare
from hiptrace.analysis.core.distribution import distributions
from hiptrace.analysis.core.selection import Selection
from hiptrace.analysis.stats.groups import group_stats
from hiptrace.analysis.stats.summary import summarise
from hiptrace.analysis.stats.window import KernelIndex
from hiptrace.trace.model import Kind, Status
from tests.analysis.build import US, Builder, kernels_in_a_row


@pytest.mark.parametrize("percent", [0, 10, 50, 90, 99, 100])
def test_a_weighted_percentile_is_that_of_the_values_repeated(percent):
    random = np.random.default_rng(1)
    group, values_ns, weights = (
        random.integers(low, high, 300) for low, high in ((0, 7), (0, 10**6), (1, 9))
    )
    found = distributions(group, values_ns, 8, weights.astype(float)).percentile(percent)
    wanted = [
        np.percentile(values_ns[group == each].repeat(weights[group == each]), percent) for each in range(7)
    ]
    assert found == pytest.approx([*wanted, 0], abs=1)


def test_the_median_is_of_all_launches_and_not_of_the_long_ones_that_were_timed():
    builder = kernels_in_a_row([8] * 2, blocks=8)
    kernels_in_a_row([0] * 88, builder, blocks=8, status=Status.SAMPLED_OUT)
    kernels_in_a_row([500] * 10, builder, start=100, blocks=500)
    [row] = summarise(builder.build()).kernels
    assert (row.median_ns, row.p99_ns, row.total_ns) == (8 * US, 500 * US, (90 * 8 + 10 * 500) * US)


def test_an_op_with_no_sample_borrows_from_its_own_shape():
    builder = kernels_in_a_row([8] * 2, blocks=8)
    kernels_in_a_row([0] * 10, builder, blocks=8, status=Status.SAMPLED_OUT, stream=builder.stream())
    kernels_in_a_row([500] * 10, builder, start=100, blocks=500)
    assert summarise(builder.build()).kernels[0].total_ns == (12 * 8 + 10 * 500) * US


@pytest.fixture
def sampled_replays():
    """Of 100 replays that run 10 us of `a` and 30 of `b`, every tenth is timed."""
    builder = Builder()
    builder.add(Kind.RANGE, (0, 10_001), name="all")
    for index in range(100):
        at = 1 + 100 * index
        if index % 10:
            builder.add(Kind.REPLAY, (at, at + 2), status=Status.SAMPLED_OUT)
            continue
        replay = builder.add(Kind.REPLAY, (at, at + 2), (at + 5, at + 50))
        builder.kernel(at + 5, at + 15, "a", parent=replay)
        builder.kernel(at + 20, at + 50, "b", parent=replay)
    return builder.build()


def test_timed_replays_stand_for_the_others(sampled_replays):
    summary = summarise(sampled_replays)
    assert [(row.name, row.calls, row.timed, row.total_ns, row.error_ns) for row in summary.kernels] == [
        ("b", 100, 10, 3000 * US, 0),
        ("a", 100, 10, 1000 * US, 0),
    ]
    assert dataclasses.astuple(summary.graphs) == (100, 20, 4000 * US, 0, 1, 0, 0)


@pytest.mark.parametrize("by", ["shape", "site", "stream", "process", "range"])
def test_every_table_of_sampled_replays_has_the_same_total(sampled_replays, by):
    assert sum(row.total_ns for row in group_stats(sampled_replays, by)) == 4000 * US


def test_a_window_or_a_pattern_keeps_the_weights(sampled_replays):
    assert [row.total_ns for row in KernelIndex(sampled_replays).stats(0, 1500 * US)] == [450 * US, 150 * US]
    assert [row.total_ns for row in group_stats(sampled_replays, "stream", Selection(kernel="a"))] == [
        1000 * US
    ]


def hung():
    builder = kernels_in_a_row([10] * 20)
    builder.kernel(300, 0, "endless", status=Status.UNFINISHED)
    builder.add(Kind.WAIT, (301, 301), status=Status.UNFINISHED)
    return builder.build()


def test_what_hangs_is_in_every_later_window():
    summary = summarise(hung(), Selection(from_ns=10**9))
    assert [each.name for each in summary.in_flight + summary.open_calls] == [
        "endless",
        "hipDeviceSynchronize",
    ]
    assert [row.name for row in KernelIndex(hung()).stats(10**9, 10**10)] == ["endless"]
    assert [row.name for row in group_stats(hung(), "call", Selection(from_ns=10**9))] == [
        "hipDeviceSynchronize"
    ]


def test_a_hang_is_a_regression():
    healthy = kernels_in_a_row([10] * 20).build()
    assert compare(healthy, hung()).regressions(5) == ["endless never finished"]
    assert compare(hung(), healthy).regressions(5) == []
