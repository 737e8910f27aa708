"""What a dump says of a job that hangs in a collective: by its recordings, or else by its stacks."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from hiptrace.analysis.ranks.hang_text import account_of
from hiptrace.analysis.ranks.hangs import hangs_among
from hiptrace.analysis.ranks.standing import Standing
from hiptrace.capture.dump.grouping import groups_of
from hiptrace.capture.dump.model import Frame, HungCollective, Process, Thread

_LIBRARY_CALL = re.compile(r"p?(nccl[A-Z]\w*)")
_LIBRARY = re.compile(r"lib[nr]ccl.*")
_PYTORCH_FILE = "torch/distributed/distributed_c10d.py"
_WAITS_FOR_GPU = re.compile(r"Synchronize|Memcpy|Free|^lib")


class Split(NamedTuple):
    """Most ranks wait at one place, and the rest are elsewhere."""

    call: str
    waiting: list[Process]
    elsewhere: list[Process]


def hung_collectives(standings: Sequence[Standing]) -> list[HungCollective]:
    accounts = map(account_of, hangs_among(standings))
    return [HungCollective(title, subject.site, sentences) for title, sentences, subject in accounts]


def split_by_stacks(dumped: Sequence[Process]) -> Split | None:
    """A collective only queues work, so a rank that is stuck in one is mostly seen waiting for its GPU."""
    ranks = [
        each
        for each in dumped
        if each.rank is not None
        and each.threads
        and (each.uses_collectives or _collective_call(each.threads[0]))
    ]
    places = [each for each in groups_of(ranks) if each.is_main and _waiting_call(each.thread)]
    if not places:
        return None
    waiting = places[-1].processes
    # A rank's launcher or its workers may have the same rank in their environment.
    waiting_ranks = {each.rank for each in waiting}
    elsewhere = [each for each in ranks if each.rank not in waiting_ranks]
    is_split = 0 < len({each.rank for each in elsewhere}) <= len(waiting_ranks)
    return Split(_waiting_call(places[-1].thread), waiting, elsewhere) if is_split else None


def _waiting_call(thread: Thread) -> str:
    return _collective_call(thread) or (
        thread.runtime_call if _WAITS_FOR_GPU.search(thread.runtime_call) else ""
    )


def _collective_call(thread: Thread) -> str:
    """The outermost, which is the one that the program called."""
    return next(filter(None, map(_collective_in, reversed(thread.frames))), "")


def _collective_in(frame: Frame) -> str:
    if frame.is_python:
        return f"torch.distributed.{frame.function}" if frame.file == _PYTORCH_FILE else ""
    if named := _LIBRARY_CALL.fullmatch(frame.function):
        return named[1]
    return frame.binary if _LIBRARY.fullmatch(frame.binary) else ""
