"""Stacks through Kineto's files, our exports, and merges."""

import json

import pyarrow.parquet as pq
import pytest

import hiptrace
from hiptrace.analysis.core.stacks import frames_of, line_of
from hiptrace.formats.discover.load import load
from hiptrace.formats.export.files import export
from hiptrace.formats.export.write_native import write_trace
from hiptrace.trace.catalog import Site, SiteKind, Stack
from hiptrace.trace.merge import merge
from hiptrace.trace.model import Kind
from tests.analysis.build import Builder
from tests.analysis.test_stacks import training
from tests.formats.made import Maker, assert_slices_nest, chrome_events
from tests.formats.test_import_chrome import call, work

SHAPES = {"Input Dims": [[8, 4], [4, 2]], "Input type": ["float", "float"]}


def span(category, name, ts, dur, tid=9, **args):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 9,
        "tid": tid,
        "ts": ts,
        "dur": dur,
        "args": args,
    }


KINETO = [
    span("cpu_op", "aten::mm", 8, 6, **SHAPES),
    span("cpu_op", "aten::linear", 8, 10),
    span("cpu_op", "aten::t", 5, 3),
    span("cpu_op", "aten::other_thread", 0, 99, tid=10),
    span("python_function", "/home/someone/train.py(3): step", 0, 50),
    span("python_function", "torch/nn/modules/linear.py(124): forward", 4, 16),
    span("python_function", "<built-in function linear>", 5, 14),
    call("hipLaunchKernel", 10, 1),
    work("gemm", 12, 1),
    call("hipGraphLaunch", 30, 2),
    work("in_graph", 32, 2),
    call("hipLaunchKernel", 60, 3),
    work("outside", 62, 3),
]


def stacks_of_kernels(trace):
    ops = trace.ops[trace.events.op[trace.column("kind") == Kind.KERNEL]]
    return sorted(
        (trace.names[op["name"]].short, line_of(trace, op), [*map(str, frames_of(trace, op))]) for op in ops
    )


@pytest.fixture
def kineto(tmp_path):
    (tmp_path / "kineto.json").write_text(json.dumps({"traceEvents": KINETO}, indent=1))
    return load([tmp_path / "kineto.json"])


def test_kinetos_frames_and_operators_become_stacks(kineto):
    step = "step (train.py:3)"
    assert stacks_of_kernels(kineto) == [
        ("gemm", step, [step, "forward (torch/nn/modules/linear.py:124)", "aten::linear", "aten::mm"]),
        ("in_graph", step, [step]),
        ("outside", "", []),
    ]


def test_exports_have_the_operator_with_its_shapes(kineto, tmp_path):
    export(kineto, tmp_path / "out.json")
    assert_slices_nest(tmp_path / "out.json")
    document = json.loads((tmp_path / "out.json").read_text())
    operators = {each["name"]: each for each in document["traceEvents"] if each.get("cat") == "cpu_op"}
    [launch] = [each for each in document["traceEvents"] if each.get("args", {}).get("kernel") == "gemm"]
    assert operators.keys() == {each["name"] for each in KINETO if each["cat"] == "cpu_op"}
    operator = operators["aten::mm"]
    assert SHAPES.items() <= operator["args"].items()
    assert [operator[key] for key in ("pid", "tid", "ts", "dur")] == [launch["pid"], launch["tid"], 8, 6]
    frame, names = {"parent": launch["sf"]}, []
    while frame := document["stackFrames"].get(frame.get("parent")):
        names.append(frame["name"])
    assert names[::-1] == stacks_of_kernels(kineto)[0][2]
    export(kineto, tmp_path / "out.parquet")
    [row] = [each for each in pq.read_table(tmp_path / "out.parquet").to_pylist() if each["name"] == "gemm"]
    assert (row["operator"], json.loads(row["operator_inputs"]), row["source_line"]) == (
        "aten::mm",
        SHAPES,
        3,
    )


def test_a_recorded_launch_is_exported_inside_a_slice_for_its_operator(tmp_path):
    m = Maker()
    frame = m.trace.sites.add(Site.named("aten::mm", SiteKind.OPERATOR))
    m.add(Kind.KERNEL, "gemm", (10, 20), (30, 40), stack=m.trace.stacks.add(Stack.of([frame], frame)))
    (path,) = export(m.done(), tmp_path / "out.json")
    [operator], [launch] = chrome_events(path, cat="cpu_op"), chrome_events(path, cat="cuda_runtime")
    assert operator["name"] == "aten::mm"
    assert all(operator[key] == launch[key] for key in ("pid", "tid", "ts", "dur"))


@pytest.mark.parametrize("suffix", ["json", "hiptrace"])
def test_stacks_and_samples_survive_a_merge_and_an_export_by_rank(tmp_path, suffix):
    other = Builder()
    other.kernel(0, 10, "other", stack=other.stack(("serve", 1), ("main", 4)))
    parts = [other.build(), training().build()]
    export(merge(parts), tmp_path / f"{{rank}}.{suffix}")
    for rank, part in enumerate(parts):
        again = load([tmp_path / f"{rank}.{suffix}"])
        assert stacks_of_kernels(again) == stacks_of_kernels(part)
        assert (again.column("kind") == Kind.SAMPLE).sum() == 2 * rank
    assert len(load([tmp_path / f"0.{suffix}"]).sites) == 2


def test_a_stack_that_names_a_frame_which_is_not_there_is_damage(tmp_path):
    trace = training().build()
    trace.stacks.amend(0, packed_frames=(99).to_bytes(4, "little"))
    write_trace(trace, tmp_path / "app.hiptrace")
    assert any("is damaged" in note for note in hiptrace.open(tmp_path / "app.hiptrace").summary().notes)
