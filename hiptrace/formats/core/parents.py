"""Finds the parents that other tools' files imply by their order, but do not name."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from hiptrace.analysis.core.columns import Ints, communication_ops, ops_of, rows_of, split
from hiptrace.formats.core.records import NO_ADDRESS, NULL_ADDRESS
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import LATEST_NS, Kind, Trace, is_gpu_work


def link_collectives(trace: Trace) -> None:
    """Gives each collective the first communication kernel that its thread launched inside it.

    One of a group launches nothing itself. It gets the thread's next launch, if that communicates and belongs
    to no other collective.
    """
    events, thread = trace.events, trace.ops["thread"]
    collectives = rows_of(trace, ops_of(trace, Kind.COLLECTIVE))
    if not len(collectives):
        return
    is_launch = np.array([*("Launch" in name.full for name in trace.names), False])[trace.ops["api"]]
    launches = rows_of(trace, is_launch & (thread != NONE))
    launches = launches[np.argsort(events.call_start_ns[launches], kind="stable")]
    communicates = communication_ops(trace)[events.op]
    for number, part in split(thread[events.op[collectives]]).items():
        rows, own = collectives[part], launches[thread[events.op[launches]] == number]
        start_ns, end_ns = events.call_start_ns[rows], events.call_end_ns[rows]
        carrier, carried_ns = _next_from(trace, own[communicates[own]], start_ns)
        is_inside = carried_ns <= end_ns
        is_deferred = (_next_from(trace, own, start_ns)[0] == carrier) & ~np.isin(carrier, carrier[is_inside])
        is_found = (is_inside | is_deferred) & (events.parent[rows] == NONE)
        events.parent[rows[is_found]] = carrier[is_found]


def _next_from(trace: Trace, calls: Ints, times_ns: Ints) -> tuple[Ints, Ints]:
    """For each time, the first of these ordered calls that starts then or later, and its start."""
    starts_ns = trace.events.call_start_ns[calls]
    place = np.searchsorted(starts_ns, times_ns)
    return np.append(calls, NONE)[place], np.append(starts_ns, LATEST_NS)[place]


def link_event_records(trace: Trace) -> None:
    """Gives each call that records an event on a known stream the last work launched on that stream."""
    events, ops = trace.events, trace.ops
    is_record = np.array([*("EventRecord" in name.full for name in trace.names), False])[ops["api"]]
    records = rows_of(trace, is_record & (ops["stream"] != NONE))
    if not len(records):
        return
    work = rows_of(trace, is_gpu_work(ops["kind"]) & (ops["thread"] != NONE))
    work = work[np.argsort(events.call_start_ns[work], kind="stable")]
    work_stream = ops["stream"][events.op[work]]
    for stream, part in split(ops["stream"][events.op[records]]).items():
        rows, own = records[part], work[work_stream == stream]
        before = np.searchsorted(events.call_start_ns[own], events.call_start_ns[rows], "right") - 1
        events.parent[rows] = np.append(own, NONE)[before]


def link_frees(trace: Trace, addresses: Ints) -> int:
    """Gives each free its allocation. Returns how many of a known size had to be guessed.

    addresses has one for each of the first events, which are the calls.
    """
    events, ops = trace.events, trace.ops
    rows = rows_of(trace, ops_of(trace, Kind.ALLOC, Kind.FREE))
    rows = rows[addresses[rows] != NULL_ADDRESS]
    rows = rows[np.argsort(events.call_start_ns[rows], kind="stable")]
    op = ops[events.op[rows]]
    # A framework's allocator hands out parts of what the runtime gave it, at the same addresses.
    pool = op["process"] * 2 + (op["api"] == NONE)
    columns = rows, op["kind"] == Kind.ALLOC, pool, op["device"] == NONE, addresses[rows]
    at_address: dict[tuple[int, int], int] = {}
    unplaced: defaultdict[tuple[int, bool], list[int]] = defaultdict(list)
    guessed = 0
    for row, is_made, owner, is_on_host, address in zip(*(each.tolist() for each in columns), strict=True):
        if is_made and address == NO_ADDRESS:
            unplaced[owner, is_on_host].append(row)
        elif is_made:
            at_address[owner, address] = row
        elif (owner, address) in at_address:
            events.parent[row] = at_address.pop((owner, address))
        elif candidates := unplaced[owner, is_on_host]:
            sizes = ops["bytes"][events.op[[candidates[0], candidates[-1]]]]
            guessed += len(candidates) > 1 and bool(sizes.any())
            events.parent[row] = candidates.pop()
    return guessed
