"""Counts and durations of events, from which every table is made. Those of parts add up to the whole's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import (
    Floats,
    Ints,
    Mask,
    count_by_status,
    distinct,
    events_of,
    gather,
    ops_of,
    pick,
    sum_by,
)
from hiptrace.analysis.core.distribution import Distributions, distributions, lengths, merged
from hiptrace.analysis.core.moments import Moments
from hiptrace.analysis.core.sampling import Sample, samples_by_op, unseen_inside
from hiptrace.trace.catalog import NONE
from hiptrace.trace.merge import op_hashes
from hiptrace.trace.model import Kind, Status, Trace, blank_ops

Columns = dict[str, list[Any]]
"""The fields of some Stats."""
_Ops = NDArray[np.void]


class Table(NamedTuple):
    """The groups that have calls, largest total first."""

    examples: _Ops
    """One key of each."""
    columns: Columns
    sums: Columns


class _Estimate(NamedTuple):
    """By group, of the events that were sampled out."""

    events: Floats
    total_ns: Floats
    error_ns: Floats


@dataclass
class Inside:
    """How often each key was seen inside the timed replays of each key."""

    replay: Ints
    key: Ints
    seen: Ints


@dataclass
class Tally:
    """Its arrays have one entry a key."""

    keys: _Ops
    """Ops, less the columns that the table does not need. A sample keeps them whole, to weigh each."""
    counts: Ints
    """By key and status."""
    timed: Moments
    durations: Distributions
    samples: Moments
    """What speaks for events that were sampled out."""
    replay_counts: Ints
    """By key and status: the replays whose sampled-out ones hold more of the work seen inside."""
    inside: Inside = field(default_factory=lambda: Inside(*np.empty((3, 0), np.int64)))
    sums: dict[str, Ints] = field(default_factory=dict)
    """Whatever else the table adds up."""

    @classmethod
    def of_work(
        cls,
        trace: Trace,
        mask: Mask,
        columns: Sequence[str],
        *,
        selected: Mask | None = None,
        sums_by_op: dict[str, Ints] | None = None,
    ) -> Tally:
        """GPU times. Where mask is a part of a selection, that tells what share of the replays was timed."""
        events = trace.events
        counts = count_by_status(pick(events.op, mask), pick(events.status, mask), len(trace.ops))
        timed = mask & (events.status == Status.TIMED.value)
        replay_counts = _replay_counts(trace, selected) if counts.any() else counts
        if counts[:, Status.SAMPLED_OUT].any() or replay_counts[:, Status.SAMPLED_OUT].any():
            return cls.of_sample(trace, np.flatnonzero(timed), counts, replay_counts, sums_by_op)
        keys, key_of_op = keys_of(trace.ops, counts.sum(axis=1) > 0, columns)
        duration_ns = lengths(events.gpu_start_ns, events.gpu_end_ns, timed)
        durations = distributions(gather(key_of_op, pick(events.op, timed)), duration_ns, len(keys))
        return cls.of_durations(keys, key_of_op, counts, durations, sums_by_op)

    @classmethod
    def of_calls(cls, trace: Trace, mask: Mask, columns: Sequence[str] = ("api",)) -> Tally:
        """Times on the host. A call that has not returned has none."""
        events = trace.events
        op, status = pick(events.op, mask), pick(events.status, mask)
        counts = count_by_status(op, status, len(trace.ops))
        keys, key_of_op = keys_of(trace.ops, counts.sum(axis=1) > 0, columns)
        duration_ns = lengths(events.call_start_ns, events.call_end_ns, mask)
        returned = (duration_ns > 0) | (status != Status.UNFINISHED.value)
        durations = distributions(
            gather(key_of_op, pick(op, returned)), pick(duration_ns, returned), len(keys)
        )
        return cls.of_durations(keys, key_of_op, counts, durations)

    @classmethod
    def of_durations(
        cls,
        keys: _Ops,
        key_of_op: NDArray[Any],
        counts_by_op: Ints,
        durations: Distributions,
        sums_by_op: dict[str, Ints] | None = None,
    ) -> Tally:
        used = np.flatnonzero(key_of_op != NONE)
        counts = sum_by(key_of_op[used], counts_by_op[used], len(keys))
        sums = {
            name: sum_by(key_of_op[used], each[used], len(keys)) for name, each in (sums_by_op or {}).items()
        }
        no_samples = Moments.empty(len(keys))
        return cls(
            keys, counts, Moments.of(durations), durations, no_samples, np.zeros_like(counts), sums=sums
        )

    @classmethod
    def of_sample(
        cls,
        trace: Trace,
        timed_rows: Ints,
        counts_by_op: Ints,
        replay_counts_by_op: Ints,
        sums_by_op: dict[str, Ints] | None = None,
    ) -> Tally:
        events, samples = trace.events, samples_by_op(trace, timed_rows)
        used = np.flatnonzero(
            counts_by_op.any(axis=1) | replay_counts_by_op.any(axis=1) | (samples.count > 0)
        )
        key_of_op = np.full(len(trace.ops), NONE)
        key_of_op[used] = np.arange(len(used))
        key, parent = key_of_op[events.op[timed_rows]], events.parent[timed_rows]
        duration_ns = lengths(events.gpu_start_ns[timed_rows], events.gpu_end_ns[timed_rows])
        durations = distributions(key, duration_ns, len(used))
        parent_key = gather(key_of_op, events.op[parent])
        replay = np.where(parent != NONE, parent_key, NONE)
        is_inside = replay != NONE
        return replace(
            cls.of_durations(trace.ops[used], key_of_op, counts_by_op, durations, sums_by_op),
            samples=Moments(*(column[used] for column in vars(samples).values())),
            replay_counts=replay_counts_by_op[used],
            inside=_paired(replay[is_inside], key[is_inside], np.ones(is_inside.sum(), np.int64)),
        )

    @classmethod
    def merge(cls, parts: Sequence[Tally], most_durations: int) -> Tally:
        """Percentiles stay exact while there are no more distinct durations than that."""
        parts = [part for part in parts if len(part.keys)] or parts[:1]
        if len(parts) == 1 and len(parts[0].durations.values_ns) <= most_durations:
            return parts[0]
        return cls._merge(parts, most_durations)

    def with_keys(self, keys: _Ops) -> Tally:
        """Those that have become equal are merged."""
        return self._merge([replace(self, keys=keys)], len(self.durations.values_ns))

    @classmethod
    def _merge(cls, parts: Sequence[Tally], most_durations: int) -> Tally:
        keys = np.concatenate([part.keys for part in parts])
        _, firsts, key = np.unique(op_hashes(keys), return_index=True, return_inverse=True)
        moved = list(zip(np.split(key, np.cumsum([len(part.keys) for part in parts])), parts, strict=False))
        timed, samples = Moments.empty(len(firsts)), Moments.empty(len(firsts))
        for new, part in moved:
            timed.merge(new, part.timed)
            samples.merge(new, part.samples)

        def added(arrays: list[Ints]) -> Ints:
            return sum_by(key, np.concatenate(arrays), len(firsts))

        pairs = [(new[part.inside.replay], new[part.inside.key], part.inside.seen) for new, part in moved]
        return cls(
            keys=keys[firsts],
            counts=added([part.counts for part in parts]),
            timed=timed,
            durations=merged([(new, part.durations) for new, part in moved], len(firsts), most_durations),
            samples=samples,
            replay_counts=added([part.replay_counts for part in parts]),
            inside=_paired(*map(np.concatenate, zip(*pairs, strict=True))),
            sums={name: added([part.sums[name] for part in parts]) for name in parts[0].sums},
        )

    def by(self, *columns: NDArray[Any]) -> Table:
        """Groups the keys that are equal in these columns."""
        firsts, group = distinct(*columns)
        count, spread = len(firsts), self.durations
        calls, estimate, weights = sum_by(group, self.counts.sum(axis=1), count), None, spread.weights
        if self.counts[:, Status.SAMPLED_OUT].any() or self.replay_counts[:, Status.SAMPLED_OUT].any():
            # A sampled-out replay that is itself among the counted events stands for its work already.
            unseen = unseen_inside(self.replay_counts, self.inside.replay, self.inside.seen)
            unseen *= self.counts[self.inside.replay, Status.SAMPLED_OUT] == 0
            calls += np.rint(sum_by(group[self.inside.key], unseen, count)).astype(np.int64)
            missing = self.counts[:, Status.SAMPLED_OUT] + sum_by(self.inside.key, unseen, len(group))
            sample, key = Sample(self.keys, self.samples), np.arange(len(group))
            known = sum_by(group, missing * sample.is_known, count)
            estimate = _Estimate(known, *sample.estimate(group, key, missing, count))
            weights = spread.repeats() * sample.weights(key, missing)[spread.group]
        if estimate or not np.array_equal(group, np.arange(len(group))):
            spread = distributions(group[spread.group], spread.values_ns.astype(np.int64), count, weights)
        used, fields = figures(calls, self.timed.grouped(group, count), spread, estimate)
        sums = {name: sum_by(group, values, count)[used].tolist() for name, values in self.sums.items()}
        return Table(self.keys[firsts[used]], fields, sums)

    def total(self) -> tuple[int, int | None]:
        """Of all keys, with its error where it is an estimate."""
        columns = self.by(np.zeros(len(self.keys))).columns
        return (columns["total_ns"][0], columns["error_ns"][0]) if columns["calls"] else (0, None)


def keys_of(ops: _Ops, is_used: Mask, columns: Sequence[str]) -> tuple[_Ops, NDArray[np.int32]]:
    """The distinct values of some columns among the used ops, in order, and each op's key or NONE."""
    used = np.flatnonzero(is_used)
    firsts, key = distinct(*(ops[column][used] for column in columns or ("kind",)))
    keys, key_of_op = blank_ops(len(firsts)), np.full(len(ops), NONE, np.int32)
    for column in columns or ("kind",):
        keys[column] = ops[column][used[firsts]]
    key_of_op[used] = key
    return keys, key_of_op


def figures(
    calls: Ints, timed: Moments, spread: Distributions, estimate: _Estimate | None = None
) -> tuple[Ints, Columns]:
    """The groups that have calls, largest total first, and their figures."""
    rest = estimate or _Estimate(*np.zeros((3, len(calls))))
    total_ns, covered = timed.total_ns + np.rint(rest.total_ns).astype(np.int64), timed.count + rest.events
    used = np.flatnonzero(calls)
    used = used[np.lexsort((-calls[used], -total_ns[used]))]

    def column(values: NDArray[Any], is_known: NDArray[Any] | None = None) -> list[Any]:
        listed: list[Any] = values[used].tolist()
        for place in [] if is_known is None else np.flatnonzero(is_known[used] == 0).tolist():
            listed[place] = None
        return listed

    def percentile(percent: int) -> list[Any]:
        return column(np.clip(spread.percentile(percent), timed.least_ns, timed.most_ns), timed.count)

    return used, {
        "calls": column(calls),
        "timed": column(timed.count),
        "total_ns": column(total_ns),
        "share": column(total_ns / max(total_ns.sum(), 1)),
        "mean_ns": column(total_ns / np.maximum(covered, 1), covered),
        "median_ns": percentile(50),
        "min_ns": column(timed.least_ns, timed.count),
        "max_ns": column(timed.most_ns, timed.count),
        "p90_ns": percentile(90),
        "p99_ns": percentile(99),
        "error_ns": column(np.ceil(rest.error_ns).astype(np.int64), rest.events),
    }


def _paired(replay: Ints, key: Ints, seen: Ints) -> Inside:
    firsts, pair = distinct(replay, key)
    return Inside(replay[firsts], key[firsts], sum_by(pair, seen, len(firsts)))


def _replay_counts(trace: Trace, selected: Mask | None) -> Ints:
    """By op and status: of the selected replays, or of all where a kernel pattern has left them out."""
    replays = events_of(trace, ops_of(trace, Kind.REPLAY))
    if selected is not None and (chosen := replays & selected).any():
        replays = chosen
    return count_by_status(pick(trace.events.op, replays), pick(trace.events.status, replays), len(trace.ops))
