"""Jobs of many ranks under the real recorder: what `advise`, `stats` and `dump` say of planted faults."""

import json
import signal

import psutil
import pytest

from hiptrace.analysis.ranks.ending import standings_in
from hiptrace.analysis.ranks.hangs import hangs_among
from hiptrace.trace.model import Kind, Status
from tests import rig
from tests.recording.lab import wait_until
from tests.recording.test_dump import dump, line_of

# Far more than 16 ranks that share a few cores differ by themselves.
DELAY_MS, STEPS = 250, 12


def line(text):
    return f"ranks.hip:{line_of(rig.SAMPLES / 'ranks.hip', text)})"


def answer(lab, *arguments):
    return json.loads(lab.hiptrace(*arguments, lab.output, "--json").finish().output)


def follow_until(lab, condition, what):
    wait_until(lab.output.exists, "the recorder has started")
    lab.follow_until(lambda recording: condition(recording.trace), what)


def await_hang(lab, waiting):
    # Ranks that share a few cores are slow to start, so each has its own time for that.
    for started in range(waiting):
        follow_until(lab, lambda trace, started=started: len(trace.processes) > started, "a rank has started")

    def is_hung(trace):
        return [len(each.waiting) for each in hangs_among(standings_in(trace))] == [waiting]

    follow_until(lab, is_hung, "all the other ranks wait")


@pytest.mark.parametrize(
    ("fault", "doing", "place"),
    [("slow_host", "host work", "forward<<<"), ("slow_gpu", "backward from", "// the slow kernel")],
)
def test_the_first_finding_names_the_slow_rank_and_its_line(lab, fault, doing, place):
    lab.run("ranks", "ranks=16", f"{fault}=11", f"delay_ms={DELAY_MS}", f"train={STEPS}").finish()
    first, *others = answer(lab, "advise")["findings"]
    assert first["rule"] == "straggler" and "rank 11," in first["title"] and line(place) in first["site"]
    assert not {"straggler", "hung-collective"} & {each["rule"] for each in others}

    [row] = answer(lab, "stats", "--by", "collective")["rows"]
    assert (row["name"], row["bytes"], row["calls"], row["matched"]) == (
        "AllReduce",
        16 << 20,
        *[16 * STEPS] * 2,
    )
    assert row["last_rank"] == 11 and row["last_rank_doing"].startswith(doing)
    assert line(place) in row["last_rank_doing"]


@pytest.mark.parametrize(
    ("ranks", "fault", "cause", "place"),
    [
        (16, "skip", "never entered it", "// the slow kernel"),
        (6, "other", "called another collective", "// the other collective"),
    ],
)
def test_advise_and_dump_name_the_rank_that_hangs_a_job(lab, ranks, fault, cause, place):
    job = lab.run("ranks", f"ranks={ranks}", f"{fault}=3", "train=10")
    await_hang(lab, ranks - 1)
    title = f"The job hangs in AllReduce: rank 3 {cause}"
    everyone = f"Ranks 0-2, 4-{ranks - 1} entered AllReduce #5 (16.0 MiB of float32) from"
    told = dump(lab, job.pid, "--children").output.partition(title)[2]
    assert everyone in told and line("// the collective") in told and line(place) in told

    job.interrupt().finish(-signal.SIGINT)
    first = answer(lab, "advise")["findings"][0]
    assert first["title"] == title and line("// the collective") in first["site"]
    assert everyone in first["evidence"] and line(place) in first["evidence"]


def test_a_quiet_run_shows_a_hang_too(lab):
    job = lab.run("ranks", "ranks=3", "skip=1", "train=10", options=["--quiet"])
    await_hang(lab, 2)
    job.interrupt().finish(-signal.SIGINT)
    assert answer(lab, "advise")["findings"][0]["title"].endswith("rank 1 never entered it")


def test_a_dump_knows_of_a_rank_that_has_died(lab):
    job = lab.run("ranks", "ranks=3", "skip=1", "train=10")
    await_hang(lab, 2)
    [missing] = [each for each in psutil.Process(job.pid).children(True) if each.environ().get("RANK") == "1"]
    missing.kill()
    [hang] = json.loads(dump(lab, job.pid, "--children", "--json").output)["hangs"]
    assert hang["title"].endswith("rank 1 never entered it")


def test_a_job_that_is_ended_while_ranks_wait_is_not_hung(lab):
    job = lab.run("ranks", "ranks=3", "slow_host=1", "delay_ms=300", "train=1000")

    def is_waiting(trace):
        return (
            trace.column("kind") == Kind.COLLECTIVE
        ).sum() > 9 and Status.UNFINISHED in trace.events.status

    follow_until(lab, is_waiting, "some ranks wait")
    job.interrupt().finish(-signal.SIGINT)
    assert "hung-collective" not in [each["rule"] for each in answer(lab, "advise")["findings"]]


def test_stacks_alone_tell_which_rank_is_elsewhere(lab):
    job = lab.start("ranks", "ranks=4", "skip=2", "train=10")

    def verdict():
        text = dump(lab, job.pid, "--children").output
        return "save_checkpoint" in text and "Waiting in hipStreamSynchronize: ranks 0-1, 3." in text and text

    text = wait_until(verdict, "three ranks wait")
    assert "Elsewhere: rank 2, process" in text and line("// the wait") in text
