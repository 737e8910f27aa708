"""--keep holds the newest part and the whole run's totals. Snapshots hold what set them off."""

import os
import signal
import stat
from collections import Counter
from pathlib import Path

import pytest

from hiptrace.analysis.core.selection import Selection
from hiptrace.analysis.stats.gathering import outline
from hiptrace.analysis.stats.summary import summarise
from hiptrace.formats.discover.load import open_source
from hiptrace.trace.model import Kind, Status
from hiptrace.trace.reader import TraceReader, read_trace
from hiptrace.trace.trace_file import TraceFile
from tests import rig
from tests.recording.lab import PYTHON, on, on_exact, wait_until
from tests.recording.recording import Recording

KEEP_ALL = ["--keep", "1h"]


def snapshots(lab):
    return sorted(lab.folder.glob("out.snapshot-*.hiptrace"))


def reasons(lab):
    return [trigger.reason for path in snapshots(lab) for trigger in TraceFile(path).catalog.triggers]


def save(lab, *words):
    return Path(lab.hiptrace("save", *words).finish().output.strip())


def step_until_trimmed(lab, program, *steps):
    """Returns how often the steps were taken."""
    turns = []
    wait_until(
        lambda: turns.append(program.step(*steps)) or TraceFile(lab.output).lacks_its_start, "it is trimmed"
    )
    return len(turns)


def test_the_file_stays_within_its_size_and_counts_the_whole_run(lab):
    del lab.environment["VGPU_LOG"]
    lab.configure(VGPU_NS_PER_GROUP=100)
    program = lab.start("steps").ready()
    tracer = lab.attach(program.pid, options=["--keep", "1MB"])
    for _ in range(50):
        program.step("tick=20000", "sync")
        assert lab.output.stat().st_size <= 10**6
    kept = lab.detach(tracer)
    summary = summarise(open_source([lab.output]))
    assert 50_000 < kept.count() < 500_000 and "keeps only the events from" in kept.notes
    assert summary.accounts.timed == summary.accounts.launched == 1_000_000
    assert summary.kernels[0].total_ns == pytest.approx(1_000_000 * 1450, rel=1e-3)
    assert summary.devices[0].complete and summary.devices[0].busy_ns == summary.kernels[0].total_ns
    assert "launched 1000000 = timed 1000000" in tracer.errors
    assert not list(lab.folder.glob(".*"))
    [in_window], [in_memory] = (
        summarise(each, Selection(from_ns=0)).devices for each in (open_source([lab.output]), kept.trace)
    )
    assert in_window.busy_ns == in_memory.busy_ns and in_window.start_ns > summary.devices[0].start_ns


@on_exact
def test_totals_match_the_log_when_segments_end_inside_graphs(lab):
    program = lab.start("graphs").ready()
    tracer = lab.attach(program.pid, options=["--keep", "100ms"])
    turns = step_until_trimmed(lab, program, "linear=200", "sync")
    lab.detach(tracer)
    summary, packets = summarise(open_source([lab.output])), rig.read_kernels(lab.log)
    assert (summary.accounts.timed, summary.graphs.replays) == (len(packets), 200 * turns)
    assert summary.graphs.unseen_replays == 0
    total_ns = sum(each.duration_ns for each in packets)
    assert sum(row.total_ns for row in summary.kernels) == pytest.approx(total_ns, abs=10 * len(packets))


def test_a_follower_misses_nothing_when_the_file_is_replaced(lab):
    program = lab.start("steps").ready()
    tracer = lab.attach(program.pid, options=["--keep", "1s"])
    with TraceReader(lab.output, follow=True) as reader:
        turns = step_until_trimmed(lab, program, "tick=10", "sync")
        program.step("tock=5", "sync")
        wait_until(lambda: reader.read() and Recording(reader.trace).names()["tock"] == 5, "it has the last")
        lab.detach(tracer)
        wait_until(lambda: reader.read() and not reader.is_growing, "the recording has ended")
    assert Recording(reader.trace).names() == {"tick": 10 * turns, "tock": 5}
    assert "cut short" not in Recording(reader.trace).notes


def test_a_file_that_is_replaced_right_after_it_was_opened_is_read(lab):
    program = lab.start("steps").ready()
    lab.attach(program.pid, options=["--keep", "100ms"])
    program.step("tock=5", "sync")
    lab.follow_until(lambda recording: recording.names()["tock"] == 5, "they are in the file")
    file = TraceFile(lab.output)
    wait_until(lambda: program.step("tick=10", "sync") or file.was_replaced(), "it is replaced")
    with TraceReader(file) as reader:
        reader.read()
    assert Recording(reader.trace).names()["tock"] == 5


@pytest.mark.parametrize("options", [[], ["--overhead", "5"]], ids=["timed", "sampled"])
def test_threads_and_streams_that_come_and_go_do_not_pile_up(lab, options):
    del lab.environment["VGPU_LOG"]
    program, turns = lab.start("steps").ready(), 0
    tracer = lab.attach(program.pid, options=["--keep", "100ms", *options])

    def has_reused_most_rows():
        nonlocal turns
        turns += 10
        program.step(*["threads=3"] * 10)
        catalog = TraceFile(lab.output).catalog
        reader.read()
        return 0 < max(len(catalog.threads), len(catalog.streams)) < 4 * turns / 3 and turns > 300

    with TraceReader(lab.output, follow=True) as reader:
        wait_until(has_reused_most_rows, "there are rows for less than a third of them")
        kept = lab.detach(tracer)
        wait_until(lambda: reader.read() and not reader.is_growing, "the recording has ended")
    source = open_source([lab.output])
    assert summarise(source).accounts.launched == 12 * turns
    assert len(outline(source).kernels.keys) < 12 * turns / 3
    # Each thread has one stream, with three launches. A row that was reused too early would mix them.
    for recording in (kept, Recording(reader.trace)):
        launches = Counter((each.thread.tid, each.stream.number) for each in recording.kernels)
        assert max(launches.values()) == 3 and len({number for _, number in launches}) == len(launches)


def test_the_file_opens_after_the_recorder_is_killed(lab):
    program = lab.start("steps").ready()
    tracer = lab.attach(program.pid, options=["--keep", "100ms"])
    step_until_trimmed(lab, program, "tick=100", "sync")
    tracer.kill()
    kept = lab.recording()
    assert "damaged" not in kept.notes
    assert summarise(open_source([lab.output])).accounts.launched > kept.count() > 0


def test_save_holds_what_is_open_and_the_recording_goes_on(lab):
    program = lab.start("ranges").ready()
    tracer = lab.attach(program.pid, options=KEEP_ALL)
    lab.output.chmod(0o600)
    program.step("push=1", "inside=10", "sync")
    path = save(lab, lab.output, "--reason", "a slow reply")
    program.step("pop", "outside=5", "sync")
    assert save(lab, program.pid) != path
    whole, snapshot = lab.detach(tracer), Recording(read_trace(path))
    assert (snapshot.names(), [each.status for each in snapshot.of(Kind.RANGE)]) == (
        {"inside": 10},
        [Status.UNFINISHED],
    )
    assert (whole.names(), [each.status for each in whole.of(Kind.RANGE)]) == (
        {"inside": 10, "outside": 5},
        [Status.DONE],
    )
    assert "a slow reply" in lab.hiptrace("stats", path).finish().output
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert summarise(open_source([lab.folder])).accounts.launched == 15


def test_snapshots_are_limited_in_number(lab):
    program = lab.start("steps").ready()
    lab.attach(program.pid, options=[*KEEP_ALL, "--max-snapshots", "1"])
    program.step("tick")
    first = save(lab, lab.output)
    assert "The limit is 1 snapshot" in lab.hiptrace("save", lab.output).finish(2).errors
    first.unlink()
    assert save(lab, lab.output) == first


def test_save_needs_a_flight_recording(lab):
    assert "is running with --keep" in lab.hiptrace("save", lab.output).finish(2).errors


def test_a_program_can_save_a_snapshot(lab):
    script = (
        "import ctypes, hiptrace; ctypes.CDLL('libamdhip64.so').hipInit(0); print(hiptrace.save('too slow'))"
    )
    assert lab.start(PYTHON, "-c", script).finish().output == "None\n"
    printed = lab.run(PYTHON, "-c", script, options=KEEP_ALL).finish().output
    assert printed == f"{lab.folder / 'out.snapshot-1.hiptrace'}\n" and reasons(lab) == ["too slow"]


@pytest.mark.parametrize(("ending", "status", "count"), [("sync", 0, 0), ("exit=3", 3, 1), ("abort", -6, 1)])
def test_a_death_is_saved(lab, ending, status, count):
    lab.run("steps", "tick=10", "sync", ending, options=KEEP_ALL).finish(status)
    assert [("died" in reason) for reason in reasons(lab)] == [True] * count


def test_a_death_under_attach_is_saved(lab):
    program = lab.start("steps").ready()
    tracer = lab.attach(program.pid, options=KEEP_ALL)
    program.step("tick=10", "sync")
    os.kill(program.pid, signal.SIGKILL)
    tracer.finish()
    assert reasons(lab) == [f"Process {program.pid} died, or exited with an error"]


@on(rig.HIP_7)
@pytest.mark.parametrize("rule", ["kernel>50ms", "kernel:slow>50ms", "wait>50ms", "wait>20x"])
def test_a_long_kernel_or_wait_sets_off_a_snapshot(lab, rule):
    steps = ["tick", "sync"] * 30 + ["slow=300", "sync", "tock", "sync"]
    lab.record("steps", *steps, options=[*KEEP_ALL, "--save-when", rule])
    [slow] = [each for each in lab.recording().kernels if each.text == "slow"]
    # On a busy machine, one of the short waits can set off another.
    [snapshot] = [
        Recording(trace)
        for trace in map(read_trace, snapshots(lab))
        if any(
            each.start_ns < slow.gpu_end_ns and each.end_ns > slow.gpu_start_ns + 10**8
            for each in trace.triggers
        )
    ]
    assert snapshot.names()["slow"] == snapshot.names()["tock"] == 1


def test_what_is_within_its_limits_sets_off_nothing(lab):
    rules = [f"--save-when={rule}" for rule in ("kernel:tick>50ms", "kernel>5x", "wait>1min", "stall>1min")]
    lab.record("steps", "tick=100", "slow=100", "sync", options=[*KEEP_ALL, *rules])
    assert snapshots(lab) == []


@pytest.mark.parametrize(
    ("rule", "reason"),
    [("range:range 7>100ms", "The range range 7 had not ended"), ("stall>100ms", "No GPU work ended")],
)
def test_a_hang_sets_off_one_snapshot_while_it_lasts(lab, rule, reason):
    program = lab.start("ranges").ready()
    tracer = lab.attach(program.pid, options=[*KEEP_ALL, "--save-when", rule])
    program.step("push=6", "push=7", "inside", "sync")
    wait_until(lambda: snapshots(lab), "there is a snapshot")
    program.step("pop", "pop")
    lab.detach(tracer)
    assert [each[: len(reason)] for each in reasons(lab)] == [reason]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--keep", "30"], "Try 30s or 200MB"),
        (["--keep", "5kB"], "1MB or more"),
        (["--save-when", "wait>1s"], "needs --keep"),
        ([*KEEP_ALL, "--save-when", "stall>3x"], "is not a condition"),
        ([*KEEP_ALL, "--save-when", "range"], "in quotes"),
        ([*KEEP_ALL, "--save-when", "range:(>1s"], "meant literally"),
    ],
)
def test_bad_options_are_refused(lab, words, message):
    assert message in " ".join(lab.run("steps", "tick", options=words).finish(2).errors.split())
