"""A process may write anything into its ring. The trace must still open."""

import ctypes
import fcntl
import mmap
import os
import time

import numpy as np
import pytest

from hiptrace.analysis.stats.summary import summarise
from hiptrace.capture.decode.trace_builder import TraceBuilder
from hiptrace.capture.inject import memory_files
from hiptrace.capture.inject.mailbox import MAGIC
from hiptrace.capture.options import Options
from hiptrace.capture.output_file import OutputFile
from hiptrace.capture.ring import layout
from hiptrace.capture.traced_process import TracedProcess
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.reader import read_trace


class NoLookups:
    def ask(self, *arguments, then=None):
        pass


def new_ring(seals=memory_files.F_SEAL_SHRINK):
    fd = ctypes.CDLL(None).memfd_create(b"test-ring", memory_files.MFD_ALLOW_SEALING)
    os.ftruncate(fd, layout.RING_BYTES)
    fcntl.fcntl(fd, memory_files.F_ADD_SEALS, seals)
    memory = mmap.mmap(fd, layout.RING_BYTES)
    np.ndarray((), layout.HEADER, memory)["magic"] = MAGIC
    return fd, memory


def record(tmp_path, scribble):
    fd, memory = new_ring()
    builder = TraceBuilder(OutputFile.create(tmp_path / "trace", force=False))
    traced = TracedProcess(os.getpid(), fd, False, builder, NoLookups(), Options())
    traced.arm()
    records = np.ndarray(layout.SLOTS, layout.RECORD, memory, layout.RECORDS_OFFSET)
    scribble(np.ndarray((), layout.HEADER, memory), records)
    traced.drain()
    traced.finish()
    builder.finish()
    builder.writer.close()
    return read_trace(tmp_path / "trace")


@pytest.mark.parametrize("seed", range(12))
def test_random_records(tmp_path, seed):
    def scribble(header, records):
        random, count = np.random.default_rng(seed), 3000
        # Mostly zeros and small numbers, so that ids and tickets meet; sometimes anything.
        raw = random.integers(0, 256 if seed % 3 == 0 else 12, (count, 80), np.uint8)
        raw *= random.random((count, 80)) < (0.9, 0.1, 0.3)[seed % 3]
        raw[:, 8] = random.integers(0, 18, count)
        records.view("V80")[:count] = raw.view("V80")[:, 0]
        records["stamp"][:count], records["epoch"][:count] = np.arange(count) + 1, 1
        records["type"][:count] = random.integers(0, 6, count)
        header["head"] = count
        for name in ("dropped_launches", "adjusted_times", "first_drop_ns", "last_drop_ns"):
            header[name] = random.integers(2**63)

    began_ns = time.monotonic_ns()
    trace = record(tmp_path, scribble)
    assert len(trace.events) > 300
    assert not [note for note in trace.notes if "damaged" in note.text]
    assert trace.events.call_end_ns.max() <= time.monotonic_ns() - began_ns + 10**9
    assert summarise(trace).accounts.launched > 0


def test_an_impossible_head_ends_the_recording_with_a_note(tmp_path):
    def scribble(header, records):
        header["head"] = 2**63

    assert "overwrote hiptrace's memory" in record(tmp_path, scribble).notes[0].text


def test_a_ring_that_could_shrink_is_refused(tmp_path):
    builder = TraceBuilder(OutputFile.create(tmp_path / "trace", force=False))
    with pytest.raises(HiptraceError, match="another release"):
        TracedProcess(os.getpid(), new_ring(seals=0)[0], False, builder, NoLookups(), Options())
