import csv
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

from benchmarks.synthetic import synthetic_trace
from hiptrace.formats.discover.load import load
from hiptrace.formats.export.files import SUFFIXES, export
from hiptrace.formats.export.write_native import write_trace
from hiptrace.trace.merge import merge
from hiptrace.trace.model import Trace
from tests.formats.made import everything, hiptrace, rows


def test_kernel_csv(native):
    result = hiptrace("export", native, "-o", path := native.with_suffix(".csv"))
    assert "modelled" in result.stderr
    with path.open(newline="") as file:
        saxpy, odd, *branches = csv.DictReader(file)
    assert ",".join(saxpy).startswith(
        "Kind,Agent_Id,Queue_Id,Stream_Id,Thread_Id,Dispatch_Id,Kernel_Id,Kernel_Name,"
    )
    wanted = {"Kernel_Name": "saxpy(float*, float)", "Start_Timestamp": "10001", "Grid_Size_X": "1024"}
    assert (wanted | {"VGPR_Count": "32", "LDS_Block_Size": "1152"}).items() <= saxpy.items()
    assert odd["Kernel_Name"].startswith("'=")
    assert len(branches) == 2
    (back,) = rows(load([path]), name="saxpy")
    assert (back["gpu_duration_ns"], back["grid_x"], back["grid_y"], back["vgprs"]) == (10_002, 4, 2, 40)


def test_parquet_is_the_event_table(native):
    hiptrace("export", native, "-o", path := native.with_suffix(".parquet"))
    found = pyarrow.parquet.read_table(path).to_pylist()
    assert found == rows(everything())
    assert (
        found[6] | {"name": "saxpy", "source_line": 42, "gpu_duration_ns": 10_002, "modelled": True}
        == found[6]
    )
    assert (found[12]["call_start_ns"], found[12]["parent"], found[14]["gpu_start_ns"]) == (None, 10, None)


def test_the_sql_in_the_docs(tmp_path, monkeypatch):
    duckdb = pytest.importorskip("duckdb")
    (sql,) = re.findall(
        r"```sql\n(.*?)```", (Path(__file__).parents[2] / "docs/formats.md").read_text(), re.S
    )
    export(merge([everything(pid=n + 1, rank=n) for n in range(2)]), tmp_path / "tables" / "{rank}.parquet")
    monkeypatch.chdir(tmp_path)
    assert duckdb.sql(sql).fetchall()[:3] == [
        (0, "branch", 2, 22_000),
        (1, "branch", 2, 22_000),
        (0, "saxpy", 4, 10_002),
    ]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_empty_trace_can_be_written(tmp_path, suffix):
    assert export(Trace(), tmp_path / f"out{suffix}")[0].stat().st_size


def test_a_file_is_replaced_only_by_force(native):
    (path := native.with_suffix(".json")).write_text("mine")
    result = hiptrace("export", native, "-o", path)
    assert (result.exit_code, path.read_text()) == (2, "mine")
    assert "--force" in result.stderr
    assert hiptrace("export", native, "-o", path, "--force").exit_code == 0
    assert "traceEvents" in path.read_text()
    assert "also an input" in hiptrace("export", path, "-o", path, "--force").stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-o", "out.txt"], "tells no format"),
        (["-o", "app.hiptrace/out.json"], "Cannot write"),
        (["-o", "out.json", "--from", "soon"], "is not a time"),
        (["-o", "out.json", "--to", "1s", "--from", "2s"], "earlier than"),
    ],
)
def test_refusals(native, monkeypatch, words, message):
    monkeypatch.chdir(native.parent)
    result = hiptrace("export", native, *words)
    assert result.exit_code == 2
    assert message in result.stderr
    assert list(native.parent.iterdir()) == [native]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_cancelling_at_the_last_rank_changes_no_file(tmp_path, suffix):
    def cancel(share):
        if share > 0.6:
            raise KeyboardInterrupt

    (old := tmp_path / f"0{suffix}").write_text("mine")
    trace = merge([everything(pid=n + 1, rank=n) for n in range(2)])
    with pytest.raises(KeyboardInterrupt):
        export(trace, tmp_path / f"{{rank}}{suffix}", progress=cancel, force=True)
    assert (list(tmp_path.iterdir()), old.read_text()) == ([old], "mine")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failed_write_leaves_the_old_file(tmp_path, suffix):
    write_trace(synthetic_trace(20_000), trace := tmp_path / "app.hiptrace")
    (old := tmp_path / f"out{suffix}").write_text("mine")
    run = subprocess.run(
        [sys.executable, "-Bm", "hiptrace", "export", trace, "-o", old, "--force"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    assert run.stderr == f"hiptrace: Cannot write {old}: File too large. Choose another place.\n"
    assert (sorted(tmp_path.iterdir()), old.read_text()) == ([trace, old], "mine")


def test_sigterm_leaves_no_half_file(native):
    halts_midway = """if True:
        import os, signal
        from hiptrace.cli.main import main
        from hiptrace.formats.export.chrome_tracks import Tracks
        Tracks.metadata = lambda *_: os.kill(os.getpid(), signal.SIGTERM)
        main()"""
    run = subprocess.run(
        [sys.executable, "-c", halts_midway, "export", native, "-o", native.with_suffix(".json")]
    )
    assert run.returncode == 128 + signal.SIGTERM
    assert list(native.parent.iterdir()) == [native]
