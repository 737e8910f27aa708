"""For each piece of GPU work, what it had to wait for last: other work, or the host."""

from __future__ import annotations

import numpy as np

from hiptrace.analysis.core.columns import (
    Ints,
    Mask,
    gather,
    host_call_ops,
    launcher_of,
    ops_of,
    rows_of,
    split,
)
from hiptrace.analysis.core.intervals import timed_work
from hiptrace.analysis.core.selection import EARLIEST_NS
from hiptrace.analysis.core.threads import served_threads
from hiptrace.analysis.idle.blame import CLOCK_SLACK_NS, LAUNCH_LATENCY_NS, holding_ops
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind, Status, Trace, is_gpu_work


class Dependencies:
    """Its arrays have an entry for each timed piece of work, by process and then by end: a *node*."""

    def __init__(self, trace: Trace) -> None:
        self.trace, events = trace, trace.events
        rows = np.flatnonzero(timed_work(trace))
        self.processes, parts, first = dict[int, slice](), [rows[:0]], 0
        for process, part in split(self._column("process", rows)).items():
            parts.append(rows[part][np.argsort(gather(events.gpu_end_ns, rows[part]), kind="stable")])
            self.processes[process] = slice(first, first := first + len(parts[-1]))
        self.row = rows = np.concatenate(parts)
        self.start_ns, self.end_ns = gather(events.gpu_start_ns, rows), gather(events.gpu_end_ns, rows)
        self._nodes = np.arange(len(rows))
        self.call = launcher_of(trace, rows)
        self.node_of_row = np.full(len(events) + 1, NONE)
        """A replay's is that of its last work. The last entry is for NONE."""
        np.maximum.at(self.node_of_row, self.call, self._nodes)
        self.node_of_row[rows] = self._nodes
        streams = split(self._column("stream", rows))
        self._streams = {stream: self._nodes[part] for stream, part in streams.items()}

        # A call that is still under way when its work starts, such as a blocking copy, queued it at once.
        called_ns, returned_ns = (
            gather(events.call_start_ns, self.call),
            gather(events.call_end_ns, self.call),
        )
        self.launched_ns = np.where(
            (returned_ns <= self.start_ns) & (self.call == rows), returned_ns, called_ns
        )
        self.launched_ns[self._column("thread", self.call) == NONE] = EARLIEST_NS

        self.before = self._on_own_stream()
        """The node whose end let each go on, on the GPU or through a wait of the host's, or NONE."""
        self._follow_stream_waits()
        self._follow_unrecorded_waits()
        self.waits_for_host: Mask = self.launched_ns > self.end_of(self.before)
        self._follow_the_host()

    def _column(self, name: str, rows: Ints) -> Ints:
        return gather(self.trace.ops[name], gather(self.trace.events.op, rows))

    def end_of(self, nodes: Ints) -> Ints:
        end_ns: Ints = gather(np.append(self.end_ns, EARLIEST_NS), nodes)
        return end_ns

    def _last_ended(self, nodes: Ints, by_ns: Ints) -> Ints:
        """For each time, the last of these nodes to have ended, or NONE."""
        ended: Ints = np.searchsorted(self.end_ns[nodes], by_ns + CLOCK_SLACK_NS, "right")
        last: Ints = np.append(nodes, NONE)[ended - 1]
        return last

    def _last_before(self, nodes: Ints, own: Ints) -> Ints:
        """Of these nodes, the last to end before each of its own places starts."""
        earlier = np.append(nodes, NONE)[own - 1]
        last: Ints = np.minimum(self._last_ended(nodes, self.start_ns[nodes[own]]), earlier)
        return last

    def _on_own_stream(self) -> Ints:
        before = np.full(len(self.row), NONE)
        for nodes in self._streams.values():
            before[nodes[1:]] = nodes[:-1]
            # A graph's branches share a stream, and run side by side.
            in_graph = np.flatnonzero(self.call[nodes] != self.row[nodes])
            before[nodes[in_graph]] = self._last_before(nodes, in_graph)
        return before

    def _awaited_by(self, waits: Ints) -> Ints:
        """The node that each wait's event stands behind, or NONE."""
        parent = self.trace.events.parent
        record = gather(parent, waits)
        awaited: Ints = gather(self.node_of_row, gather(parent, record))
        awaited[record == NONE] = NONE
        return awaited

    def _follow_stream_waits(self) -> None:
        events = self.trace.events
        waits = rows_of(self.trace, ops_of(self.trace, Kind.STREAM_WAIT), Status.DONE)
        awaited = self._awaited_by(waits)
        for stream, part in split(self._column("stream", waits)).items():
            if (nodes := self._streams.get(stream)) is not None:
                called_ns = np.maximum.accumulate(events.call_start_ns[self.call[nodes]])
                held = np.append(nodes, NONE)[np.searchsorted(called_ns, events.call_start_ns[waits[part]])]
                is_earlier = awaited[part] < held
                np.maximum.at(self.before, held[is_earlier], awaited[part][is_earlier])

    def _follow_unrecorded_waits(self) -> None:
        """Work that started long after all that is known to hold it was held by what ended just before.

        That covers the null stream, a full GPU, and the traces of tools that keep no events.
        """
        is_late = self.start_ns - np.maximum(self.launched_ns, self.end_of(self.before)) > LAUNCH_LATENCY_NS
        for part in self.processes.values():
            nodes, late = self._nodes[part], np.flatnonzero(is_late[part])
            self.before[nodes[late]] = np.maximum(self.before[nodes[late]], self._last_before(nodes, late))

    def _host_waits(self) -> tuple[Ints, Ints]:
        """The calls that held their thread until some work ended, and the nodes of that work."""
        trace, events = self.trace, self.trace.events
        may_wait = holding_ops(trace) | ops_of(trace, Kind.WAIT, Kind.FREE)
        waits = rows_of(trace, host_call_ops(trace) & may_wait, Status.DONE, Status.TIMED)
        returned_ns, awaited = events.call_end_ns[waits], np.full(len(waits), NONE)
        for process, part in split(self._column("process", waits)).items():
            nodes = self._nodes[self.processes.get(process, slice(0))]
            awaited[part] = self._last_ended(nodes, returned_ns[part])
        for stream, part in split(self._column("stream", waits)).items():
            if stream != NONE and not trace.streams[stream].is_null:
                awaited[part] = self._last_ended(self._streams.get(stream, waits[:0]), returned_ns[part])
        kind = self._column("kind", waits)
        linked = np.where(is_gpu_work(kind), self.node_of_row[waits], self._awaited_by(waits))
        is_linked = (linked != NONE) & (self.end_of(linked) <= returned_ns + CLOCK_SLACK_NS)
        awaited[is_linked] = linked[is_linked]
        did_wait = self.end_of(awaited) > events.call_start_ns[waits]
        return waits[did_wait], awaited[did_wait]

    def _follow_the_host(self) -> None:
        events, nodes = self.trace.events, np.flatnonzero(self.waits_for_host)
        self.before[nodes] = NONE
        waits, awaited = self._host_waits()
        thread = served_threads(self.trace, np.append(self.call[nodes], waits))
        waits_of = split(thread[len(nodes) :])
        for index, part in split(thread[: len(nodes)]).items():
            own = np.arange(len(waits))[waits_of.get(index, slice(0))]
            own = own[np.argsort(events.call_end_ns[waits[own]], kind="stable")]
            called_ns = events.call_start_ns[self.call[nodes[part]]]
            place = np.searchsorted(events.call_end_ns[waits[own]], called_ns, "right") - 1
            launched, last = nodes[part][place >= 0], own[place[place >= 0]]
            is_earlier = awaited[last] < launched
            self.before[launched[is_earlier]] = awaited[last[is_earlier]]
