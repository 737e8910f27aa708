"""Turns one process's records into events, and matches returns and results to them. Trusts none of them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.capture import layout
from hiptrace.capture.glossary import Glossary
from hiptrace.capture.layout import Type
from hiptrace.capture.links import Links
from hiptrace.capture.store import Store
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Events, Kind, Method, Status

_MAX_REMEMBERED_OPS = 1 << 18
_KEY_FACTORS = np.random.default_rng().integers(2**63, size=layout.EVENT_KEY_WORDS, dtype=np.uint64) * 2 + 1

# The columns of what is kept about an op, and then about an event that is still open.
_OP, _KIND, _NAME, _DEVICE, _STREAM, _TICKET, _ROW, _START_NS, _END_NS, _HAS_ESTIMATE = range(10)
_KEPT_OF_OP = ("kind", "name", "device", "stream")


def _bodies(records: NDArray[np.void], indexes: NDArray[Any], dtype: np.dtype[np.void]) -> NDArray[np.void]:
    words = records.view(np.uint64).reshape(len(records), layout.RECORD.itemsize // 8)
    return words[:, 1:].take(indexes, axis=0).view(dtype)


class Decoder:
    def __init__(self, store: Store, glossary: Glossary) -> None:
        self._store, self._glossary = store, glossary
        self.is_sampled = False
        self._ops: dict[int, tuple[int, ...]] = {}
        self._wait_ops: dict[int, NDArray[np.void]] = {}
        self._open = np.empty((_HAS_ESTIMATE + 1, 0), np.int64)
        """Unfinished events, in order of ticket."""
        self._links = Links()
        self._range_tickets: dict[int, int] = {}
        self._waited_ns: dict[tuple[int, int], int] = {}
        """By device and stream: all that was launched before this time is known to be done."""

    @property
    def awaits_results(self) -> bool:
        return bool((self._open[_KIND] <= Kind.REPLAY.value).any())

    def decode(self, records: NDArray[np.void], first_ticket: int) -> None:
        """The facts among the records must have been learned."""
        types = np.where(records["epoch"] != 0, records["type"], Type.TEXT.value)
        calls, returns, results = (
            np.flatnonzero(types == t.value) for t in (Type.EVENT, Type.RETURN, Type.RESULTS)
        )
        if len(calls):
            self._add_events(_bodies(records, calls, layout.EVENT)[:, 0], calls + first_ticket % 2**62)
        if len(returns):
            self._add_returns(_bodies(records, returns, layout.RETURN)[:, 0])
        if len(results):
            packed = _bodies(records, results, layout.RESULT).view("V24")
            is_used = np.arange(packed.shape[1]) < records["count"][results, None]
            self._add_results(packed[is_used].view(layout.RESULT))

    def finish(self) -> None:
        """Work that a wait has outlasted is not in flight, even if its time was never read."""
        is_done = self._open[_HAS_ESTIMATE] != 0
        for (device, stream), waited_ns in self._waited_ns.items():
            is_covered = self._open[_DEVICE] == device if stream == NONE else self._open[_STREAM] == stream
            is_done |= is_covered & (self._open[_END_NS] <= waited_ns)
        done = self._open[:, is_done & (self._open[_KIND] <= Kind.REPLAY.value)]
        self._put_results(done, Events.zeros(done.shape[1]))
        left = self._open[:, ~is_done & (self._open[_KIND] <= Kind.REPLAY.value)]
        oldest = np.unique(left[_STREAM], return_index=True)[1]
        self._store.tally.in_flight.update(dict.fromkeys(left[_NAME, oldest].tolist()))

    def _times(self, monotonic_ns: NDArray[Any]) -> NDArray[np.int64]:
        origin_ns = self._store.origin_ns
        # A GPU time can lie a little ahead of the present, where the two clocks are loosely tied.
        latest_ns = origin_ns + self._store.now_ns() + 10**9
        times: NDArray[np.int64] = np.clip(monotonic_ns, origin_ns, latest_ns) - origin_ns
        return times

    def _add_events(self, raw: NDArray[np.void], tickets: NDArray[Any]) -> None:
        first_row = self._store.event_count
        raw, source, parents = self._links.pair_memory(raw, first_row)
        tickets, events = tickets[source], Events.zeros(len(raw))
        in_graph = np.flatnonzero(raw["tid"] == 0)
        links = self._take_links(raw, tickets)
        # A launch must have the same op whether it was timed or not, or a sample would stand for nothing.
        status = raw["status"].copy()
        raw["status"] = 0
        kept = np.empty((_HAS_ESTIMATE + 1, len(raw)), np.int64)
        kept[:_TICKET] = self._ops_of(raw)
        raw["status"] = status
        self._links.pair_events(raw, links, kept[_STREAM], first_row, parents)
        events.parent[:] = parents
        kept[_TICKET], kept[_ROW], kept[_HAS_ESTIMATE] = tickets, first_row + np.arange(len(raw)), False
        kept[_START_NS] = self._times(raw["start_ns"])
        kept[_END_NS] = np.maximum(self._times(raw["end_ns"]), kept[_START_NS])
        events.op[:], events.call_start_ns[:], events.call_end_ns[:] = kept[[_OP, _START_NS, _END_NS]]
        events.status[:] = np.where(
            (status == Status.TIMED) | (status >= len(Status)), Status.UNTIMED, status
        )

        is_open = events.status == Status.UNFINISHED.value
        is_open[in_graph] = False
        self._open = np.concatenate([self._open, kept.compress(is_open, axis=1)], axis=1)
        places, is_found = self._find_open(links[in_graph].astype(np.int64))
        events.parent[in_graph[is_found]] = self._open[_ROW, places]
        events.status[in_graph] = Status.UNFINISHED
        events.call_start_ns[in_graph] = events.call_end_ns[in_graph] = 0
        self._store.add_calls(events)
        self._store.tally.add_events(events.op, events.status)
        self._store.tally.add_inside(self._open[_OP, places], events.op[in_graph[is_found]])

        timed = Events.zeros(len(in_graph))
        timed.method[:] = Method.ACTIVITY
        timed.gpu_start_ns[:], timed.gpu_end_ns[:] = kept[[_START_NS, _END_NS]][:, in_graph]
        self._put_results(kept[:, in_graph], timed)

    def _take_links(self, raw: NDArray[np.void], tickets: NDArray[Any]) -> NDArray[Any]:
        """Wipes them from the events, where they would make each an op of its own."""
        has_link = (raw["kind"] != Kind.KERNEL.value) | (raw["tid"] == 0)
        links: NDArray[Any] = raw["link"] * has_link
        ranges = np.flatnonzero((raw["kind"] == Kind.RANGE.value) & (links != 0))
        self._range_tickets.update(zip(links[ranges].tolist(), tickets[ranges].tolist(), strict=True))
        raw["link"][has_link] = raw["handle"][has_link] = 0
        return links

    def _ops_of(self, raw: NDArray[np.void]) -> NDArray[np.int64]:
        words = raw[:, None].view(np.uint32)[:, : layout.EVENT_KEY_WORDS]
        keys, inverse = np.unique(np.einsum("ij,j->i", words, _KEY_FACTORS), return_inverse=True)
        if len(self._ops) > _MAX_REMEMBERED_OPS:
            self._ops.clear()
        if new := [place for place, key in enumerate(keys.tolist()) if key not in self._ops]:
            example = np.empty(len(keys), np.intp)
            example[inverse] = np.arange(len(raw))
            ops = self._glossary.ops(raw.view("V72")[example[new]].view(layout.EVENT))
            indexes = self._store.add_ops(ops)
            kept = zip(indexes.tolist(), *(ops[column].tolist() for column in _KEPT_OF_OP), strict=True)
            self._ops.update(zip(keys[new].tolist(), kept, strict=True))
            self._wait_ops.update((indexes[i], ops[[i]]) for i in np.flatnonzero(ops["kind"] == Kind.WAIT))
        return np.array([self._ops[key] for key in keys.tolist()]).T.take(inverse, axis=1)

    def _find_open(self, tickets: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Where those of the tickets that are open stand, and which those are."""
        known = self._open[_TICKET]
        places = np.searchsorted(known, tickets)
        is_found = (places < len(known)) & (np.append(known, 0)[places] == tickets)
        return places[is_found], is_found

    def _close(self, tickets: NDArray[Any], *, is_gpu_work: bool) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """Takes out the open events of these tickets, in order of row. Also returns which ticket each has."""
        places, is_found = self._find_open(tickets.astype(np.int64))
        source = np.full(self._open.shape[1], NONE)
        source[places] = np.flatnonzero(is_found)
        is_closed = (source != NONE) & ((self._open[_KIND] <= Kind.REPLAY.value) == is_gpu_work)
        closed, self._open = self._open.compress(is_closed, axis=1), self._open.compress(~is_closed, axis=1)
        return closed, source[is_closed]

    def _add_returns(self, raw: NDArray[np.void]) -> None:
        for index in np.flatnonzero(raw["by_id"]):
            raw["ticket"][index] = self._range_tickets.pop(int(raw["ticket"][index]), 2**63)
        closed, source = self._close(raw["ticket"], is_gpu_work=False)
        events = Events.zeros(len(source))
        events.op[:], events.status[:] = closed[_OP], Status.DONE
        events.call_end_ns[:] = np.maximum(self._times(raw["end_ns"][source]), closed[_START_NS])
        is_wait, error = closed[_KIND] == Kind.WAIT.value, raw["error"][source]
        for index in np.flatnonzero(is_wait & (error != 0)):
            failed = self._wait_ops[closed[_OP, index]].copy()
            failed["error"] = self._glossary.name(int(error[index]))
            events.op[index], events.status[index] = self._store.add_ops(failed)[0], Status.FAILED
        self._store.add_returns(closed[_ROW], events)
        has_outlasted = is_wait & (error == 0) & (raw["gave_up"][source] == 0)
        self._note_done_before(closed[:, has_outlasted])

    def _note_done_before(self, calls: NDArray[np.int64]) -> None:
        for device, stream, start_ns in calls[[_DEVICE, _STREAM, _START_NS]].T.tolist():
            self._waited_ns[device, stream] = max(start_ns, self._waited_ns.get((device, stream), 0))

    def _add_results(self, raw: NDArray[np.void]) -> None:
        if len(estimates := raw[raw["is_provisional"] != 0]):
            self._add_estimates(estimates)
            raw = raw[raw["is_provisional"] == 0]
        closed, source = self._close(raw["ticket"], is_gpu_work=True)
        self._put_results(closed, self._results(raw[source]))

    def _add_estimates(self, raw: NDArray[np.void]) -> None:
        """Their work has ended, and stays open for its exact time."""
        places, is_found = self._find_open(raw["ticket"].astype(np.int64))
        places, firsts = np.unique(places, return_index=True)
        is_work = self._open[_KIND, places] <= Kind.REPLAY.value
        places = places[is_work]
        self._put_results(self._open[:, places], self._results(raw[is_found][firsts[is_work]]))
        self._open[_HAS_ESTIMATE, places] = True
        self._note_done_before(self._open[:, places])

    def _results(self, raw: NDArray[np.void]) -> Events:
        events = Events.zeros(len(raw))
        events.method[:] = raw["method"] * (raw["method"] <= Method.AT_MOST.value)
        events.gpu_start_ns[:] = self._times(raw["start_ns"])
        duration_ns = (raw["duration_ns"] & layout.DURATION_MASK).astype(np.int64)
        events.gpu_end_ns[:] = events.gpu_start_ns + np.minimum(duration_ns, self._store.now_ns() + 10**9)
        return events

    def _put_results(self, closed: NDArray[np.int64], events: Events) -> None:
        """Those with no method are untimed, or keep the estimate that they have."""
        if (keeps_estimate := (closed[_HAS_ESTIMATE] != 0) & (events.method == Method.NONE.value)).any():
            closed, events = closed[:, ~keeps_estimate], events[~keeps_estimate]
        if not len(events):
            return
        is_kernel = closed[_KIND] == Kind.KERNEL.value
        is_timed = events.method != Method.NONE.value
        if excluded := self._glossary.excluded_names:
            # Their first launches were timed before the process could be told.
            is_timed &= ~(is_kernel & np.isin(closed[_NAME], list(excluded)))
        events.status[:] = np.where(is_timed, Status.TIMED.value, Status.UNTIMED.value)
        if self.is_sampled:
            # Scaled up to stand for many launches, one upper bound would spoil an estimate.
            is_doubtful = is_timed & (events.method == Method.AT_MOST.value)
            events.status[is_doubtful], is_timed[is_doubtful] = Status.SAMPLED_OUT, False
        for column in (events.method, events.gpu_start_ns, events.gpu_end_ns):
            column *= is_timed
        self._store.add_results(closed[_ROW], events)
        tally, duration_ns = self._store.tally, events.gpu_end_ns - events.gpu_start_ns
        is_new = closed[_HAS_ESTIMATE] == 0
        tally.add_results(closed[_OP][is_new], events.status[is_new], duration_ns[is_new])
        gpus = np.array([*self._store.catalog.gpu_of_devices(), NONE])[closed[_DEVICE]]
        tally.add_work(gpus, events.gpu_start_ns, events.gpu_end_ns)
