"""Who has to follow a remedy: what they write in, and which kernels are theirs to change."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Any, NamedTuple

from hiptrace.analysis.core.columns import ops_named
from hiptrace.analysis.core.naming import name_of
from hiptrace.analysis.core.stacks import frames_of, ops_under
from hiptrace.trace.catalog import NONE, Owner, Site, SiteKind
from hiptrace.trace.model import Trace

_PYTORCH_KERNEL = re.compile(r"\bat::(native|cuda)::|^triton_(poi|red|per|tem)_")
_VENDOR_KERNEL = re.compile(
    r"(void )?((Custom_)?Cijk_|__amd_rocclr_|nvjet|igemm_|sm\d+_|(volta|turing|ampere|hopper)_|miopen|MIOpen"
    r"|(cutlass|cudnn|cublas|rocblas|rocsolver|rocfft)(::|_)|(ck|ck_tile|rocprim|cub|thrust|aiter|flash)::)"
)


class Remedy(NamedTuple):
    native: str
    """In HIP's names."""
    pytorch: str


def _is_pytorchs(site: Site) -> bool:
    return site.kind == SiteKind.OPERATOR or site.file.startswith("torch/")


class Readers:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @cached_property
    def _pytorch_processes(self) -> set[int]:
        trace = self._trace
        is_sign = ops_named(trace, lambda name: _PYTORCH_KERNEL.search(name.full))
        if any(map(_is_pytorchs, trace.sites)):
            is_sign |= ops_under(trace, trace.ops, _is_pytorchs)
        return set(trace.ops["process"][is_sign].tolist())

    def _caller(self, op: Any) -> Site | None:
        """The innermost frame that tells whose launch it is."""
        frames = reversed(frames_of(self._trace, op))
        return next((each for each in frames if each.owner != Owner.FRAMEWORK or _is_pytorchs(each)), None)

    def is_pytorch(self, op: Any) -> bool:
        """An extension of the user's that calls the runtime itself is not."""
        caller = self._caller(op)
        is_native = caller is not None and (caller.kind, caller.owner) == (SiteKind.NATIVE, Owner.USER)
        return op["process"] in self._pytorch_processes and not is_native

    def is_vendors(self, op: Any) -> bool:
        """Whether a kernel is a library's or a compiler's, which the reader can use but not edit."""
        name, caller = name_of(self._trace, op["name"]).full, self._caller(op)
        if _VENDOR_KERNEL.match(name) or _PYTORCH_KERNEL.search(name):
            return True
        if caller is None:
            return self.is_pytorch(op)
        return caller.owner != Owner.USER

    def worded(self, remedy: Remedy | str, op: Any) -> str:
        if isinstance(remedy, Remedy):
            remedy = remedy.pytorch if self.is_pytorch(op) else remedy.native
        runtime = "" if op["process"] == NONE else self._trace.processes[op["process"]].runtime
        if runtime.startswith("CUDA") or name_of(self._trace, op["api"]).full.startswith("cu"):
            return re.sub(r"\bhip(?=[A-Z])", "cuda", remedy.replace("hipHostMalloc", "hipMallocHost"))
        return remedy
