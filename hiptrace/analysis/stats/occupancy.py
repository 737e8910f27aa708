"""Theoretical occupancy: how many of a compute unit's wave slots a launch can fill, and what limits it."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

from hiptrace.trace.catalog import NONE, Device, Resources

_SIMDS = 4
_KIB = 1024


@dataclass(frozen=True)
class Occupancy:
    blocks_per_unit: int
    waves_per_unit: int
    max_waves_per_unit: int
    limiter: str
    """Such as "VGPRs", "LDS" or "block size". Empty when every slot is filled."""

    @property
    def share(self) -> float:
        return self.waves_per_unit / self.max_waves_per_unit


@dataclass(frozen=True)
class _Unit:
    """What a device counts as one compute unit: a CU, a pair of them on RDNA, or an SM. Each has 4 SIMDs."""

    wave_size: int
    waves_per_simd: int
    vgprs: int
    vgpr_granule: int
    lds_bytes: int
    sgprs: int = 0
    lds_granule: int = 1
    lds_reserved: int = 0
    blocks: int = 0
    barriers: int = 0
    """Each block of more than one wave takes one."""


def _sm(warps: int, blocks: int, shared_kib: int, granule: int = 128, reserved: int = _KIB) -> _Unit:
    return _Unit(32, warps // _SIMDS, 512, 8, shared_kib * _KIB, 0, granule, reserved, blocks)


_UNITS = {
    r"gfx950": _Unit(64, 8, 512, 8, 160 * _KIB, sgprs=800),
    r"gfx90a|gfx94\d": _Unit(64, 8, 512, 8, 64 * _KIB, sgprs=800),
    r"gfx90\w": _Unit(64, 10, 256, 4, 64 * _KIB, sgprs=800, barriers=16),
    r"gfx101\d": _Unit(32, 20, 1024, 8, 128 * _KIB, barriers=32),
    r"gfx1250": _Unit(32, 16, 1024, 16, 320 * _KIB),
    r"gfx110[01]|gfx1151|gfx120[01]": _Unit(32, 16, 1536, 24, 128 * _KIB),
    r"gfx103\d|gfx11\d\d": _Unit(32, 16, 1024, 16, 128 * _KIB),
    r"sm_7[02]": _sm(64, 32, 96, granule=256, reserved=0),
    r"sm_75": _sm(32, 16, 64, granule=256, reserved=0),
    r"sm_80": _sm(64, 32, 164),
    r"sm_86": _sm(48, 16, 100),
    r"sm_87": _sm(48, 16, 164),
    r"sm_89|sm_12[01]": _sm(48, 24, 100),
    r"sm_110": _sm(48, 24, 228),
    r"sm_90|sm_10[03]": _sm(64, 32, 228),
}


def _round_up(value: int, granule: int) -> int:
    return -(-value // granule) * granule


def occupancy(
    resources: Resources, device: Device, block_threads: int, shared_bytes: int = 0
) -> Occupancy | None:
    """None if the architecture, the kernel's registers or the block size is unknown."""
    arch = device.arch.partition(":")[0]
    unit = next((unit for pattern, unit in _UNITS.items() if re.fullmatch(pattern, arch)), None)
    if unit is None or resources.vgprs == NONE or block_threads <= 0:
        return None
    if resources.wave_size == 2 * unit.wave_size:
        unit = replace(unit, wave_size=64, vgprs=unit.vgprs // 2, vgpr_granule=unit.vgpr_granule // 2)
    registers, lds = ("registers", "shared memory") if arch.startswith("sm_") else ("VGPRs", "LDS")
    block_waves, slots = -(-block_threads // unit.wave_size), _SIMDS * unit.waves_per_simd
    lds_bytes = _round_up(max(resources.lds_bytes, 0) + shared_bytes + unit.lds_reserved, unit.lds_granule)

    # In a tie the first is named, because easing a later one alone would not help.
    most_blocks = unit.blocks or (unit.barriers if block_waves > 1 else 0) or slots
    blocks = {"block size": min(slots // block_waves, most_blocks)}
    if resources.vgprs:
        blocks[registers] = (
            _SIMDS * (unit.vgprs // _round_up(resources.vgprs, unit.vgpr_granule)) // block_waves
        )
    if unit.sgprs and resources.sgprs > 0:
        blocks["SGPRs"] = _SIMDS * (unit.sgprs // resources.sgprs) // block_waves
    if lds_bytes:
        blocks[lds] = unit.lds_bytes // lds_bytes
    limiter = min(blocks, key=blocks.__getitem__)
    waves = blocks[limiter] * block_waves
    return Occupancy(blocks[limiter], waves, slots, "" if waves == slots else limiter)


def occupancy_of_op(resources: Resources, device: Device, op: Any) -> Occupancy | None:
    """The occupancy at the launch shape of a row of Trace.ops."""
    block_threads = int(op["block_x"]) * int(op["block_y"]) * int(op["block_z"])
    return occupancy(resources, device, block_threads, int(op["shared_bytes"]))
