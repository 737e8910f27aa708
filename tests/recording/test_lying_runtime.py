"""A runtime whose activity records are not as hiptrace knows them crashes nothing and gives no wrong time."""

from statistics import median

import pytest

from hiptrace.trace.model import Kind, Method, Status
from tests.recording.lab import on_exact

ALONE_NS, INSIDE_NS = 20_000, 30_000
DISTRUST = "activity records are not as hiptrace knows them"
LIES = [
    "silence",
    "small_pointer",
    "wild_pointer",
    "correlation",
    "added_field",
    "shifted",
    "swapped_times",
    "other_unit",
    "early_start",
]


def record_with(lab, lie):
    program = lab.start("liar").ready()
    program.step(lie)
    tracer = lab.attach(program.pid)
    for rounds in (1, 2):
        program.step("alone=50", "replay=10", "sync")
        lab.follow_until(
            lambda recording, wanted=10 * rounds: (
                [each.status for each in recording.of(Kind.REPLAY)] == [Status.TIMED] * wanted
            ),
            "the replays are timed",
        )
    recording = lab.detach(tracer)
    program.step("alone=5", "replay=2", "sync")
    program.finish()
    return recording


@on_exact
def test_the_truth_passes_through_the_liar(lab):
    recording = record_with(lab, "none")
    assert recording.names() == {"alone": 100, "inside": 60}
    assert DISTRUST not in recording.notes


@on_exact
@pytest.mark.parametrize("lie", LIES)
def test_false_records_give_way_to_events(lab, lie):
    recording = record_with(lab, lie)
    assert DISTRUST in recording.notes
    assert recording.names() == {"alone": 100}
    assert Method.ACTIVITY not in {each.method for each in recording.events}
    estimates = [each.duration_ns for each in recording.kernels if each.method != Method.AT_MOST]
    assert median(estimates) == pytest.approx(ALONE_NS, abs=2000)
    assert min(each.duration_ns for each in recording.of(Kind.REPLAY)) > 0.98 * 3 * INSIDE_NS


@on_exact
def test_a_name_that_cannot_be_read_is_unknown(lab):
    recording = record_with(lab, "wild_name")
    assert recording.names() == {"alone": 100, "(unknown)": 60}
