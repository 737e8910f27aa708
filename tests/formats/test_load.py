import gzip
import os
import shutil

import pytest

from benchmarks.synthetic import synthetic_trace
from hiptrace.formats.discover import readers
from hiptrace.formats.discover.load import is_native, load, trace_files
from hiptrace.formats.export.files import SUFFIXES, export
from hiptrace.formats.export.write_native import write_trace
from hiptrace.trace.errors import HiptraceError
from tests.formats import kineto
from tests.formats.made import ORIGIN_NS, content, everything, hiptrace, kinds, notes, rows


def test_a_folder_with_exports_copies_and_other_files_counts_each_thing_once(native):
    folder = native.parent
    for suffix in SUFFIXES:
        export(everything(), folder / f"out{suffix}")
    export(everything(), folder / "window.csv", start_ns=25_000)
    shutil.copy(native, folder / "backup")
    (folder / "link").symlink_to(native)
    (folder / "package.json").write_text('{"name": "x"}')
    (folder / "notes.txt").write_text("hello")
    os.mkfifo(folder / "pipe")
    trace = load([folder, native])
    assert content(trace) == content(everything())
    assert "out.json is left out" in notes(trace)
    assert folder / "out.json" not in trace_files([folder])


def test_the_export_of_another_run_is_read_too(native):
    export(everything(origin_ns=ORIGIN_NS + 10**9), native.with_name("later.json"))
    trace = load([native.parent])
    assert kinds(trace)["copy"] == 2
    assert notes(trace) == "A note."


def test_exporting_a_trace_and_its_copy_writes_it_once(native, tmp_path):
    shutil.copy(native, tmp_path / "copy.hiptrace")
    assert "left out" in hiptrace("export", tmp_path, "-o", path := tmp_path / "out.json").stderr
    assert content(load([path])) == content(everything())


def test_windows_that_overlap_are_pointed_out(tmp_path):
    export(everything(), tmp_path / "a.json", end_ns=24_000)
    export(everything(), tmp_path / "b.json", start_ns=21_000)
    assert "may count twice" in notes(load([tmp_path]))


def test_64_ranks_with_equal_times_are_all_kept(tmp_path):
    for rank in range(64):
        write_trace(everything(pid=1, rank=rank, origin_ns=ORIGIN_NS + rank), tmp_path / f"{rank}.hiptrace")
    shares = []
    copies = rows(load([tmp_path], shares.append), kind="copy")
    assert {row["rank"]: row["gpu_start_ns"] for row in copies} == {rank: 5000 + rank for rank in range(64)}
    assert shares == sorted(shares)
    assert shares[-1] == pytest.approx(1)


@pytest.mark.parametrize("suffix", [".json", ".json.gz", ".csv"])
def test_an_import_can_be_cancelled(tmp_path, suffix):
    class CancelledError(Exception):
        pass

    def cancel(share):
        raise CancelledError

    with pytest.raises(CancelledError):
        load(export(synthetic_trace(100), tmp_path / f"out{suffix}"), cancel)


def test_a_gzipped_trace_opens_but_cannot_be_followed(native):
    (packed := native.with_suffix(".gz")).write_bytes(gzip.compress(native.read_bytes()))
    assert content(load([packed])) == content(everything())
    assert (is_native(native), is_native(packed), is_native(native.parent)) == (True, False, False)


def test_a_broken_rank_is_named(native):
    native.with_name("1.hiptrace").touch()
    assert "1.hiptrace is empty" in notes(load([native.parent]))


def test_what_is_not_there(tmp_path):
    with pytest.raises(HiptraceError, match="holds no trace"):
        load([tmp_path])
    with pytest.raises(HiptraceError, match="absent: No such file"):
        load([tmp_path / "absent"])
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(HiptraceError, match="is a pipe"):
        load([tmp_path / "pipe"])


def test_large_files_are_read_by_workers_to_the_same_effect(tmp_path, monkeypatch):
    for rank in range(2):
        kineto.read(tmp_path, kineto.launch("k", rank, 1), f"{rank}.json", distributedInfo={"rank": rank})
    in_turn = content(load([tmp_path]))
    monkeypatch.setattr(readers, "_WORTH_A_WORKER_BYTES", 0)
    monkeypatch.setattr(readers.os, "sched_getaffinity", lambda pid: {0, 1})
    with monkeypatch.context() as patch:
        patch.delattr(readers, "_read")
        assert content(load([tmp_path])) == in_turn
    (tmp_path / "1.json").write_text('{"traceEvents": [1, 2]}')
    with pytest.raises(HiptraceError, match=r"1\.json.*malformed"):
        load([tmp_path])


def test_a_note_that_every_rank_has_is_shown_once(tmp_path):
    for rank in range(6):
        untimed = [kineto.gpu("k", 5, 1, dur=-1)] * (rank + 1)
        kineto.read(
            tmp_path, [*kineto.launch("k", 0, 2), *untimed], f"{rank}.json", distributedInfo={"rank": rank}
        )
    [note] = [each.text for each in load([tmp_path]).notes]
    assert note.startswith("0.json has no valid time") and "5 more files" in note
