"""Reads the `*_agent_info.csv` that lies beside rocprofv3's CSV traces and names their GPUs."""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from hiptrace.trace.catalog import NONE, Device


def read_agents(run: Path) -> Iterator[tuple[tuple[str, str], Device]]:
    """run is a pattern for the traces. Gives each GPU by its Guid and each spelling of its Agent_Id."""
    prefix = run.name.partition("*")[0]
    path = run.with_name(f"{prefix}agent_info.csv")
    if not path.is_file():
        return
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        rows = [{str(key).lower(): value or "" for key, value in row.items()} for row in csv.DictReader(file)]
    counts: Counter[str] = Counter()
    for row in rows:
        if row.get("agent_type") != "GPU":
            continue
        guid, node = row.get("guid", ""), row.get("logical_node_id", "")
        sizes = (
            int(text) if (text := row.get(key, "")).isdecimal() else 0
            for key in ("cu_count", "wave_front_size")
        )
        device = Device(NONE, counts[guid], row.get("product_name", ""), row.get("name", ""), *sizes)
        counts[guid] += 1
        for spelling in (f"Agent {node}", node, f"GPU {device.ordinal}"):
            yield (guid, spelling), device
