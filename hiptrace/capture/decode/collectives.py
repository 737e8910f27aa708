"""Holds one process's collectives back until their carriers are known, since a stored parent is final.

One that is held for too long, as in a hang, is stored as it is. If its call returns after all, that event
becomes a plain call and the collective is stored again, whole.
"""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Ints, Mask
from hiptrace.capture.decode.id_map import IdMap
from hiptrace.capture.decode.open_events import Kept, places_of
from hiptrace.capture.decode.trace_builder import TraceBuilder
from hiptrace.capture.ring import layout
from hiptrace.trace.catalog import NONE, Name
from hiptrace.trace.model import Events, Kind, Status

SLOW_CALL_NAME = "(slow collective call)"
_MAX_HOLD_S = 0.25
_MAX_REPLAY_STALL_S = 1.0
_REMEMBERED_BATCHES = 64
_OPEN: np.dtype[np.void] = np.dtype([("ticket", "i8"), ("id", "i8"), ("held_s", "f8"), ("event", "V72")])
"""The id is NONE until it is stored."""


class _Kernel(NamedTuple):
    start_ns: int
    id: int
    has_place: bool
    """Its graph has no branches, so its kernels ran in the order of their capture."""


@dataclass
class _Replay:
    id: int = NONE
    has_inside: bool = False
    collectives: list[NDArray[np.void]] = field(default_factory=list)
    kernels: dict[int, list[_Kernel]] = field(default_factory=lambda: defaultdict(list))
    """By name."""


class Collectives:
    def __init__(
        self, builder: TraceBuilder, id_map: IdMap, events_of: Callable[[NDArray[np.void]], Events]
    ) -> None:
        self._builder, self._id_map, self._events_of = builder, id_map, events_of
        self._open = np.empty(0, _OPEN)
        """In order of ticket."""
        self._replays: dict[int, _Replay] = defaultdict(_Replay)
        self._replay_ended_s = 0.0
        self._recent: deque[tuple[Ints, Ints]] = deque(maxlen=_REMEMBERED_BATCHES)
        """The tickets and ids of GPU work. It comes just before the records that name it as their carrier."""

    def add(self, raw: NDArray[np.void], tickets: Ints) -> None:
        is_open, bodies = raw["status"] == Status.UNFINISHED.value, raw.view("V72")
        opened = np.empty(np.count_nonzero(is_open), _OPEN)
        opened["ticket"], opened["id"], opened["held_s"] = tickets[is_open], NONE, time.monotonic()
        opened["event"] = bodies[is_open]
        self._open = np.concatenate([self._open, opened])
        # The others are in graphs.
        raw["status"] = Status.DONE
        for index in np.flatnonzero(~is_open).tolist():
            replay = self._replays[int(raw["link"][index]) % 2**62]
            replay.collectives.append(bodies[index : index + 1])
            replay.has_inside |= bool(raw["kernel_number"][index])

    def note_work(self, work: Kept) -> None:
        if len(work.id):
            self._recent.append((work.ticket, work.id))

    def note_graph_work(self, work: Kept, replay_tickets: Ints, has_place: Mask) -> None:
        columns = replay_tickets, work.name, work.start_ns, work.id, has_place
        for ticket, name, *kernel in zip(*(column.tolist() for column in columns), strict=True):
            if ticket in self._replays:
                self._replays[ticket].kernels[name].append(_Kernel(*kernel))

    def add_returns(self, returns: NDArray[np.void]) -> None:
        places, is_found = places_of(returns["ticket"], self._open["ticket"])
        places, first = np.unique(places, return_index=True)
        if not len(places):
            return
        closed, returns = self._open[places], returns[is_found][first]
        self._open = np.delete(self._open, places)
        raw = closed["event"].copy().view(layout.EVENT)
        parents = self._ids_of(returns["carrier"])
        raw["end_ns"], raw["error"] = returns["end_ns"], returns["error"]
        raw["status"] = np.where(returns["error"], Status.FAILED, Status.DONE)
        takes_stream = (raw["stream"] == 0) & (parents != NONE)
        for column in ("stream", "device"):
            raw[column][takes_stream] = returns[column][takes_stream]
        raw["collective"][returns["gave_up"] != 0] = 0
        events = self._store(raw, parents)
        if (was_stored := closed["id"] != NONE).any():
            self._make_plain_calls(closed["id"][was_stored], events[was_stored])

    def release(self, open_tickets: Ints, *, is_last: bool = False) -> None:
        """Stores those of replays that are not among the open events, and those that have waited too long."""
        now_s = time.monotonic()
        is_due = (self._open["id"] == NONE) & (is_last | (now_s - self._open["held_s"] > _MAX_HOLD_S))
        if is_due.any():
            self._open["id"][is_due] = self._builder.event_count + np.arange(np.count_nonzero(is_due))
            self._store(self._open["event"][is_due].view(layout.EVENT), NONE)
        if is_last:
            self._builder.leave_as_they_are(self._open["id"].copy())
        self._release_replays(open_tickets, now_s, is_last)

    def _release_replays(self, open_tickets: Ints, now_s: float, is_last: bool) -> None:
        tickets = np.fromiter(self._replays, np.int64, len(self._replays))
        is_new = np.array([replay.id == NONE for replay in self._replays.values()], bool)
        for ticket, its_id in zip(
            tickets[is_new].tolist(), self._ids_of(tickets[is_new]).tolist(), strict=True
        ):
            self._replays[ticket].id = its_id
        is_due = ~places_of(tickets, open_tickets)[1]
        # A long queue of replays is no hang, as long as some of them end.
        if is_due.any() or is_new.all():
            self._replay_ended_s = now_s
        is_due |= is_last or now_s - self._replay_ended_s > _MAX_REPLAY_STALL_S
        is_due |= np.array([not replay.has_inside for replay in self._replays.values()], bool)
        if replays := [self._replays.pop(ticket) for ticket in tickets[is_due].tolist()]:
            bodies = [np.concatenate(replay.collectives) for replay in replays]
            parents = np.concatenate([*map(self._carriers_in, replays, bodies)])
            self._store(np.concatenate(bodies).view(layout.EVENT), parents)

    def _carriers_in(self, replay: _Replay, bodies: NDArray[np.void]) -> Ints:
        """Pairs the captured kernels of each name with those that ran, in order."""
        raw, parents = bodies.view(layout.EVENT), np.full(len(bodies), replay.id)
        if not replay.kernels:
            return parents
        rows, arguments = self._builder.catalog.collectives, self._id_map.communicators.arguments
        places_by_name, communicators = defaultdict(list), defaultdict(set)
        for place, its_id in enumerate(raw["collective"].tolist()):
            if its_id in arguments and arguments[its_id].kernel_id:
                name = self._id_map.name(arguments[its_id].kernel_id)
                places_by_name[name].append(place)
                communicators[name].add(rows[arguments[its_id].row].communicator)
        for name, places in places_by_name.items():
            numbers, order = np.unique(raw["kernel_number"][places], return_inverse=True)
            ran = sorted(replay.kernels[name])
            # The library runs one communicator's kernels in order, also on different branches.
            is_in_order = len(communicators[name]) == 1 or all(kernel.has_place for kernel in ran)
            if len(ran) == len(numbers) and is_in_order:
                parents[places] = np.array([kernel.id for kernel in ran])[order]
        return parents

    def _ids_of(self, tickets: NDArray[Any]) -> Ints:
        ids, tickets = np.full(len(tickets), NONE), tickets.astype(np.int64)
        oldest = tickets.min(initial=2**62, where=tickets >= 0)
        for known_tickets, known_ids in reversed(self._recent):
            places, is_found = places_of(tickets, known_tickets)
            ids[is_found] = known_ids[places]
            if known_tickets[0] <= oldest:
                break
        return ids

    def _store(self, raw: NDArray[np.void], parents: Ints | int) -> Events:
        sequence = np.where(raw["collective"], raw["sequence"], 0)
        # These would make each event an op of its own.
        raw["link"] = raw["handle"] = 0
        events = self._events_of(raw)
        events.parent[:], events.sequence[:] = parents, sequence
        self._builder.add_calls(events)
        return events

    def _make_plain_calls(self, ids: Ints, returned: Events) -> None:
        catalog = self._builder.catalog
        ops = catalog.ops[self._builder.ops_of(ids)]
        ops["name"] = ops["api"] = catalog.names.intern(Name.plain(SLOW_CALL_NAME))
        ops["kind"], ops["collective"], ops["bytes"] = Kind.CALL, NONE, 0
        returned.op[:], returned.status[:] = self._builder.add_ops(ops), Status.DONE
        self._builder.add_returns(ids, returned)
