"""Upper bounds that sampling left out, kept for the kernels that never get a better time."""

from __future__ import annotations

import numpy as np

from hiptrace.capture.decode.open_events import Kept
from hiptrace.trace.model import Events


class SpareBounds:
    def __init__(self) -> None:
        self._sampled_names: set[int] = set()
        self._least: dict[int, tuple[int, Kept, Events]] = {}

    def note_samples(self, work: Kept) -> None:
        self._sampled_names.update(np.unique(work.name).tolist())

    def offer(self, work: Kept, bounds: Events) -> None:
        durations_ns = (bounds.gpu_end_ns - bounds.gpu_start_ns).tolist()
        for place, (name, duration_ns) in enumerate(zip(work.name.tolist(), durations_ns, strict=True)):
            if name not in self._least or duration_ns < self._least[name][0]:
                chosen = np.array([place])
                self._least[name] = duration_ns, work.where(chosen), bounds[chosen]

    def needed(self) -> list[tuple[Kept, Events]]:
        """The least bound of each kernel that has no sample."""
        return [spare[1:] for name, spare in self._least.items() if name not in self._sampled_names]
