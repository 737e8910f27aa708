"""The vectorised figures against loops over random traces."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.synthetic import synthetic_trace
from hiptrace.analysis.advice.facts import in_runs
from hiptrace.analysis.advice.ranking import advise
from hiptrace.analysis.compare.changes import Verdict, compare
from hiptrace.analysis.core.distribution import distributions
from hiptrace.analysis.core.intervals import union
from hiptrace.analysis.core.selection import Selection
from hiptrace.analysis.idle.gaps import find_gaps, idle_by_cause
from hiptrace.analysis.stats.figures import kernel_stats
from hiptrace.analysis.stats.groups import group_stats
from hiptrace.analysis.stats.ranges import project_ranges
from hiptrace.analysis.stats.summary import summarise
from hiptrace.analysis.stats.window import KernelIndex
from hiptrace.analysis.steps.steps import StepFinder
from hiptrace.report.tables import grouped
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Status
from tests.analysis.build import US, Builder

quick = settings(max_examples=60, deadline=None)
intervals = st.tuples(st.integers(0, 400), st.integers(0, 40)).map(lambda pair: (pair[0], sum(pair)))
GPU_STATUSES = [Status.TIMED] * 4 + [Status.FAILED, Status.UNTIMED, Status.UNFINISHED, Status.SAMPLED_OUT]


@st.composite
def traces(draw):
    builder = Builder(processes=2)
    event = st.tuples(
        st.sampled_from([Kind.KERNEL] * 4 + [Kind.COPY, Kind.WAIT, Kind.ALLOC, Kind.RANGE, Kind.STREAM_WAIT]),
        intervals,
        intervals,
        st.sampled_from("abc"),
        st.sampled_from(GPU_STATUSES),
        st.integers(0, 1),
    )
    for kind, call, gpu, name, status, process in draw(st.lists(event, max_size=30)):
        if kind == Kind.KERNEL:
            builder.kernel(*gpu, name, call=call, status=status, process=process)
        else:
            builder.add(kind, call, gpu if kind == Kind.COPY else None, name, process=process)
    return builder.build()


def covered(pairs):
    return {tick for start, end in pairs for tick in range(start, end)}


def each_event(trace):
    for row in range(len(trace.events)):
        yield trace.ops[trace.events.op[row]], trace.events[np.array(row)]


@quick
@given(st.lists(intervals), intervals)
def test_a_union_covers_what_its_intervals_cover(pairs, window):
    found, ticks = union(*np.array(pairs, np.int64).reshape(-1, 2).T), covered(pairs)
    assert covered(zip(found.start_ns, found.end_ns, strict=True)) == ticks
    assert (found.start_ns[1:] > found.end_ns[:-1]).all()
    assert found.total_ns == len(ticks)
    expected = len(ticks & covered([window]))
    assert found.clip(*window).total_ns == expected
    assert found.within(np.array(window[:1]), np.array(window[1:])).tolist() == [expected]


@quick
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 99))), st.sampled_from([1, 2**30, 2**55]))
def test_percentiles_are_numpys_at_any_width_of_key(pairs, scale):
    group, values = np.array(pairs, np.int64).reshape(-1, 2).T
    found = distributions(group, values * scale, 5)
    for index in set(group.tolist()):
        for percent in (0, 50, 99, 100):
            # numpy's answer is a float, which past 2**53 is coarser than ours.
            expected = np.percentile(values[group == index] * float(scale), percent)
            assert found.percentile(percent)[index] == pytest.approx(
                expected, abs=0.5 + 2 * np.spacing(expected)
            )
    assert found.count.tolist() == np.bincount(group, minlength=5).tolist()


@quick
@given(st.lists(st.booleans(), min_size=1, max_size=40), st.integers(2, 6))
def test_runs_are_found_by_their_length(flags, shortest):
    text = "".join("01"[flag] for flag in flags)
    expected = "0".join(run if len(run) >= shortest - 1 else "0" * len(run) for run in text.split("0"))
    assert in_runs(np.array(flags), shortest).tolist() == [digit == "1" for digit in expected]


def weighted_median(trace, name):
    """A sampled-out launch is shared out among the timed ones of its op, or else of its kernel."""
    own = [
        event
        for op, event in each_event(trace)
        if op["kind"] == Kind.KERNEL and trace.names[op["name"]].short == name
    ]
    timed = [event for event in own if event.status == Status.TIMED]
    weights = [1] * len(timed)
    for missing in (event for event in own if event.status == Status.SAMPLED_OUT):
        donors = [place for place, event in enumerate(timed) if event.op == missing.op] or range(len(timed))
        for place in donors:
            weights[place] += 1 / len(donors)
    ranks, values_ns, count = [], [], 0
    durations_ns = [event.gpu_end_ns - event.gpu_start_ns for event in timed]
    for duration_ns, weight in sorted(zip(durations_ns, weights, strict=True)):
        ranks += [count, count + weight - 1]
        values_ns += [duration_ns] * 2
        count += weight
    return pytest.approx(np.interp((count - 1) / 2, ranks, values_ns), abs=0.501)


@quick
@given(traces())
def test_the_kernel_table_and_accounts(trace):
    calls, durations = defaultdict(int), defaultdict(list)
    for op, event in each_event(trace):
        if op["kind"] == Kind.KERNEL:
            name = trace.names[op["name"]].short
            calls[name] += 1
            durations[name] += [int(event.gpu_end_ns - event.gpu_start_ns)] * int(
                event.status == Status.TIMED
            )
    summary = summarise(trace)
    assert {row.name: row.calls for row in summary.kernels} == calls
    for row in summary.kernels:
        own = durations[row.name]
        expected = (min(own), weighted_median(trace, row.name), max(own)) if own else (None,) * 3
        assert (row.min_ns, row.median_ns, row.max_ns) == expected
        assert row.total_ns == sum(own) or row.error_ns is not None
    assert summary.accounts.launched == sum(calls.values())
    assert summary.accounts.timed == sum(map(len, durations.values()))


@quick
@given(traces(), st.one_of(st.just((0, 500)), intervals))
def test_every_nanosecond_is_kernel_copy_or_idle_with_a_cause(trace, window):
    selection, gaps = Selection(window[0] * US, window[1] * US), find_gaps(trace)
    for device in summarise(trace, selection).devices:
        pairs = defaultdict(list)
        for op, event in each_event(trace):
            if op["device"] == device.device and event.status == Status.TIMED:
                pairs[op["kind"]].append((event.gpu_start_ns // US, event.gpu_end_ns // US))
        kernels, copies = (covered(pairs[kind]) & covered([window]) for kind in (Kind.KERNEL, Kind.COPY))
        assert (device.kernel_ns, device.copy_ns) == (len(kernels) * US, len(copies - kernels) * US)
        causes = idle_by_cause(gaps[device.device], from_ns=selection.from_ns, to_ns=selection.to_ns)
        assert sum(each.total_ns for each in causes) == device.idle_ns
        assert device.kernel_ns + device.copy_ns + device.idle_ns == device.span_ns


@quick
@given(traces(), intervals)
def test_the_index_agrees_with_a_fresh_table(trace, window):
    selection = Selection(window[0] * US, window[1] * US)
    assert KernelIndex(trace).stats(*selection.window) == kernel_stats(trace, selection.mask(trace))


def test_the_index_agrees_across_many_chunks():
    trace = synthetic_trace(3 * 2**16, kernels=500)
    index, end_ns = KernelIndex(trace), int(trace.events.gpu_end_ns.max())
    for window in ((0, end_ns), (end_ns // 3, end_ns // 2), (end_ns + 1, end_ns + 2)):
        assert index.stats(*window) == kernel_stats(trace, Selection(*window).mask(trace))


@quick
@given(traces())
def test_a_range_spans_the_work_that_its_thread_launched_inside_it(trace):
    events, ranges = trace.events, project_ranges(trace)
    for index, row in enumerate(ranges.row):
        inside = [
            (int(event.gpu_start_ns), int(event.gpu_end_ns))
            for op, event in each_event(trace)
            if event.status == Status.TIMED
            and op["thread"] == trace.ops["thread"][events.op[row]] != NONE
            and events.call_start_ns[row] <= event.call_start_ns < events.call_end_ns[row]
        ]
        assert ranges.work_ns[index] == sum(end - start for start, end in inside)
        if inside:
            assert ranges.gpu_start_ns[index] == min(start for start, _ in inside)
            assert ranges.gpu_end_ns[index] == max(end for _, end in inside)


@quick
@given(traces())
def test_groupings_share_out_the_same_work(trace):
    totals = {
        by: sum(row.calls for row in group_stats(trace, by))
        for by in ("kernel", "copy", "site", "stream", "process", "shape", "range")
    }
    assert totals["site"] == totals["stream"] == totals["process"] == totals["kernel"] + totals["copy"]
    assert totals["shape"] == totals["kernel"]


@quick
@given(traces())
def test_any_trace_equals_itself_and_gets_advice(trace):
    found = compare(trace, trace)
    assert {kernel.verdict for kernel in found.kernels} <= {Verdict.SAME, Verdict.UNSURE}
    assert found.regressions(0) == [f"{name} never finished" for name in found.after.unfinished[:1]]
    assert advise(trace, whole=True).span_ns == found.before.span_ns
    assert 0 <= advise(trace).span_ns <= found.before.span_ns


@quick
@given(traces(), st.sampled_from([None, "."]))
def test_steps_and_the_path_of_any_trace_have_no_negative_part(trace, step):
    runs = StepFinder(step).find(trace).values()
    for steps in runs:
        assert (steps.end_ns[:-1] <= steps.start_ns[1:]).all()
        parts = steps.compute_ns, steps.exposed_communication_ns, steps.copy_ns, steps.idle_ns
        assert np.min(parts) >= 0
    path = grouped(trace, "path", Selection(0, 500 * US)).rows
    assert all(row.total_ns > 0 for row in path) and sum(row.total_ns for row in path) <= 500 * US
