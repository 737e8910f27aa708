import dataclasses
import subprocess

import pytest

from hiptrace.analysis.stats.occupancy import occupancy
from hiptrace.symbols.inventory import take_inventory
from hiptrace.trace.catalog import Device, Resources
from tests import rig


def test_blocks_are_what_the_real_runtime_says():
    program = rig.HIP_6.sample("advice/occupancy")
    needs = {
        kernel.name: Resources(0, **dataclasses.asdict(kernel.info("gfx90a")))
        for bundle in take_inventory(program).bundles
        for entry in bundle.entries
        for kernel in entry.kernels
    }
    answers = subprocess.check_output([program], env=rig.HIP_6.environment(), text=True).splitlines()
    limiters = set()
    for name, threads, shared_bytes, blocks in map(str.split, answers):
        found = occupancy(needs[name], Device(0, 0, arch="gfx90a"), int(threads), int(shared_bytes))
        assert found.blocks_per_unit == int(blocks), (name, threads, shared_bytes)
        limiters.add(found.limiter)
    assert limiters == {"", "VGPRs", "SGPRs", "LDS", "block size"}


@pytest.mark.parametrize(
    ("arch", "needs", "threads", "share", "limiter"),
    [
        ("sm_90", {"vgprs": 32}, 256, 1, ""),
        ("sm_90", {"vgprs": 33}, 256, 0.75, "registers"),
        ("sm_90", {"vgprs": 16}, 32, 0.5, "block size"),
        ("sm_80", {"vgprs": 32, "lds_bytes": 41 * 1024}, 256, 0.375, "shared memory"),
        ("sm_86", {"vgprs": 32}, 1024, 2 / 3, "block size"),
        ("gfx1100", {"vgprs": 96, "wave_size": 32}, 256, 1, ""),
        ("gfx1100", {"vgprs": 96, "wave_size": 64}, 256, 0.5, "VGPRs"),
        ("gfx906", {"vgprs": 24}, 256, 1, ""),
        ("gfx908", {"vgprs": 32}, 256, 0.8, "VGPRs"),
        ("gfx900", {"vgprs": 24}, 128, 0.8, "block size"),
        ("gfx906", {"vgprs": 24, "sgprs": 99}, 256, 0.8, "SGPRs"),
        ("gfx90a", {"vgprs": 24, "sgprs": 99}, 256, 1, ""),
        ("gfx90a", {"vgprs": 24, "sgprs": 101}, 256, 7 / 8, "SGPRs"),
        ("gfx1010", {"vgprs": 64}, 256, 0.8, "VGPRs"),
        ("gfx1250", {"vgprs": 64, "lds_bytes": 80 * 1024}, 256, 0.5, "LDS"),
        ("sm_110", {"vgprs": 16}, 32, 0.5, "block size"),
        ("gfx942:sramecc+:xnack-", {"vgprs": 512}, 256, 0.125, "VGPRs"),
    ],
)
def test_other_architectures(arch, needs, threads, share, limiter):
    found = occupancy(Resources(0, arch, **needs), Device(0, 0, arch=arch), threads)
    assert (found.share, found.limiter) == (share, limiter)


@pytest.mark.parametrize(
    ("arch", "vgprs", "threads"), [("gfx9999", 8, 64), ("gfx90a", -1, 64), ("gfx90a", 8, 0)]
)
def test_nothing_is_guessed(arch, vgprs, threads):
    assert occupancy(Resources(0, arch, vgprs), Device(0, 0, arch=arch), threads) is None
