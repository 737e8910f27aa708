"""Gives each runtime call of another tool's file the stack of the frames that were open around it."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from hiptrace.analysis.core.columns import Ints, Mask, distinct, split
from hiptrace.formats.core.records import Call
from hiptrace.trace.catalog import Site, SiteKind
from hiptrace.trace.model import Kind

_MAX_DEPTH = 1024


def with_stacks(calls: list[Call], which: Ints, start_ns: Ints, end_ns: Ints) -> tuple[list[Call], Ints]:
    """Each record has the index of its Call, and an interval. Returns both anew."""
    sites: dict[Site | None, int] = {None: 0}
    frame: Ints = np.array([sites.setdefault(call.frame, len(sites)) for call in calls], np.int64)[which]
    if len(sites) == 1:
        return calls, which
    threads: dict[Hashable, int] = {}
    thread = np.array([threads.setdefault((call.process, call.tid), len(threads)) for call in calls])[which]
    is_call: Mask = np.array([call.kind in (Kind.CALL, Kind.COLLECTIVE) for call in calls], bool)[which]
    nodes: dict[tuple[int, int], int] = {(0, 0): 0}
    """A tree of stacks: each node is that of the caller, and a frame."""
    node = np.zeros(len(which), np.int64)
    for part in split(thread).values():
        own: Ints = np.arange(len(which))[part]
        own_calls: Ints = own[is_call[own]]
        spans: Ints = own[frame[own] != 0]
        called_ns: Ints = np.sort(start_ns[own_calls])
        # Most frames launch nothing.
        has_call = np.searchsorted(called_ns, end_ns[spans]) > np.searchsorted(called_ns, start_ns[spans])
        rows: Ints = np.concatenate([spans[has_call], own_calls])
        order: Ints = np.lexsort((-end_ns[rows], is_call[rows], start_ns[rows]))
        rows = rows[order]
        node[rows] = _nodes_around(
            nodes, frame[rows].tolist(), start_ns[rows].tolist(), end_ns[rows].tolist()
        )

    site_list, stacks = list(sites), [tuple[Site, ...]()]
    for caller, index in list(nodes)[1:]:
        site = site_list[index]
        assert site
        stacks.append((*stacks[caller], site))
    firsts, new_which = distinct(which, node)
    pairs = zip(which[firsts].tolist(), node[firsts].tolist(), strict=True)
    return [_with_stack(calls[call], stacks[stack]) for call, stack in pairs], new_which


def _with_stack(call: Call, stack: tuple[Site, ...]) -> Call:
    """An operator's own range has itself for a stack, which keeps its inputs."""
    if call.frame and call.frame.kind == SiteKind.OPERATOR:
        stack = (call.frame,)
    return call._replace(stack=stack) if stack else call


def _nodes_around(
    nodes: dict[tuple[int, int], int], frames: list[int], starts_ns: list[int], ends_ns: list[int]
) -> list[int]:
    """For one thread's records in order: the node of each call, and 0 for each frame."""
    found, opened = [], [(2**63, 0)]
    for frame, start_ns, end_ns in zip(frames, starts_ns, ends_ns, strict=True):
        while opened[-1][0] <= start_ns:
            opened.pop()
        found.append(0 if frame else opened[-1][1])
        if frame and len(opened) <= _MAX_DEPTH:
            opened.append((end_ns, nodes.setdefault((opened[-1][1], frame), len(nodes))))
    return found
