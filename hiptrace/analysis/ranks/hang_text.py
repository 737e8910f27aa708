"""A hang in words, for a finding and for a dump."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hiptrace.analysis.core.units import count, duration, size
from hiptrace.analysis.ranks.hangs import LEAST_STILL_NS, Hang, Member, skipped_by
from hiptrace.analysis.ranks.naming import ranks_label
from hiptrace.analysis.ranks.standing import Deed, Entry
from hiptrace.trace.catalog import NONE

_MOST_LISTED = 4


class Account(NamedTuple):
    title: str
    sentences: list[str]
    subject: Entry
    """The call to look at first."""


def account_of(hang: Hang) -> Account:
    skipped = (skipped_by(each, hang) for each in hang.absent + hang.differing)
    return Account(_title(hang), list(_sentences(hang)), next(filter(None, skipped), hang.entry))


def _who(members: Sequence[Member]) -> str:
    ranks = [each.standing.rank for each in members]
    if len(set(ranks) - {NONE}) == len(members):
        return ranks_label(ranks)
    # One process may hold several ranks, or have none from its launcher.
    ranks = [each.lane.rank for each in members]
    if len(set(ranks) - {NONE}) == len(members):
        return f"the communicator's {ranks_label(ranks)}"
    return members[0].standing.label + (f" and {len(members) - 1:,} more" if members[1:] else "")


def _sentence(text: str) -> str:
    """Only our own words are capitalised, never a name from the trace."""
    return text[0].upper() + text[1:] if text.startswith(("rank", "the communicator")) else text


def _from(deed: Deed) -> str:
    return f" from {deed.site}" if deed.site else ""


def _call(entry: Entry) -> str:
    number = f" #{entry.sequence:,}" if entry.sequence else ""
    load = " of ".join(filter(None, (size(entry.bytes) if entry.bytes else "", entry.data_type)))
    root = f"root {entry.terms[2]}" if entry.terms[2] != NONE else ""
    details = ", ".join(filter(None, (load, root)))
    return f"{entry.name}{number}{f' ({details})' if details else ''}{_from(entry)}"


def _title(hang: Hang) -> str:
    name = hang.entry.name
    if hang.differing:
        is_same = all(
            (own := each.entry_at(hang.sequence)) and own.terms[0] == hang.entry.terms[0]
            for each in hang.differing
        )
        cause = (
            f"{_who(hang.differing)} called {'it with other arguments' if is_same else 'another collective'}"
        )
    elif hang.absent:
        missed = "never called its other end" if hang.channel.is_point_to_point else "never entered it"
        cause = f"{_who(hang.absent)} {missed}"
    elif hang.held:
        cause = f"{_who(hang.held)} never got to it"
    else:
        cause = (
            "all recorded ranks are in it"
            if hang.unrecorded or hang.channel.size == NONE
            else "all ranks are in it"
        )
    return f"The job hangs in {name}: {cause}"


def _sentences(hang: Hang) -> Iterator[str]:
    if hang.waiting:
        yield from _grouped(
            hang.waiting, lambda each: f"entered {_call(each.stuck or hang.entry)}{_on(hang)}"
        )
    yield from _grouped(hang.differing, lambda each: _instead(each, hang))
    yield from _grouped(hang.absent, lambda each: _absence(each, hang))
    yield from _grouped(hang.held, _hindrance)
    if hang.unrecorded:
        yield f"Not recorded: {count(hang.unrecorded, 'rank')} of this communicator."
    if hang.still_ns >= LEAST_STILL_NS:
        yield f"No work was launched or finished for at least {duration(hang.still_ns)}."
    for each in hang.followers[:_MOST_LISTED]:
        if each.waiting:
            yield f"Also stuck: {_who(each.waiting)} in {_call(each.entry)}{_on(each)}."
    if rest := hang.followers[_MOST_LISTED:]:
        yield f"{count(len(rest), 'more collective')} cannot finish."


def _grouped(members: Sequence[Member], told: Callable[[Member], str]) -> Iterator[str]:
    """One sentence for the ranks of which the same is told."""
    alike: dict[str, list[Member]] = {}
    for each in members:
        alike.setdefault(told(each), []).append(each)
    groups = list(alike.items())
    for text, own in groups[:_MOST_LISTED]:
        yield _sentence(f"{_who(own)} {text}.")
    if rest := [each for _, own in groups[_MOST_LISTED:] for each in own]:
        yield _sentence(f"{_who(rest)} did likewise, elsewhere.")


def _on(hang: Hang) -> str:
    channel = hang.channel
    extent = f" of {count(channel.size, 'rank')}" if channel.size != NONE else ""
    ends = f", from its rank {channel.sender} to {channel.receiver}" if channel.sender != NONE else ""
    if hang.label:
        return f" on communicator {hang.label}{extent}{ends}"
    return f" on a communicator{extent}{ends}" if extent else ""


def _instead(member: Member, hang: Hang) -> str:
    return f"entered {_call(member.entry_at(hang.sequence) or hang.entry)} instead{_skipping(member, hang)}"


def _skipping(member: Member, hang: Hang) -> str:
    skipped = skipped_by(member, hang)
    return f", and seemingly skipped {_call(skipped)}" if skipped else ""


def _absence(member: Member, hang: Hang) -> str:
    standing, entries = member.standing, member.lane.entries
    facts = [f"last collective there: {_call(entries[-1])}"] if entries else []
    stuck = (each for lane in standing.lanes for each in lane.entries if not each.is_finished)
    if elsewhere := next(stuck, None):
        facts.append(f"stuck on another communicator in {_call(elsewhere)}")
    elif standing.last_work:
        facts.append(f"last launch: {standing.last_work.name}{_from(standing.last_work)}")
    if standing.open_call:
        facts.append(f"still in {standing.open_call.name}{_from(standing.open_call)}")
    return f"never entered it{_skipping(member, hang)}" + "".join(f"; {each}" for each in facts)


def _hindrance(member: Member) -> str:
    blocker = member.lane.blocker
    return (
        f"called it behind {blocker.name}{_from(blocker)}, which has not finished" if blocker else "called it"
    )
