"""Reads source lines and code objects in a process of its own, so that parsing never holds up the ring."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hiptrace.capture.children import die_with_parent
from hiptrace.trace.catalog import Owner

_MAX_QUEUED_IMAGES = 64


class Symbolizer:
    """Answers come in order of asking, but source lines go first. One that never comes costs only itself."""

    def __init__(self) -> None:
        self._worker: subprocess.Popen[bytes] | None = None
        self._requests: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[tuple[int, Any] | None] = queue.SimpleQueue()
        self._waiting: dict[int, Callable[[Any], None]] = {}
        self._asked = 0

    def start(self) -> None:
        if self._worker:
            return
        # -P keeps the working folder, which may hold anything, off the import path.
        command = [sys.executable, "-P", "-m", __name__]
        pipe = subprocess.PIPE
        self._worker = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
        )
        for pump in (self._send, self._receive):
            threading.Thread(target=pump, args=[self._worker], daemon=True).start()

    def ask(self, method: str, *arguments: Any, then: Callable[[Any], None] = lambda answer: None) -> None:
        """Calls a method of symbols.kernels.KernelFinder, or "site" with a path, its owner and an address."""
        if method == "add_image" and self._requests.qsize() > _MAX_QUEUED_IMAGES:
            return
        self.start()
        self._asked += 1
        self._waiting[self._asked] = then
        self._requests.put((self._asked, method, arguments))

    def apply_answers(self, wait_s: float = 0, is_enough: Callable[[], bool] = lambda: False) -> None:
        deadline_s = time.monotonic() + wait_s
        while self._waiting and not is_enough():
            try:
                answer = self._answers.get(timeout=max(0, deadline_s - time.monotonic()))
            except queue.Empty:
                return
            if answer is None:
                self._answers.put(None)
                return
            then = self._waiting.pop(answer[0])
            if answer[1] is not None:
                then(answer[1])

    @property
    def is_behind(self) -> bool:
        return bool(self._waiting)

    def close(self) -> None:
        if self._worker:
            self._worker.kill()
            self._worker.wait()

    def _send(self, worker: subprocess.Popen[bytes]) -> None:
        assert worker.stdin
        while True:
            requests = [self._requests.get()]
            while not self._requests.empty():
                requests.append(self._requests.get())
            try:
                pickle.dump(requests, worker.stdin)
                worker.stdin.flush()
            except OSError:
                return

    def _receive(self, worker: subprocess.Popen[bytes]) -> None:
        assert worker.stdout
        try:
            while True:
                self._answers.put(pickle.load(worker.stdout))
        except (EOFError, OSError, pickle.UnpicklingError):
            self._answers.put(None)


def _serve() -> None:
    die_with_parent()

    from hiptrace.symbols import sites
    from hiptrace.symbols.kernels import KernelFinder

    def answer(number: int, value: Any) -> None:
        pickle.dump((number, value), sys.stdout.buffer)
        sys.stdout.buffer.flush()

    finder = KernelFinder()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        others = []
        places: dict[tuple[Path, Owner], dict[int, int]] = defaultdict(dict)
        for number, method, arguments in pickle.load(sys.stdin.buffer):
            if method == "site":
                places[arguments[:2]][number] = arguments[2]
            else:
                others.append((number, method, arguments))
        # The user's own lines matter most, if the recording ends first.
        for (path, owner), addresses in sorted(places.items(), key=lambda item: item[0][1]):
            found: Sequence[object] = [[]] * len(addresses)
            with contextlib.suppress(Exception):
                found = sites.resolve(path, list(addresses.values()), owner)
            for number, site in zip(addresses, found, strict=True):
                answer(number, site)
        for number, method, arguments in others:
            value = None
            with contextlib.suppress(
                Exception
            ):  # One unreadable file must not end the lookups in all others.
                value = getattr(finder, method)(*arguments)
            answer(number, value)


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    _serve()
