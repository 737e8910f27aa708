"""The small tables of a trace: who ran what, and where. Rows refer to each other by list index."""

from __future__ import annotations

import dataclasses
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

NONE = -1
"""In any column that holds an index: there is no such thing, or it is unknown."""


@dataclass(frozen=True, slots=True)
class Process:
    pid: int
    name: str
    host: str = ""
    rank: int = NONE
    runtime: str = ""
    """Such as "HIP 6.3.42134" or "CUDA 13.0"."""
    attached_late: bool = False
    """It may have used the GPU before recording began."""
    adjusted_times: int = 0
    """GPU intervals that were moved or clamped to follow their launch and their stream's order."""


@dataclass(frozen=True, slots=True)
class Thread:
    process: int
    tid: int
    name: str = ""


@dataclass(frozen=True, slots=True)
class Device:
    """A GPU as one process sees it. Figures that are unknown are 0."""

    process: int
    ordinal: int
    name: str = ""
    arch: str = ""
    """Such as "gfx90a" or "sm_90"."""
    compute_units: int = 0
    wave_size: int = 0

    @property
    def modelled(self) -> bool:
        """Its times come from the virtual GPU's model, which every view must say."""
        return "modelled" in self.name


@dataclass(frozen=True, slots=True)
class Gpu:
    """Which of its host's GPUs a device is. An ordinal cannot tell, since each process may see other GPUs."""

    device: int
    bus_id: str
    uuid: str = ""


@dataclass(frozen=True, slots=True)
class Stream:
    device: int
    number: int
    """Unique in its process, and at least 1."""
    name: str = ""
    is_null: bool = False
    """The null stream, which waits for every blocking stream and is waited for by them."""
    blocking: bool = False


@dataclass(frozen=True, slots=True)
class Name:
    """A kernel's name; or the text of a call, range or error, which is the same in all three fields."""

    mangled: str
    full: str
    short: str

    @classmethod
    def plain(cls, text: str) -> Name:
        return cls(text, text, text)


class SiteKind(IntEnum):
    NATIVE = 0
    PYTHON = 1
    OPERATOR = 2
    """One of PyTorch's, which stands as a frame above those that run it."""
    REMARK = 3
    """It stands for no code, and says for instance that frames were left out."""


class Owner(IntEnum):
    USER = 0
    PACKAGE = 1
    """An installed package, or a vendor's library."""
    FRAMEWORK = 2
    """What every program goes through: a standard library, the GPU's runtime, or PyTorch itself."""


@dataclass(frozen=True, slots=True)
class Site:
    """A place in code. It has only a binary's base name, and a Python file's path within its package."""

    binary: str
    offset: int
    function: str = ""
    file: str = ""
    line: int = 0
    kind: int = SiteKind.NATIVE.value
    owner: int = Owner.USER.value
    inputs: str = ""
    """Of an imported operator: its input shapes and types, as a JSON object."""

    @classmethod
    def named(cls, name: str, kind: SiteKind, inputs: str = "") -> Site:
        return cls("", 0, name, kind=kind.value, owner=Owner.FRAMEWORK.value, inputs=inputs)

    def __str__(self) -> str:
        if not self.file and self.kind != SiteKind.NATIVE:
            return self.function
        place = f"{self.file}:{self.line}" if self.file else f"{self.binary}+{self.offset:#x}"
        return f"{self.function} ({place})" if self.function else place


@dataclass(frozen=True, slots=True)
class Stack:
    packed_frames: bytes
    """Sites as 32-bit numbers. A trace can have millions, which as objects would be slow to load."""
    site: int = NONE
    """The user's own line among them, or else the best that stands in for it."""

    @classmethod
    def of(cls, frames: Iterable[int], site: int) -> Stack:
        return cls(array("i", frames).tobytes(), site)

    @property
    def frames(self) -> list[int]:
        """The outermost first."""
        return array("i", self.packed_frames).tolist()


@dataclass(frozen=True, slots=True)
class Communicator:
    """A group of ranks that communicate, as one of them holds it. Figures that are unknown are NONE."""

    process: int
    key: str
    """The same on all its ranks, and on no other communicator. Empty where unknown."""
    size: int = NONE
    rank: int = NONE
    """This process's within the communicator."""
    label: str = ""


@dataclass(frozen=True, slots=True)
class Collective:
    """The arguments of a collective, send or receive. Its op has its name and its size in bytes."""

    communicator: int
    data_type: str = ""
    """Such as "bfloat16"."""
    count: int = 0
    """Elements, as the call was given them. 0 where unknown."""
    peer: int = NONE
    """The root, or the other end of a send or receive, as a rank of the communicator."""


@dataclass(frozen=True, slots=True)
class Resources:
    """What one kernel needs on one architecture. Figures that are unknown are NONE."""

    name: int
    arch: str
    vgprs: int = NONE
    """Registers of a thread. On gfx90a and later this includes the AGPRs."""
    agprs: int = NONE
    sgprs: int = NONE
    lds_bytes: int = NONE
    """Static only: a launch's shared_bytes come on top."""
    scratch_bytes: int = NONE
    vgpr_spills: int = NONE
    sgpr_spills: int = NONE
    wave_size: int = NONE


@dataclass(frozen=True, slots=True)
class Hole:
    """A time in which a process was not recorded: it was paused, or the ring was full."""

    process: int
    start_ns: int
    end_ns: int
    paused: bool = False
    dropped_launches: int = 0
    dropped_others: int = 0


@dataclass(frozen=True, slots=True)
class Clock:
    """The wall clock at a time of the trace. There is a row for each time that it was set or jumped.

    Another says until when the recording of a job that stood still went on.
    """

    time_ns: int
    unix_ns: int


@dataclass(frozen=True, slots=True)
class Trigger:
    """What set off a snapshot, and when."""

    reason: str
    start_ns: int
    end_ns: int


@dataclass(frozen=True, slots=True)
class Note:
    """A sentence that every summary of the trace shows, such as why it is empty."""

    text: str

    def __post_init__(self) -> None:
        # It may name a file whose name is not UTF-8.
        object.__setattr__(self, "text", self.text.encode(errors="replace").decode())


class Rows[Row: DataclassInstance](list[Row]):
    """A table that can find an equal row, and remembers which rows were replaced, for a writer or a merge."""

    def __init__(self, rows: Iterable[Row] = ()) -> None:
        super().__init__(rows)
        self._indexes: dict[Row, int] = {}
        self.amended: set[int] = set()

    def add(self, row: Row) -> int:
        self.append(row)
        return len(self) - 1

    def intern(self, row: Row) -> int:
        """Returns the index that an equal row was interned at, adding the row if there is none."""
        index = self._indexes.get(row)
        if index is None:
            index = self._indexes[row] = self.add(row)
        return index

    def rename(self, index: int, row: Row) -> None:
        """Replaces an interned row, unless the new one is there already. Both are then found at its index."""
        if self._indexes.setdefault(row, index) == index:
            self[index] = row
            self.amended.add(index)

    def amend(self, index: int, **fields: Any) -> None:
        row = dataclasses.replace(self[index], **fields)
        if row != self[index]:
            self[index] = row
            self.amended.add(index)


@dataclass
class Catalog:
    processes: Rows[Process] = field(default_factory=Rows)
    threads: Rows[Thread] = field(default_factory=Rows)
    devices: Rows[Device] = field(default_factory=Rows)
    gpus: Rows[Gpu] = field(default_factory=Rows)
    streams: Rows[Stream] = field(default_factory=Rows)
    names: Rows[Name] = field(default_factory=Rows)
    """No two are equal, so grouping by index is grouping by name."""
    sites: Rows[Site] = field(default_factory=Rows)
    stacks: Rows[Stack] = field(default_factory=Rows)
    communicators: Rows[Communicator] = field(default_factory=Rows)
    collectives: Rows[Collective] = field(default_factory=Rows)
    resources: Rows[Resources] = field(default_factory=Rows)
    holes: Rows[Hole] = field(default_factory=Rows)
    clocks: Rows[Clock] = field(default_factory=Rows)
    triggers: Rows[Trigger] = field(default_factory=Rows)
    notes: Rows[Note] = field(default_factory=Rows)

    def gpu_of_devices(self) -> list[int]:
        """For each device, the first that is the same GPU, and that stands for it in all figures."""
        found, firsts = list(range(len(self.devices))), dict[tuple[str, str, str], int]()
        for gpu in self.gpus:
            process = self.devices[gpu.device].process
            host = "" if process == NONE else self.processes[process].host
            found[gpu.device] = firsts.setdefault((host, gpu.bus_id, gpu.uuid), gpu.device)
        return found

    def processes_on(self, gpu: int) -> list[int]:
        """Those that use the GPU that this device stands for."""
        same = zip(self.devices, self.gpu_of_devices(), strict=True)
        return list(dict.fromkeys(device.process for device, first in same if first == gpu))

    def was_attached_late(self, process: int) -> bool:
        return process != NONE and self.processes[process].attached_late

    def place_of(self, device: int) -> Gpu:
        return next((gpu for gpu in self.gpus if gpu.device == device), Gpu(device, ""))


ROW_TYPES: dict[str, Any] = {
    "processes": Process,
    "threads": Thread,
    "devices": Device,
    "gpus": Gpu,
    "streams": Stream,
    "names": Name,
    "sites": Site,
    "stacks": Stack,
    "communicators": Communicator,
    "collectives": Collective,
    "resources": Resources,
    "holes": Hole,
    "clocks": Clock,
    "triggers": Trigger,
    "notes": Note,
}

REFERENCES = {
    "process": "processes",
    "thread": "threads",
    "device": "devices",
    "stream": "streams",
    "site": "sites",
    "stack": "stacks",
    "communicator": "communicators",
    "collective": "collectives",
    "name": "names",
    "api": "names",
    "error": "names",
}
"""For each integer field that holds an index, here or in an op, the table that it points into."""

TIME_FIELDS = {"holes": ("start_ns", "end_ns"), "clocks": ("time_ns",), "triggers": ("start_ns", "end_ns")}


def reference_fields(table: str) -> list[str]:
    fields = dataclasses.fields(ROW_TYPES[table])
    return [each.name for each in fields if each.name in REFERENCES and each.type == "int"]
