"""What a dump holds. Its JSON has the same shape."""

from __future__ import annotations

from typing import Literal

import msgspec

from hiptrace.analysis.ranks.standing import Standing


class Frame(msgspec.Struct, frozen=True):
    function: str
    """Empty where the binary has no symbol for it."""
    file: str = ""
    line: int = 0
    binary: str = ""
    """The executable or library. Empty for a Python frame."""
    address: int = 0
    """In the binary as it was linked, so the same in every process."""
    is_installed: bool = False
    """A Python frame of the standard library or of an installed package."""

    @property
    def is_python(self) -> bool:
        return not self.binary

    @property
    def place(self) -> str:
        if self.file:
            return f"{self.file}:{self.line}"
        return self.binary if self.function else f"{self.binary}+{self.address:#x}"


class Thread(msgspec.Struct):
    tid: int
    name: str
    state: str
    runtime_call: str
    """The function of the GPU runtime that it is in; or the library, if that cannot be told; or empty."""
    gil: Literal["", "holds", "waits"]
    frames: list[Frame]
    """The innermost first."""
    is_whole: bool
    """False if outer native frames could not be read."""


class Work(msgspec.Struct):
    """The oldest on a stream that has not finished."""

    name: str
    stream: str
    site: str
    behind: int
    """How much more is queued after it."""


class Process(msgspec.Struct):
    host: str
    pid: int
    name: str
    rank: int | None
    threads: list[Thread] = []
    in_flight: list[Work] | None = None
    """None unless it is being recorded."""
    error: str = ""
    """Why it could not be read."""
    notes: list[str] = []
    uses_collectives: bool = False
    """It has loaded RCCL or NCCL."""


class HungCollective(msgspec.Struct):
    title: str
    site: str
    evidence: list[str]


class Dump(msgspec.Struct):
    hiptrace_dump: Literal[1]
    """The version of this format."""
    processes: list[Process]
    standings: list[Standing] = []
    """Of all processes in the same recordings, even those that have ended."""
    hangs: list[HungCollective] = []
    """What the standings say. It is worked out anew when files are read together."""
