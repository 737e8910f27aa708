"""Makes one collective of the up to three slices in which Kineto tells of it.

The operator `record_param_comms` has its arguments, and its kernel may repeat them. Inside the operator lies
an annotation such as `nccl:all_reduce`, which in older files is all there is.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from hiptrace.formats.chrome.events import NO_ARGS, Args, Event, args_of, intervals, links_of, number
from hiptrace.formats.chrome.merged import Ranks
from hiptrace.formats.core.builder import Builder
from hiptrace.formats.core.collectives import buffer_bytes, collective_named, data_type_named, element_bytes
from hiptrace.formats.core.records import Call, Exchange
from hiptrace.trace.catalog import NONE, Communicator
from hiptrace.trace.model import LATEST_NS, POINT_TO_POINT_NAMES, Kind

_MOST_LISTED = 30
_WITH_PEER = ("Broadcast", "Reduce", "Gather", "Scatter", *POINT_TO_POINT_NAMES)


class Group(msgspec.Struct, frozen=True):
    """An entry of the file's distributedInfo."""

    pg_name: str = ""
    pg_desc: str = ""
    pg_size: int = NONE
    ranks: tuple[int, ...] | str = ""


class _Span(NamedTuple):
    name: str
    """Empty where it is no collective."""
    process: Hashable
    tid: int | str
    start_ns: int
    end_ns: int
    args: Args


class KinetoCollectives:
    def __init__(self) -> None:
        self._operators: list[Event] = []
        self._annotations: list[Event] = []
        self.kernels: list[Event] = []
        """Those that have a collective's arguments."""

    def pick_from(self, slices: list[Event]) -> None:
        names = {event.name for event in slices}
        if "record_param_comms" in names:
            self._operators += (event for event in slices if event.name == "record_param_comms")
        if annotations := {name for name in names if str(name).startswith("nccl:")}:
            self._annotations += (event for event in slices if event.name in annotations)

    def add_to(self, builder: Builder, ranks: Ranks, groups: Sequence[Group]) -> None:
        taken: defaultdict[Hashable, list[tuple[int, int]]] = defaultdict(list)
        """By thread: the intervals of the collectives that a better source has given, in order."""
        for source in (_spans(self._operators), self._launches(builder, ranks), _spans(self._annotations)):
            spans = [
                each for each in source if each.name and not _overlaps(each, taken[each.process, each.tid])
            ]
            calls = [_call(each, ranks.of(each.process), groups) for each in spans]
            builder.calls.add(calls, [each.start_ns for each in spans], [each.end_ns for each in spans])
            for each in spans:
                bisect.insort(taken[each.process, each.tid], (each.start_ns, each.end_ns))

    def _launches(self, builder: Builder, ranks: Ranks) -> Iterator[_Span]:
        """They stand in for operators that were filtered out of the file."""
        links = links_of(self.kernels)
        keys = zip((ranks.scope_of(event.pid) for event in self.kernels), links, strict=True)
        arguments = dict(zip(keys, args_of(self.kernels), strict=True))
        for launch, start_ns, end_ns, link in builder.calls.with_links([each for each in links if each]):
            args = arguments.get((ranks.scope_of(launch.process), link), NO_ARGS)
            yield _Span(
                collective_named(str(args.collective)) or "",
                launch.process,
                launch.tid,
                start_ns,
                end_ns,
                args,
            )


def _spans(events: list[Event]) -> Iterator[_Span]:
    times_ns = (column.tolist() for column in intervals(events))
    for event, args, start_ns, end_ns in zip(events, args_of(events), *times_ns, strict=True):
        name = collective_named(str(args.collective or event.name)) or ""
        yield _Span(name, event.pid, event.tid or 0, start_ns, end_ns, args)


def _overlaps(span: _Span, others: list[tuple[int, int]]) -> bool:
    place = bisect.bisect(others, (max(span.end_ns - 1, span.start_ns), LATEST_NS))
    return place > 0 and others[place - 1][1] >= min(span.start_ns + 1, span.end_ns)


def _call(span: _Span, rank: int, groups: Sequence[Group]) -> Call:
    name, args = span.name, span.args
    group = _group(args, groups)
    communicator, members = _communicator(group, rank)
    if args.collective is None:
        data_type, count = _first_input(args)
        is_whole = name in ("ReduceScatter", "AllToAll")
        size = count * element_bytes(data_type)
        size = size if is_whole else buffer_bytes(name, count, data_type, group.pg_size)
    else:
        counts = number(args.elements_in), number(args.elements_out)
        data_type, count = data_type_named(str(args.dtype or "")), min(counts)
        is_whole, size = name == "AllToAll", max(counts) * element_bytes(data_type)
    if is_whole:
        count = count // group.pg_size if group.pg_size > 0 else 0
    # PyTorch counts all of a group's sends and receives together, so the two ends do not agree on a number.
    sequence = 0 if name in POINT_TO_POINT_NAMES else number(args.sequence)
    exchange = Exchange(name, communicator, data_type, count, _peer(name, args, members), sequence)
    return Call(span.process, span.tid, f"nccl{name}", Kind.COLLECTIVE, bytes=size, exchange=exchange)


def _group(args: Args, groups: Sequence[Group]) -> Group:
    if args.group_name is None and len(groups) == 1:
        return groups[0]
    name, ranks = str(args.group_name or ""), str(args.group_ranks or "")
    # The list in distributedInfo is never cut short.
    listed = (each.ranks for each in groups if each.pg_name == name and each.ranks)
    return Group(name, str(args.group_label or ""), number(args.group_size, NONE), next(listed, ranks))


@functools.lru_cache(maxsize=256)
def _communicator(group: Group, rank: int) -> tuple[Communicator, list[int]]:
    members = _members(group)
    own_rank = members.index(rank) if rank in members else NONE
    key = group_key(group.pg_name, members)
    return Communicator(NONE, key, group.pg_size, own_rank, group.pg_desc or group.pg_name), members


def group_key(name: str, members: list[int]) -> str:
    """The name alone would not do, since the groups of one split may share it."""
    if not members:
        return name
    is_even = len(members) > _MOST_LISTED and len({b - a for a, b in itertools.pairwise(members)}) == 1
    return f"{name} [{members[0]}, {members[1]}, ..., {members[-1]}]" if is_even else f"{name} {members}"


def _members(group: Group) -> list[int]:
    """The group's global ranks. A long list is written as "[0, 1, ..., 63]"."""
    ranks = [int(each) for each in re.findall(r"\d+", str(group.ranks))]
    if "..." not in str(group.ranks) or len(ranks) < 3 or ranks[1] <= ranks[0]:
        return ranks
    evenly = range(ranks[0], ranks[-1] + 1, ranks[1] - ranks[0])
    is_even = len(evenly) == group.pg_size and list(evenly[: len(ranks) - 1]) == ranks[:-1]
    return list(evenly) if is_even else ranks[:-1]


def _peer(name: str, args: Args, members: list[int]) -> int:
    """Where a call has a root or a peer, PyTorch gives that as its Rank. Src and Dst Rank are global."""
    if name not in _WITH_PEER:
        return NONE
    other = number(args.target_rank if name == "Send" else args.source_rank, NONE)
    return members.index(other) if other in members else number(args.rank, NONE)


def _first_input(args: Args) -> tuple[str, int]:
    """The type and the elements of an annotation's tensor."""
    if not args.input_dims or not args.input_types:
        return "", 0
    try:
        dims = msgspec.json.decode(args.input_dims, type=list[list[int]])
        types = msgspec.json.decode(args.input_types, type=list[str])
    except msgspec.ValidationError:
        return "", 0
    return (data_type_named(types[0]), sum(map(math.prod, dims))) if types else ("", 0)
