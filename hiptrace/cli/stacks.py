"""A dump as text."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from hiptrace.analysis.core.units import count
from hiptrace.capture.dump.grouping import Group, groups_of, own_frames
from hiptrace.capture.dump.model import Frame, Process, Thread
from hiptrace.cli.tables import line

_MOST_NAMED = 8
_GIL = {"holds": "holds the GIL", "waits": "waits for the GIL"}


def dump_lines(dumped: Sequence[Process], *, all_threads: bool) -> list[Text]:
    groups = groups_of(dumped)
    shown = [each for each in groups if all_threads or not each.is_a_librarys]
    paragraphs = [list(_stack(group, dumped)) for group in shown]
    if hidden := sum(len(each.members) for each in groups) - sum(len(each.members) for each in shown):
        paragraphs.append([line(f"--all-threads also shows {count(hidden, 'thread')} of libraries.", "dim")])
    paragraphs.append(_by_text("In flight (the oldest on each stream):", _work(dumped), dumped))
    paragraphs.append(_by_text("Notes:", ((note, each) for each in dumped for note in each.notes), dumped))
    if len(dumped) > 1:
        # Last, because that stays on the screen.
        paragraphs.append(list(_overview([each for each in groups if each.is_main], dumped)))
    return [text for paragraph in paragraphs if paragraph for text in (line(), *paragraph)][1:]


def who(named: Sequence[Process], dumped: Sequence[Process]) -> str:
    """By rank, as long as that tells them apart."""
    if len(named) == 1:
        [process] = named
        host = f" on {process.host}" if len({each.host for each in dumped}) > 1 else ""
        rank = "" if process.rank is None else f"rank {process.rank}, "
        return f"{rank}process {process.pid}{host}" + (f" ({process.name})" if process.name else "")
    ranks = sorted({each.rank for each in named if each.rank is not None})
    if len(ranks) == len(named):
        runs = [
            [rank for _, rank in run]
            for _, run in itertools.groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])
        ]
        return "ranks " + _some([f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs])
    has_hosts = len({each.host for each in dumped}) > 1
    return "processes " + _some([f"{each.host}:{each.pid}" if has_hosts else str(each.pid) for each in named])


def _some(texts: Sequence[str]) -> str:
    return ", ".join(texts[:_MOST_NAMED]) + (", ..." if len(texts) > _MOST_NAMED else "")


def _doing(thread: Thread) -> str:
    call = f"in {thread.runtime_call}" if thread.runtime_call else ""
    return ", ".join(filter(None, (call, thread.state, _GIL.get(thread.gil))))


def _stack(group: Group, dumped: Sequence[Process]) -> Iterator[Text]:
    thread, total = group.thread, len(group.members)
    if group.is_main:
        title = "Main thread" if total == 1 else f"{count(total)} main threads"
    else:
        title = f"Thread {thread.tid} ({thread.name})" + (
            f" and {count(total - 1)} more" if total > 1 else ""
        )
    yield line(f"{title} of {who(group.processes, dumped)}: {_doing(thread)}", "bold")
    # Frames with no name say no more than their library does.
    for same, run in itertools.groupby(
        _without_start(thread), lambda each: each if each.function else each.binary
    ):
        frames = list(run)
        if len(frames) == 1:
            yield line(f"    {_frame(frames[0])}", "" if frames[0].file else "dim")
        elif isinstance(same, str):
            yield line(f"    {frames[-1].place} and {count(len(frames) - 1, 'frame')} inside it", "dim")
        else:
            yield line(f"    {_frame(same)}, {count(len(frames))} times")
    if not thread.is_whole:
        yield line("    (outer native frames could not be read)", "dim")


def _without_start(thread: Thread) -> list[Frame]:
    """Every stack begins with the same frames of the C library."""
    frames = list(thread.frames)
    if frames and thread.is_whole and not frames[-1].is_python and not frames[-1].binary.startswith("libc."):
        frames.pop()  # The executable's entry point.
    while frames and frames[-1].binary.startswith("libc."):
        frames.pop()
    return frames or thread.frames


def _frame(frame: Frame) -> str:
    return f"{frame.function} ({frame.place})" if frame.function else frame.place


def _work(dumped: Sequence[Process]) -> Iterator[tuple[str, Process]]:
    for process in dumped:
        if process.in_flight == []:
            yield "nothing", process
        for work in process.in_flight or ():
            site = f" from {work.site}" if work.site else ""
            behind = f", with {count(work.behind)} more behind it" if work.behind else ""
            stream = f" on {work.stream}" if len(dumped) == 1 else ""
            yield f"{work.name}{stream}{site}{behind}", process


def _by_text(title: str, texts: Iterable[tuple[str, Process]], dumped: Sequence[Process]) -> list[Text]:
    owners: dict[str, dict[int, Process]] = defaultdict(dict)
    for text, process in texts:
        owners[text][id(process)] = process
    lines = [
        line(f"  {who(list(found.values()), dumped)}: {text}" if len(dumped) > 1 else f"  {text}")
        for text, found in owners.items()
    ]
    return [line(title, "bold"), *lines] if lines else []


def _overview(groups: Sequence[Group], dumped: Sequence[Process]) -> Iterator[Text]:
    if groups:
        yield line(f"The main threads are at {count(len(groups), 'place')}:", "bold")
    for group in groups:
        yield line(f"{len(group.members):5,}  {who(group.processes, dumped)}: {_place(group.thread)}")


def _place(thread: Thread) -> str:
    """The user's own line, and what it has called."""
    frames = own_frames(thread) or thread.frames
    if not frames:
        return "unknown"
    own = next((each for each in frames if each.is_python and not each.is_installed), frames[0])
    called = thread.runtime_call or (frames[0].function if frames[0] is not own else "")
    return f"{called} from {_frame(own)}" if called else _frame(own)
