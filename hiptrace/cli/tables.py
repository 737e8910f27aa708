"""Lays out text for a terminal. Names from a trace are never read as markup or control codes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

_GAP = "  "
_NARROWEST_NAME = 12
_CONTEXT = 12
_CONTROLS = dict.fromkeys(
    [
        *range(0x20),
        *range(0x7F, 0xA0),
        *range(0x202A, 0x202F),
        *range(0x2066, 0x206A),
        *range(0xDC80, 0xDD00),
    ],
    "?",
)


def printable(text: str) -> str:
    return text.translate(_CONTROLS)


def width_of(console: Console) -> int | None:
    """None for a pipe or a file, where nothing is cut."""
    return console.width if console.is_terminal else None


def show(console: Console, lines: Sequence[Text]) -> None:
    """A terminal wraps prose at words. Elsewhere lines stay whole, for grep."""
    if console.is_terminal:
        console.print(Text("\n").join(lines))
    else:
        console.file.write("".join(f"{line.plain}\n" for line in lines))
        console.file.flush()


def line(text: str = "", style: str = "") -> Text:
    return Text(printable(text), style)


def rest_line(row_count: int, top: int | None) -> list[Text]:
    return (
        [line(f"and {row_count - top:,} more (--top 0 lists all)", "dim")] if top and row_count > top else []
    )


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: max(width - 3, 0)]}..."


def elide(names: Sequence[str], width: int, keep: int = 0) -> list[str]:
    """Cuts names to width. Those that would become equal keep the places where they differ."""
    clashes = defaultdict(set)
    for name in names:
        clashes[_cut(name, width)].add(name)
    shown: dict[str, str] = {}
    for text, rivals in clashes.items():
        if len(rivals) == 1 or width < _NARROWEST_NAME:
            shown |= dict.fromkeys(rivals, text)
            continue
        head, ordered = _cut(text, max(width // 3, keep)), sorted(rivals)
        # What the first and the last in order share, all do.
        pairs = enumerate(zip(ordered[0], ordered[-1], strict=False))
        shared = next((place for place, (one, other) in pairs if one != other), len(ordered[0]))
        context = min(_CONTEXT, (width - len(head)) // 4)
        tails = elide(
            [name[shared - context :] for name in ordered], width - len(head), context + len("x...")
        )
        shown |= {name: head + tail for name, tail in zip(ordered, tails, strict=True)}
    return [shown[name] for name in names]


def table(header: Sequence[str], rows: Sequence[Sequence[str]], width: int | None) -> list[Text]:
    """The first column names a row, and the others are figures.

    A name too long for its column gets a line of its own. With no width, names come last and whole.
    """
    names = [printable(row[0]) for row in (header, *rows)]
    widths = [max(len(row[column]) for row in (header, *rows)) for column in range(1, len(header))]
    figures = [_GAP.join(map(str.rjust, row[1:], widths)) for row in (header, *rows)]
    if width is None:
        texts = [[figure + _GAP + name] for name, figure in zip(names, figures, strict=True)]
    else:
        names = elide(names, width)
        room = max(min(max(map(cell_len, names)), width - len(figures[0]) - len(_GAP)), 0)
        texts = [
            [name + " " * (room - cell_len(name)) + _GAP + figure]
            if cell_len(name) <= room
            else [name, " " * room + _GAP + figure]
            for name, figure in zip(names, figures, strict=True)
        ]
    return [Text(text, "" if index else "bold") for index, lines in enumerate(texts) for text in lines]
