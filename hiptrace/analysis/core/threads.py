"""For which thread a call was made. PyTorch runs the backward pass on a thread of its own."""

from __future__ import annotations

import re

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.core.columns import Ints, Mask, gather, ops_of, split
from hiptrace.analysis.core.stacks import ops_under
from hiptrace.trace.catalog import NONE, SiteKind
from hiptrace.trace.model import Kind, Trace, is_gpu_work

_BACKWARD_OPERATOR = re.compile(r"autograd::engine::|torch::autograd::|\w+Backward\d*$")


def _main_threads(trace: Trace) -> dict[int, int]:
    """By process."""
    return {
        thread.process: index
        for index, thread in enumerate(trace.threads)
        if thread.process != NONE and thread.tid == trace.processes[thread.process].pid
    }


def _autograd_threads(trace: Trace) -> Mask:
    """With a last entry for NONE. Older releases of PyTorch do not name them."""
    is_autograd = np.array([*("pt_autograd" in thread.name for thread in trace.threads), False])
    if len(trace.threads) > len(trace.processes) and not is_autograd.any():
        kernels = trace.ops[ops_of(trace, Kind.KERNEL)]
        in_backward = ops_under(
            trace,
            kernels,
            lambda site: site.kind == SiteKind.OPERATOR and _BACKWARD_OPERATOR.match(site.function),
        )
        is_autograd[kernels["thread"][in_backward]] = True
    is_autograd[[NONE, *_main_threads(trace).values()]] = False
    return is_autograd


def calls_by_thread(trace: Trace, calls: Ints) -> dict[int, Ints | slice]:
    """Places among these calls. Autograd's count for its own thread, and for the caller of backward()."""
    own = gather(trace.ops["thread"], gather(trace.events.op, calls))
    served = served_threads(trace, calls)
    return split(own) | (split(served) if (served != own).any() else {})


def served_threads(trace: Trace, calls: Ints) -> NDArray[np.int32]:
    """Autograd serves the other thread that launched last among these calls, or else the main thread."""
    events = trace.events
    op = gather(events.op, calls)
    thread, is_autograd = gather(trace.ops["thread"], op), _autograd_threads(trace)
    main_threads = _main_threads(trace)
    for process, part in split(gather(trace.ops["process"], op)).items() if is_autograd.any() else ():
        places = np.arange(len(calls))[part]
        places = places[thread[places] != NONE]
        places = places[np.argsort(events.call_start_ns[calls[places]], kind="stable")]
        own = thread[places]
        is_lent, launches = is_autograd[own], is_gpu_work(trace.ops["kind"])[op[places]]
        latest = np.maximum.accumulate(np.where(launches & ~is_lent, np.arange(len(own)), NONE))
        served = np.where(latest == NONE, main_threads.get(process, own), own[latest])
        thread[places] = np.where(is_lent, served, own)
    return thread
