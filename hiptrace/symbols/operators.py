"""PyTorch's operators, from the symbols of the functions through which it calls them."""

from __future__ import annotations

import re
from functools import cached_property

from hiptrace.symbols.image import ElfImage

# at::_ops::NAME::call, and torch::autograd::generated::NAME::apply
_FORWARD = re.compile(r"_ZN2at4_ops\d+(\w+?)(?:4call|10redispatch)E")
_BACKWARD = re.compile(
    r"_ZN5torch8autograd(?:9generated\d+(\w+?)|\d+(AccumulateGrad|CopySlices|CopyBackwards))5applyE"
)


class Operators:
    def __init__(self, image: ElfImage) -> None:
        self._image = image

    def name_of(self, symbol: str) -> str:
        """As torch.profiler names it. Empty for any other function."""
        if found := _BACKWARD.match(symbol):
            return found[1] or f"torch::autograd::{found[2]}"
        if not (found := _FORWARD.match(symbol)):
            return ""
        # The symbol joins the name and its overload by an underscore, as in add__Tensor for add_.Tensor.
        both = found[1]
        candidates = (both[:end] for end in range(len(both), 0, -1) if both[end : end + 1] in ("", "_"))
        return f"aten::{next((name for name in candidates if name.encode() in self._names), both)}"

    @cached_property
    def _names(self) -> set[bytes]:
        constants = self._image.sections.get(".rodata")
        return set(re.findall(rb"aten::(\w+)\0", constants.data)) if constants else set()
