"""Traces of each released format must open, whole, in every later release. Never record these files again."""

from pathlib import Path

import numpy as np

import hiptrace
from hiptrace.analysis.stats.summary import summarise
from hiptrace.formats.discover.load import open_source
from hiptrace.trace.catalog import Site
from hiptrace.trace.reader import read_trace
from tests import rig


def test_a_version_1_trace_opens_whole():
    trace = read_trace(Path(__file__).with_name("version-1.hiptrace"))
    events = trace.events
    assert trace.notes == []
    assert np.bincount(trace.column("kind")).tolist() == [880, 61, 4, 40, 41, 80, 18, 1, 0, 164]
    assert (events.gpu_end_ns - events.gpu_start_ns).sum() == 74_509_857
    assert events.call_end_ns.max() == 490_323_870
    assert (events.parent >= 0).sum() == 321
    assert [len(table) for table in (trace.streams, trace.names, trace.resources)] == [4, 26, 7]
    assert trace.sites[0] == Site("demo", 16119, "device_floats", "demo.hip", 70)
    assert trace.modelled


def test_a_version_2_flight_recording_opens_with_its_totals():
    """Of four programs in a row, it keeps the events of the last."""
    path = Path(__file__).with_name("version-2.hiptrace")
    trace, summary = read_trace(path), summarise(open_source([path]))
    assert np.bincount(trace.column("kind")).tolist() == [880, 61, 4, 40, 41, 80, 35, 1, 0, 164, 0, 98]
    assert (trace.events.gpu_end_ns - trace.events.gpu_start_ns).sum() == 71_945_004
    assert (trace.events.parent >= 0).sum() == 482
    assert (summary.accounts.timed, summary.graphs.kernels) == (4765, 640)
    assert (summary.devices[0].busy_ns, summary.memory[0].allocations) == (150_266_193, 34)
    tick = summary.kernels[0]
    assert (tick.name, tick.total_ns, tick.median_ns, tick.p90_ns) == ("tick", 43_500_000, 14_500, 22_100)


def test_a_version_3_trace_opens_with_its_stacks_and_samples():
    recording = hiptrace.open(rig.SAMPLES / "pytorch" / "starved.hiptrace")
    operators = {row["name"]: row["launches"] for row in recording.stats("operator").to_pylist()}
    assert (operators["aten::addmm"], operators["aten::item"], operators["ReluBackward0"]) == (960, 960, 960)
    lines = {row["name"]: row["launches"] for row in recording.stats("line").to_pylist()}
    assert (lines["unknown line in ReluBackward0"], "unknown line" in lines) == (960, False)
    finding = recording.findings()[0]
    assert (finding.rule, finding.site) == ("host-work", "Slow.__getitem__ (starved.py:13)")
    assert finding.callers == "train (starved.py:18) < <module> (starved.py:32)"


def test_the_pytorch_sample_opens_whole():
    trace = read_trace(rig.SAMPLES / "pytorch" / "training.hiptrace")
    assert trace.notes == []
    assert (trace.column("kind") == 0).sum() == 4188
    assert trace.devices[0].name == "NVIDIA H200"
