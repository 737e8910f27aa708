"""The rules on traces whose times are exact. test_samples.py runs them on real programs."""

import pytest

from hiptrace.analysis.advice.ranking import advise
from hiptrace.trace.catalog import Owner, Resources, Site
from hiptrace.trace.model import Direction, HostMemory, Kind, Status
from tests.analysis.build import US, Builder, kernels_in_a_row


def stakes(builder):
    return {each.rule: each.stake_ns / US for each in advise(builder.build()).findings}


def loop(step, period, count=21, builder=None):
    builder = builder or Builder()
    for index in range(count):
        step(builder, 1000 + index * period)
    return builder


def test_a_busy_gpu_and_an_empty_trace_get_no_advice():
    assert stakes(kernels_in_a_row([100] * 50)) == stakes(Builder()) == {}


def test_tiny_kernels_stake_the_gaps_between_them():
    assert stakes(loop(lambda b, t: b.kernel(t, t + 2), 10)) == {"tiny-kernels": 20 * 8}
    assert stakes(loop(lambda b, t: b.kernel(t, t + 2), 30, count=5)) == {}


def test_gaps_that_untimed_kernels_may_fill_are_not_at_stake():
    def step(builder, t):
        builder.kernel(t, t + 2)
        builder.kernel(t + 3, t + 9, status=Status.SAMPLED_OUT)

    advice = advise(loop(step, 10).build())
    assert (advice.findings, advice.complete) == ([], False)


def waiting_step(kind, launches=1, process=0):
    def step(builder, t):
        for index in range(launches):
            builder.kernel(t + index * 80 / launches, t + (index + 1) * 80 / launches, process=process)
        builder.add(kind, (t + 79 - 80 / launches, t + 85), site=builder.site(12), process=process)

    return step


def test_a_wait_after_every_launch_points_at_the_wait():
    trace = loop(waiting_step(Kind.WAIT), 100).build()
    (finding,) = advise(trace).findings
    assert (finding.rule, finding.stake_ns, finding.site) == (
        "wait-per-launch",
        400 * US,
        "main (app.hip:12)",
    )
    assert trace.column("kind")[finding.row] == Kind.WAIT
    assert finding.start_ns < trace.events.call_end_ns[finding.row] < finding.end_ns
    assert stakes(loop(waiting_step(Kind.WAIT, launches=8), 100)) == {"wait-per-step": 400}


def test_ranks_with_the_same_fault_do_not_multiply_its_stake():
    builder = Builder(processes=3)
    for process in range(3):
        loop(waiting_step(Kind.WAIT, process=process), 100, builder=builder)
    assert stakes(builder) == {"wait-per-launch": 400}


def test_allocation_counts_only_where_memory_is_also_freed():
    assert stakes(loop(waiting_step(Kind.FREE), 100)) == {"allocation-in-loop": 400}
    assert stakes(loop(waiting_step(Kind.ALLOC), 100)) == {}


def test_host_work():
    assert stakes(loop(lambda b, t: b.kernel(t, t + 500), 1000)) == {"host-work": 20 * 500}


def test_blocking_copies_stake_their_gaps_and_what_kernels_could_hide():
    def step(builder, t):
        builder.copy(t + 5, t + 45, 10**6, call=(t - 50, t + 50), blocking=True)
        builder.kernel(t + 60, t + 200)

    assert stakes(loop(step, 200)) == {"blocking-copies": 21 * 40 + 21 * 15 + 20 * 5}


def test_uploads_before_any_kernel_have_nothing_to_hide_behind():
    builder = loop(lambda b, t: b.copy(t, t + 40, 10**6, blocking=True), 40)
    assert stakes(kernels_in_a_row([5000], builder, start=1840)) == {}


def test_pageable_copies_are_held_against_the_traces_pinned_ones():
    builder = loop(lambda b, t: b.copy(t, t + 500, 2 * 10**6, host_memory=HostMemory.PAGEABLE), 500, count=4)
    assert stakes(builder) == {"pageable-copies": 4 * (500 - 80)}
    builder.copy(3000, 3200, 2 * 10**6, host_memory=HostMemory.PINNED)
    assert stakes(builder) == {"pageable-copies": 4 * (500 - 200)}


def test_small_copies_count_only_in_runs():
    assert stakes(loop(lambda b, t: b.copy(t, t + 3, 25_000), 10)) == {"small-copies": 20 * 9}
    assert stakes(loop(lambda b, t: (b.copy(t, t + 3, 25_000), b.kernel(t + 3, t + 10)), 10)) == {}


@pytest.mark.parametrize(
    ("needs", "expected"),
    [
        ({"vgprs": 64, "vgpr_spills": 3, "scratch_bytes": 12}, {"spills": 1000}),
        ({"vgprs": 64, "scratch_bytes": 12}, {"spills": 1000}),
        ({"vgprs": 64, "vgpr_spills": 0, "scratch_bytes": 12}, {}),
        ({"vgprs": 256}, {"low-occupancy": 750}),
        ({"vgprs": 128}, {}),
    ],
)
def test_resources(needs, expected):
    builder = kernels_in_a_row([100] * 10)
    builder.trace.resources.add(Resources(builder.name("k"), "gfx90a", **needs))
    assert stakes(builder) == expected


def test_a_small_grid_matters_only_with_nothing_beside_it():
    builder = kernels_in_a_row([100] * 10, blocks=26)
    assert stakes(builder) == {"small-grids": 750}
    assert stakes(kernels_in_a_row([1010], builder, "wide", start=-10, stream=builder.stream())) == {}


def test_outliers_are_rare_and_far_from_their_own_shape():
    assert stakes(kernels_in_a_row([10] * 50 + [900] + [10] * 50)) == {"outliers": 890}
    assert stakes(kernels_in_a_row([10, 10, 900] * 30)) == {}
    collectives = kernels_in_a_row([10] * 50 + [900], name="ncclDevKernel_Generic")
    assert stakes(collectives) == {"exposed-communication": 1400}
    two_shapes = kernels_in_a_row([900] * 20, kernels_in_a_row([10] * 500), start=5000, blocks=9999)
    assert stakes(two_shapes) == {}


@pytest.mark.parametrize(("blocking", "expected"), [(True, {"null-stream": 21 * 40}), (False, {})])
def test_the_null_stream_holds_up_only_blocking_streams(blocking, expected):
    builder = Builder()
    null, other = builder.stream(is_null=True), builder.stream(blocking=blocking)
    loop(
        lambda b, t: (b.kernel(t, t + 40, stream=null), b.kernel(t + 40, t + 100, stream=other)),
        100,
        21,
        builder,
    )
    assert stakes(builder) == expected


def test_the_straggler_is_the_rank_that_waits_least_in_collectives():
    builder = Builder(processes=3)
    for process, start in enumerate((0, 0, 700)):
        builder.kernel(start, start + 200, process=process)
        builder.kernel(start + 200, 1000, "ncclDevKernel_Generic", process=process)
    (finding,) = advise(builder.build()).findings
    assert (finding.rule, finding.stake_ns) == ("straggler", 700 * US)
    assert "rank 2" in finding.title


def test_processes_that_do_different_jobs_are_not_ranks():
    builder = kernels_in_a_row([100] * 10, Builder(processes=2), "train")
    assert stakes(kernels_in_a_row([100], builder, "evaluate", process=1)) == {}


def test_findings_are_ranked_by_their_stake():
    builder = loop(waiting_step(Kind.WAIT), 100)
    kernels_in_a_row([10] * 50 + [2000], builder, "spiky", start=3080)
    assert list(stakes(builder)) == ["outliers", "wait-per-launch"]


def test_a_fault_in_several_places_is_one_finding():
    def step(builder, t):
        for line, start, idle in ((1, t, 30), (2, t + 110, 10)):
            builder.kernel(start, start + 80, f"k{line}")
            builder.add(Kind.WAIT, (start - 1, start + 75 + idle), site=builder.site(line))

    (finding,) = advise(loop(step, 200).build()).findings
    places = [(place.site, place.stake_ns / US) for place in finding.places]
    assert places == [("main (app.hip:1)", 21 * 30), ("main (app.hip:2)", 20 * 10)]
    assert (finding.site, finding.stake_ns / US) == ("main (app.hip:1)", 830)


def test_a_read_back_of_a_few_values_is_a_wait():
    def step(builder, t):
        builder.kernel(t, t + 70)
        builder.copy(
            t + 70, t + 72, 16, call=(t - 2, t + 90), direction=Direction.DEVICE_TO_HOST, blocking=True
        )

    assert list(stakes(loop(step, 100))) == ["wait-per-launch"]


@pytest.mark.parametrize(
    ("kernel", "runtime", "word"),
    [
        ("k", "HIP 7", "hipGraphLaunch"),
        ("k", "CUDA 13.0", "cudaGraphLaunch"),
        ("void at::native::add()", "HIP 7", "torch.compile"),
    ],
)
def test_a_remedy_is_in_its_readers_words(kernel, runtime, word):
    builder = loop(lambda b, t: b.kernel(t, t + 2, kernel), 10)
    builder.trace.processes.amend(0, runtime=runtime)
    assert word in advise(builder.build()).findings[0].remedy


@pytest.mark.parametrize(
    ("kernel", "owner"),
    [("Cijk_Alik_Bljk", Owner.USER), ("void at::native::add()", Owner.USER), ("k", Owner.PACKAGE)],
)
def test_no_one_is_told_to_edit_a_vendors_kernel(kernel, owner):
    builder = Builder()
    stack = builder.stack(Site("app", 1, "main"), Site("lib.so", 2, "launch", owner=owner.value))
    kernels_in_a_row([100] * 10, builder, kernel, blocks=26, stack=stack)
    builder.trace.resources.add(Resources(builder.name(kernel), "gfx90a", vgprs=256, vgpr_spills=3))
    (finding,) = advise(builder.build()).findings
    assert finding.rule == "small-grids" and "blocks" not in finding.remedy


def test_set_up_and_warm_up_are_set_apart():
    builder = loop(lambda b, t: b.copy(t, t + 500, 2 * 10**6, host_memory=HostMemory.PAGEABLE), 500, count=20)
    for number in range(30):
        start = 20_000 + number * 100
        builder.kernel(start, start + 50, "a", call=(start - 70, start - 69))
        builder.kernel(start + 50, start + 100, "b", call=(start - 20, start - 19))
    advice = advise(builder.build())
    assert (advice.findings, advice.span_ns) == ([], 2900 * US)
    assert advice.set_apart_ns == pytest.approx(19_000 * US, rel=0.01)
    assert [each.rule for each in advise(builder.build(), whole=True).findings] == ["pageable-copies"]


def steps_with(extra, at):
    builder, start = Builder(), 0
    for number in range(40):
        start += extra(builder, start) if number in at else 0
        builder.kernel(start + 5, start + 500, "a")
        builder.kernel(start + 500, start + 995, "b", call=(start + 3, start + 4))
        builder.add(Kind.WAIT, (start + 4, start := start + 1000))
    return builder


def test_slow_steps_stake_their_time_over_the_usual_one():
    trace = steps_with(lambda builder, start: 7000, at=(9, 19, 29)).build()
    finding = advise(trace).findings[0]
    assert (finding.rule, finding.stake_ns / US) == ("slow-steps", 21_000)
    assert "3 of 40 steps (one in every 10)" in finding.evidence and "host work" in finding.evidence


def test_compiling_counts_with_its_load_and_only_after_the_warm_up():
    def compile_and_load(builder, start):
        builder.add(Kind.LOAD, (start + 8000, start + 9000), site=builder.site(7))
        return 9000

    found = stakes(steps_with(compile_and_load, at=[20]))
    assert found["late-loading"] == 9010 and "slow-steps" not in found
    assert "late-loading" not in stakes(steps_with(compile_and_load, at=[0]))
