"""Whose code a frame is: the user's own, an installed package's, or that of a framework."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

from hiptrace.trace.catalog import Owner, Site, SiteKind

INTERPRETER = re.compile(r"(lib)?python[0-9.]*[tdm]*(\.so[0-9.]*)?")
_PACKAGES = re.compile(r".*/(?:site|dist)-packages/")
_STANDARD_LIBRARY = re.compile(r".*/lib(?:64)?/python[0-9.]+t?/")
_FRAMEWORK_MODULE = re.compile(r"(torch|triton|hiptrace)/")
_FRAMEWORK_BINARY = re.compile(
    r"ld-|lib(c|pthread|stdc\+\+|c\+\+|gcc_s|gomp|i?omp\d?|ffi|[at]san|cuda|cudart)[.-]"
    r"|lib(amdhip64|hsa-|torch[._]|c10[._]|rocprofiler|roctracer)|_greenlet"
)
_VENDOR_BINARY = re.compile(
    r"lib((roc|hip|cu)(blas|fft|rand|solver|sparse|dnn|tensor|rtc)|MIOpen|[nr]ccl|nvrtc|mpi[._c])"
)
_INSTALLED_FOLDER = re.compile(
    r"^(/usr)?/lib(64)?/|^/opt/(rocm|amdgpu|nvidia)|/(site|dist)-packages/|^/usr/local/(cuda|nvidia)"
)
_INSTALLED_HEADER = re.compile(r"^/usr/include/|/include/(c\+\+|thrust|cub|rocprim|hipcub|cccl)/")
_RUNTIME_HEADER = re.compile(r"/include/hip/|/cuda(?:_runtime\w*)?\.h$|/crt/\w+\.h$|\.stub\.c$")
# What gets linked into the user's binary, for one that has no source lines to tell.
_RUNTIME_SYMBOL = re.compile(r"_start$|_?Py[A-Z_]|(_ZL?\d+)?(cuda[A-Z]|__cuda)|libcudart_|_ZN6cudart")
_TEMPLATE_SYMBOL = re.compile(r"_ZZ?N?K?(St|6thrust|3cub|7rocprim|6hipcub)|execute_native_thread_routine")
_GENERATED_MODULE = re.compile(r"<(frozen |eval_with_key>)|.*/torchinductor_")


def owner_of_binary(path: str, has_file: Callable[[str], bool]) -> Owner:
    binary = PurePosixPath(path)
    if _FRAMEWORK_BINARY.match(binary.name) or (_STANDARD_LIBRARY.match(path) and not _PACKAGES.match(path)):
        return Owner.FRAMEWORK
    is_installed = _VENDOR_BINARY.match(binary.name) or _INSTALLED_FOLDER.search(path)
    is_of_conda = binary.parent.name == "lib" and has_file(f"{binary.parent.parent}/conda-meta/history")
    return Owner.PACKAGE if is_installed or is_of_conda else Owner.USER


def is_launch_wrapper(symbol: str, path: str) -> bool:
    """Whether the compiler or the runtime's headers put it between the user's line and the call."""
    return "__device_stub_" in symbol or bool(_RUNTIME_HEADER.search(path))


def owner_of_function(symbol: str, path: str) -> Owner:
    """Of one that may have been compiled into the user's binary. The path of its source may be unknown."""
    if is_launch_wrapper(symbol, path) or (not path and _RUNTIME_SYMBOL.match(symbol)):
        return Owner.FRAMEWORK
    is_installed = _INSTALLED_HEADER.search(path) or _INSTALLED_FOLDER.search(path)
    return Owner.PACKAGE if is_installed or _TEMPLATE_SYMBOL.match(symbol) else Owner.USER


def python_file(path: str, has_file: Callable[[str], bool]) -> tuple[str, Owner]:
    """Its path within its package, which names no one's home folder, and its owner."""
    if installed := _PACKAGES.match(path):
        module = path[installed.end() :]
        return module, Owner.FRAMEWORK if _FRAMEWORK_MODULE.match(module) else Owner.PACKAGE
    if standard := _STANDARD_LIBRARY.match(path):
        return path[standard.end() :], Owner.FRAMEWORK
    file = PurePosixPath(path.partition(">")[0] + ">" if path.startswith("<") else path)
    root = file.parent
    while file.is_absolute() and root.name and has_file(f"{root}/__init__.py"):
        root = root.parent
    module = str(file.relative_to(root))
    # An installed command only calls its package.
    is_command = root.name == "bin" and not file.suffix
    is_frameworks = is_command or _GENERATED_MODULE.match(path) or _FRAMEWORK_MODULE.match(module)
    return module, Owner.FRAMEWORK if is_frameworks else Owner.USER


def user_frame(frames: Sequence[Site]) -> int | None:
    """The place of the user's innermost frame or, with none, of the one that tells most. Outermost first."""
    places = range(len(frames) - 1, -1, -1)
    own = (at for at in places if frames[at].owner == Owner.USER and not _calls_own_stub(frames, at))
    if (place := next(own, None)) is not None:
        return place
    packages = [at for at in places if frames[at].owner == Owner.PACKAGE]
    choices = (
        *(at for at in packages if frames[at].kind == SiteKind.PYTHON),
        # On autograd's thread, the outermost operator is the step of the backward pass.
        *(at for at in reversed(places) if frames[at].kind == SiteKind.OPERATOR),
        *(at for at in reversed(packages) if frames[at].function),
        *(at for at in places if frames[at].kind == SiteKind.PYTHON),
        *(at for at in places if frames[at].kind == SiteKind.NATIVE),
    )
    return next(iter(choices), None)


def _calls_own_stub(frames: Sequence[Site], place: int) -> bool:
    """nvcc calls a kernel's stub from a host function that has the kernel's own name and line."""
    callee = frames[place + 1].function if place + 1 < len(frames) else ""
    if "__device_stub_" not in callee:
        return False
    name = frames[place].function.partition("<")[0].rpartition("::")[2]
    return f"{len(name)}{name}" in callee or callee.startswith(f"__wrapper__device_stub_{name}")
