"""Finds the registers and memory that a launched kernel needs, reading as little of its library as it can."""

from __future__ import annotations

import contextlib
import mmap
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hiptrace.symbols.bundles import Bundle, Container, fits, iter_bundles
from hiptrace.symbols.code_object import Kernel, KernelInfo, read_kernels
from hiptrace.symbols.image import CorruptError, ElfImage, cached_by_file, map_file
from hiptrace.symbols.mangling import without_suffix

__all__ = ["KernelFinder", "KernelInfo"]

_MAX_UNREAD_MODULES = 64
_MAX_UNREAD_BYTES = 1 << 28

Kernels = dict[str, Kernel]


def _by_name(kernels: list[Kernel]) -> Kernels:
    return {without_suffix(kernel.name): kernel for kernel in kernels}


def _iter_bundles(container: Container) -> Iterator[Bundle]:
    return (bundle for region in container.regions.values() for _, bundle in iter_bundles(region))


def _read_bundle(bundle: Bundle, arch: str | None) -> dict[str, Kernels]:
    """The kernels by target: for one architecture, or for all."""
    found = {}
    with contextlib.suppress(CorruptError):
        entries, read = bundle.open()
        for entry in entries:
            if entry.target and (arch is None or fits(entry.target, arch)):
                with contextlib.suppress(CorruptError):
                    found[entry.target] = _by_name(read_kernels(ElfImage(read(entry.offset, entry.size)))[1])
    return found


def _best_first(targets: Iterable[str], arch: str) -> list[str]:
    """Those that fit, the likeliest to have been loaded first: xnack is off unless the user turns it on."""
    # A lone code object may not name its target, but the runtime loaded it.
    fitting = [target for target in targets if not target or fits(target, arch)]
    return sorted(fitting, key=lambda target: ("generic" in target, "xnack+" in target))


@dataclass
class _Scan:
    unread: Iterator[Bundle]
    kernels: Kernels = field(default_factory=dict)


class _Binary:
    """Reads each bundle at most once for an architecture, and no further than the kernel that is wanted."""

    def __init__(self, data: memoryview) -> None:
        self.container = Container.of(data)
        self._scans: dict[str, _Scan] = {}

    def find(self, name: str, arch: str) -> Kernel | None:
        if arch not in self._scans:
            self._scans[arch] = _Scan(_iter_bundles(self.container))
        scan = self._scans[arch]
        while name not in scan.kernels and (bundle := next(scan.unread, None)):
            by_target = _read_bundle(bundle, arch)
            for target in _best_first(by_target, arch):
                for each, kernel in by_target[target].items():
                    scan.kernels.setdefault(each, kernel)
        return scan.kernels.get(name)


class KernelFinder:
    """Whatever is missing or corrupt costs only its own figures: no method raises."""

    def __init__(self) -> None:
        self._open_binary = cached_by_file(_Binary)
        self._unread_modules: deque[tuple[int, memoryview]] = deque()
        self._modules_added = 0
        self._module_kernels: dict[str, dict[str, tuple[int, Kernel]]] = {}
        """By name, then by target: the number of the latest module that held it, and the kernel."""

    def add_image(self, image: bytes) -> None:
        """Takes a module that was loaded from memory: a code object or a bundle."""
        self._add_module(memoryview(image))

    def add_file(self, path: Path) -> None:
        """Takes a module that was loaded from a file, which may be deleted afterwards."""
        with contextlib.suppress(OSError):
            self._add_module(map_file(path))

    def find(self, mangled: str, arch: str, binary: Path | None) -> KernelInfo | None:
        """binary holds the kernel's host pointer. Without one, the latest module with the name counts."""
        name, processor = without_suffix(mangled), arch.partition(":")[0]
        kernel = None
        if binary is None:
            kernel = self._find_in_modules(name, processor)
        else:
            with contextlib.suppress(OSError, CorruptError):
                kernel = self._open_binary(binary).find(name, processor)
        return kernel.info(arch) if kernel else None

    def targets(self, binary: Path) -> list[str]:
        """What the binary was built for, such as ["gfx1030", "gfx90a:xnack-"]."""
        found: set[str] = set()
        with contextlib.suppress(OSError, CorruptError):
            container = self._open_binary(binary).container
            if container.code_object:
                found.add(read_kernels(container.code_object)[0])
            for bundle in _iter_bundles(container):
                with contextlib.suppress(CorruptError):
                    found.update(entry.target for entry in bundle.open()[0])
        return sorted(found - {""})

    def _add_module(self, data: memoryview) -> None:
        self._modules_added += 1
        unread = self._unread_modules
        unread.append((self._modules_added, data))
        while len(unread) > _MAX_UNREAD_MODULES or sum(len(each) for _, each in unread) > _MAX_UNREAD_BYTES:
            self._read_module(*unread.popleft())

    def _find_in_modules(self, name: str, arch: str) -> Kernel | None:
        while True:
            by_target = self._module_kernels.get(name, {})
            known = [by_target[target] for target in _best_first(by_target, arch)]
            number, kernel = max(known, key=lambda each: each[0], default=(0, None))
            if not self._unread_modules or self._unread_modules[-1][0] < number:
                return kernel
            self._read_module(*self._unread_modules.pop())

    def _read_module(self, number: int, data: memoryview) -> None:
        for target, kernels in _iter_module(data):
            for name, kernel in kernels.items():
                by_target = self._module_kernels.setdefault(name, {})
                if by_target.get(target, (0,))[0] < number:
                    by_target[target] = number, kernel


def _iter_module(data: memoryview) -> Iterator[tuple[str, Kernels]]:
    with contextlib.suppress(OSError, CorruptError):
        # Touching a mapped file past its present end would kill this process.
        if isinstance(data.obj, mmap.mmap) and data.obj.size() < len(data):
            return
        container = Container.of(data)
        if container.code_object:
            target, kernels = read_kernels(container.code_object)
            yield target, _by_name(kernels)
        for bundle in _iter_bundles(container):
            yield from _read_bundle(bundle, None).items()
