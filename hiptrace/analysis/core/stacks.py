"""What the stacks of a trace say to a reader: which frames to show, and what to call them."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Ints, Mask
from hiptrace.trace.catalog import NONE, Catalog, Owner, Site, SiteKind, Stack

_MOST_CALLERS = 3
# Every call of every layer goes through these.
_MODULE_CALL = re.compile(r"(Module\.)?_(wrapped_)?call_impl")


def stack_of(catalog: Catalog, op: Any) -> Stack:
    """With no stack recorded, the op's direct caller is all of it."""
    if op["stack"] != NONE:
        return catalog.stacks[int(op["stack"])]
    return Stack.of([] if op["site"] == NONE else [op["site"]], int(op["site"]))


def frames_of(catalog: Catalog, op: Any) -> list[Site]:
    """The outermost first."""
    return [catalog.sites[index] for index in stack_of(catalog, op).frames]


def frame_pairs(catalog: Catalog, ops: NDArray[np.void]) -> tuple[Ints, Ints]:
    """For each frame of each op, from the outermost: the op's place among these, and the frame's site."""
    packed = [stack_of(catalog, op).packed_frames for op in ops[["site", "stack"]]]
    counts = np.array([len(each) // 4 for each in packed], np.int64)
    return np.repeat(np.arange(len(ops)), counts), np.frombuffer(b"".join(packed), "<i4").astype(np.int64)


def ops_under(catalog: Catalog, ops: NDArray[np.void], is_chosen: Callable[[Site], object]) -> Mask:
    """Which ops have a chosen frame."""
    chosen = np.array([*(bool(is_chosen(site)) for site in catalog.sites), False])
    has_one = [chosen[np.frombuffer(each.packed_frames, "<i4")].any() for each in catalog.stacks]
    is_under: Mask = np.array([*has_one, False])[ops["stack"]]
    is_under |= (ops["stack"] == NONE) & chosen[ops["site"]]
    return is_under


def is_plumbing(site: Site) -> bool:
    """Whether it is the same in every program, and so tells a reader nothing."""
    if site.kind == SiteKind.NATIVE:
        return site.owner == Owner.FRAMEWORK or (site.owner == Owner.PACKAGE and not site.function)
    return site.owner == Owner.FRAMEWORK and bool(_MODULE_CALL.fullmatch(site.function))


def operator_in(catalog: Catalog, stack: Stack) -> Site | None:
    """The innermost."""
    frames = map(catalog.sites.__getitem__, reversed(stack.frames))
    return next((each for each in frames if each.kind == SiteKind.OPERATOR), None)


def line_of(catalog: Catalog, op: Any) -> str:
    """The user's own line, or empty."""
    site = stack_of(catalog, op).site
    return "" if site == NONE else str(catalog.sites[site])


def _around_line(catalog: Catalog, op: Any) -> tuple[list[Site], list[Site]]:
    """The frames outside the user's own line, and those inside it."""
    stack, frames = stack_of(catalog, op), frames_of(catalog, op)
    place = max((place for place, index in enumerate(stack.frames) if index == stack.site), default=0)
    return frames[:place], frames[place + 1 :]


def callers_of(catalog: Catalog, op: Any) -> str:
    """The nearest of the user's frames that led to the user's own line."""
    # Beyond a remark lie other callers, such as those of a graph's replay.
    outer = takewhile(lambda each: each.kind != SiteKind.REMARK, reversed(_around_line(catalog, op)[0]))
    own = [str(each) for each in outer if each.owner == Owner.USER]
    return " < ".join(own[:_MOST_CALLERS] + (["..."] if own[_MOST_CALLERS:] else []))


def activity_of(catalog: Catalog, op: Any) -> str:
    """Of a sample: the user's own line, what that had called, and what the thread was held up by."""
    inner = [each for each in _around_line(catalog, op)[1] if not is_plumbing(each)]
    told = [each for place, each in enumerate(inner) if not place or each.kind == SiteKind.REMARK]
    return " > ".join([line_of(catalog, op) or "unknown site", *(each.function for each in told)])
