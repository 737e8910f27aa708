"""Puts together the threads, of any processes, that stand at the same place."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from hiptrace.capture.dump.model import Frame, Process, Thread

# A thread that waits inside these spins, yields and sleeps in turn, so its innermost frames are chance.
_WAITING_LIBRARY = re.compile(
    r"\[vdso\]|ld-linux.*|lib(c|dl|pthread|rt|stdc\+\+|gomp|omp|iomp5|amdhip64|hsa\w*|drm\w*|cuda|cudart|"
    r"[nr]ccl|mpi|mpich|open-pal|pmix|uc[pst]|fabric|ibverbs|mlx5)[.-].*|mca_.*"
)


@dataclass(frozen=True)
class Group:
    members: list[tuple[Process, Thread]]
    is_main: bool

    @property
    def thread(self) -> Thread:
        """The one that is shown."""
        return self.members[0][1]

    @property
    def processes(self) -> list[Process]:
        return list({id(process): process for process, _ in self.members}.values())

    @property
    def is_a_librarys(self) -> bool:
        return not self.is_main and self.thread.is_whole and not own_frames(self.thread)


def own_frames(thread: Thread) -> list[Frame]:
    """From the innermost Python frame outwards, or else from the innermost outside the waiting libraries."""
    python = [depth for depth, frame in enumerate(thread.frames) if frame.is_python]
    own = [depth for depth, frame in enumerate(thread.frames) if not _WAITING_LIBRARY.fullmatch(frame.binary)]
    return thread.frames[(python or own)[0] :] if own else []


def _place_of(thread: Thread) -> Hashable:
    frames = own_frames(thread)
    places = [(each.function, each.place, 0 if each.file else each.address) for each in frames]
    if frames and frames[0] is thread.frames[0] and not frames[0].is_python:
        places[0] = (frames[0].function, frames[0].binary, 0)  # It runs there, and its line is chance.
    if not frames:
        places = [("", thread.frames[-1].binary, thread.frames[-1].address)] if thread.frames else []
    return thread.runtime_call, thread.is_whole, tuple(places)


def groups_of(dumped: Sequence[Process]) -> list[Group]:
    """Main threads come first. Among those and among the others, the rarest do."""
    members: dict[tuple[bool, Hashable], list[tuple[Process, Thread]]] = defaultdict(list)
    for process in dumped:
        for thread in process.threads:
            members[thread.tid == process.pid, _place_of(thread)].append((process, thread))
    groups = [Group(found, is_main) for (is_main, _), found in members.items()]
    return sorted(groups, key=lambda each: (not each.is_main, len(each.members)))
