"""Time in the runtime is the runtime's, whichever function it is spent in."""

from collections import Counter

import pytest

from hiptrace.analysis.advice.ranking import advise
from hiptrace.analysis.idle.causes import Cause
from hiptrace.analysis.stats.summary import summarise
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import HOST_FUNCTION_NAME, Kind, Status
from tests.recording.lab import on_all, on_exact


def calls_of(recording, *names):
    return [each for each in recording.events if each.api and each.api.full in names]


def idle_ns(recording):
    return Counter({each.cause: each.total_ns for each in advise(recording.trace).idle})


@on_all
@pytest.mark.parametrize(
    ("step", "query"),
    [("poll_stream", "hipStreamQuery"), ("poll_event", "hipEventQuery"), ("poll_asleep", "hipStreamQuery")],
)
def test_a_polling_loop_is_one_wait(lab, step, query):
    recording = lab.record("calls", f"{step}=10")
    waits = calls_of(recording, query)
    # A thread that loses its CPU for a whole kernel finds it done, or sleeps too long to be polling.
    assert 10 <= len(waits) < 20
    whole = [each for each in waits if each.kind == Kind.WAIT and each.call_ns > 10e6]
    assert len(whole) > 5
    assert {each.status for each in waits} == {Status.DONE}
    assert max(advise(recording.trace).idle, key=lambda idle: idle.gaps).cause == Cause.WAIT


@pytest.mark.parametrize("step", ["poll_computing", "poll_crowded"])
def test_a_thread_that_computes_between_its_queries_does_not_wait(lab, step):
    queries = calls_of(lab.record("calls", f"{step}=3"), "hipStreamQuery")
    assert len(queries) > 3
    assert {each.kind for each in queries} == {Kind.CALL}


def test_queries_of_finished_work_make_few_rows_and_no_wait(lab):
    queries = calls_of(lab.record("calls", "poll_done=200000"), "hipEventQuery")
    assert 0 < len(queries) < 2000
    assert {each.kind for each in queries} == {Kind.CALL}


def test_a_program_that_hangs_in_a_polling_loop_shows_it(lab):
    program = lab.start("calls").ready()
    tracer = lab.attach(program.pid)
    program.send("poll_for_ever")
    lab.follow_until(lambda recording: summarise(recording.trace).open_calls, "the wait is in the trace")
    summary = summarise(lab.detach(tracer).trace)
    assert [each.name for each in (*summary.open_calls, *summary.in_flight)] == ["hipStreamQuery", "work"]


def test_a_loop_that_gives_up_has_ended_and_its_work_has_not(lab):
    recording = lab.record("calls", "poll_and_give_up", "_exit=0")
    assert {each.status for each in recording.of(Kind.WAIT)} == {Status.DONE}
    assert recording.names(Status.UNFINISHED) == {"work": 1}


@on_all
def test_a_wait_leads_to_its_event_and_that_to_the_work_before_it(lab):
    recording = lab.record("calls", "events")
    first, other, last = recording.kernels
    waits = calls_of(recording, "hipStreamWaitEvent", "hipEventSynchronize")
    records = [recording.events[each.parent] for each in waits]
    assert [each.api.full for each in records] == [
        "hipEventRecord",
        "(implied event record)",
        "hipEventRecord",
    ]
    assert [recording.events[each.parent] for each in records] == [first, other, last]


def test_a_wait_for_an_event_from_before_the_attach_leads_nowhere(lab):
    program = lab.start("calls").ready()
    program.step("poll_event")
    tracer = lab.attach(program.pid)
    program.step("poll_done")
    [record] = calls_of(lab.detach(tracer), "hipEventRecord")
    assert record.parent == NONE


@on_exact
@pytest.mark.parametrize("step", ["callback", "host_function"])
def test_a_host_function_is_timed_and_blamed(lab, step):
    assert lab.run("calls", f"{step}=20", "sync", "naps").finish().output == "20 naps\n"
    recording = lab.recording()
    functions = calls_of(recording, HOST_FUNCTION_NAME)
    assert len(functions) == 20
    assert all(each.call_ns >= 2e6 and each.stream == recording.kernels[0].stream for each in functions)
    assert functions[0].site.file.endswith("calls.hip")
    assert idle_ns(recording).most_common(1)[0][0] == Cause.HOST_FUNCTION
    lab.assert_matches_log(recording)


@on_exact
@pytest.mark.parametrize(
    ("step", "call"),
    [("streams", "hipStreamDestroy"), ("graphs", "hipGraphInstantiate"), ("questions", "(short calls)")],
)
def test_time_in_other_calls_is_not_the_programs_own(lab, step, call):
    recording = lab.record("calls", f"{step}=20", "sync")
    assert len(calls_of(recording, call)) >= 20
    idle = idle_ns(recording)
    assert idle[Cause.RUNTIME_CALL] > 2 * idle[Cause.HOST_WORK]
    assert recording.count() == 20


def test_a_quick_call_that_succeeds_is_left_out(lab):
    assert len(calls_of(lab.record("calls", "sync", "quick=1000"), "hipGetDevice", "(short calls)")) < 100


@on_all
def test_any_call_that_fails_is_recorded_and_keeps_its_error(lab):
    assert lab.run("calls", "sync", "fail").finish().output == "hipErrorInvalidDevice hipErrorInvalidDevice\n"
    [failure] = summarise(lab.recording().trace).failures
    assert (failure.call, failure.error, failure.calls) == ("hipSetDevice", "hipErrorInvalidDevice", 1)
    assert "calls.hip" in failure.site


@on_all
def test_the_runtimes_start_is_inside_the_first_call(lab):
    measured_ns = int(lab.run("calls", "first_copy").finish().output)
    [copy] = lab.recording().of(Kind.COPY)
    assert 0.7 * measured_ns < copy.call_ns <= measured_ns
