"""The processes that have a GPU runtime loaded, with what tells a job's workers apart."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hiptrace.capture import processes
from hiptrace.capture.inject.errors import RefusalError
from hiptrace.capture.inject.libraries import LibraryList, find_library_list
from hiptrace.capture.inject.memory import Memory

_PYTHON = re.compile(r"(python|pypy)[0-9.]*[tdm]*")
# Python's own options, each with its value if it takes one, and then the module, the command or the script.
_PYTHON_ARGUMENTS = re.compile(
    r"(?:-[bBdEiIOPqRsSuvx]*(?:[WX]\0?[^\0]*)?(?<!-)\0|--check-hash-based-pycs\0[^\0]*\0)*(?:--\0)?"
    r"(?:-[bBdEiIOPqRsSuvx]*(?:m\0?(?P<module>[^\0]+)|c\0?(?P<command>[^\0]*))|(?P<script>[^-\0][^\0]*))"
)
_VISIBLE_VARIABLES = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_KFD = Path("/sys/class/kfd/kfd")
_MAX_VARIABLES = 1 << 14


@dataclass(frozen=True)
class GpuProcess:
    pid: int
    name: str
    user: str
    runtime: str
    script: str
    """A Python's script or module. Other arguments may be secrets, and are never given."""
    rank: int | None
    gpus: str


def gpu_processes() -> Iterator[GpuProcess]:
    for pid in processes.all_pids():
        maps = processes.read_proc(pid, "maps")
        if (runtimes := processes.runtimes_in(maps)) and (status := processes.status_of(pid)):
            environment = current_environment(pid)
            yield GpuProcess(
                pid,
                processes.name_of(pid),
                processes.user_name(status),
                ", ".join(runtimes),
                script_of(pid),
                processes.rank_in(environment),
                _gpus_of(pid, maps, environment),
            )


def script_of(pid: int) -> str:
    program, _, arguments = processes.read_proc(pid, "cmdline").decode(errors="replace").partition("\0")
    found = _PYTHON_ARGUMENTS.match(arguments) if _PYTHON.fullmatch(Path(program).name) else None
    if not found:
        return ""
    if (found["command"] or "").startswith("from multiprocessing."):
        return script_of(int(processes.status_of(pid).get("PPid", 0)))
    return found["module"] or Path(found["script"] or "").name


def current_environment(pid: int) -> dict[str, str]:
    """Workers often set their rank and GPU themselves, which /proc does not show."""
    with contextlib.suppress(OSError, RefusalError), contextlib.closing(Memory.open(pid)) as memory:
        libraries = LibraryList.read(memory, find_library_list(pid, memory))
        (table,) = memory.unpack("<Q", libraries.function("__environ"))
        entries: list[bytes] = []
        while len(entries) < _MAX_VARIABLES and (address := memory.unpack("<Q", table + 8 * len(entries))[0]):
            entries.append(memory.text(address))
        return processes.parse_environment(entries)
    return processes.environment_of(pid)


def _gpus_of(pid: int, maps: bytes, environment: dict[str, str]) -> str:
    """The one that it may see; or else those that it has queues on; or else all that it may see."""
    listed = (environment.get(variable, "") for variable in _VISIBLE_VARIABLES)
    visible = next((text for text in listed if re.fullmatch(r"[\w,-]+", text)), "")
    if visible and "," not in visible:
        return visible
    used = {
        int(number) for number in re.findall(rb"/dev/nvidia([0-9]+)$", maps, re.MULTILINE)
    } or _amd_gpus_of(pid)
    return ",".join(map(str, sorted(used))) or visible


def _amd_gpus_of(pid: int) -> set[int]:
    with contextlib.suppress(OSError):
        nodes = sorted(_KFD.glob("topology/nodes/*/gpu_id"), key=lambda path: int(path.parent.name))
        gpu_ids = [gpu_id for path in nodes if (gpu_id := int(path.read_text()))]  # A CPU's is 0.
        used = {int(path.read_text()) for path in _KFD.glob(f"proc/{pid}/queues/*/gpuid")}
        return {index for index, gpu_id in enumerate(gpu_ids) if gpu_id in used}
    return set()
