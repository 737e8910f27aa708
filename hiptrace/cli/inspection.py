"""What `hiptrace inspect` prints. The text is laid out from the same report that --json gives."""

from __future__ import annotations

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from hiptrace.analysis.core import units
from hiptrace.analysis.stats.occupancy import occupancy
from hiptrace.symbols.bundles import fits
from hiptrace.symbols.code_object import Kernel
from hiptrace.symbols.inventory import EntryContents, take_inventory
from hiptrace.symbols.names import kernel_name
from hiptrace.trace.catalog import NONE, Device, Resources
from hiptrace.trace.errors import HiptraceError

if TYPE_CHECKING:
    from rich.text import Text

Report = dict[str, Any]

_BLOCK_THREADS = (256, 512, 128, 1024, 64)  # In a tie the first is shown.
_MAX_PROBLEMS_SHOWN = 10
_FIGURES = (
    "vgprs",
    "agprs",
    "sgprs",
    "lds_bytes",
    "scratch_bytes",
    "vgpr_spills",
    "sgpr_spills",
    "wave_size",
)
_EXTERNAL = "Its GPU code is external: it lies in .kpack archives, which hiptrace does not read."

_name = cache(kernel_name)  # A library repeats each kernel for every target.


def describe(binary: Path, arch: str | None, pattern: re.Pattern[str]) -> Report:
    def is_wanted(target: str) -> bool:
        return arch is None or target == arch or fits(target, arch)

    inventory = take_inventory(binary, is_wanted)
    targets = sorted({entry.target for bundle in inventory.bundles for entry in bundle.entries} - {""})
    if targets and not any(map(is_wanted, targets)):
        raise HiptraceError(f"{binary} has no code for {arch}. It was built for {', '.join(targets)}.")
    bundles = [
        {
            "section": bundle.section or None,
            "offset": bundle.offset,
            "compression": bundle.compression or None,
            "problem": bundle.problem or None,
            "entries": [_entry(entry, pattern) for entry in bundle.entries if is_wanted(entry.target)],
        }
        for bundle in inventory.bundles
    ]
    file = str(binary).encode(errors="replace").decode()
    return {"file": file, "targets": targets, "external": inventory.is_external, "bundles": bundles}


def _entry(entry: EntryContents, pattern: re.Pattern[str]) -> Report:
    kernels = []
    for kernel in entry.kernels:
        name = _name(kernel.name)
        if pattern.search(name.short) or pattern.search(name.full) or pattern.search(name.mangled):
            names = {"name": name.short, "full": name.full, "mangled": name.mangled}
            kernels.append(names | _figures(msgspec.structs.replace(kernel, name=""), entry.target))
    return {
        "id": entry.id or None,
        "target": entry.target or None,
        "size_bytes": entry.size_bytes,
        "problem": entry.problem or None,
        "kernels": kernels,
        "variables": [
            {"name": _name(each.name).full, "mangled": each.name, "size_bytes": each.size_bytes}
            for each in entry.variables
        ],
    }


@cache
def _figures(kernel: Kernel, target: str) -> Report:
    info = kernel.info(target)
    figures = {field: getattr(info, field) for field in _FIGURES}
    most_threads = kernel.max_flat_workgroup_size
    return {
        **{field: None if figure == NONE else figure for field, figure in figures.items()},
        "max_block_threads": most_threads if most_threads > 0 else None,
        "occupancy": _best_occupancy(Resources(NONE, target, **figures), most_threads),
    }


def _best_occupancy(resources: Resources, most_threads: int) -> Report | None:
    """A binary does not say how its kernels are launched, so all that it gives is a ceiling."""
    device = Device(NONE, NONE, arch=resources.arch)
    sizes = [min(size, most_threads) if most_threads > 0 else size for size in _BLOCK_THREADS]
    options: list[Report] = [
        {"share": found.share, "limiter": found.limiter or None, "block_threads": size}
        for size in sizes
        if (found := occupancy(resources, device, size))
    ]
    return max(options, key=lambda option: option["share"], default=None)


def print_json(report: Report) -> None:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(report)))
    sys.stdout.buffer.write(b"\n")


def print_text(report: Report) -> None:
    from rich.console import Console

    from hiptrace.cli import tables

    console = Console()
    width = tables.width_of(console)
    lines: list[Text] = [tables.line(_headline(report), "bold")]
    for title, header, rows in _tables(report):
        if rows:
            lines += [tables.line(), tables.line(title, "bold"), *tables.table(header, rows, width)]
    if notes := list(_notes(report)):
        lines += map(tables.line, ["", *notes])
    tables.show(console, lines)


def _entries(report: Report) -> list[Report]:
    return [entry for bundle in report["bundles"] for entry in bundle["entries"]]


def _headline(report: Report) -> str:
    bundles = report["bundles"]
    if not bundles:
        return str(report["file"])
    is_lone = any(entry["id"] is None and entry["target"] for entry in _entries(report))
    details = sorted({bundle[key] for bundle in bundles for key in ("section", "compression") if bundle[key]})
    holds = "a code object" if is_lone else units.count(len(bundles), "bundle")
    detail = f" ({', '.join(details)})" if details else ""
    return f"{report['file']}: {holds}{detail} for {', '.join(report['targets']) or 'no known target'}"


def _tables(report: Report) -> Iterator[tuple[str, list[str], list[tuple[str, ...]]]]:
    by_id: dict[str, list[Report]] = defaultdict(list)
    by_target: dict[str, list[Report]] = defaultdict(list)
    for entry in _entries(report):
        by_target[entry["target"] or "an unknown target"] += entry["kernels"]
        if entry["id"]:
            by_id[entry["id"]].append(entry)
    rows: list[tuple[str, ...]] = [
        (identifier, units.count(len(entries)), units.size(sum(entry["size_bytes"] for entry in entries)))
        for identifier, entries in sorted(by_id.items())
    ]
    yield "Bundle entries", ["Entry", "Bundles", "Size"], rows

    header = ["Kernel", "VGPRs", "AGPRs", "SGPRs", "LDS", "Scratch", "Spills", "Occupancy", "Block", "Limit"]
    for target, kernels in sorted(by_target.items()):
        # A template's instance is in the bundle of every source file that uses it.
        rows = sorted(row for _, row in {(kernel["mangled"], _kernel_row(kernel)) for kernel in kernels})
        yield f"{units.count(len(rows), 'kernel')} for {target}", header, rows

    variables = {
        (each["name"], each["size_bytes"]) for entry in _entries(report) for each in entry["variables"]
    }
    rows = [(name, units.size(size)) for name, size in sorted(variables)]
    yield units.count(len(rows), "device variable"), ["Variable", "Size"], rows


def _kernel_row(kernel: Report) -> tuple[str, ...]:
    def total(*figures: int | None) -> str:
        return units.UNKNOWN if None in figures else str(sum(filter(None, figures)))

    found = kernel["occupancy"] or {}
    return (
        kernel["name"],
        *(total(kernel[field]) for field in ("vgprs", "agprs", "sgprs")),
        units.size(kernel["lds_bytes"]),
        units.size(kernel["scratch_bytes"]),
        total(kernel["vgpr_spills"], kernel["sgpr_spills"]),
        units.percent(found.get("share")),
        total(found.get("block_threads")),
        found.get("limiter") or units.UNKNOWN,
    )


def _notes(report: Report) -> Iterable[str]:
    kernels = [kernel for entry in _entries(report) for kernel in entry["kernels"]]
    if report["external"]:
        yield _EXTERNAL
    elif not kernels:
        yield "No kernels to list."
    if any(kernel["occupancy"] for kernel in kernels):
        yield "Occupancy is the theoretical best: for blocks of the size shown, with no dynamic LDS."
    problems = Counter(
        (part.get("id") or "a bundle", part["problem"])
        for bundle in report["bundles"]
        for part in (bundle, *bundle["entries"])
        if part["problem"]
    )
    for (what, problem), times in problems.most_common(_MAX_PROBLEMS_SHOWN):
        yield f"Could not read {what}{f' ({times:,} times)' if times > 1 else ''}: {problem}."
    if len(problems) > _MAX_PROBLEMS_SHOWN:
        yield "There are more such problems, which --json lists."
