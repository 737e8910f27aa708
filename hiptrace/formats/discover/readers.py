"""Gives each run's files to the reader for their format. Several large ones are read side by side.

Parsing holds the interpreter, so that takes processes. They run this module, since those of multiprocessing
would run the user's script again.
"""

from __future__ import annotations

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

from hiptrace.formats.core.detect import Format, Input, explained
from hiptrace.formats.core.progress import part_of
from hiptrace.formats.discover.repeats import Part
from hiptrace.trace.model import Progress, no_progress
from hiptrace.trace.reader import read_trace

_MOST_WORKERS = 8
_WORTH_A_WORKER_BYTES = 32 << 20
_USUAL_PACKING = 15
_POLL_S = 0.1


def read_runs(groups: list[list[Input]], progress: Progress) -> list[Part]:
    sizes = [sum(each.path.stat().st_size for each in group) for group in groups]
    large = [
        index
        for index, ((first, *_), size) in enumerate(zip(groups, sizes, strict=True))
        if first.format != Format.NATIVE
        and size * (_USUAL_PACKING if first.is_gzipped else 1) > _WORTH_A_WORKER_BYTES
    ]
    workers = min(len(os.sched_getaffinity(0)), len(large), _MOST_WORKERS)
    parts, done, total = [], 0, sum(sizes)
    pool = ThreadPoolExecutor(max(workers, 1))
    try:
        futures = {index: pool.submit(_read_in_worker, groups[index]) for index in large if workers > 1}
        for index, (group, size) in enumerate(zip(groups, sizes, strict=True)):
            part, share = None, part_of(progress, done / total, size / total)
            if index in futures:
                while not wait([futures[index]], _POLL_S).done:
                    share(0)
                part = futures[index].result()
            # What a worker failed at is done again here, where its error reaches the user.
            parts.append(part or _read_run(group, share))
            done += size
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return parts


def _read_in_worker(group: list[Input]) -> Part | None:
    try:
        command = [sys.executable, "-P", "-m", __name__]
        output = subprocess.run(command, input=pickle.dumps(group), capture_output=True, check=True).stdout
        part: Part = pickle.loads(output)
    except (OSError, subprocess.CalledProcessError, pickle.UnpicklingError):
        return None
    return part


def _read_run(group: list[Input], progress: Progress) -> Part:
    with explained(group[0].path), _without_collector():
        return _read(group, progress)


@contextmanager
def _without_collector() -> Iterator[None]:
    """A parser makes millions of objects and next to no cycles, so looking for those only slows it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read(group: list[Input], progress: Progress) -> Part:
    # Each parser is imported only for its format, so that a trace of our own opens at once.
    source = group[0]
    match source.format:
        case Format.NATIVE:
            with source.unpacked() as path:
                return Part(source, read_trace(path, progress))
        case Format.OWN_JSON:
            from hiptrace.formats.chrome.own_json import read_own_json

            reading = read_own_json(source, progress)
        case Format.CHROME_JSON:
            from hiptrace.formats.chrome.read import read_chrome

            reading = read_chrome(source, progress)
        case Format.ROCPROF_JSON:
            from hiptrace.formats.rocprof.read_json import read_rocprof_json

            reading = read_rocprof_json(source, progress)
        case Format.ROCPROF_CSV:
            from hiptrace.formats.rocprof.read_csv import read_rocprof_csv

            reading = read_rocprof_csv(group, progress)
        case Format.DATABASE:
            from hiptrace.formats.discover.databases import read_database

            reading = read_database(source, progress)
    return Part(source, reading.trace, reading.uptime_ns)


if __name__ == "__main__":
    pickle.dump(_read_run(pickle.load(sys.stdin.buffer), no_progress), sys.stdout.buffer)
