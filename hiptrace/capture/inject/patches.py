"""Finds the entry points of a process's runtimes, and points them at the hooks."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from hiptrace.capture import processes
from hiptrace.capture.inject import collective_library, threads
from hiptrace.capture.inject.errors import NotNowError
from hiptrace.capture.inject.libraries import Library, LibraryList
from hiptrace.capture.inject.mailbox import Servant
from hiptrace.capture.inject.memory import PAGE_BYTES, Memory
from hiptrace.capture.inject.relocator import relocator
from hiptrace.capture.inject.stub import Stub
from hiptrace.capture.inject.threads import JUMP_BYTES

_PLATFORMS = {
    "libamdhip64": "hip",
    "libhsa-runtime64": "hsa",
    "libcuda.so": "cuda",
    "libroctx64": "roctx",
    "librocprofiler-sdk-roctx": "roctx",
    "libhiptrace-annotations": "annotations",
}
_OWN_FUNCTIONS = (
    *("__hipRegisterFatBinary", "__hipRegisterFunction", "__hipRegisterVar", "__hipUnregisterFatBinary"),
    *("__hipPushCallConfiguration", "hipLaunchKernel", "hipConfigureCall", "hipLaunchByPtr"),
)
_PYTHON_EXPORTS = (
    *("PyGILState_GetThisThreadState", "Py_GetVersion", "Py_IsFinalizing", "_Py_IsFinalizing"),
    *("PyCode_Type", "PyType_Type", "_PyRuntime"),
)
DETOUR_BYTES, MOVED_CODE_OFFSET = 96, 32
_COPIED_BYTES = 96
_JUMP, _LOAD_R11, _JUMP_THROUGH_NEXT_WORD = b"\xe9", b"\x49\xbb", b"\xff\x25\0\0\0\0"


def runtime_libraries(libraries: LibraryList) -> list[tuple[str, Library]]:
    return [(platform, each) for prefix, platform in _PLATFORMS.items() for each in libraries.named(prefix)]


def hooked_libraries(libraries: LibraryList) -> list[Library]:
    return [library for _, library in runtime_libraries(libraries)] + collective_library.candidates(libraries)


@dataclass(frozen=True)
class _Hook:
    name: str
    address: int
    own_address: int
    """Of what our library keeps about it."""
    detour_address: int
    arrival_address: int

    @property
    def detour(self) -> bytes:
        """What comes before the moved code."""
        code = struct.pack(
            "<2sQ6sQ", _LOAD_R11, self.own_address, _JUMP_THROUGH_NEXT_WORD, self.arrival_address
        )
        return code.ljust(MOVED_CODE_OFFSET, b"\xcc")

    @property
    def jump(self) -> bytes:
        """It fits even the shortest function, and nothing can return into the middle of it."""
        return _JUMP + struct.pack("<i", self.detour_address - self.address - JUMP_BYTES)


@dataclass
class Patcher:
    """Every step can be cut off or repeated without harm. A function is changed last, in one write."""

    pid: int
    memory: Memory
    servant: Servant
    plan_function: int
    stub: Stub
    unhooked: dict[str, None] = field(default_factory=dict)

    def patch(self, libraries: LibraryList) -> None:
        hooks = [hook for each in self._runtimes(libraries) for hook in self._plan(*each)]
        found = {hook: self._code_at(hook.address) for hook in hooks}
        todo = {hook: code for hook, code in found.items() if not code.startswith(hook.jump)}
        if not todo:
            return
        places = [[hook.address, hook.detour_address + MOVED_CODE_OFFSET - hook.address] for hook in todo]
        moved = relocator().relocate(places, DETOUR_BYTES - MOVED_CODE_OFFSET, b"".join(todo.values()))
        ready = []
        for hook, code in zip(todo, moved, strict=True):
            if code is None:
                self.unhooked[hook.name] = None
                continue
            self.memory.write(hook.detour_address, hook.detour + bytes(code))
            ready.append(hook)
        if ready:
            self._write_jumps({hook: todo[hook] for hook in ready})

    def _write_jumps(self, expected: dict[_Hook, bytes]) -> None:
        self.servant.mailbox.hold()
        with threads.frozen(self.pid, self.stub, [hook.address for hook in expected], self.servant.own_tid):
            if any(self._code_at(hook.address) != code for hook, code in expected.items()):
                raise NotNowError("its libraries keep changing. Attach when it has loaded them.")
            for hook in expected:
                self.memory.write(hook.address, hook.jump)

    def _code_at(self, address: int) -> bytes:
        try:
            return self.memory.read(address, _COPIED_BYTES)
        except NotNowError:  # The library's code ends with this page.
            return self.memory.read(address, PAGE_BYTES - address % PAGE_BYTES).ljust(_COPIED_BYTES, b"\xcc")

    def _runtimes(self, libraries: LibraryList) -> Iterator[tuple[str, str, dict[str, int]]]:
        """The platform, the name and the exports of each."""
        yield "loader", "the dynamic loader", {"_dl_debug_state": libraries.loader_code_address}
        yield "libc", "the C library", {"_exit": libraries.find("_exit", libraries.named("libc.so", "libc-"))}
        for library in (libraries.libraries[0], *libraries.named("libpython")):
            if "PyCode_Type" in library.exports:
                found = {name: library.exports.get(name, 0) for name in _PYTHON_EXPORTS}
                yield "python", "Python", found | {"_PyRuntime.end": library.end_of("_PyRuntime")}
        runtimes = runtime_libraries(libraries)
        for platform, library in runtimes:
            yield platform, library.name, library.functions
        for library, functions in collective_library.copies(self.pid, libraries):
            yield "nccl", library.name or "the executable", functions
        if all(platform not in ("hip", "cuda") for platform, _ in runtimes) and (
            own := self._own_functions(libraries.libraries[0].bias)
        ):
            yield "hip", "the executable", own

    def _own_functions(self, bias: int) -> dict[str, int]:
        """HIP's entry points, where the executable defines them itself."""
        from hiptrace.symbols.elf import find_functions

        found = find_functions(processes.folder_of(self.pid) / "exe", _OWN_FUNCTIONS)
        return {name: bias + address for name, address in found.items()}

    def _plan(self, platform: str, title: str, exports: dict[str, int]) -> list[_Hook]:
        table = "".join(f" {name}={address}" for name, address in exports.items()).encode("latin-1")
        # The answer replaces the table, which therefore goes first.
        if not self.servant.call(self.plan_function, table, platform.encode()) & 1:
            self.unhooked[f"all of {title}"] = None
            return []
        slot_field, arrival_address, hooks = json.loads(self.memory.text(self.servant.text_address))
        # This function only stores its argument. Knowing where lets the hooks see who holds the slot.
        register = exports.get("hipRegisterTracerCallback")
        if register and not self.memory.unpack("<Q", slot_field)[0]:
            distance = relocator().find_store(self._code_at(register))
            self.memory.write(slot_field, struct.pack("<Q", 0 if distance is None else register + distance))
        names = {address: name for name, address in exports.items()}
        return [
            _Hook(names[address], address, own, detour, arrival_address) for address, own, detour in hooks
        ]
