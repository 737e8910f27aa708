"""What `diff` prints."""

from __future__ import annotations

from rich.console import Console
from rich.text import Text

from hiptrace.analysis.compare.changes import Comparison, KernelChange, Side, Verdict
from hiptrace.analysis.compare.code import CodeChange
from hiptrace.analysis.core.units import UNKNOWN, count, duration, percent
from hiptrace.cli.documents import plain, write_json
from hiptrace.cli.tables import line, rest_line, show, table, width_of
from hiptrace.report.caveats import INCOMPLETE, MODELLED
from hiptrace.report.groupings import GROUPINGS


def print_json(found: Comparison, regressions: list[str]) -> None:
    write_json(plain(found) | {"regressions": regressions})


def print_text(found: Comparison, regressions: list[str], top: int | None) -> None:
    console = Console()
    width = width_of(console)
    lines = _totals_table(found, width) + (_kernel_lines if found.by == "kernel" else _code_lines)(
        found, width, top
    )
    for side, totals in (("A", found.before), ("B", found.after)):
        caveats = [MODELLED, *totals.notes] if totals.modelled else [*totals.notes]
        if not totals.complete:
            caveats.append(f"{INCOMPLETE}.")
        if totals.devices:
            lines.append(line(f"{side} ran on {', '.join(totals.devices)}."))
        lines += [line(f"{side}: {text}", "yellow") for text in caveats]
    show(console, lines + [line(f"Regression: {text}.", "bold red") for text in regressions])


def _kernel_lines(found: Comparison, width: int | None, top: int | None) -> list[Text]:
    changed = [kernel for kernel in found.kernels if _is_changed(kernel)]
    lines = []
    if changed:
        header = ["Kernel", "Verdict", "Mean A", "Mean B", "Change", "Noise", "Calls", "Total"]
        lines += [line(), *table(header, [_cells(kernel) for kernel in changed[:top]], width)]
    lines += rest_line(len(changed), top)
    if any(kernel.verdict == Verdict.UNSURE for kernel in changed[:top]):
        lines.append(
            line(
                "unsure: too few launches were timed, or they vary too much, to tell change from noise.",
                "dim",
            )
        )
    return [
        *lines,
        line(),
        line(f"Unchanged within noise: {count(len(found.kernels) - len(changed), 'kernel')}."),
    ]


def _code_lines(found: Comparison, width: int | None, top: int | None) -> list[Text]:
    header = [GROUPINGS[found.by].title, "Total A", "Total B", "Change", "Launches", "Total", "Self"]
    lines = [line(), *table(header, [_code_cells(each) for each in found.code[:top]], width)]
    lines += rest_line(len(found.code), top)
    return [*lines, line(), line(f"Chance moves the total of all kernels by {duration(found.noise_ns)}.")]


def _code_cells(change: CodeChange) -> list[str]:
    sides = change.before, change.after
    is_estimate = any(side and side.estimated for side in sides)
    return [
        change.name,
        *(duration(side.total_ns if side else None) for side in sides),
        _change(*(side.total_ns if side else 0 for side in sides)),
        "->".join(dict.fromkeys(count(side.launches if side else 0) for side in sides)),
        *(_difference(each, is_estimate) for each in (change.delta_ns, change.self_delta_ns)),
    ]


def _difference(delta_ns: int, is_estimate: bool) -> str:
    return f"{'~' if is_estimate else ''}{'+' if delta_ns > 0 else ''}{duration(delta_ns)}"


def _is_changed(kernel: KernelChange) -> bool:
    return kernel.verdict != Verdict.SAME or _calls(kernel.before) != _calls(kernel.after)


def _calls(side: Side | None) -> int:
    return side.calls if side else 0


def _change(before: int, after: int) -> str:
    return f"{after / before - 1:+.1%}" if before else UNKNOWN


def _totals_table(found: Comparison, width: int | None) -> list[Text]:
    old, new = found.before, found.after
    times = {
        "Kernels": (old.kernel_ns, new.kernel_ns),
        "Copies and fills": (old.copy_ns, new.copy_ns),
        "Idle" if old.complete and new.complete else "Idle or not timed": (old.idle_ns, new.idle_ns),
        "First to last work": (old.span_ns, new.span_ns),
    }
    if found.pace and found.pace.is_of_steps:
        times["Usual step"] = found.pace.before_ns, found.pace.after_ns
    rows = [[name, *map(duration, pair), _change(*pair)] for name, pair in times.items() if any(pair)]
    rows.append(["Launches", count(old.launches), count(new.launches), _change(old.launches, new.launches)])
    return table(["All GPUs", "A", "B", "Change"], rows, width)


def _cells(kernel: KernelChange) -> list[str]:
    sides = kernel.before, kernel.after
    is_estimate = any(side and side.estimated for side in sides)
    return [
        kernel.name,
        kernel.verdict,
        *(duration(side.mean_ns if side else None) for side in sides),
        UNKNOWN if kernel.change is None else f"{kernel.change:+.1%}",
        percent(kernel.noise),
        "->".join(dict.fromkeys(count(_calls(side)) for side in sides)),
        _difference(kernel.delta_ns, is_estimate),
    ]
