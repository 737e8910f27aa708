"""The virtual GPU is the measure of all other tests here, so it is checked without hiptrace."""

import signal
import time
from collections import Counter
from itertools import pairwise

import psutil

from tests import rig
from tests.recording.lab import on_all


@on_all
def test_a_kernel_lasts_a_microsecond_a_block_on_the_boot_clock(lab):
    began_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    lab.start("steps", "tick=3", "sync").finish()
    kernels = rig.read_kernels(lab.log)
    assert [(each.name, each.duration_ns) for each in kernels] == [
        ("tick", 5000),
        ("tick", 6000),
        ("tick", 7000),
    ]
    assert began_ns < kernels[0].start_ns < kernels[-1].end_ns < time.clock_gettime_ns(time.CLOCK_BOOTTIME)


@on_all
def test_its_name_says_that_times_are_modelled(lab):
    assert "modelled" in lab.start("demo").finish().output


@on_all
def test_copies_move_their_bytes_at_the_modelled_bandwidth(lab):
    assert lab.start("transfers", "copies").finish().output == "1048576 bytes came back\n"
    lab.forget_packets()
    lab.start("transfers", "uploads").finish()
    copies = [each.duration_ns for each in rig.read_packets(lab.log) if each.kind == "copy"]
    assert copies == [2000 + (16 << 20) // 25]


def test_the_log_is_whole_when_processes_share_it_and_are_killed(lab):
    programs = [lab.start("steps", "tick=5000", "sync", "raise=9") for _ in range(3)]
    for program in programs:
        program.finish(-signal.SIGKILL)
    assert Counter(each.pid for each in rig.read_kernels(lab.log)) == {each.pid: 5000 for each in programs}


@on_all
def test_its_memory_is_flat(lab):
    del lab.environment["VGPU_LOG"]
    program = lab.start("steps").ready()
    sizes = []
    for _ in range(4):
        program.step(*["flood=5000", "sync", "streams=20"] * 20)
        sizes.append(psutil.Process(program.pid).memory_info().rss)
    # A leak shows in every round. The heap takes a single step if the runtime's handler falls behind.
    assert sorted(after - before for before, after in pairwise(sizes))[1] < 2 << 20
