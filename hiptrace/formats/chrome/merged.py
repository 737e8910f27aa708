"""Tells apart the ranks of a file that was joined from several, whose correlation ids repeat.

The tools that join them put a label such as `[TP01]` or `rank 1` into each pid, or into each process's name.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable

from hiptrace.formats.chrome.events import Lanes
from hiptrace.formats.core.builder import Builder
from hiptrace.trace.catalog import NONE

_LABEL = re.compile(r"(?i)\[(?:(?:[TDPEC]P|rank)[ _]?\d+[-_ ]?)+\]|(?<![a-z])rank[ _:=#-]*\d+")


@functools.lru_cache(maxsize=4096)
def unlabelled(pid: Hashable) -> str:
    return _LABEL.sub("", str(pid)).strip(" _-:/|()[]")


class Ranks:
    def __init__(self, builder: Builder, lanes: Lanes, rank_of_file: int) -> None:
        self._builder, self._rank_of_file = builder, rank_of_file
        pids = {call.process for call in builder.calls.shared}
        gpu_pids = {key[0] for key in builder.devices() if isinstance(key, tuple)}
        self._labels = {
            pid: tuple(map(int, re.findall(r"\d+", label[0])))
            for pid in pids | gpu_pids
            if (label := _LABEL.search(f"{pid} {lanes.processes.get(pid, '')}"))
        }
        labels = sorted(set(self._labels.values()))
        # Programs name their processes by rank too, but not their GPUs.
        self._is_merged = len(labels) > 1 and gpu_pids <= self._labels.keys()
        # With labels of several parts, such as TP and DP, the first may not tell the ranks apart.
        is_plain = len({label[0] for label in labels}) == len(labels)
        in_order = sorted(labels, key=lambda label: label[::-1])
        self._ranks = {label: label[0] if is_plain else place for place, label in enumerate(in_order)}

    def scope_of(self, pid: Hashable) -> Hashable:
        return self._labels.get(pid) if self._is_merged else None

    def of(self, pid: Hashable) -> int:
        if len(self._ranks) > 1 or self._rank_of_file == NONE:
            return self._ranks.get(self._labels.get(pid, ()), NONE)
        return self._rank_of_file

    def separate(self) -> None:
        """Gives each record the scope of its rank."""
        if not self._is_merged:
            return
        builder, scope_of = self._builder, self.scope_of
        builder.calls.shared = [each._replace(scope=scope_of(each.process)) for each in builder.calls.shared]
        builder.work.shared = [
            each._replace(scope=scope_of(_pid_of(each.device))) for each in builder.work.shared
        ]
        builder.syncs = [each._replace(scope=scope_of(_pid_of(each.device))) for each in builder.syncs]


def _pid_of(device: Hashable) -> Hashable:
    return device[0] if isinstance(device, tuple) else None
