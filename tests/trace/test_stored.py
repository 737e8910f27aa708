"""Traces of format version 1 must open, whole, in every later release. Never record these files again."""

from pathlib import Path

import numpy as np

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


def test_the_pytorch_sample_opens_whole():
    trace = read_trace(rig.SAMPLES / "pytorch" / "training.hiptrace")
    assert trace.notes == []
    assert (trace.column("kind") == 0).sum() == 4188
    assert trace.devices[0].name == "NVIDIA H200"
