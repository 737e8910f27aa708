"""Each rule on a real program with its fault, and on the mended twin."""

import pytest

import hiptrace
from benchmarks.advice import SAMPLED_RULES
from tests import rig

# On a loaded machine the host outruns the virtual GPU only if the kernels are long, and the reverse.
NS_PER_GROUP = {"tiny-kernels": 50, "null-stream": 4000, "wait-per-step": 2000}
# Where the saving is in the GPU's modelled time, whatever the host does.
SAVINGS = {
    "outliers": lambda before, after: before.kernel_ns - after.kernel_ns,
    "straggler": lambda before, after: before.kernel_ns - after.kernel_ns,
    "null-stream": lambda before, after: (before.span_ns - before.idle_ns) - (after.span_ns - after.idle_ns),
}


@pytest.mark.parametrize("rule", SAMPLED_RULES)
def test_a_rule_finds_its_fault_and_is_silent_once_it_is_mended(rule, tmp_path):
    paths = tmp_path / "faulty.hiptrace", tmp_path / "mended.hiptrace"
    for path, arguments in zip(paths, ([], ["mended"]), strict=True):
        rig.record(rig.HIP_6, path, f"advice/{rule}", *arguments, ns_per_group=NS_PER_GROUP.get(rule, 1000))
    faulty, mended = map(hiptrace.open, paths)
    finding = next(each for each in faulty.findings() if each.rule == rule)
    assert f"{rule}.hip:" in finding.site
    assert rule not in [each.rule for each in mended.findings()]
    if rule in SAVINGS:
        comparison = faulty.compare(mended)
        assert finding.stake_ns == pytest.approx(SAVINGS[rule](comparison.before, comparison.after), rel=0.2)
