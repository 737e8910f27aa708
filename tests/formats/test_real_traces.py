"""Traces that others recorded on AMD GPUs. They are not part of the project."""

from pathlib import Path

import pytest

from hiptrace.formats.discover.load import load
from hiptrace.formats.export.files import export
from hiptrace.trace.catalog import NONE
from hiptrace.trace.model import Kind
from tests.formats.made import assert_slices_nest, kinds

FOLDER = Path(__file__).parents[3] / "shared" / "traces"
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="the outside traces are not on this machine")
COUNTS = {
    "kineto_mi250_minitoy.json.gz": {"kernel": 14, "names": 12, "copy": 2, "calls": 21},
    "kineto_mi210_gpu_only.json.gz": {"kernel": 562, "names": 45, "calls": 631},
    "kineto_mi300x_resnet_rank0.json.gz": {
        "kernel": 2995,
        "names": 55,
        "no launch": 757,
        "streams": 2,
        "copy": 550,
        "fill": 108,
        "calls": 3100,
        "collective": 12,
    },
    "kineto_vllm_graph_decode.json.gz": {
        "kernel": 425,
        "in graphs": 421,
        "replay": 1,
        "copy": 9,
        "calls": 20,
    },
    "rocprofv3_mi350x_results.json.gz": {
        "kernel": 37_549,
        "copy": 3153,
        "fill": 3213,
        "names": 78,
        "streams": 567,
        "calls": 0,
    },
    "rocprofv3_kernel_trace.csv": {"kernel": 9, "names": 4, "streams": 4},
    "rpd_graphs.rpd.gz": {
        "kernel": 8948,
        "in graphs": 7720,
        "replay": 20,
        "copy": 1176,
        "range": 11_884,
        "calls": 2852,
    },
}


def counts(trace):
    is_kernel = trace.column("kind") == Kind.KERNEL
    return dict(kinds(trace)) | {
        "names": len(set(trace.column("name")[is_kernel])),
        "calls": sum((trace.column("api") != NONE) & (trace.column("kind") != Kind.COLLECTIVE)),
        "streams": len(trace.streams),
        "no launch": sum(trace.column("thread")[is_kernel] == NONE),
        "in graphs": sum(trace.events.parent[is_kernel] != NONE),
    }


@pytest.mark.parametrize("name", COUNTS)
def test_counts_come_out_and_survive_an_export(tmp_path, name):
    trace = load([FOLDER / name])
    assert COUNTS[name].items() <= counts(trace).items()
    (path,) = export(trace, tmp_path / "out.json")
    assert_slices_nest(path)
    assert counts(load([path])) == counts(trace)
