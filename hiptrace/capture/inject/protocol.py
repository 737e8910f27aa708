"""What the recorder and its injector tell each other."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Order:
    pid: int
    parent_pid: int
    report_fd: int
    memory_fd: int
    offered_ring_fd: int | None
    resident_address: int
    """0 if it is not known that the process has our library."""
    wants_ring: bool
    may_join: bool
    """Whether to share the ring of another recorder, rather than refuse."""


@dataclass
class Report:
    refusal: str = ""
    is_gone: bool = False
    resident_address: int = 0
    waiting_visit: int | None = None
    """Set if a thread of the program's waits to be dismissed."""
    unhooked: list[str] = field(default_factory=list)
