"""Finds the ranks' kernels of each collective, and so how long each waited for the last to come.

They end together, so the shortest is that of the last rank, and its length is the transfer. That takes no
comparison of two hosts' clocks.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hiptrace.analysis.core.columns import Ints, Mask, distinct, split
from hiptrace.analysis.ranks.by_time import Series, partners
from hiptrace.analysis.ranks.exchanges import Exchanges
from hiptrace.analysis.ranks.operations import numbered, operations_of
from hiptrace.analysis.ranks.standing import Channel
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Trace


@dataclass(frozen=True)
class Waits:
    """One entry for each exchange."""

    last: Ints
    """The exchange of the rank that came last, which may be itself. NONE where the ranks were not matched."""
    waiting_ns: Ints
    previous: Ints
    """Where the same ranks last met: the matched exchange before it on its device and channel, or NONE."""

    @property
    def is_matched(self) -> Mask:
        is_matched: Mask = self.last != NONE
        return is_matched


def waits_of(trace: Trace, exchanges: Exchanges) -> Waits:
    calls, duration_ns = exchanges.calls, exchanges.duration_ns
    operations, operation = operations_of(trace, calls.op)
    channels, channel_of_operation = numbered([each.channel for each in operations])
    channel = channel_of_operation[operation]
    terms = numbered([each.terms for each in operations])[1][operation]
    sequence = trace.events.sequence[calls.row]

    last_of_call, has_groups = np.full(len(channel), NONE), len(channel) > len(exchanges)
    for index, part in split(channel).items():
        own = np.arange(part.start, part.stop) if isinstance(part, slice) else part
        devices = np.flatnonzero(np.bincount(exchanges.device[calls.exchange[own]] + 1)[1:])
        if not _can_match(channels[index], len(devices)):
            continue
        own = own[exchanges.is_timed[calls.exchange[own]]]
        if channels[index].key and sequence[own].all():
            if has_groups:  # PyTorch gives all the calls of a group one number.
                own = own[distinct(calls.exchange[own], sequence[own])[0]]
            instance = sequence[own].astype(np.int64)
        else:
            own = own[np.unique(calls.exchange[own], return_index=True)[1]]
            instance = _instances_by_time(trace, exchanges, calls.exchange[own], terms[own])
        own, instance = own[instance != NONE], instance[instance != NONE]
        last_of_call[own] = _last_ones(instance, calls.exchange[own], terms[own], duration_ns, len(devices))

    # A group may meet other ranks in each of its calls. It waited for the one that began latest.
    matched = np.flatnonzero(last_of_call != NONE)
    if has_groups:
        matched = matched[np.argsort(-exchanges.start_ns[last_of_call[matched]], kind="stable")]
        matched = matched[np.unique(calls.exchange[matched], return_index=True)[1]]
    exchange, last = calls.exchange[matched], np.full(len(exchanges), NONE)
    last[exchange] = last_of_call[matched]
    waiting_ns = np.where(last == NONE, 0, duration_ns - duration_ns[last])
    return Waits(last, waiting_ns, _previous_ones(exchanges, exchange, channel[matched]))


def _can_match(channel: Channel, device_count: int) -> bool:
    """More ranks than a channel has are those of several, which the trace does not tell apart."""
    most = 2 if channel.is_point_to_point else channel.size
    return device_count > 1 and (most == NONE or device_count <= most)


def _instances_by_time(trace: Trace, exchanges: Exchanges, exchange: Ints, terms: Ints) -> Ints:
    order = np.argsort(exchanges.end_ns[exchange], kind="stable")
    places = {device: order[part] for device, part in split(exchanges.device[exchange[order]]).items()}
    places.pop(NONE, None)
    end_ns = exchanges.end_ns[exchange]
    duration_ns = end_ns - exchanges.start_ns[exchange]
    series = {device: Series(end_ns[own], duration_ns[own], terms[own]) for device, own in places.items()}
    instance = np.full(len(exchange), NONE)
    fullest = max(places, key=lambda device: len(places[device]), default=NONE)
    for device, own in places.items():
        shares_clock = device == fullest or _host_of(trace, device) == _host_of(trace, fullest) != ""
        instance[own] = partners(series[device], series[fullest], shares_clock=shares_clock)
    return instance


def _host_of(trace: Trace, device: int) -> str:
    process = trace.devices[device].process
    return "" if process == NONE else trace.processes[process].host


def _last_ones(instance: Ints, exchange: Ints, terms: Ints, duration_ns: Ints, rank_count: int) -> Ints:
    """For each call, the shortest exchange of its instance, if all ranks are there and agree."""
    firsts, instance = distinct(instance)
    own_ns = duration_ns[exchange]
    least_ns = own_ns[firsts]
    np.minimum.at(least_ns, instance, own_ns)
    shortest, is_shortest = np.full(len(firsts), NONE), own_ns == least_ns[instance]
    shortest[instance[is_shortest]] = exchange[is_shortest]
    is_whole = np.bincount(instance) == rank_count
    is_whole[instance[terms != terms[firsts][instance]]] = False
    return np.where(is_whole, shortest, NONE)[instance]


def _previous_ones(exchanges: Exchanges, exchange: Ints, channel: Ints) -> Ints:
    lane = channel * (exchanges.device.max(initial=0) + 1) + exchanges.device[exchange]
    order = np.lexsort((exchanges.start_ns[exchange], lane))
    exchange, follows = exchange[order], lane[order][1:] == lane[order][:-1]
    previous = np.full(len(exchanges), NONE)
    previous[exchange[1:][follows]] = exchange[:-1][follows]
    return previous
