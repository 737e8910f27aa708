"""GPU work by the code that launched it: the tables by site, line, function and operator."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hiptrace.analysis.core import stacks
from hiptrace.analysis.core.columns import (
    Ints,
    distinct,
    gpu_work,
    launcher_of,
    source_lines,
    sum_by,
)
from hiptrace.analysis.core.selection import Selection
from hiptrace.analysis.stats.figures import Stats, records
from hiptrace.analysis.stats.tally import Table, Tally
from hiptrace.trace.catalog import NONE, Owner, Site, SiteKind
from hiptrace.trace.model import Trace


@dataclass(slots=True, kw_only=True)
class SiteStats(Stats):
    callers: str
    """Those of the stack that has the most of its time."""


@dataclass(slots=True, kw_only=True)
class CodeStats(Stats):
    """The total is of all the work launched under it, so shares can sum to more. It has no percentiles."""

    launches: int
    self_ns: int
    """Of the work for which it is the innermost of the table's rows."""


def tally_stacks(trace: Trace, selection: Selection, *more_columns: str) -> Tally:
    mask = selection.mask(trace) & gpu_work(trace)
    return Tally.of_work(_with_sites_of_replays(trace), mask, ("site", "stack", *more_columns))


def _with_sites_of_replays(trace: Trace) -> Trace:
    """Work in a graph has no call. With no stack either, it takes the site that replayed it."""
    events = trace.events
    inside = np.flatnonzero(gpu_work(trace) & (events.parent != NONE))
    inside = inside[trace.ops["stack"][events.op[inside]] == NONE]
    if not len(inside):
        return trace
    op, site = events.op[inside], trace.ops["site"][events.op[launcher_of(trace, inside)]]
    firsts, pair = distinct(op, site)
    added, new_op = trace.ops[op[firsts]], events.op.copy()
    added["site"], new_op[inside] = site[firsts], len(trace.ops) + pair
    return replace(trace, ops=np.concatenate([trace.ops, added]), events=replace(events, op=new_op))


def _by_stack(tally: Tally) -> Table:
    return tally.by(tally.keys["site"], tally.keys["stack"])


def site_table(catalog: Trace, tally: Tally) -> list[SiteStats]:
    table, examples = tally.by(source_lines(catalog, tally.keys)), _by_stack(tally).examples
    lines, firsts = np.unique(source_lines(catalog, examples), return_index=True)
    costliest = examples[firsts[np.searchsorted(lines, source_lines(catalog, table.examples))]]
    return [
        SiteStats(
            name=stacks.line_of(catalog, op) or "unknown site",
            callers=stacks.callers_of(catalog, op),
            **fields,
        )
        for op, fields in zip(costliest, records(table.columns), strict=True)
    ]


def line_label(site: Site) -> str:
    return str(site) if site.file and site.line and not stacks.is_plumbing(site) else ""


def function_label(site: Site) -> str:
    is_listed = site.kind in (SiteKind.NATIVE, SiteKind.PYTHON) and not stacks.is_plumbing(site)
    place = site.file or site.binary
    return f"{site.function or '?'}{f' ({place})' if place else ''}" if is_listed else ""


def operator_label(site: Site) -> str:
    return site.function if site.kind == SiteKind.OPERATOR else ""


def code_table(label_of: Callable[[Site], str], rest: str, catalog: Trace, tally: Tally) -> list[CodeStats]:
    """Largest self time first. Frames with no label are passed over, and work with none goes to rest."""
    examples, columns, _ = _by_stack(tally)
    labels = {"": 0}
    label_of_site = np.array([labels.setdefault(label_of(each), len(labels)) for each in catalog.sites], int)
    stack, site = stacks.frame_pairs(catalog, examples)
    label = label_of_site[site]
    stack, site, label = stack[label != 0], site[label != 0], label[label != 0]
    is_callers = np.array(
        [each.kind != SiteKind.NATIVE or each.owner == Owner.USER for each in catalog.sites], bool
    )[site]
    innermost = np.zeros(len(examples), np.int64)
    # The last of each stack stays. A library's native frames only do what their caller asked for.
    innermost[stack] = label
    innermost[stack[is_callers]] = label[is_callers]
    unlabelled = np.flatnonzero(innermost == 0)
    # A backward pass has no Python frames, and would be one row with most of the time.
    for place in unlabelled:
        outermost = next(filter(None, map(operator_label, stacks.frames_of(catalog, examples[place]))), "")
        innermost[place] = labels.setdefault(outermost and f"{rest} in {outermost}", len(labels))
    # A recursive function counts its work once.
    pairs = np.unique(
        np.append(stack * len(labels) + label, unlabelled * len(labels) + innermost[unlabelled])
    )
    stack, label = np.divmod(pairs, len(labels))

    def of_stacks(name: str) -> Ints:
        return np.array([value or 0 for value in columns[name]], np.int64)

    calls, timed, total_ns, error_ns = (
        sum_by(label, of_stacks(name)[stack], len(labels)).tolist()
        for name in ("calls", "timed", "total_ns", "error_ns")
    )
    self_ns = sum_by(innermost, of_stacks("total_ns"), len(labels)).tolist()
    rows, all_ns = [], max(sum(self_ns), 1)
    for name, index in labels.items():
        known = calls[index] if error_ns[index] else timed[index]
        if calls[index]:
            rows.append(
                CodeStats(
                    name=name or rest,
                    calls=calls[index],
                    launches=calls[index],
                    timed=timed[index],
                    total_ns=total_ns[index],
                    self_ns=self_ns[index],
                    share=total_ns[index] / all_ns,
                    mean_ns=total_ns[index] / known if known else None,
                    error_ns=error_ns[index] or None,
                )
            )
    return sorted(rows, key=lambda row: (-row.self_ns, -row.total_ns, -row.launches))
