"""Makes one collective of the up to three slices in which Kineto tells of it.

The operator `record_param_comms` has its arguments, and its kernel may repeat them. Inside the operator lies
an annotation such as `nccl:all_reduce`, which in older files is all there is.
"""

from __future__ import annotations

import bisect
import dataclasses
import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

import msgspec

from hiptrace.formats.chrome.events import NO_ARGS, Args, Event, args_of, intervals, number
from hiptrace.formats.core.builder import Builder
from hiptrace.formats.core.collectives import buffer_bytes, collective_named, data_type_named, element_bytes
from hiptrace.formats.core.records import NO_LINK, Call, Exchange
from hiptrace.trace.catalog import NONE, Communicator
from hiptrace.trace.model import POINT_TO_POINT_NAMES, Kind

ANNOTATION_PREFIX = "nccl:"
_WITH_PEER = ("Broadcast", "Reduce", "Gather", "Scatter", *POINT_TO_POINT_NAMES)


class Group(msgspec.Struct):
    """An entry of the file's distributedInfo."""

    pg_name: str = ""
    pg_desc: str = ""
    pg_size: int = NONE
    ranks: list[int] | str = ""


@dataclass
class KinetoCollectives:
    operators: list[Event] = dataclasses.field(default_factory=list)
    annotations: list[Event] = dataclasses.field(default_factory=list)
    kernels: dict[int, Args] = dataclasses.field(default_factory=dict)
    """By link, for those that have a collective's arguments."""

    def add_to(self, builder: Builder, rank_of: Callable[[Hashable], int], groups: list[Group]) -> None:
        named = list(self._named_operators())
        spans = _Spans([event for event, _ in named])
        named += [
            (event, name)
            for event in self.annotations
            if (name := collective_named(str(event.name))) and not spans.holds(event)
        ]
        events = [event for event, _ in named]
        calls = [
            _call(event.pid, event.tid or 0, name, args, rank_of(event.pid), groups)
            for (event, name), args in zip(named, args_of(events), strict=True)
        ]
        builder.calls.add(calls, *intervals(events), [NO_LINK] * len(calls))
        if not named:
            self._add_from_kernels(builder, rank_of, groups)

    def _named_operators(self) -> Iterator[tuple[Event, str]]:
        for event, args in zip(self.operators, args_of(self.operators), strict=True):
            if name := collective_named(str(args.collective)):
                yield event, name

    def _add_from_kernels(
        self, builder: Builder, rank_of: Callable[[Hashable], int], groups: list[Group]
    ) -> None:
        """For a file whose operators were filtered out. Each collective then lasts as long as its launch."""
        for launch, start_ns, end_ns, link in builder.calls.with_links(list(self.kernels)):
            args = self.kernels[link]
            if name := collective_named(str(args.collective)):
                call = _call(launch.process, launch.tid, name, args, rank_of(launch.process), groups)
                builder.calls.add([call], [start_ns], [end_ns], [NO_LINK])


class _Spans:
    def __init__(self, events: list[Event]) -> None:
        self._of_thread: defaultdict[Hashable, list[tuple[float, float]]] = defaultdict(list)
        for event in sorted(events, key=lambda event: event.ts or 0):
            self._of_thread[event.pid, event.tid].append((event.ts or 0, event.dur or 0))

    def holds(self, event: Event) -> bool:
        spans, time_us = self._of_thread[event.pid, event.tid], event.ts or 0
        place = bisect.bisect(spans, (time_us, math.inf))
        return place > 0 and time_us <= sum(spans[place - 1])


def _call(process: Hashable, tid: int | str, name: str, args: Args, rank: int, groups: list[Group]) -> Call:
    group = _group(args, groups)
    members = _members(group)
    communicator = Communicator(
        NONE,
        f"{group.pg_name} {members}" if group.pg_name or members else "",
        group.pg_size,
        members.index(rank) if rank in members else NONE,
        group.pg_desc or group.pg_name,
    )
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
    return Call(process, tid, f"nccl{name}", Kind.COLLECTIVE, bytes=size, exchange=exchange)


def _group(args: Args, groups: list[Group]) -> Group:
    if args.group_name is None and len(groups) == 1:
        return groups[0]
    name, ranks = str(args.group_name or ""), str(args.group_ranks or "")
    # The list in distributedInfo is never cut short.
    listed = (each.ranks for each in groups if each.pg_name == name and each.ranks)
    return Group(name, str(args.group_label or ""), number(args.group_size, NONE), next(listed, ranks))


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
    if args is NO_ARGS or not args.input_dims or not args.input_types:
        return "", 0
    try:
        dims = msgspec.json.decode(args.input_dims, type=list[list[int]])
        types = msgspec.json.decode(args.input_types, type=list[str])
    except msgspec.ValidationError:
        return "", 0
    return (data_type_named(types[0]), sum(map(math.prod, dims))) if types else ("", 0)
