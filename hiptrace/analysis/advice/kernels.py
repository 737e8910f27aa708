"""Rules for single kernels. A trace cannot show how much faster a kernel could be, so most give limits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hiptrace.analysis.advice.facts import Facts, Finding, largest
from hiptrace.analysis.advice.readers import Remedy
from hiptrace.analysis.core.columns import SHAPE_COLUMNS, Floats, Ints, distinct, gather, ops_of, sum_by
from hiptrace.analysis.core.distribution import distributions
from hiptrace.analysis.core.naming import shape_label
from hiptrace.analysis.core.units import count, duration, percent, size
from hiptrace.analysis.stats.occupancy import Occupancy, occupancy_of_op
from hiptrace.trace.catalog import NONE, Resources
from hiptrace.trace.model import Kind, Status

_LOW_OCCUPANCY = 0.25
_WORTH_SPREADING_NS = 20_000
_OUTLIER_FACTOR = 5
_OUTLIER_EXCESS_NS = 50_000
_OUTLIER_SHARE = 0.05
_FEWEST_FOR_A_MEDIAN = 20
_USUAL_SHAPE_SHARE = 0.9
_EASING = {
    "VGPRs": "Keep fewer values live, split the kernel, or cap its registers with __launch_bounds__.",
    "LDS": "Use less shared memory in each block, or give each block more threads.",
    "SGPRs": "Pass fewer arguments and keep fewer uniform values live.",
    "block size": "Use blocks of 128 to 256 threads.",
}
# A kernel of the user's that Python launches.
_TRITON_EASING = "Give each program a smaller tile or fewer num_stages, and let triton.autotune choose."
_EASING |= {"registers": _EASING["VGPRs"], "shared memory": _EASING["LDS"]}


def _own_kernel_ops(facts: Facts) -> Ints:
    ops = ops_of(facts.trace, Kind.KERNEL) & (facts.trace.ops["device"] != NONE) & ~facts.op_is_collective
    return np.flatnonzero(ops & (facts.op_timed_ns > 0))


def _blocks(ops: Any) -> Floats:
    blocks: Floats = ops["grid_x"].astype(float) * ops["grid_y"] * ops["grid_z"]
    return blocks


def _resources(facts: Facts) -> dict[int, Resources]:
    """By op, for the kernels whose resources are known."""
    ops = _own_kernel_ops(facts)
    pairs = zip(ops.tolist(), facts.trace.resources_of(facts.trace.ops[ops]), strict=True)
    return {op: row for op, row in pairs if row}


def _by_kernel(facts: Facts, ops: Ints, stake_ns: NDArray[Any]) -> Iterator[tuple[int, Ints, float]]:
    """For the kernels with most at stake: their worst op, the positions of all these ops, and the stake."""
    stake_ns = stake_ns * facts.op_weight[ops]
    for own in largest(facts.trace.ops["name"][ops] + 1, stake_ns):
        position = np.flatnonzero(facts.where(np.isin(np.arange(len(facts.trace.ops)), ops[own])))
        worst = int(ops[own[stake_ns[own].argmax()]])
        yield worst, position, stake_ns[own].sum() * facts.path_share(position)


def _editable(facts: Facts, ops: Iterable[int]) -> Ints:
    return np.array([op for op in ops if not facts.readers.is_vendors(facts.trace.ops[op])], np.int64)


def _first_of(facts: Facts, op: int, position: Ints) -> int:
    return int(position[(facts.work.op[position] == op).argmax()])


def spills(facts: Facts) -> Iterator[Finding]:
    # Where the compiler's count is unknown, as on NVIDIA, scratch memory is the sign.
    spilling = {
        op: row
        for op, row in _resources(facts).items()
        if row.vgpr_spills > 0 or (row.vgpr_spills == NONE and row.scratch_bytes > 0)
    }
    ops = _editable(facts, spilling)
    for op, position, stake_ns in _by_kernel(facts, ops, facts.op_timed_ns[ops]):
        row = spilling[op]
        what = f"spills {count(row.vgpr_spills, 'VGPR')} to" if row.vgpr_spills > 0 else "keeps values in"
        yield facts.finding(
            "spills",
            position,
            stake_ns,
            title=f"{facts.text(row.name)} {what} scratch memory",
            evidence=f"Each thread has {count(row.vgprs, 'register')} and {size(row.scratch_bytes)} of "
            "scratch. The limit is the kernel's whole time.",
            remedy=Remedy(
                "Declare the real block size with __launch_bounds__ so that the compiler may use more "
                "registers, unroll less, or split the kernel.",
                _TRITON_EASING,
            ),
            example=_first_of(facts, op, position),
            upper_bound=True,
        )


def low_occupancy(facts: Facts) -> Iterator[Finding]:
    trace = facts.trace
    low: dict[int, Occupancy] = {}
    resources = _resources(facts)
    ops = np.array(list(resources), np.int64)
    firsts, launch = distinct(*(trace.ops[column][ops] for column in ("name", "device", *SHAPE_COLUMNS[3:])))
    results = [
        occupancy_of_op(resources[op], trace.devices[trace.ops["device"][op]], trace.ops[op])
        for op in ops[firsts].tolist()
    ]
    columns = (
        ops.tolist(),
        launch.tolist(),
        trace.ops["device"][ops].tolist(),
        _blocks(trace.ops[ops]).tolist(),
    )
    for op, each, device, blocks in zip(*columns, strict=True):
        found, units = results[each], trace.devices[device].compute_units
        # A grid that is resident all at once would gain nothing from more room.
        if found and 0 < found.share <= _LOW_OCCUPANCY and blocks > found.blocks_per_unit * units:
            low[op] = found
    ops = _editable(facts, low)
    unused = np.array([1 - low[op].share for op in ops.tolist()])
    for op, position, stake_ns in _by_kernel(facts, ops, facts.op_timed_ns[ops] * unused):
        worst = low[op]
        yield facts.finding(
            "low-occupancy",
            position,
            stake_ns,
            title=f"{facts.text(trace.ops['name'][op])} reaches {percent(worst.share)} occupancy",
            evidence=f"At {shape_label(trace.ops[op])} a compute unit holds {worst.waves_per_unit} of its "
            f"{worst.max_waves_per_unit} waves, limited by {worst.limiter}. More help only if the kernel "
            "stalls on memory.",
            remedy=Remedy(_EASING[worst.limiter], _TRITON_EASING),
            example=_first_of(facts, op, position),
            upper_bound=True,
        )


def small_grids(facts: Facts) -> Iterator[Finding]:
    trace = facts.trace
    units = np.array([*(device.compute_units for device in trace.devices), 0])[trace.ops["device"]]
    used = _blocks(trace.ops) / np.maximum(units, 1)
    is_small = (used > 0) & (used <= 0.5)
    is_small &= facts.op_timed_ns >= _WORTH_SPREADING_NS * facts.op_counts[:, Status.TIMED]
    ops = np.intersect1d(np.flatnonzero(is_small), _own_kernel_ops(facts))
    position = np.flatnonzero(facts.where(is_small))
    alone_ns = sum_by(facts.work.op[position], facts.alone_ns(position), len(trace.ops))
    for op, position, stake_ns in _by_kernel(facts, ops, (alone_ns * (1 - used))[ops]):
        yield facts.finding(
            "small-grids",
            position,
            stake_ns,
            title=f"{facts.text(trace.ops['name'][op])} has too few blocks to fill the GPU",
            evidence=f"At {shape_label(trace.ops[op])} it uses at most {round(used[op] * units[op])} of "
            f"{units[op]} compute units, and ran for {duration(alone_ns[op])} with nothing beside it.",
            remedy=Remedy(
                "Give the library larger or batched problems, or run several on streams of their own."
                if facts.readers.is_vendors(trace.ops[op])
                else "Split the work into more blocks, batch several problems into one launch, or run them "
                "on several streams.",
                "Give the operator more at once: a larger batch, or one call in place of a loop, as "
                "torch.bmm is. "
                'torch.compile(mode="max-autotune") may find a kernel that fits this size.',
            ),
            example=_first_of(facts, op, position),
            upper_bound=True,
        )


def outliers(facts: Facts) -> Iterator[Finding]:
    ops = facts.trace.ops
    firsts, shape_of_op = distinct(*(ops[column] for column in ("name", "device", *SHAPE_COLUMNS)))
    spread = distributions(
        gather(shape_of_op.astype(np.int32), facts.work.op), facts.duration_ns, len(firsts)
    )

    # A rare shape of a kernel that nearly always has another is judged against that other.
    kernels, kernel = distinct(ops["name"][firsts], ops["device"][firsts])
    usual_of_kernel = np.zeros(len(kernels), np.int64)
    usual = np.flatnonzero(spread.count >= _USUAL_SHAPE_SHARE * np.bincount(kernel, spread.count)[kernel])
    usual_of_kernel[kernel[usual]] = usual + 1
    is_rare = (spread.count < _FEWEST_FOR_A_MEDIAN) & (usual_of_kernel[kernel] > 0)
    baseline = np.where(is_rare, usual_of_kernel[kernel] - 1, np.arange(len(firsts)))[shape_of_op]

    median_ns, peers = spread.percentile(50)[baseline], spread.count[baseline]
    limit_ns = np.maximum(median_ns * _OUTLIER_FACTOR, median_ns + _OUTLIER_EXCESS_NS)
    is_judged = ops_of(facts.trace, Kind.KERNEL) & ~facts.op_is_collective & (peers >= _FEWEST_FOR_A_MEDIAN)
    position = np.flatnonzero(facts.where(is_judged) & (facts.duration_ns > gather(limit_ns, facts.work.op)))
    op = facts.work.op[position]
    is_seldom = np.bincount(baseline[op])[baseline[op]] <= _OUTLIER_SHARE * peers[op]
    position, op = position[is_seldom], op[is_seldom]
    excess_ns = facts.duration_ns[position] - median_ns[op]
    for own in largest(ops["name"][op] + 1, excess_ns):
        worst = own[excess_ns[own].argmax()]
        worst_op = int(op[worst])
        usual_op = int(firsts[baseline[worst_op]])
        shape, usual_shape = shape_label(ops[worst_op]), shape_label(ops[usual_op])
        other_shape = "" if shape == usual_shape else f" at {shape}"
        yield facts.finding(
            "outliers",
            position[own],
            int(excess_ns[own].sum()) * facts.path_share(position[own]),
            title=f"Some launches of {facts.text(ops['name'][worst_op])} are far slower than the rest",
            evidence=f"{count(len(own), 'launch', 'launches')} took over {_OUTLIER_FACTOR} times the median "
            f"of {duration(median_ns[worst_op])} at {usual_shape}. The slowest took "
            f"{duration(facts.duration_ns[position[worst]])}{other_shape}.",
            remedy="Look at what those launches were given and what ran beside them: more data, page "
            "migration, another process or throttling.",
            example=int(position[worst]),
        )
