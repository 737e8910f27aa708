"""Tables, comparisons and flame graphs by the code that launched the work."""

import json
import random
import subprocess
from collections import Counter
from xml.etree import ElementTree

import pytest

import hiptrace
from hiptrace.analysis.compare.changes import compare
from hiptrace.analysis.core.selection import EVERYTHING, Selection
from hiptrace.analysis.flame import flame
from hiptrace.analysis.stats import gathering
from hiptrace.analysis.stats.groups import group_stats
from hiptrace.analysis.stats.summary import summarise
from hiptrace.formats.discover.load import open_source
from hiptrace.formats.export.write_native import write_trace
from hiptrace.trace import piece
from hiptrace.trace.catalog import Owner, Site, SiteKind
from hiptrace.trace.model import Kind, Status
from hiptrace.trace.source import Source
from tests import rig
from tests.analysis.build import US, Builder

LINEAR, MM = (Site.named(name, SiteKind.OPERATOR) for name in ("aten::linear", "aten::mm"))
GEMM = Site("librocblas.so", 9, "rocblas_gemm", owner=Owner.PACKAGE.value)
DISPATCH = Site("libtorch_cpu.so", 7, "c10::call", owner=Owner.FRAMEWORK.value)


def training(shift=0, slow_us=30):
    """Two layers, each under a range, and a loss. Then the host loads a batch for 4 ms."""
    builder = Builder()
    for start in (0, 5000):
        for at, line, name in ((0, 10, "attention"), (100, 11, "mlp")):
            stack = builder.stack(("main", 3 + shift), ("model", line + shift), LINEAR, DISPATCH, MM, GEMM)
            builder.add(Kind.RANGE, (start + at - 10, start + at), name=name)
            builder.kernel(start + at, start + at + (slow_us if name == "mlp" else 20), "gemm", stack=stack)
        builder.kernel(start + 200, start + 1000, "loss", stack=builder.stack(("main", 4 + shift)))
    builder.add(Kind.SAMPLE, (1100, 4000), stack=builder.stack(("main", 2), ("load", 20)))
    builder.add(Kind.SAMPLE, (4000, 4900), stack=builder.stack(("main", 2), ("tokenize", 30)))
    return builder


def table(trace, by, selection=EVERYTHING):
    return [
        (row.name, row.launches, row.total_ns // US, row.self_ns // US)
        for row in group_stats(trace, by, selection)
    ]


def test_total_and_self_time_by_line_function_and_operator():
    trace = training().build()
    assert table(trace, "line") == [
        ("main (app.py:4)", 2, 1600, 1600),
        ("model (app.py:11)", 2, 60, 60),
        ("model (app.py:10)", 2, 40, 40),
        ("main (app.py:3)", 4, 100, 0),
    ]
    assert table(trace, "function") == [
        ("main (app.py)", 6, 1700, 1600),
        ("model (app.py)", 4, 100, 100),
        ("rocblas_gemm (librocblas.so)", 4, 100, 0),
    ]
    assert table(trace, "operator") == [
        ("no operator", 2, 1600, 1600),
        ("aten::mm", 4, 100, 100),
        ("aten::linear", 4, 100, 0),
    ]
    assert [(row.name, row.callers) for row in group_stats(trace, "site")][1] == (
        "model (app.py:11)",
        "main (app.py:3)",
    )


@pytest.mark.parametrize(
    ("pattern", "total_us"),
    [
        ("^attention$", 40),
        ("aten::linear", 100),
        (r"app\.py:11", 60),
        ("c10::", 100),
        ("mlp|app.py:4", 1660),
        ("load", 0),
    ],
)
def test_in_keeps_what_a_frame_operator_or_range_launched(pattern, total_us):
    kernels = summarise(training().build(), Selection(under=pattern)).kernels
    assert sum(row.total_ns for row in kernels) == total_us * US


@pytest.mark.parametrize("seed", range(3))
def test_random_stacks_add_up_alike_in_memory_and_piece_by_piece(seed, tmp_path, monkeypatch):
    choices, builder, total, own, in_range = random.Random(seed), Builder(), Counter(), Counter(), 0
    for start in range(0, 30_000, 100):
        frames = [(choices.choice("fgh"), choices.randrange(1, 3)) for _ in range(choices.randrange(1, 6))]
        builder.kernel(start, start + (length := choices.randrange(1, 90)), stack=builder.stack(*frames))
        total.update(dict.fromkeys({f"{name} (app.py)" for name, _ in frames}, length))
        own[f"{frames[-1][0]} (app.py)"] += length
        in_range += length * (5000 <= start < 25_000)
    # It is stored where it ends, many pieces after its first launch.
    builder.add(Kind.RANGE, (4990, 24_990), name="epoch")
    monkeypatch.setattr(piece, "SEGMENT_EVENTS", 32)
    monkeypatch.setattr(gathering, "LONG_EVENTS", 100)
    write_trace(trace := builder.build(), tmp_path / "long.hiptrace")
    source = open_source([tmp_path / "long.hiptrace"])
    assert gathering.is_long(source)
    for each in (Source.of(trace), source):
        assert {name: times for name, _, *times in table(each, "function")} == {
            name: [total[name], own[name]] for name in total
        }
        assert summarise(each, Selection(under="epoch")).kernels[0].total_ns == in_range * US
        assert (
            sum(flame(each, "gpu", Selection(under="epoch"), all_frames=False).weights.values())
            == in_range * US
        )


def test_launches_that_were_sampled_out_count_as_estimates():
    builder = Builder()
    for start in range(0, 1000, 100):
        status = Status.TIMED if start < 300 else Status.SAMPLED_OUT
        builder.kernel(start, start + 10 + start // 100, status=status, stack=builder.stack(("main", 1)))
    [row] = group_stats(builder.build(), "line")
    assert (row.launches, row.timed, row.total_ns, row.self_ns) == (10, 3, 110 * US, 110 * US)
    assert row.error_ns


def test_diff_follows_lines_that_an_edit_has_moved():
    changes = compare(training().build(), training(shift=5, slow_us=70).build(), "line").code
    assert [
        (each.before.name, each.name, each.delta_ns // US, each.self_delta_ns // US) for each in changes[:2]
    ] == [
        ("model (app.py:11)", "model (app.py:16)", 80, 80),
        ("main (app.py:3)", "main (app.py:8)", 80, 0),
    ]
    assert not any(each.delta_ns for each in changes[2:])


def run(folder, *arguments, status=0):
    done = subprocess.run([rig.HIPTRACE, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def folded(folder, *options):
    run(folder, "flame", "app.hiptrace", "-o", "out.folded", "--force", *options)
    return {
        path: int(weight)
        for path, _, weight in (line.rpartition(" ") for line in (folder / "out.folded").open())
    }


def test_flames_of_gpu_time_and_of_idle_time(tmp_path):
    write_trace(training().build(), tmp_path / "app.hiptrace")
    layer = "main (app.py:3);model (app.py:11);aten::linear;{}aten::mm;rocblas_gemm (librocblas.so+0x9);gemm"
    assert folded(tmp_path)[layer.format("")] == 60 * US
    assert folded(tmp_path, "--all-frames", "--in", "mlp") == {
        layer.format("c10::call (libtorch_cpu.so+0x7);"): 60 * US
    }
    idle = folded(tmp_path, "--metric", "idle")
    assert idle["main (app.py:2);load (app.py:20)"] == pytest.approx(4000 * US * 29 / 38, abs=1)
    assert sum(idle.values()) == hiptrace.open(tmp_path / "app.hiptrace").summary().devices[0].idle_ns
    assert "tokenize (app.py:30)" in run(tmp_path, "stats", "app.hiptrace", "--by", "idle")


def test_a_flame_of_memory_has_what_was_in_use_at_the_peak(tmp_path):
    builder = Builder()
    weights, batch, cache = (builder.stack(("main", line)) for line in (1, 2, 3))
    builder.add(Kind.ALLOC, (0, 1), bytes=100, stack=weights)
    for start, size in ((10, 20), (20, 50), (30, 20)):
        builder.add(
            Kind.FREE,
            (start + 5, start + 6),
            parent=builder.add(Kind.ALLOC, (start, start + 1), bytes=size, stack=batch),
        )
    builder.add(Kind.ALLOC, (40, 41), bytes=30, stack=cache)
    write_trace(builder.build(), tmp_path / "app.hiptrace")
    assert folded(tmp_path, "--metric", "memory") == {
        "main (app.py:1);(GPU 0)": 100,
        "main (app.py:2);(GPU 0)": 50,
    }
    assert sum(folded(tmp_path, "--metric", "memory", "--from", "28us").values()) == 130


def test_names_stay_text_in_each_format_of_a_flame(tmp_path):
    name, builder = '</text><script>alert("&")</script>;\n\x00x', Builder()
    builder.kernel(0, 10, name, stack=builder.stack((name, 1)))
    write_trace(builder.build(), tmp_path / "app.hiptrace")
    assert "Wrote app-gpu.svg" in run(tmp_path, "flame", "app.hiptrace")
    picture = ElementTree.parse(tmp_path / "app-gpu.svg")
    assert {each.tag.rpartition("}")[2] for each in picture.iter()} == {"svg", "g", "rect", "text", "title"}
    assert any('<script>alert("&")' in (each.text or "") for each in picture.iter())
    assert [path.count(";") for path in folded(tmp_path)] == [1]
    run(tmp_path, "flame", "app.hiptrace", "-o", "out.json")
    document = json.loads((tmp_path / "out.json").read_text())
    [profile], frames = document["profiles"], document["shared"]["frames"]
    assert [frames[index]["name"] for index in profile["samples"][0]] == [f"{name} (app.py:1)", name]
    assert profile["weights"] == [10 * US]


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        (["-o", "out.png"], "End it in one of .svg"),
        (["-o", "taken.svg"], "--force"),
        (["--in", "("], "not a regular expression"),
        (["--metric", "memory"], "nothing to draw"),
    ],
)
def test_a_flame_that_cannot_be_drawn_says_why_and_writes_nothing(tmp_path, options, cure):
    write_trace(training().build(), tmp_path / "app.hiptrace")
    (tmp_path / "taken.svg").write_text("mine")
    assert cure in run(tmp_path, "flame", "app.hiptrace", *options, status=2)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["app.hiptrace", "taken.svg"]
    assert (tmp_path / "taken.svg").read_text() == "mine"
