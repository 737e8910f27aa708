"""A collective's arguments under Kineto's keys, which HTA and TraceLens look for on its kernel."""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from hiptrace.formats.core.collectives import DATA_TYPES, element_bytes
from hiptrace.trace.catalog import NONE, Catalog
from hiptrace.trace.model import Trace
from hiptrace.trace.piece import Piece

_TORCH_NAMES = {
    "AllReduce": "allreduce",
    "AllGather": "_allgather_base",
    "ReduceScatter": "_reduce_scatter_base",
    "AllToAll": "all_to_all",
}


class CollectiveArgs:
    def __init__(self, catalog: Trace, collectives: Piece) -> None:
        self._catalog, self._members = catalog, _members(catalog)
        # Of several that share a kernel, the first is named on it.
        self._carriers, firsts = np.unique(collectives.events.parent, return_index=True)
        self._carried = collectives.events[firsts]
        self._text_of_op = functools.cache(lambda op: msgspec.json.encode(self.of_op(op)).decode()[1:-1])

    def on_work(self, work: Piece) -> pa.Array | str:
        """More keys for each slice's args. `event` lets a collective name work that has no call."""
        chosen = np.flatnonzero(np.isin(work.ids, self._carriers))
        if not len(chosen):
            return ""
        carried = self._carried[np.searchsorted(self._carriers, work.ids[chosen])]
        texts = [""] * len(work)
        columns = chosen, work.ids[chosen], carried.op, carried.sequence
        for place, row, op, sequence in zip(*(column.tolist() for column in columns), strict=True):
            keys = [f'"event":{row + 1}', self._text_of_op(op), f'"Seq":{sequence}' if sequence else ""]
            texts[place] = "".join(f",{each}" for each in keys if each)
        return pa.array(texts, pa.string())

    def of_op(self, index: int) -> dict[str, Any]:
        catalog, op = self._catalog, self._catalog.ops[index]
        if NONE in (op["collective"], op["name"]):
            return {}
        name, collective = catalog.names[op["name"]].full, catalog.collectives[op["collective"]]
        args: dict[str, Any] = {"Collective name": _TORCH_NAMES.get(name, name.lower())}
        if (size := element_bytes(collective.data_type)) and op["bytes"]:
            whole = int(op["bytes"]) // size
            args |= {
                "dtype": DATA_TYPES[collective.data_type][0],
                "In msg nelems": collective.count if name in ("AllGather", "Gather") else whole,
                "Out msg nelems": collective.count if name in ("ReduceScatter", "Scatter") else whole,
                "In split size": "[]",
                "Out split size": "[]",
            }
        if collective.peer != NONE:
            args["Rank"] = collective.peer
        if collective.communicator == NONE:
            return args
        group = catalog.communicators[collective.communicator]
        if group.size != NONE:
            args["Group size"] = group.size
        if group.key:
            # The key of an imported group ends in its ranks.
            group_name, bracket, ranks = group.key.partition(" [")
            args |= {"Process Group Name": group_name, "Process Group Description": group.label}
            args["Process Group Ranks"] = f"[{ranks}" if bracket else str(self._members[group.key])
        return args


def _members(catalog: Catalog) -> dict[str, list[int]]:
    """The global ranks of each communicator. The list is empty where the trace lacks one of them."""
    seen: defaultdict[str, dict[int, int]] = defaultdict(dict)
    for each in catalog.communicators:
        if NONE not in (each.process, each.rank) and catalog.processes[each.process].rank != NONE:
            seen[each.key][each.rank] = catalog.processes[each.process].rank
    return {
        each.key: [rank for _, rank in sorted(seen[each.key].items())]
        if len(seen[each.key]) == each.size
        else []
        for each in catalog.communicators
    }
