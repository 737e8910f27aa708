"""The descendants of some processes, and which of them use a GPU without coming to the gate."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable

from hiptrace.capture import processes
from hiptrace.capture.inject.errors import NotNowError, ProgramGoneError, RefusalError
from hiptrace.capture.inject.libraries import LibraryList, find_library_list
from hiptrace.capture.inject.mailbox import Resident, State
from hiptrace.capture.inject.memory import Memory

_PARENT_FIELD, _START_TIME_FIELD = 1, 19
_GPU_DEVICES = (b"/dev/kfd", b"/dev/nvidia")


class Family:
    """A member stays one when its parent ends."""

    def __init__(self, ancestors: Iterable[int]) -> None:
        self._start_times: dict[int, bytes] = {}
        self.adopt(ancestors)

    def adopt(self, pids: Iterable[int]) -> None:
        self._start_times |= {
            pid: stat[_START_TIME_FIELD] for pid in pids if (stat := processes.stat_of(pid))
        }

    def members(self) -> set[int]:
        stats = {pid: stat for pid in processes.all_pids() if (stat := processes.stat_of(pid))}
        children = defaultdict(list)
        for pid, stat in stats.items():
            children[int(stat[_PARENT_FIELD])].append(pid)
        # A pid with another start time has been given to a stranger.
        known = self._start_times.items()
        unvisited = [pid for pid, start in known if pid in stats and stats[pid][_START_TIME_FIELD] == start]
        found = {}
        while unvisited:
            pid = unvisited.pop()
            found[pid] = stats[pid][_START_TIME_FIELD]
            unvisited += children.pop(pid, [])
        self._start_times = found
        return set(found)


def needs_visit(pid: int, *, has_gate: bool) -> tuple[bool, int]:
    """Also returns the address of its Resident, or 0."""
    maps = processes.read_proc(pid, "maps")
    if not processes.runtimes_in(maps):
        return False, 0
    try:
        with contextlib.closing(Memory.open(pid)) as memory:
            libraries = LibraryList.read(memory, find_library_list(pid, memory))
            if not (ours := libraries.hooks_library()):
                return libraries.is_settled, 0
            resident = Resident(memory, ours.exports["hiptrace_resident"])
            state = resident.read().state
    except (NotNowError, ProgramGoneError, ProcessLookupError, FileNotFoundError):
        return False, 0
    except (RefusalError, OSError):
        # The visit will say why it cannot be traced, unless it hands its memory over at the gate.
        return not has_gate or processes.HOOKS_LIBRARY.name.encode() not in maps, 0
    # One that has opened a GPU is past the gate, as when another tool took NVIDIA's injection variable.
    will_call = has_gate and state == State.WILL_CALL and not any(device in maps for device in _GPU_DEVICES)
    return state != State.SILENT and not will_call, resident.address
