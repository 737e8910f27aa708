"""Steps: where they are cut, how their time is split, and what the summary says of them."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

import hiptrace
from hiptrace.analysis.core.selection import EVERYTHING, Selection
from hiptrace.analysis.steps import steps as steps_module
from hiptrace.analysis.steps.overview import summarise
from hiptrace.report.tables import grouped
from hiptrace.trace.catalog import Thread
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.model import Direction, Kind, Status
from tests.analysis.build import US, Builder, program
from tests.formats import made

FOLDER = Path(__file__).parents[3] / "shared" / "traces"
SAMPLES = Path(__file__).parents[2] / "samples" / "pytorch"
LAYER = ["norm", "gemm", "gemm", "gemm", "flash_attention", "gemm", "add"]
FORWARD = ["embed", *LAYER * 12, "head"]
outside = pytest.mark.skipif(not FOLDER.is_dir(), reason="the outside traces are not on this machine")


def rows_of(trace, selection=EVERYTHING):
    return grouped(trace.build() if isinstance(trace, Builder) else trace, "step", selection).rows


def launches(words):
    return [row.launches for row in rows_of(program(words))]


def test_steps_are_whole_iterations_and_not_their_layers():
    assert launches(["init"] * 30 + [*FORWARD, "wait"] * 7 + ["save"]) == [86] * 7
    assert launches(FORWARD * 7) == [86] * 7


@pytest.mark.parametrize("every", [3, 10])
@pytest.mark.parametrize(
    "evaluation",
    [["metric"], FORWARD, FORWARD + FORWARD[:61], [*FORWARD, "wait"] * 4],
    ids=["own", "one", "as long", "loop"],
)
@pytest.mark.parametrize("end", [[], ["wait"]], ids=["queued", "awaited"])
def test_an_evaluation_counts_for_its_step(every, evaluation, end):
    step = ["upload", *FORWARD, *["gemm_backward'", "add'"] * 30, "adam", *end]
    words = [*(step * every + ["upload", *evaluation, "wait"]) * 5, *step * 2]
    extra = len([word for word in evaluation if word != "wait"])
    assert launches(words) == ([147] * (every - 1) + [147 + extra]) * 5 + [147] * 2


def test_a_short_step_with_an_evaluation():
    assert launches(
        ((["a", "b", "c", "wait"] * 5) + ["eval", "eval", "wait"]) * 6 + ["a", "b", "c", "wait"]
    ) == ([3, 3, 3, 3, 5] * 6 + [3])


def test_a_layer_that_waits_is_no_step_beside_a_backward_pass():
    assert launches((["gemm", "max", "wait"] * 20 + ["gemm'"] * 20) * 6) == [60] * 6


def test_graph_decoding_has_a_step_for_each_replay():
    assert launches([*FORWARD, "wait"] + ["upload", "replay", "argmax", "wait"] * 40) == [4] * 40
    assert launches([*FORWARD, "wait"] * 5 + ["replay", "argmax", "wait"] * 12) == [4] * 12
    assert launches(["replay"] * 40 + ["wait"]) == [3] * 40


def test_one_kernel_repeated_between_waits():
    assert launches((["k"] * 25 + ["wait"]) * 8) == [25] * 8


def test_iterations_may_pick_other_kernels_and_differ_a_little():
    chance = random.Random(1)
    steps = [
        [f"gemm{chance.randrange(9)}" if word == "add" else word for word in FORWARD]
        + ["extra"] * chance.randrange(4)
        for _ in range(20)
    ]
    steps[-1] = FORWARD
    assert len(launches([word for step in steps for word in (*step, "wait")])) == 20


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kernels", [3, 12, 200])
def test_a_program_with_no_repetition_has_no_steps(seed, kernels):
    chance = random.Random(seed)
    assert launches([chance.choice([*map(str, range(kernels)), "wait"]) for _ in range(600)]) == []


def test_one_pass_through_a_model_has_no_steps():
    assert launches([*FORWARD, "wait"]) == launches([]) == launches(["a"]) == []


def test_a_late_attach_drops_the_steps_that_it_cut():
    builder = program(([500, *FORWARD, "wait"] * 8)[30:-40])
    builder.trace.processes.amend(0, attached_late=True)
    rows = rows_of(builder)
    assert [row.launches for row in rows] == [86] * 6
    assert {row.idle_ns for row in rows[1:]} == {(500 + 86 + 2) * US}


def test_a_steps_time_is_split_without_a_rest():
    builder = Builder()
    side = builder.stream()
    for start in (0, 1000, 2000):
        builder.add(Kind.RANGE, (start, start + 1000), name=f"ProfilerStep#{start // 1000}")
        builder.copy(start + 50, start + 150, 64, direction=Direction.HOST_TO_DEVICE)
        builder.kernel(start + 100, start + 500)
        builder.kernel(start + 400, start + 700, "ncclDevKernel_Generic", stream=side)
    for number, row in enumerate(rows_of(builder)):
        assert (row.name, row.launches, row.wall_ns) == (f"ProfilerStep#{number}", 2, 1000 * US)
        split = row.compute_ns, row.exposed_communication_ns, row.copy_ns, row.idle_ns
        assert split == (400 * US, 200 * US, 50 * US, 350 * US)


def test_a_host_that_runs_ahead_has_the_gpus_step_time():
    builder = Builder()
    for number in range(4):
        builder.add(Kind.RANGE, (number * 10, number * 10 + 10), name="step")
        builder.kernel(number * 500 + 5, number * 500 + 505, call=(number * 10 + 1, number * 10 + 2))
    rows = rows_of(builder)
    assert [(row.name, row.host_ns // US) for row in rows] == [(f"step ({n})", 10) for n in range(1, 5)]
    assert [row.wall_ns // US for row in rows] == [505, 500, 500, 500]


def test_the_step_option_chooses_the_ranges():
    builder = program(["a", "b", "c", "d"] * 5)
    for start in range(0, 200, 40):
        builder.add(Kind.RANGE, (start, start + 20), name="forward")
        builder.add(Kind.RANGE, (start, start + 5), name="forward.inner")
    trace = builder.build()
    assert [(row.launches, row.wall_ns) for row in rows_of(trace, Selection(step="forward"))] == [
        (2, 20 * US)
    ] * 5
    with pytest.raises(HiptraceError, match=r"No range .* has 'backward' in its name"):
        rows_of(trace, Selection(step="backward"))
    with pytest.raises(HiptraceError, match="Leave out --kernel"):
        rows_of(trace, Selection(kernel="a"))


def test_autograds_work_counts_for_the_range_that_called_backward():
    builder = program(["forward", "backward'", "backward'", "adam"] * 2)
    other = builder.trace.threads.add(Thread(0, 300))
    builder.add(Kind.RANGE, (0, 39), name="first")
    builder.add(Kind.RANGE, (0, 80), name="loader", thread=other)
    builder.add(Kind.RANGE, (9, 15), name="node", thread=1)
    trace = builder.build()
    assert {row.name: row.launches for row in grouped(trace, "range", EVERYTHING).rows} == {
        "first": 4,
        "loader": 0,
        "node": 1,
    }
    assert sum(row.calls for row in grouped(trace, "kernel", Selection(under="first")).rows) == 4


def test_ranges_have_wall_clock_percentiles():
    builder = Builder()
    for length in range(1, 102):
        builder.add(Kind.RANGE, (length * 200, length * 200 + length), name="request")
    builder.add(Kind.RANGE, (30_000, 30_000), name="request", status=Status.UNFINISHED)
    [row] = grouped(builder.build(), "range", EVERYTHING).rows
    walls = row.wall_median_ns, row.wall_p90_ns, row.wall_p99_ns, row.wall_max_ns
    assert walls == (51 * US, 91 * US, 100 * US, 101 * US)


STEP = ["a", "b", "c", "wait"]


@pytest.mark.parametrize(
    ("slow", "told"),
    [
        (["a", 3000, "b", "c", "wait"], "the GPU idled 3.00 ms longer, for host work outside HIP"),
        ([*STEP, *["eval"] * 9, "wait"], "9 more launches, of eval"),
    ],
)
def test_the_summary_sets_warm_up_apart_and_says_what_differed(slow, told):
    steps = summarise(program(["a", 9000, "b", "c", "wait", *STEP * 10, *slow, *STEP * 10]).build()).steps
    assert (steps.count, steps.warm_up, steps.usual.wall_ns, steps.slowest.name) == (
        22,
        1,
        32 * US,
        "step 12",
    )
    assert steps.differences[0] == told


def test_a_slower_kernel_is_what_differed():
    builder = Builder()
    for number in range(9):
        builder.add(Kind.RANGE, (number * 1000, number * 1000 + 50), name="step")
        builder.kernel(number * 1000 + 10, number * 1000 + (910 if number == 6 else 110), "gemm")
    assert summarise(builder.build()).steps.differences == ["gemm took 900 us, not 100 us"]


def test_pytorch_traces_with_no_step_ranges():
    assert hiptrace.open(SAMPLES / "training.hiptrace").stats("step")["launches"].to_pylist() == [349] * 12
    assert hiptrace.open(SAMPLES / "starved.hiptrace").stats("step").num_rows == 20


def test_the_command():
    path = str(SAMPLES / "training.hiptrace")
    rows = json.loads(made.hiptrace("stats", path, "--by", "step", "--json").stdout)["rows"]
    parts = ("compute_ns", "exposed_communication_ns", "copy_ns", "idle_ns")
    assert [sum(row[part] for part in parts) for row in rows] == [row["wall_ns"] for row in rows]
    assert min(row[part] for row in rows for part in parts) >= 0
    assert "Steps: 12, found by their repetition" in made.hiptrace("stats", path).stdout
    assert "and 9 more" in made.hiptrace("stats", path, "--by", "step", "--top", "3").stdout


@outside
@pytest.mark.parametrize("ranges", [steps_module.STEP_RANGES, ()], ids=["marked", "repeated"])
def test_a_real_training_trace(monkeypatch, ranges):
    monkeypatch.setattr(steps_module, "STEP_RANGES", ranges)
    table = hiptrace.open(FOLDER / "kineto_mi300x_resnet_rank0.json.gz").stats("step")
    assert table["launches"].to_pylist() == [746] * 3
    assert np.round(np.array(table["wall_ns"]) / 1e6, 1).tolist() == [19.0, 19.0, 18.6]


@outside
def test_one_real_training_iteration_has_no_steps():
    assert hiptrace.open(FOLDER / "kineto_mi210_gpu_only.json.gz").summary().steps is None
