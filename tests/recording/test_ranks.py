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


def await_hang(lab):
    lab.follow_until(lambda recording: hangs_among(standings_in(recording.trace)), "the trace shows a hang")


@pytest.mark.parametrize(
    ("fault", "doing", "place"),
    [("slow_host", "idle: host work", "forward<<<"), ("slow_gpu", "backward from", "// the slow kernel")],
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
    ("fault", "cause", "place"),
    [
        ("skip", "never entered it", "// the slow kernel"),
        ("other", "called another collective", "// the other"),
    ],
)
def test_advise_and_dump_name_the_rank_that_hangs_a_job(lab, fault, cause, place):
    job = lab.run("ranks", "ranks=16", f"{fault}=3", "train=10")
    await_hang(lab)
    title = f"The job hangs in AllReduce: rank 3 {cause}"
    everyone = "Ranks 0-2, 4-15 entered AllReduce #5 (16.0 MiB of float32) from"
    wait_until(lambda: everyone in dump(lab, job.pid, "--children").output, "all have come to it")
    told = dump(lab, job.pid, "--children").output.partition(title)[2]
    assert line("// the collective") in told and line(place) in told

    job.interrupt().finish(-signal.SIGINT)
    first = answer(lab, "advise")["findings"][0]
    assert first["title"] == title and line("// the collective") in first["site"]
    assert everyone in first["evidence"] and line(place) in first["evidence"]


def test_a_dump_knows_of_a_rank_that_has_died(lab):
    job = lab.run("ranks", "ranks=3", "skip=1", "train=10")
    await_hang(lab)
    [missing] = [each for each in psutil.Process(job.pid).children(True) if each.environ().get("RANK") == "1"]
    missing.kill()
    [hang] = json.loads(dump(lab, job.pid, "--children", "--json").output)["hangs"]
    assert hang["title"].endswith("rank 1 never entered it")


def test_a_job_that_is_ended_while_ranks_wait_is_not_hung(lab):
    job = lab.run("ranks", "ranks=3", "slow_host=1", "delay_ms=300", "train=1000")

    def is_waiting(recording):
        trace = recording.trace
        return (
            trace.column("kind") == Kind.COLLECTIVE
        ).sum() > 9 and Status.UNFINISHED in trace.events.status

    lab.follow_until(is_waiting, "some ranks wait")
    job.interrupt().finish(-signal.SIGINT)
    assert "hung-collective" not in [each["rule"] for each in answer(lab, "advise")["findings"]]


def test_stacks_alone_tell_which_rank_is_elsewhere(lab):
    job = lab.start("ranks", "ranks=4", "skip=2", "train=10")

    def verdict():
        text = dump(lab, job.pid, "--children").output
        return "save_checkpoint" in text and "Waiting in hipStreamSynchronize: ranks 0-1, 3." in text and text

    text = wait_until(verdict, "three ranks wait")
    assert "Elsewhere: rank 2, process" in text and line("// the wait") in text
