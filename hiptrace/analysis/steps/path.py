"""The critical path: the chain of work, waits and host code that decides when the work ends."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import (
    Ints,
    events_of,
    gather,
    host_call_ops,
    host_function_ops,
    places_in_runs,
    rows_of,
    split,
)
from hiptrace.analysis.core.intervals import Union, union
from hiptrace.analysis.core.selection import EARLIEST_NS, LATEST_NS
from hiptrace.analysis.core.threads import served_threads
from hiptrace.analysis.idle.blame import LAUNCH_PACE_NS, LONGEST_DISPATCH_NS, call_causes
from hiptrace.analysis.idle.causes import Cause
from hiptrace.analysis.idle.samples import sampled_time
from hiptrace.analysis.ranks.exchanges import exchanges_of
from hiptrace.analysis.ranks.matching import waits_of
from hiptrace.analysis.stats.usage import is_complete
from hiptrace.analysis.steps.dependencies import Dependencies
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Trace

WORK = 255
"""In place of a Cause: the row's own work ran."""


class Part(NamedTuple):
    """Stretches of the path. Each has the event that it is put down to."""

    row: Ints
    cause: NDArray[Any]
    length_ns: Ints


def time_on_paths(trace: Trace) -> Ints:
    """By row: how long its work is on the path of its process."""
    graph, on_path_ns = Dependencies(trace), np.zeros(len(trace.events), np.int64)
    for part in graph.processes.values():
        nodes = _walk(graph, part.stop - 1, EARLIEST_NS, {})
        on_path_ns[graph.row[nodes]] = graph.end_ns[nodes] - _begun_ns(graph, nodes)
    return on_path_ns


def critical_path(trace: Trace, from_ns: int, to_ns: int) -> list[Part]:
    """Clipped to the window. At a collective it goes over to the rank that came last."""
    graph = Dependencies(trace)
    if not len(graph.row):
        return []
    # A window may reach beyond what the trace knows of.
    events, has_call = trace.events, events_of(trace, trace.ops["thread"] != NONE)
    work_from_ns, work_to_ns = int(graph.start_ns.min()), int(graph.end_ns.max())
    known_from_ns = int(events.call_start_ns.min(initial=work_from_ns, where=has_call))
    known_to_ns = int(events.call_end_ns.max(initial=work_to_ns, where=has_call))
    from_ns, to_ns = max(from_ns, known_from_ns), min(to_ns, known_to_ns)
    if from_ns >= to_ns:
        return []
    last_ns = min(to_ns, work_to_ns)
    last = int(np.where(graph.end_ns >= last_ns, graph.end_ns, LATEST_NS).argmin())
    nodes = _walk(graph, last, from_ns, _last_comers(graph))

    # Each node has three stretches: on the host until it was ready, until it started, and its own work.
    before, on_host = graph.before[nodes], graph.waits_for_host[nodes]
    start_ns, free_ns = _begun_ns(graph, nodes), graph.end_of(before)
    ready_ns: Ints = np.maximum(free_ns, gather(graph.launched_ns, nodes))
    np.minimum(ready_ns, start_ns, out=ready_ns)
    delay = np.where(start_ns - ready_ns > LONGEST_DISPATCH_NS, Cause.UNEXPLAINED, Cause.DISPATCH)
    delay[(before == NONE) & ~on_host] = Cause.NO_CALL
    if not is_complete(trace):
        delay[:] = Cause.UNSEEN
    times_ns = free_ns, ready_ns, start_ns, graph.end_ns[nodes]
    free_ns, ready_ns, start_ns, end_ns = (each.clip(from_ns, to_ns) for each in times_ns)

    calls = np.append(graph.call[nodes[on_host]], graph.call[last])
    host_from_ns = np.append(free_ns[on_host], max(last_ns, from_ns))
    return [
        Part(graph.row[nodes], np.full(len(nodes), WORK), (end_ns - start_ns).clip(min=0)),
        Part(graph.row[nodes], delay, start_ns - ready_ns),
        *_host_parts(trace, calls, host_from_ns, np.append(ready_ns[on_host], to_ns)),
    ]


def _last_comers(graph: Dependencies) -> dict[int, int]:
    """For the node of a collective that waited for another rank, that rank's node."""
    if len(graph.processes) < 2 and len(graph.trace.devices) < 2:
        return {}
    exchanges = exchanges_of(graph.trace)
    waits = waits_of(graph.trace, exchanges)
    waited = np.flatnonzero(waits.waiting_ns > 0)
    own, last = (graph.node_of_row[exchanges.row[each]].tolist() for each in (waited, waits.last[waited]))
    return dict(zip(own, last, strict=True))


def _walk(graph: Dependencies, node: int, from_ns: int, last_comers: dict[int, int]) -> Ints:
    """The path's nodes, from this one back. Each hop is taken once, so no error of a clock makes a circle."""
    # Most nodes follow the one just before, and a run of those is taken at once.
    nodes = np.arange(len(graph.row))
    breaks = (graph.before != nodes - 1) | (graph.before == NONE)
    breaks[list(last_comers)] = True
    run_start = memoryview(np.maximum.accumulate(nodes * breaks))
    before, end_ns, runs = memoryview(graph.before), memoryview(graph.end_ns), list[int]()
    while node != NONE and end_ns[node] > from_ns:
        first = run_start[node]
        if first in last_comers:
            runs += first + 1, node + 1
            node = last_comers.pop(first)
        else:
            runs += first, node + 1
            node = before[first]
    firsts, ends = np.array(runs, np.int64).reshape(-1, 2).T
    return places_in_runs(firsts, ends - firsts)


def _begun_ns(graph: Dependencies, nodes: Ints) -> Ints:
    """Work that overlaps what it follows is on the path only from the end of that."""
    begun_ns: Ints = np.maximum(graph.start_ns[nodes], graph.end_of(graph.before[nodes]))
    return begun_ns


def _host_parts(trace: Trace, launches: Ints, begin_ns: Ints, end_ns: Ints) -> Iterator[Part]:
    """Each stretch is on the thread of a launch. Host code is put down to the call that follows it."""
    rows = rows_of(trace, host_call_ops(trace) & ~host_function_ops(trace))
    thread = served_threads(trace, rows)
    calls_of, causes = split(thread), call_causes(trace)
    is_known = trace.ops["thread"][trace.events.op[launches]] != NONE
    own_thread = np.full(len(launches), NONE)
    own_thread[is_known] = thread[np.searchsorted(rows, launches[is_known])]
    for index, part in split(own_thread).items():
        times = union(begin_ns[part], end_ns[part])
        if index == NONE or not times.total_ns:
            yield Part(launches[part][:1], np.array([Cause.NO_CALL]), np.array([times.total_ns]))
        else:
            yield from _thread_parts(trace, rows[calls_of[index]], causes, times)


def _thread_parts(trace: Trace, calls: Ints, causes: NDArray[Any], times: Union) -> Iterator[Part]:
    events = trace.events
    calls = calls[np.argsort(gather(events.call_start_ns, calls), kind="stable")]
    start_ns, returned_ns = gather(events.call_start_ns, calls), gather(events.call_end_ns, calls)
    free_ns: Ints = np.append(EARLIEST_NS, returned_ns)
    np.maximum.accumulate(free_ns, out=free_ns)
    called_ns: Ints = np.append(start_ns, LATEST_NS)
    np.maximum(called_ns, free_ns, out=called_ns)
    to_free_ns, to_called_ns = times.before(free_ns), times.before(called_ns)
    yield Part(calls, gather(causes, gather(events.op, calls)), to_free_ns[1:] - to_called_ns[:-1])

    # The time after the last call counts with that call.
    calls, between_ns = np.append(calls, calls[-1]), to_called_ns - to_free_ns
    long = np.flatnonzero(between_ns > LAUNCH_PACE_NS)
    end_ns = np.minimum(called_ns[long], times.end_ns[-1])
    sampled = sampled_time(trace, end_ns - between_ns[long], end_ns, calls[long])
    yield Part(sampled.row, np.full(len(sampled.row), Cause.HOST_WORK), sampled.length_ns)
    np.subtract.at(between_ns, long[sampled.gap], sampled.length_ns)
    cause = np.full(len(calls), Cause.LAUNCHING, np.uint8)
    cause[long] = Cause.HOST_WORK
    yield Part(calls, cause, between_ns)
