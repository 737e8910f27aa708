"""Collectives across ranks: the table, the findings and hangs, on traces that are built by hand."""

import random

import msgspec
import pytest

import hiptrace
from hiptrace.analysis.advice.ranking import advise
from hiptrace.analysis.core.selection import EVERYTHING, Selection
from hiptrace.analysis.ranks.ending import standings_in
from hiptrace.analysis.ranks.table import collective_stats
from hiptrace.analysis.stats import gathering
from hiptrace.capture.dump.collectives import hung_collectives
from hiptrace.capture.dump.model import Dump
from hiptrace.formats.export.write_native import write_trace
from hiptrace.trace import piece
from hiptrace.trace.catalog import NONE, Clock, Collective, Communicator, Hole
from hiptrace.trace.model import Kind, Status, no_progress
from hiptrace.trace.source import Source
from hiptrace.trace.trace_file import TraceFile
from tests import rig
from tests.analysis.build import US, Builder

KERNEL, SIZE = "ncclDevKernel_Generic", 1_000_000
COLLECTIVE_LINE, LOADING_LINE, BACKWARD_LINE = 40, 20, 30


class Job(Builder):
    """Its ranks are those of one communicator, unless a call names other members."""

    def __init__(self, ranks, size=None, *, is_numbered=True):
        super().__init__(ranks)
        self.members, self.is_numbered, self._counts = tuple(range(size or ranks)), is_numbered, {}

    def line(self, number):
        return self.stack(("step", number))

    def communicator(self, rank, members=None):
        members = members or self.members
        key = str(members) if self.is_numbered else ""
        return self.trace.communicators.intern(Communicator(rank, key, len(members), members.index(rank)))

    def work(self, rank, start, end=None, name=KERNEL, line=COLLECTIVE_LINE, **fields):
        """With no end, it never finished."""
        fields = {"status": Status.TIMED if end else Status.UNFINISHED} | fields
        return self.kernel(start, end, name, process=rank, stack=self.line(line), **fields)

    def call(
        self, rank, work, at, name="AllReduce", size=SIZE, peer=NONE, members=None, line=COLLECTIVE_LINE
    ):
        communicator = self.communicator(rank, members)
        lane = (communicator, name, peer) if name in ("Send", "Recv") else communicator
        sequence = self._counts[lane] = self._counts.get(lane, 0) + 1
        self.add(
            Kind.COLLECTIVE,
            (at - 6, at - 2),
            name=name,
            parent=work,
            process=rank,
            sequence=sequence if self.is_numbered else 0,
            collective=self.trace.collectives.intern(Collective(communicator, "float32", size // 4, peer)),
            bytes=size,
            stack=self.line(line),
        )

    def collective(self, rank, start, end=None, name="AllReduce", **fields):
        self.call(rank, self.work(rank, start, end), start, name, **fields)

    def stand_still(self, until_s=5):
        self.trace.clocks.add(Clock(until_s * 10**9, until_s * 10**9))
        return self


def training(job, steps=20, *, host=None, gpu=None, offsets=None, first_steps=None, jitter=0, is_bare=False):
    """Each step is two kernels of 100 us and a transfer of 50. The faults are by rank."""
    ranks, now, chance = range(len(job.trace.processes)), 1000, random.Random(1)
    for step in range(steps):
        starts = [now + 10 + (host or {}).get(rank, 0) for rank in ranks]
        lengths = [100 + (gpu or {}).get(rank, 0) + chance.randint(0, jitter) for rank in ranks]
        now = max(start + 100 + length for start, length in zip(starts, lengths, strict=True)) + 50
        for rank in (each for each in ranks if step >= (first_steps or {}).get(each, 0)):
            offset = (offsets or {}).get(rank, 0)
            start = starts[rank] + offset
            job.work(rank, start, start + 100, "forward", LOADING_LINE)
            job.work(rank, start + 100, arrival := start + 100 + lengths[rank], "backward", BACKWARD_LINE)
            (job.work if is_bare else job.collective)(rank, arrival, now + offset)
    return job


def table(job, selection=EVERYTHING):
    return collective_stats(Source.of(job.build()), selection, no_progress)


def findings(job, *rules):
    return [each for each in advise(job.build()).findings if not rules or each.rule in rules]


def test_waiting_is_split_from_transfer():
    [row] = table(training(Job(4), gpu={2: 300}))
    assert (row.name, row.bytes, row.data_type, row.communicator) == (
        "AllReduce",
        SIZE,
        "float32",
        "ranks 0-3",
    )
    assert (row.calls, row.matched, row.total_ns) == (80, 80, 20 * (4 * 50 + 3 * 300) * US)
    assert (row.waiting_ns, row.transfer_ns) == (20 * 3 * 300 * US, 80 * 50 * US)
    assert (row.last_rank, row.last_rank_share) == (2, 1)
    assert row.last_rank_doing == "backward from step (app.py:30)"


@pytest.mark.parametrize(
    ("name", "factor"),
    [("AllReduce", 1.5), ("AllGather", 0.75), ("ReduceScatter", 0.75), ("AllToAll", 0.75), ("Broadcast", 1)],
)
def test_bus_bandwidth_is_over_the_transfer(name, factor):
    job = Job(4)
    for rank in range(4):
        job.collective(rank, 100 + 300 * rank, 1100, name)
    assert table(job)[0].bus_bytes_per_s == pytest.approx(SIZE * factor / 100e-6)


def test_a_rank_that_was_late_long_before_it_came_is_blamed_for_that():
    [row] = table(training(Job(4), host={1: 150}))
    assert (row.last_rank, row.last_rank_doing) == (1, "host work outside HIP before step (app.py:20)")


def test_samples_name_the_line_of_a_late_host():
    job = training(Job(2), host={1: 740})
    for start in range(1000, 21_000, 1000):
        job.add(Kind.SAMPLE, (start + 100, start + 700), process=1, stack=job.stack(("decode", 7)))
    assert table(job)[0].last_rank_doing == "host work in decode (app.py:7)"


@pytest.mark.parametrize("is_bare", [False, True], ids=["unnumbered", "kernels alone"])
@pytest.mark.parametrize("offsets", [{}, {1: 77_000, 3: 3_000_000}], ids=["one clock", "clocks apart"])
def test_collectives_with_no_numbers_are_matched_by_time(offsets, is_bare):
    faults = {"gpu": {2: 300}, "jitter": 80, "first_steps": {1: 3, 2: 7}, "offsets": offsets}
    [row] = table(training(Job(4, is_numbered=False), 40, is_bare=is_bare, **faults))
    assert (row.name, row.last_rank) == (KERNEL if is_bare else "AllReduce", 2)
    assert (row.calls, row.matched, row.transfer_ns) == (150, 4 * 33, 4 * 33 * 50 * US)


def test_a_clock_that_drifts_is_followed():
    job, now, chance = Job(2, is_numbered=False), 1000, random.Random(2)
    for _ in range(4000):
        now += chance.randint(900, 1100)
        job.collective(0, now - 400, now)
        job.collective(1, now * 1.0005 - 300, now * 1.0005)
    [row] = table(job)
    assert row.matched == 8000 and row.waiting_ns == pytest.approx(4000 * 100 * US, abs=4000)


def test_communicators_that_cannot_be_told_apart_are_not_matched():
    job = Job(4, is_numbered=False)
    for rank in range(4):
        job.collective(rank, 100 + 10 * rank, 500, members=(0, 1) if rank < 2 else (2, 3))
    [row] = table(job)
    assert (row.calls, row.matched, row.waiting_ns, row.last_rank) == (4, 0, None, None)


def test_each_communicator_has_its_row():
    job = Job(4)
    for rank, start in enumerate((100, 300, 450, 400)):
        job.collective(rank, start, 500, members=(0, 1) if rank < 2 else (2, 3))
    rows = [(each.communicator, each.last_rank, each.waiting_ns) for each in table(job)]
    assert rows == [("ranks 0-1", 1, 200 * US), ("ranks 2-3", 2, 50 * US)]


def test_a_group_is_counted_once_and_waits_for_its_latest_peer():
    job, times = Job(4), [(100, 1000), (100, 200), (100, 1000), (900, 1000)]
    for rank, (start, end) in enumerate(times):
        work = job.work(rank, start, end)
        job.call(rank, work, start, "Send", peer=(rank + 1) % 4)
        job.call(rank, work, start, "Recv", peer=(rank - 1) % 4)
    [row] = table(job)
    assert (row.name, row.calls, row.bytes, row.total_ns) == ("Recv + Send", 4, SIZE, 2000 * US)
    assert (row.waiting_ns, row.last_rank, row.last_rank_share) == (1600 * US, 3, 1)
    assert row.bus_bytes_per_s == pytest.approx(SIZE / 100e-6)


def test_exposed_time_has_no_compute_beside_it():
    job = Job(1, size=8)
    job.collective(0, 100, 1100)
    job.work(0, 50, 300, "gemm", stream=job.stream())
    job.work(0, 200, 400, "gemm", stream=job.stream())
    job.copy(500, 600, 64)
    [row] = table(job)
    assert (row.exposed_ns, row.matched, row.transfer_ns) == (700 * US, 0, None)
    assert row.bus_bytes_per_s == pytest.approx(SIZE * 1.75 / 1e-3)


def test_a_sampled_trace_claims_no_more_than_it_knows():
    job = training(Job(2), gpu={1: 300})
    job.work(0, 20_000, name="forward", status=Status.SAMPLED_OUT)
    job.call(0, job.work(0, 20_100, status=Status.SAMPLED_OUT), 20_100)
    job.collective(1, 20_100, 20_150)
    [row] = table(job)
    assert (row.calls, row.timed, row.matched, row.exposed_ns) == (42, 41, 40, None)
    assert row.error_ns


def test_a_collective_in_an_unseen_replay_has_no_time():
    job = Job(1, size=2)
    replay = job.add(Kind.REPLAY, (10, 20), (30, 5000))
    job.call(0, replay, 16)
    job.call(0, replay, 16)
    [row] = table(job)
    assert (row.name, row.calls, row.timed, row.total_ns) == ("AllReduce", 2, 0, 0)


def test_a_window_keeps_its_calls_waits_for_ranks_outside_it():
    job = training(Job(4), gpu={2: 300})
    [row] = table(job, Selection(1300 * US, 1400 * US))
    assert (row.calls, row.waiting_ns, row.last_rank) == (3, 900 * US, 2)
    assert table(job, Selection(kernel="forward")) == []
    assert table(job, Selection(under="app.py:40"))[0].calls == 80


def test_a_long_trace_gives_the_same_piece_by_piece(tmp_path, monkeypatch):
    job = training(Job(3), 60, gpu={1: 300}, jitter=50)
    for start in range(1000, 30_000, 700):
        job.work(0, start, start + 333, "beside", stream=0)
    expected = table(job)
    monkeypatch.setattr(piece, "SEGMENT_EVENTS", 50)
    monkeypatch.setattr(gathering, "LONG_EVENTS", 100)
    write_trace(job.build(), tmp_path / "job.hiptrace")
    source = Source.of_files([TraceFile(tmp_path / "job.hiptrace")])
    assert len(source.places()) > 10 and 0 < expected[0].exposed_ns < expected[0].total_ns
    assert collective_stats(source, EVERYTHING, no_progress) == expected


@pytest.mark.parametrize(("fault", "line"), [("host", LOADING_LINE), ("gpu", BACKWARD_LINE)])
def test_the_first_finding_names_the_slow_rank_and_its_line(fault, line):
    first, *others = findings(training(Job(16), **{fault: {11: 500}}))
    assert (first.rule, first.site) == ("straggler", f"step (app.py:{line})")
    assert "rank 11" in first.title and "15 other ranks" in first.title
    assert first.stake_ns == 19 * 500 * US
    assert [each.stake_ns for each in others if each.rule == "exposed-communication"] == [20 * 50 * US]


def test_ranks_that_take_turns_to_be_last_have_no_straggler():
    [finding] = findings(training(Job(8), 200, jitter=200), "straggler", "exposed-communication")
    assert finding.rule == "exposed-communication" and "none is steadily last" in finding.evidence


def test_a_few_collectives_with_different_last_ranks_show_no_straggler():
    job = Job(3)
    for now, arrivals in ((1000, (0, 10, 900)), (2000, (0, 300, 200))):
        for rank, arrival in enumerate(arrivals):
            job.collective(rank, now + arrival, now + max(arrivals) + 50)
    assert not findings(job, "straggler")


def test_a_rank_that_only_starts_late_is_no_straggler():
    job = Job(2)
    for step in range(20):
        for rank in range(2):
            job.collective(rank, 10 if step == rank == 0 else 9000 + 100 * step, 9050 + 100 * step)
    assert not findings(job, "straggler")


def test_a_slow_rank_is_told_from_those_that_it_makes_late():
    job = Job(4)
    for now in range(1000, 21_000, 1000):
        for rank in range(4):
            arrival, end = now + (600 if rank == 1 else 100), now + (650 if rank < 2 else 150)
            job.work(rank, now, arrival, "gemm")
            job.collective(rank, arrival, end, members=(0, 1) if rank < 2 else (2, 3))
            job.collective(rank, end, now + 700, members=(0, 2) if rank % 2 == 0 else (1, 3))
    [finding] = findings(job, "straggler")
    assert "rank 1" in finding.title and "Also late" not in finding.evidence


def test_ranks_are_compared_only_with_those_that_they_meet():
    job = Job(6)
    for now in range(1000, 21_000, 1000):
        for rank in range(6):
            arrival, end = now + (600 if rank == 5 else 100), now + (650 if rank > 3 else 150)
            job.work(rank, now, arrival, "gemm")
            job.collective(rank, arrival, end, members=(rank // 2 * 2, rank // 2 * 2 + 1))
    [finding] = findings(job, "straggler")
    assert "rank 5" in finding.title and finding.title.endswith("holds up 1 other rank")


def test_communication_that_compute_hides_is_no_fault():
    job = Job(2)
    for now in range(1000, 21_000, 1000):
        for rank in range(2):
            job.work(rank, now, now + 1000, "gemm")
            job.collective(rank, now + 100 + 600 * rank, now + 800)
    assert not findings(job, "straggler", "exposed-communication")


def test_a_real_training_trace_has_exposed_communication():
    path = rig.ROOT.parent / "shared" / "traces" / "kineto_mi300x_resnet_rank0.json.gz"
    if not path.exists():
        pytest.skip(f"{path.name} is not here")
    finding = hiptrace.open(path).findings()[0]
    assert finding.rule == "exposed-communication" and "bucket_cap_mb" in finding.remedy
    assert "55.6 ms of 86.6 ms" in finding.evidence


def stuck(ranks=4, *, without=(), **options):
    """After three steps, the ranks enter a collective that does not finish."""
    job = training(Job(ranks, **options), 3)
    for rank in range(ranks):
        job.work(rank, 2000, 2100, "backward", BACKWARD_LINE)
        if rank not in without:
            job.collective(rank, 2100)
    return job


def hang_of(job):
    first, *others = findings(job)
    assert first.rule == "hung-collective" and first.rule not in [each.rule for each in others]
    return first


def test_a_hang_is_the_same_when_a_long_trace_is_judged_in_stretches(tmp_path, monkeypatch):
    job = stuck(without=[2]).stand_still()
    monkeypatch.setattr(piece, "SEGMENT_EVENTS", 25)
    monkeypatch.setattr(gathering, "LOADED_EVENTS", 0)
    monkeypatch.setattr(gathering, "STRETCH_EVENTS", 1)
    write_trace(job.build(), tmp_path / "job.hiptrace")
    source = Source.of_files([TraceFile(tmp_path / "job.hiptrace")])
    [hang] = [each for each in advise(source).findings if each.is_fatal]
    assert len(source.places()) > 1 and hang.evidence == hang_of(job).evidence


@pytest.mark.parametrize("is_numbered", [True, False])
def test_a_rank_that_never_entered_is_named_with_what_it_last_did(is_numbered):
    hang = hang_of(stuck(without=[2], is_numbered=is_numbered).stand_still())
    assert (hang.title, hang.site) == (
        "The job hangs in AllReduce: rank 2 never entered it",
        "step (app.py:40)",
    )
    assert hang.evidence.startswith(
        f"Ranks 0-1, 3 entered AllReduce {'#4 ' * is_numbered}(977 KiB of float32)"
    )
    assert "last launch: backward from step (app.py:30)" in hang.evidence


@pytest.mark.parametrize(
    ("call", "told"),
    [({"name": "Broadcast"}, "another collective"), ({"size": 8}, "it with other arguments")],
)
def test_ranks_that_disagree_need_no_time_to_be_hung(call, told):
    job = stuck(without=[1])
    job.collective(1, 2100, line=77, **call)
    hang = hang_of(job)
    assert hang.title.endswith(f"rank 1 called {told}") and "step (app.py:77) instead" in hang.evidence


def test_a_collective_that_was_skipped_earlier_is_found_by_the_lines():
    job = Job(3)
    for rank in range(3):
        lines = [10, 11, 12, 10, 11, 12] if rank else [10, 12, 10, 11, 12]
        for place, line in enumerate(lines):
            job.collective(rank, 100 + 100 * place, 150 + 100 * place if place < 5 else None, line=line)
    hang = hang_of(job.stand_still())
    assert hang.site == "step (app.py:11)" and "seemingly skipped AllReduce #2" in hang.evidence


def test_a_rank_behind_a_kernel_that_never_ends_is_the_cause():
    job = stuck(without=[3])
    job.work(3, 2100, name="spin", line=35)
    job.collective(3, 2110)
    hang = hang_of(job.stand_still())
    assert "rank 3 never got to it" in hang.title and "behind spin from step (app.py:35)" in hang.evidence


def test_hangs_that_follow_from_one_are_part_of_it():
    job = training(Job(4), 3)
    job.communicator(1, (0, 1))
    job.collective(0, 2100, members=(0, 1))
    for rank in (2, 3):
        job.collective(rank, 2100)
    hang = hang_of(job.stand_still())
    assert "rank 1 never entered it" in hang.title and "Also stuck: ranks 2-3" in hang.evidence


def test_ranks_that_wait_for_each_other_are_one_hang():
    job = Job(2)
    job.collective(0, 100, 200, members=(1, 0))
    job.collective(1, 100, 200, members=(1, 0))
    for rank in range(2):
        job.collective(rank, 300, name="Recv", peer=1 - rank)
    hang = hang_of(job.stand_still())
    assert "rank 1 never called its other end" in hang.title and "Also stuck: rank 1 in Recv" in hang.evidence


def test_ranks_with_no_trace_are_not_recorded_rather_than_missing():
    hang = hang_of(stuck(size=16).stand_still())
    assert hang.title.endswith("all recorded ranks are in it") and "Not recorded: 12 ranks" in hang.evidence


def test_a_rank_that_was_not_recorded_to_the_end_is_not_missing():
    paused = stuck(without=[2])
    paused.trace.holes.add(Hole(2, 2100 * US, 10**9, paused=True))
    left = training(Job(3), 1)
    for rank in range(2):
        left.collective(rank, 2000, 2100)
        left.collective(rank, 2200)
    elsewhere = Job(3)
    elsewhere.communicator(2)
    for rank in range(2):
        elsewhere.collective(rank, 100)
    for job in (paused, left, elsewhere):
        hang = hang_of(job.stand_still())
        assert "never" not in hang.title and "Not recorded: 1 rank " in hang.evidence


def test_what_merely_stopped_or_ended_is_no_hang():
    goes_on = stuck(without=[2]).stand_still()
    goes_on.work(2, 4_900_000, 4_900_100, "evaluate")
    has_long_waits = Job(2).stand_still(20)
    for rank in range(2):
        has_long_waits.collective(rank, 100, 10_000_000)
    has_long_waits.collective(0, 10_000_100)
    lost_a_result = stuck(without=[2]).stand_still()
    lost_a_result.collective(2, 2100, 2200)
    ended = training(Job(4)).stand_still()
    for job in (stuck(without=[2]), stuck(), goes_on, has_long_waits, lost_a_result, ended):
        assert not findings(job, "hung-collective")


def test_the_dumps_of_several_nodes_tell_the_same():
    job = stuck(without=[2]).stand_still()
    hang, standings = hang_of(job), standings_in(job.build())
    files = [msgspec.json.encode(Dump(1, [], part)) for part in (standings[:2], standings[2:])]
    [told] = hung_collectives(
        [each for file in files for each in msgspec.json.decode(file, type=Dump).standings]
    )
    assert (told.title, told.site, " ".join(told.evidence)) == (hang.title, hang.site, hang.evidence)
