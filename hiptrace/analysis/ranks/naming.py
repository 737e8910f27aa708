"""What to call ranks and communicators."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable

from hiptrace.trace.catalog import NONE, Catalog, Communicator

_MOST_RUNS = 8


def ranks_label(ranks: Iterable[int]) -> str:
    """Such as "rank 3" or "ranks 0-2, 4"."""
    ordered = sorted(set(ranks))
    runs = [
        [rank for _, rank in run]
        for _, run in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])
    ]
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:_MOST_RUNS]]
    rest = f" and {sum(map(len, runs[_MOST_RUNS:])):,} more" if runs[_MOST_RUNS:] else ""
    return f"{'rank' if len(ordered) == 1 else 'ranks'} {', '.join(texts)}{rest}"


def job_ranks(catalog: Catalog) -> list[int]:
    """For each process: the rank that its launcher gave it, or else that in its largest communicator."""
    by_size = sorted(catalog.communicators, key=lambda each: each.size)
    in_largest = {each.process: each.rank for each in by_size if each.rank != NONE}
    return [
        in_largest.get(index, NONE) if process.rank == NONE else process.rank
        for index, process in enumerate(catalog.processes)
    ]


def identity_of(communicator: Communicator) -> tuple[str, int, str]:
    """The same for all its ranks. Those with no key are told apart as far as can be."""
    return communicator.key, communicator.size, "" if communicator.key else communicator.label


def communicator_labels(catalog: Catalog) -> dict[tuple[str, int, str], str]:
    """By identity: the program's own label, and its ranks or its size. No two are the same."""
    members: dict[tuple[str, int, str], list[Communicator]] = {}
    for each in catalog.communicators:
        members.setdefault(identity_of(each), []).append(each)
    rank_of, labels, seen = [*job_ranks(catalog), NONE], {}, Counter[str]()
    for identity, own in members.items():
        ranks, size = {rank_of[each.process] for each in own} - {NONE}, own[0].size
        extent = ranks_label(ranks) if len(ranks) == size > 0 else f"{size} ranks" if size > 1 else ""
        label = f"{own[0].label} ({extent})" if own[0].label and extent else own[0].label or extent
        seen[label] += 1
        labels[identity] = f"{label} #{seen[label]}".lstrip() if seen[label] > 1 else label
    return labels
