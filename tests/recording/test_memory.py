"""Memory in use, where an allocation does not end with a plain free."""

from hiptrace.analysis.stats.memory import memory_tracks
from hiptrace.trace.catalog import NONE
from tests.recording.lab import on_all, on_exact

MIB = 1 << 20


def mib_in_use(recording):
    """Each step of it, by GPU ordinal, with None for pinned host memory."""
    trace = recording.trace
    return {
        None if gpu == NONE else trace.devices[gpu].ordinal: (track.bytes_in_use // MIB).tolist()
        for gpu, track in memory_tracks(trace).items()
    }


@on_exact
def test_mapped_memory_is_in_use_until_it_is_unmapped(lab):
    assert mib_in_use(lab.record("memory", "map=3", "unmap=2", "map")) == {0: [64, 128, 192, 128, 64, 128]}


@on_exact
def test_a_retained_handle_keeps_its_memory(lab):
    assert mib_in_use(lab.record("memory", "map", "retain", "unmap")) == {0: [64]}


@on_exact
def test_memory_counts_for_the_gpu_that_it_is_on(lab):
    lab.configure(VGPU_COUNT=3)
    assert mib_in_use(lab.record("memory", "create_on=2", "pool_of=1")) == {2: [64], 1: [8]}


@on_all
def test_a_reset_frees_what_its_gpu_held(lab):
    lab.configure(VGPU_COUNT=2)
    recording = lab.record("memory", "device=1", "allocate=5", "device=0", *["allocate=64", "reset"] * 3)
    assert mib_in_use(recording) == {1: [5], 0: [64, 0] * 3, None: [1, 2, 1, 2, 1, 2, 1]}


@on_exact
def test_registered_memory_is_pinned(lab):
    assert mib_in_use(lab.record("memory", "register=3")) == {None: [3, 0]}
