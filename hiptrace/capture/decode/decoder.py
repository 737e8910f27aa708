"""Turns one process's records into events, and matches returns and results to them. Trusts none of them."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Mask
from hiptrace.capture.decode.collectives import Collectives
from hiptrace.capture.decode.id_map import IdMap
from hiptrace.capture.decode.links import Links
from hiptrace.capture.decode.open_events import Kept, OpenEvents
from hiptrace.capture.decode.trace_builder import TraceBuilder
from hiptrace.capture.ring import layout
from hiptrace.capture.ring.layout import Type
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Events, Kind, Method, Status

_KEY_FACTORS = np.random.default_rng().integers(2**63, size=layout.EVENT_KEY_WORDS, dtype=np.uint64) * 2 + 1

_KEPT_OF_OP = ("kind", "name", "device", "stream")


def _bodies(records: NDArray[np.void], indexes: NDArray[Any], dtype: np.dtype[np.void]) -> NDArray[np.void]:
    words = records.view(np.uint64).reshape(len(records), layout.RECORD.itemsize // 8)
    return words[:, 1:].take(indexes, axis=0).view(dtype)


class Decoder:
    def __init__(self, builder: TraceBuilder, id_map: IdMap) -> None:
        self._builder, self._id_map = builder, id_map
        self._ops: dict[int, int] = {}
        self._op_generation = builder.op_generation
        self._open = OpenEvents()
        self._links = Links()
        self._collectives = Collectives(builder, id_map, self._events_of)
        self._range_tickets: dict[int, int] = {}
        self._waited_ns: dict[tuple[int, int], int] = {}
        """By device and stream: all that was launched before this time is known to be done."""

    @property
    def awaits_results(self) -> bool:
        return bool(self._open.kept.is_work.any())

    @property
    def awaits_results_of_ended_work(self) -> bool:
        return bool(self._has_ended(self._open.kept.where(self._open.kept.is_work)).any())

    def decode(self, records: NDArray[np.void], first_ticket: int) -> None:
        """The facts among the records must have been learned."""
        types = np.where(records["epoch"] != 0, records["type"], Type.TEXT.value)
        calls, returns, results = (
            np.flatnonzero(types == t.value) for t in (Type.EVENT, Type.RETURN, Type.RESULTS)
        )
        if len(calls):
            self._add_calls(records, calls, first_ticket % 2**62)
        if len(returns):
            self._add_returns(_bodies(records, returns, layout.RETURN)[:, 0])
        if len(results):
            packed = _bodies(records, results, layout.RESULT).view("V24")
            is_used = np.arange(packed.shape[1]) < records["count"][results, None]
            self._add_results(packed[is_used].view(layout.RESULT))
        if self._communicates:
            self._collectives.release(self._open.kept.ticket)

    @property
    def _communicates(self) -> bool:
        return bool(self._id_map.communicators.arguments)

    def finish(self) -> None:
        self._collectives.release(self._open.kept.ticket, is_last=True)
        work = self._open.kept.where(self._open.kept.is_work)
        is_done = self._has_ended(work)
        self._put_final(work.where(is_done), Events.zeros(int(is_done.sum())))
        self._builder.leave_as_they_are(self._open.kept.id[self._open.kept.is_work][~is_done])
        self._builder.leave_as_they_are(self._open.kept.id[~self._open.kept.is_work])

    def _has_ended(self, work: Kept) -> Mask:
        """Work that a wait has outlasted is not in flight, even if its time was never read."""
        has_ended: Mask = work.estimate_ns != NONE
        for (device, stream), waited_ns in self._waited_ns.items():
            is_covered = work.device == device if stream == NONE else work.stream == stream
            has_ended |= is_covered & (work.end_ns <= waited_ns)
        return has_ended

    def _times(self, monotonic_ns: NDArray[Any]) -> NDArray[np.int64]:
        origin_ns = self._builder.origin_ns
        # A GPU time can lie a little ahead of the present, where the two clocks are loosely tied.
        latest_ns = origin_ns + self._builder.now_ns() + 10**9
        times: NDArray[np.int64] = np.clip(monotonic_ns, origin_ns, latest_ns) - origin_ns
        return times

    def _add_calls(self, records: NDArray[np.void], places: NDArray[Any], first_ticket: int) -> None:
        raw = _bodies(records, places, layout.EVENT)[:, 0]
        if not self._communicates:
            self._add_events(raw, places + first_ticket)
            return
        is_collective = (raw["kind"] == Kind.COLLECTIVE.value) & (raw["tid"] != 0)
        own, others = places[is_collective], places[~is_collective]
        self._collectives.add(_bodies(records, own, layout.EVENT)[:, 0], own + first_ticket)
        if len(others):
            self._add_events(_bodies(records, others, layout.EVENT)[:, 0], others + first_ticket)

    def _events_of(self, raw: NDArray[np.void]) -> Events:
        return self._described(raw)[0]

    def _described(self, raw: NDArray[np.void]) -> tuple[Events, NDArray[np.int64]]:
        """Their ops, statuses and calls; and the columns of their ops that open events keep."""
        events = Events.zeros(len(raw), np.int64)
        # A launch must have the same op whether it was timed or not, or a sample would stand for nothing.
        status = raw["status"].copy()
        raw["status"] = 0
        columns = self._ops_of(raw)
        raw["status"] = status
        events.op[:], events.call_start_ns[:] = columns[0], self._times(raw["start_ns"])
        events.call_end_ns[:] = np.maximum(self._times(raw["end_ns"]), events.call_start_ns)
        is_senseless = (status == Status.TIMED) | (status >= len(Status))
        events.status[:] = np.where(is_senseless, Status.UNTIMED, status)
        return events, columns[1:]

    def _add_events(self, raw: NDArray[np.void], tickets: NDArray[Any]) -> None:
        first_row = self._builder.event_count
        raw, source, parents = self._links.pair_memory(raw, first_row)
        tickets, in_graph = tickets[source], np.flatnonzero(raw["tid"] == 0)
        links = self._take_links(raw, tickets)
        events, (kind, name, device, stream) = self._described(raw)
        self._links.pair_events(raw, links, stream, first_row, parents)
        events.parent[:] = parents
        start_ns, end_ns = events.call_start_ns.copy(), events.call_end_ns.copy()
        rows, no_estimate = first_row + np.arange(len(raw)), np.full(len(raw), NONE)
        kept = Kept(kind, name, device, stream, tickets, rows, start_ns, end_ns, no_estimate)

        is_open = events.status == Status.UNFINISHED.value
        is_open[in_graph] = False
        self._open.add(kept.where(is_open))
        places, is_found = self._open.find(links[in_graph])
        events.parent[in_graph[is_found]] = self._open.kept.id[places]
        events.status[in_graph] = Status.UNFINISHED
        events.call_start_ns[in_graph] = events.call_end_ns[in_graph] = 0
        self._builder.add_calls(events)

        # Work inside a graph has no call, so the times that came with it are the GPU's.
        timed = Events.zeros(len(in_graph))
        timed.method[:] = Method.ACTIVITY
        timed.gpu_start_ns[:], timed.gpu_end_ns[:] = start_ns[in_graph], end_ns[in_graph]
        self._put_final(kept.where(in_graph), timed)
        if self._communicates:
            self._collectives.note_work(kept.where(kept.is_work))
            has_place = raw["place_in_capture"][in_graph] != 0
            self._collectives.note_graph_work(kept.where(in_graph), links[in_graph], has_place)

    def _take_links(self, raw: NDArray[np.void], tickets: NDArray[Any]) -> NDArray[Any]:
        """Wipes them from the events, where they would make each an op of its own."""
        has_link = (raw["kind"] != Kind.KERNEL.value) | (raw["tid"] == 0)
        links: NDArray[Any] = np.where(has_link, raw["link"], 0)
        ranges = np.flatnonzero((raw["kind"] == Kind.RANGE.value) & (links != 0))
        self._range_tickets.update(zip(links[ranges].tolist(), tickets[ranges].tolist(), strict=True))
        raw["link"][has_link] = raw["handle"][has_link] = 0
        return links

    def _ops_of(self, raw: NDArray[np.void]) -> NDArray[np.int64]:
        words = raw[:, None].view(np.uint32)[:, : layout.EVENT_KEY_WORDS]
        keys, inverse = np.unique(np.einsum("ij,j->i", words, _KEY_FACTORS), return_inverse=True)
        if self._op_generation != self._builder.op_generation:
            self._ops, self._op_generation = {}, self._builder.op_generation
        op = np.fromiter(map(self._ops.get, keys.tolist(), itertools.repeat(NONE)), np.int64, len(keys))
        if len(new := np.flatnonzero(op == NONE)):
            example = np.empty(len(keys), np.intp)
            example[inverse] = np.arange(len(raw))
            examples = raw.view("V72").take(example[new]).view(layout.EVENT)
            added = op[new] = self._builder.add_ops(self._id_map.ops(examples, self._builder.texts))
            self._ops.update(zip(keys[new].tolist(), added.tolist(), strict=True))
        ops = self._builder.catalog.ops
        by_key = np.array([op, *(ops[column][op] for column in _KEPT_OF_OP)])
        by_event: NDArray[np.int64] = by_key.take(inverse, axis=1)
        return by_event

    def _add_returns(self, raw: NDArray[np.void]) -> None:
        for index in np.flatnonzero(raw["by_id"]):
            raw["ticket"][index] = self._range_tickets.pop(int(raw["ticket"][index]), 2**63)
        if self._communicates:
            self._collectives.add_returns(raw)
        closed, source = self._open.close(raw["ticket"], is_work=False)
        events = Events.zeros(len(source))
        events.op[:], events.status[:] = self._builder.ops_of(closed.id), Status.DONE
        events.call_end_ns[:] = np.maximum(self._times(raw["end_ns"][source]), closed.start_ns)
        is_wait, error = closed.kind == Kind.WAIT.value, raw["error"][source]
        for index in np.flatnonzero((is_wait | (closed.kind == Kind.CALL.value)) & (error != 0)):
            failed = self._builder.catalog.ops[[events.op[index]]]
            failed["error"] = self._id_map.name(int(error[index]))
            events.op[index], events.status[index] = self._builder.add_ops(failed)[0], Status.FAILED
        self._builder.add_returns(closed.id, events)
        self._note_done_before(closed.where(is_wait & (error == 0) & (raw["gave_up"][source] == 0)))

    def _note_done_before(self, calls: Kept) -> None:
        """Of calls on one stream, the last in the ring counts."""
        places = zip(calls.device.tolist(), calls.stream.tolist(), strict=True)
        self._waited_ns.update(zip(places, calls.start_ns.tolist(), strict=True))

    def _add_results(self, raw: NDArray[np.void]) -> None:
        is_provisional = raw["is_provisional"] != 0
        if is_provisional.any():
            self._add_estimates(raw[is_provisional])
            raw = raw[~is_provisional]
        closed, source = self._open.close(raw["ticket"], is_work=True)
        self._put_final(closed, self._results(raw[source]))

    def _add_estimates(self, raw: NDArray[np.void]) -> None:
        """Their work has ended, and stays open for its exact time."""
        is_matched, source = self._open.match(raw["ticket"], is_work=True)
        work, events = self._open.kept.where(is_matched), self._results(raw[source])
        self._note_done_before(work)
        self._set_status(work, events)
        is_timed = events.status == Status.TIMED.value
        duration_ns = events.gpu_end_ns - events.gpu_start_ns
        self._open.kept.estimate_ns[is_matched] = np.where(is_timed, duration_ns, NONE)
        self._builder.add_results(work.id[is_timed], events[is_timed], is_final=False)

    def _results(self, raw: NDArray[np.void]) -> Events:
        events = Events.zeros(len(raw))
        events.method[:] = np.where(raw["method"] <= Method.AT_MOST.value, raw["method"], Method.NONE.value)
        events.gpu_start_ns[:] = self._times(raw["start_ns"])
        duration_ns = (raw["duration_ns"] & layout.DURATION_MASK).astype(np.int64)
        events.gpu_end_ns[:] = events.gpu_start_ns + np.minimum(duration_ns, self._builder.now_ns() + 10**9)
        return events

    def _put_final(self, work: Kept, events: Events) -> None:
        """Those with no method are untimed, or keep the estimate that they have."""
        self._set_status(work, events)
        keeps_estimate = (work.estimate_ns != NONE) & (events.status != Status.TIMED.value)
        if keeps_estimate.any():
            self._builder.leave_as_they_are(work.id[keeps_estimate])
            work, events = work.where(~keeps_estimate), events[~keeps_estimate]
        if len(events):
            self._builder.add_results(work.id, events)

    def _set_status(self, work: Kept, events: Events) -> None:
        """Also wipes the times of those that turn out not to be timed."""
        is_kernel = work.kind == Kind.KERNEL.value
        is_timed = events.method != Method.NONE.value
        if excluded := self._id_map.excluded_names:
            # Their first launches were timed before the process could be told.
            is_timed &= ~(is_kernel & np.isin(work.name, list(excluded)))
        events.status[:] = np.where(is_timed, Status.TIMED.value, Status.UNTIMED.value)
        for column in (events.method, events.gpu_start_ns, events.gpu_end_ns):
            column[~is_timed] = 0
