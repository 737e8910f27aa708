"""What /proc says about a process, and why one cannot be traced."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
from dataclasses import dataclass
from pathlib import Path

from hiptrace.trace.errors import HiptraceError

HOOKS_LIBRARY = Path(__file__).with_name("libhiptrace.so")
NO_SUCH_PROCESS = "there is no such process. `hiptrace ps` lists those that use a GPU."
_RUNTIME = re.compile(rb"/(libamdhip64[^/\n ]*|libcuda\.so[^/\n ]*)")
_MAPPING = re.compile(r"^(\w+)-(\w+) (\S+) (\w+) \S+ \S+ *(.*)$", re.MULTILINE)
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")
_CAP_SYS_PTRACE = 19


@dataclass(frozen=True)
class Mapping:
    addresses: range
    mode: str
    offset: int
    """In the file."""
    path: str


def check_proc_is_mounted() -> None:
    if not os.path.exists("/proc/self/status"):  # noqa: PTH110 - Path.exists raises on some errors.
        raise HiptraceError("This needs /proc, which is not mounted. Mount it: `mount -t proc proc /proc`.")


def _read(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


def stat_of(pid: int | str) -> list[bytes]:
    """The fields after the name, beginning with the state. Empty if it has gone."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _numbers_in(folder: str) -> list[int]:
    try:
        return sorted(int(name) for name in os.listdir(folder) if name.isdigit())  # noqa: PTH208
    except OSError:
        return []


def all_pids() -> list[int]:
    return _numbers_in("/proc")


def tids_of(pid: int | str) -> list[int]:
    return _numbers_in(f"/proc/{pid}/task")


def folder_of(pid: int | str) -> Path:
    """Once the main thread has ended, only another thread's folder shows the process's memory and files."""
    if stat_of(pid)[:1] == [b"Z"]:
        pid = next((tid for tid in tids_of(pid) if stat_of(tid)[:1] not in ([], [b"Z"], [b"X"])), pid)
    return Path(f"/proc/{pid}")


def read_proc(pid: int | str, name: str) -> bytes:
    """Empty if the process has gone or is not ours to read."""
    return _read(f"/proc/{pid}/{name}" if name.startswith("task/") else folder_of(pid) / name)


def status_of(pid: int | str, name: str = "status") -> dict[str, str]:
    lines = read_proc(pid, name).decode(errors="replace").split("\n")[:-1]
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def is_alive(pid: int) -> bool:
    """A process that is ending has already given up its memory."""
    return read_proc(pid, "statm")[:2] not in (b"", b"0 ")


def mappings_of(pid: int) -> list[Mapping]:
    found = _MAPPING.findall(os.fsdecode(read_proc(pid, "maps")))
    return [
        Mapping(range(int(start, 16), int(end, 16)), mode, int(offset, 16), path)
        for start, end, mode, offset, path in found
    ]


def name_of(pid: int) -> str:
    """The kernel's name for it, made whole from the executable's where the kernel cut it short."""
    name = _read(f"/proc/{pid}/comm").removesuffix(b"\n")
    with contextlib.suppress(OSError):
        executable = os.fsencode((folder_of(pid) / "exe").readlink().name)
        if len(name) == 15 and executable.startswith(name):
            name = executable
    return name.decode(errors="replace")


def parse_environment(entries: list[bytes]) -> dict[str, str]:
    pairs = (os.fsdecode(each).partition("=") for each in entries)
    return {name: value for name, equals, value in pairs if name and equals}


def environment_of(pid: int | str) -> dict[str, str]:
    """As the process was started with."""
    return parse_environment(read_proc(pid, "environ").split(b"\0"))


def rank_in(environment: dict[str, str]) -> int | None:
    ranks = (environment.get(variable, "") for variable in _RANK_VARIABLES)
    return next((int(rank) for rank in ranks if re.fullmatch("[0-9]{1,9}", rank)), None)


def rank_of(pid: int) -> int | None:
    return rank_in(environment_of(pid))


def runtimes_in(maps: bytes) -> list[str]:
    return sorted({name.decode(errors="replace") for name in _RUNTIME.findall(maps)})


def user_name(status: dict[str, str]) -> str:
    uid = int(status["Uid"].split()[0])
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # Usual in containers.
        return str(uid)


def seccomp_filter_count(status: dict[str, str]) -> int:
    """Before Linux 5.9 only the mode is known, which serves to tell some from none."""
    return int(status.get("Seccomp_filters") or status.get("Seccomp") or 0)


def has_ptrace_capability() -> bool:
    return bool(int(status_of("self")["CapEff"], 16) >> _CAP_SYS_PTRACE & 1)


def yama_scope() -> int:
    return int(_read("/proc/sys/kernel/yama/ptrace_scope") or 0)


def yama_obstacle() -> str | None:
    """What Yama does to attaching to a process of one's own, and the cure."""
    scope = yama_scope()
    if scope >= 3:
        return "Yama forbids ptrace (kernel.yama.ptrace_scope is 3). Set it lower and reboot."
    if scope and not has_ptrace_capability():
        cure = "Add `--cap-add SYS_PTRACE` to the container" if os.geteuid() == 0 else "Use sudo"
        other = ", or start the program with `hiptrace run`" if scope == 1 else ""
        return (
            f"Yama restricts ptrace (kernel.yama.ptrace_scope is {scope}). "
            f"{cure}, or `sudo sysctl kernel.yama.ptrace_scope=0`{other}."
        )
    return None


def plain_obstacle(pid: int, *, has_memory: bool = False) -> str | None:
    """A reason why the process cannot be traced that is known without trying.

    has_memory: it has handed its memory over, so its owner does not matter.
    """
    status = status_of(pid)
    if not status or status["State"][0] in "ZX":
        return NO_SUCH_PROCESS
    if int(status["Tgid"]) != pid:
        return f"it is a thread of process {status['Tgid']}. Attach to that."
    if pid == os.getpid():
        return "it is hiptrace itself. `hiptrace ps` lists the processes that use a GPU."
    if set(status["Uid"].split()) != {str(os.geteuid())} and not has_memory and not has_ptrace_capability():
        cure = "Add `--cap-add SYS_PTRACE` to the container." if os.geteuid() == 0 else "Use sudo."
        return f"it belongs to another user, {user_name(status)}. {cure}"
    return None


def injection_obstacle(pid: int) -> str | None:
    status = status_of(pid)
    if tracer := int(status.get("TracerPid", 0)):
        return f"it is already traced by process {tracer} ({name_of(tracer)}). Detach that first."
    if status.get("State", "").startswith("T"):
        return f"it is stopped. Let it go on first: `kill -CONT {pid}`."
    return None


def explain_denial(pid: int) -> str:
    return (
        plain_obstacle(pid)
        or injection_obstacle(pid)
        or yama_obstacle()
        or "ptrace was denied: hiptrace lacks the SYS_PTRACE capability, or a seccomp or security policy "
        "forbids it. Use sudo, or add `--cap-add SYS_PTRACE` to the container."
    )
