"""Which collective a job hangs in, and which ranks are the cause."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from hiptrace.analysis.ranks.standing import Channel, Entry, Lane, Standing
from hiptrace.trace.catalog import NONE

LEAST_STILL_NS, _MOST_STILL_NS = 2 * 10**9, 60 * 10**9
"""Ranks must stand still for twice their longest collective, within these bounds, to be more than slow."""
_NEEDS_ALL_RANKS = ("AllReduce", "AllGather", "ReduceScatter", "AllToAll", "Recv")


@dataclass(frozen=True, eq=False)
class Member:
    """One rank of a channel."""

    standing: Standing
    lane: Lane

    @property
    def stuck(self) -> Entry | None:
        return next((each for each in self.lane.entries if not each.is_finished), None)

    @property
    def last_sequence(self) -> int:
        return self.lane.entries[-1].sequence if self.lane.entries else 0

    def entry_at(self, sequence: int) -> Entry | None:
        """Where collectives are not numbered, each rank's first unfinished one is taken to be the same."""
        if not sequence:
            return self.stuck
        return next((each for each in self.lane.entries if each.sequence == sequence), None)


@dataclass(frozen=True)
class Hang:
    channel: Channel
    label: str
    """The program's own for the communicator, or empty."""
    entry: Entry
    """The collective, as most ranks called it."""
    sequence: int
    """0 where the ranks do not number it alike."""
    waiting: list[Member]
    absent: list[Member]
    """They never entered it."""
    differing: list[Member]
    """They entered another in its place, or the same with other arguments."""
    held: list[Member]
    """They called it, but earlier work of theirs has not finished."""
    unrecorded: int
    """How many of its ranks have no trace that reaches this far."""
    still_ns: int
    followers: list[Hang] = field(default_factory=list)
    """Other collectives that hang because this one does."""

    @property
    def culprits(self) -> list[Member]:
        return self.absent + self.differing + self.held


def hangs_among(standings: Sequence[Standing]) -> list[Hang]:
    """One for each cause. Collectives that hang in consequence are its followers."""
    found = [
        hang
        for channel, label, members in _stuck_channels(standings)
        if (hang := _hang_on(channel, label, members))
    ]
    is_stuck = {id(each.standing) for hang in found for each in hang.waiting + hang.held}

    def own_causes(hang: Hang) -> frozenset[int]:
        """A rank that is itself stuck in a collective only passes a fault on."""
        late = {id(each.standing) for each in hang.absent} - is_stuck
        held = {id(each.standing) for each in hang.held if not _is_behind_a_collective(each)}
        return frozenset(late | held | {id(each.standing) for each in hang.differing})

    def distance_from_cause(hang: Hang) -> tuple[int, ...]:
        """With none of their own, ranks wait for some that were not recorded, or for each other."""
        if causes := own_causes(hang):
            return 0, len(hang.culprits) - len(causes), -len(hang.waiting)
        is_blind = hang.unrecorded and not hang.culprits
        return 1 if is_blind else 2 if hang.culprits else 3, -len(hang.waiting)

    roots: dict[frozenset[int], Hang] = {}
    for hang in sorted(found, key=distance_from_cause):
        causes = own_causes(hang)
        root = roots.get(causes) if causes else next(iter(roots.values()), None)
        if root:
            root.followers.append(hang)
        else:
            roots[causes] = hang
    return list(roots.values())


def _is_behind_a_collective(member: Member) -> bool:
    blocker = member.lane.blocker
    return any(blocker and each.row == blocker.row for lane in member.standing.lanes for each in lane.entries)


def _stuck_channels(standings: Sequence[Standing]) -> Iterator[tuple[Channel, str, list[Member]]]:
    """Those with an unfinished call, each with all its recorded ranks, even one that never called."""
    callers: dict[Channel, list[Member]] = {}
    holders: dict[tuple[str, int], list[tuple[Standing, int, str]]] = {}
    for standing in standings:
        for lane in standing.lanes:
            callers.setdefault(lane.channel, []).append(Member(standing, lane))
        for own in dict.fromkeys(standing.memberships):
            holders.setdefault((own.key, own.size), []).append((standing, own.rank, own.label))
    for channel, members in callers.items():
        if any(each.stuck for each in members):
            known = {(id(each.standing), each.lane.rank) for each in members}
            own_holders = holders.get((channel.key, channel.size), [])
            silent = [
                Member(standing, Lane(channel, rank, [], None))
                for standing, rank, _ in own_holders
                if (id(standing), rank) not in known
                and (not channel.is_point_to_point or rank in (channel.sender, channel.receiver))
            ]
            yield channel, own_holders[0][2] if own_holders else "", members + silent


def _hang_on(channel: Channel, label: str, members: list[Member]) -> Hang | None:
    size = 2 if channel.is_point_to_point else channel.size
    stuck = {each: entry for each in members if (entry := each.stuck)}
    if size != NONE and len(members) > size:
        members = list(stuck)  # They are of several communicators, so nobody can be called absent.
    is_numbered = bool(channel.key) and all(each.last_sequence for each in members if each.lane.entries)
    if is_numbered:
        members = _still_recorded(members)
    sequences = [stuck[each].sequence for each in members if each in stuck]
    if not sequences:
        return None
    sequence = min(sequences) if is_numbered else 0

    entered = {each: entry for each in members if (entry := each.entry_at(sequence))}
    usual = Counter(each.terms for each in entered.values()).most_common(1)[0][0]
    differing = [each for each, entry in entered.items() if entry.terms != usual]
    inside = [each for each, entry in entered.items() if entry.terms == usual and not entry.is_finished]
    absent = [each for each in members if each not in entered and _is_known_to_be_absent(each, sequence)]
    unknown = [each for each in members if each not in entered and each.standing.has_hole]
    still_ns = min(each.standing.still_ns for each in members)
    longest_ns = max(each.standing.longest_ns for each in members)
    is_still = still_ns >= min(max(2 * longest_ns, LEAST_STILL_NS), _MOST_STILL_NS)
    # Ranks that disagree need no time to prove it, unless they may just be one collective apart.
    if not is_still and not (differing and is_numbered):
        return None
    waiting = [each for each in inside if not each.lane.blocker]
    if not waiting and not differing:
        return None  # All are held by other work, or by another collective.
    if not absent and not differing and len(inside) < len(entered):
        return None  # Some rank has finished it, so the others only lack its result.
    return Hang(
        channel,
        label,
        entered[next(each for each, entry in entered.items() if entry.terms == usual)],
        sequence,
        waiting=waiting if is_still else inside,
        absent=absent if is_still else [],
        differing=differing,
        held=[each for each in inside if each.lane.blocker and is_still],
        unrecorded=max(size - len(members), 0) + len(unknown),
        still_ns=still_ns,
    )


def _still_recorded(members: list[Member]) -> list[Member]:
    """No collective that needs all ranks ends before each has called it.

    So a rank whose calls stop short of one that another has finished was no longer being recorded.
    """
    finished = [
        entry.sequence
        for each in members
        for entry in each.lane.entries
        if entry.is_finished and entry.name in _NEEDS_ALL_RANKS
    ]
    reached = max(finished, default=0)
    return [each for each in members if each.last_sequence >= reached]


def _is_known_to_be_absent(member: Member, sequence: int) -> bool:
    return not member.standing.has_hole and not 0 < sequence < member.last_sequence


def skipped_by(member: Member, hang: Hang) -> Entry | None:
    """The collective that it left out, if from some call on its lines are those of the others' next calls."""
    others = next((each for each in hang.waiting if each is not member), None)
    if not hang.sequence or not others:
        return None
    theirs = {each.sequence: each for each in others.lane.entries}
    own = [each for each in member.lane.entries if each.sequence in theirs]

    def is_same(entry: Entry, other: Entry | None) -> bool:
        return other is None or (entry.site, entry.terms) == (other.site, other.terms)

    first = next((place for place, each in enumerate(own) if not is_same(each, theirs[each.sequence])), None)
    if first is None or own[first].sequence + 1 not in theirs:
        return None
    is_shifted = all(is_same(each, theirs.get(each.sequence + 1)) for each in own[first:])
    return theirs[own[first].sequence] if is_shifted else None
