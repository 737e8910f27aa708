"""What /proc says about processes: which use a GPU, which have our hooks, and why one cannot be traced."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

RING_LINK = "/memfd:hiptrace-ring (deleted)"
_RUNTIME = re.compile(rb"/(libamdhip64[^/\n ]*|libcuda\.so[^/\n ]*)")
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")
_CAP_SYS_PTRACE = 19


@dataclass(frozen=True)
class GpuProcess:
    pid: int
    name: str
    user: str
    runtime: str


def read_proc(pid: int | str, name: str) -> bytes:
    """Empty if the process has gone or is not ours to read."""
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def status_of(pid: int | str, name: str = "status") -> dict[str, str]:
    lines = read_proc(pid, name).decode(errors="replace").splitlines()
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def name_of(pid: int) -> str:
    """The kernel's name for it, made whole from the executable's where the kernel cut it short."""
    name = read_proc(pid, "comm").decode(errors="replace").strip()
    with contextlib.suppress(OSError):
        executable = os.fsencode(Path(f"/proc/{pid}/exe").readlink().name).decode(errors="replace")
        if len(name) == 15 and executable.startswith(name):
            return executable
    return name


def environment_of(pid: int | str) -> dict[str, str]:
    """As the process was started with."""
    pairs = (os.fsdecode(each).partition("=") for each in read_proc(pid, "environ").split(b"\0"))
    return {name: value for name, equals, value in pairs if name and equals}


def rank_of(pid: int) -> int | None:
    environment = environment_of(pid)
    ranks = (environment.get(variable, "") for variable in _RANK_VARIABLES)
    return next((int(rank) for rank in ranks if re.fullmatch("[0-9]{1,9}", rank)), None)


def runtimes_in(maps: bytes) -> list[str]:
    return sorted({os.fsdecode(name) for name in _RUNTIME.findall(maps)})


def find_ring(pid: int) -> Path | None:
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if str(link.readlink()) == RING_LINK:
                    return link
    return None


def gpu_processes() -> Iterator[GpuProcess]:
    for pid in sorted(int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit()):
        if (runtimes := runtimes_in(read_proc(pid, "maps"))) and (status := status_of(pid)):
            yield GpuProcess(pid, name_of(pid), _user_name(status), ", ".join(runtimes))


def _user_name(status: dict[str, str]) -> str:
    uid = int(status["Uid"].split()[0])
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # Usual in containers.
        return str(uid)


def has_ptrace_capability() -> bool:
    return bool(int(status_of("self")["CapEff"], 16) >> _CAP_SYS_PTRACE & 1)


def yama_scope() -> int:
    return int(read_proc("sys", "kernel/yama/ptrace_scope") or 0)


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


def plain_obstacle(pid: int) -> str | None:
    """A reason why the process cannot be traced that is known without trying."""
    status = status_of(pid)
    if not status or status["State"][0] in "ZX":
        return "there is no such process. `hiptrace ps` lists those that use a GPU."
    if int(status["Tgid"]) != pid:
        return f"it is a thread of process {status['Tgid']}. Attach to that."
    if pid == os.getpid():
        return "it is hiptrace itself. `hiptrace ps` lists the processes that use a GPU."
    if set(status["Uid"].split()) != {str(os.geteuid())} and not has_ptrace_capability():
        cure = "Add `--cap-add SYS_PTRACE` to the container." if os.geteuid() == 0 else "Use sudo."
        return f"it belongs to another user, {_user_name(status)}. {cure}"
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
