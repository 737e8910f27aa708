import gzip
import json
import re
from collections import Counter
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings

from benchmarks.perfetto import open_in_perfetto, what_is_missing
from benchmarks.synthetic import synthetic_trace
from hiptrace.formats.discover.load import load
from hiptrace.formats.export import feed
from hiptrace.formats.export.files import export
from hiptrace.formats.export.write_native import write_trace
from hiptrace.trace import frames, piece
from hiptrace.trace.catalog import ROW_TYPES
from hiptrace.trace.merge import merge
from hiptrace.trace.model import Kind, Trace
from tests.formats.made import (
    ODD,
    ORIGIN_NS,
    Maker,
    assert_slices_nest,
    chrome_events,
    content,
    everything,
    hiptrace,
    kinds,
    notes,
    rows,
    traces,
)


@pytest.fixture
def exported(native):
    hiptrace("export", native, "-o", path := native.with_suffix(".json"))
    return path


def test_a_kernel_says_all_that_is_known_and_is_linked_to_its_launch(exported):
    (kernel,) = chrome_events(exported, cat="kernel", name="saxpy(float*, float)")
    assert (kernel["ts"], kernel["dur"], kernel["pid"], kernel["tid"]) == (
        Decimal("10.001"),
        Decimal("10.002"),
        0,
        1,
    )
    wanted = {
        "mangled": "_Z5saxpyPff",
        "grid": [4, 2, 1],
        "block": [256, 1, 1],
        "stream": 1,
        "timing": "bound",
    }
    wanted |= {"vgprs": 40, "lds_bytes": 1024, "shared memory": 128, "source": "main (app.hip:42)"}
    assert wanted.items() <= kernel["args"].items()
    link = kernel["args"]["correlation"]
    (launch,) = [e for e in chrome_events(exported, cat="cuda_runtime") if e["args"]["correlation"] == link]
    assert launch["name"] == "hipLaunchKernel"
    for phase, end in (("s", launch), ("f", kernel)):
        assert chrome_events(exported, ph=phase, id=link, pid=end["pid"], tid=end["tid"], ts=end["ts"])


def test_only_gpu_work_has_a_stream(exported):
    with_stream = Counter(e["cat"] for e in chrome_events(exported) if "stream" in e.get("args", {}))
    assert with_stream == {"kernel": 4, "gpu_memcpy": 1, "gpu_memset": 1, "gpu_graph": 1}


def test_replays(exported):
    (seen,) = chrome_events(exported, name="Graph replay")
    inside = chrome_events(exported, name="branch")
    assert [each["args"]["correlation"] for each in inside] == [seen["args"]["correlation"]] * 2
    assert [each["args"]["stream"] for each in inside] == [1, 1]
    assert chrome_events(exported, name="Graph replay (inside not seen)", ts=60, dur=10)


def test_copies_memory_failures_holes_and_notes(exported):
    (copy,) = chrome_events(exported, name="Memcpy HtoD (Pageable -> Device)")
    assert {"bytes": 4096, "memory bandwidth (GB/s)": 2, "pageable": True}.items() <= copy["args"].items()
    steps = [(e["ts"], e["args"]["bytes in use"]) for e in chrome_events(exported, name="Device memory")]
    assert steps == [(2, 4096), (3, 5096), (72, 1000)]
    assert chrome_events(exported, name="Pinned host memory", pid=100)
    launches = [event["args"] for event in chrome_events(exported, name="hipLaunchKernel")]
    assert [args.get("error") for args in launches if args["status"] == "failed"] == ["hipErrorInvalidValue"]
    assert {args["status"] for args in launches} == {
        "timed",
        "failed",
        "untimed",
        "sampled_out",
        "unfinished",
    }
    assert chrome_events(exported, cat="hole")[0]["args"]["dropped launches"] == 7
    assert chrome_events(exported, cat="note", name="A note.")
    assert chrome_events(exported, ph="B", name="hipStreamSynchronize")
    assert chrome_events(exported, ph="i", name="halfway")
    assert "modelled" in chrome_events(exported, name="process_name", pid=0)[0]["args"]["name"]
    assert chrome_events(exported, cat="kernel", name=ODD.full)


def test_a_range_is_projected_onto_its_work(exported):
    (projection,) = chrome_events(exported, cat="gpu_user_annotation", name="step")
    assert (projection["pid"], projection["ts"], projection["dur"]) == (0, 5, Decimal("20.007"))


@pytest.mark.parametrize("name", ["out.json", "out.json.gz"])
def test_round_trip(tmp_path, name):
    trace = merge([everything(), everything(host="beta", origin_ns=ORIGIN_NS + 777)])
    back = load(export(trace, tmp_path / name))
    assert content(back) == content(trace)
    assert all(getattr(back, table) == getattr(trace, table) for table in ROW_TYPES)


@settings(deadline=None, max_examples=60)
@given(traces())
def test_any_trace_nests_and_comes_back(tmp_path_factory, trace):
    (path,) = export(trace, tmp_path_factory.mktemp("any") / "out.json")
    assert_slices_nest(path)
    assert content(load([path])) == content(trace)


def test_slices_that_touch_share_their_lane(tmp_path):
    trace = synthetic_trace(3000, streams=1)
    assert np.any(trace.events.gpu_start_ns[1:] == trace.events.gpu_end_ns[:-1])
    (path,) = export(trace, tmp_path / "out.json")
    assert {event["tid"] for event in chrome_events(path, cat="kernel")} == {1}
    assert_slices_nest(path)


def test_processes_never_share_a_pid(tmp_path):
    trace = merge([everything(pid=1), everything(pid=1, host="beta"), everything(pid=0, host="gamma")])
    (path,) = export(trace, tmp_path / "out.json")
    hosts, gpus = ({e["pid"] for e in chrome_events(path, cat=cat)} for cat in ("cuda_runtime", "kernel"))
    assert (len(hosts), len(gpus), len(hosts | gpus)) == (3, 3, 6)
    links = [event["id"] for event in chrome_events(path, ph="s")]
    assert len(links) == len(set(links))


@pytest.mark.parametrize("piece_rows", [1, 3, 7])
def test_streaming_files_gives_what_loading_them_gives(tmp_path, monkeypatch, piece_rows):
    for rank in range(2):
        monkeypatch.setattr(frames, "MAX_ROWS", 2)
        monkeypatch.setattr(piece, "SEGMENT_EVENTS", piece_rows)
        write_trace(everything(pid=10 * rank + 10, origin_ns=ORIGIN_NS + rank), tmp_path / f"{rank}.hiptrace")
    files = sorted(tmp_path.iterdir())
    (whole,) = export(load(files), tmp_path / "whole.json")
    monkeypatch.setattr(feed, "PIECE_ROWS", piece_rows)
    hiptrace("export", *files, "-o", streamed := tmp_path / "streamed.json")

    def slices(path):
        return Counter(str(event | {"tid": 0}) for event in chrome_events(path) if event["ph"] != "M")

    assert slices(streamed) == slices(whole)
    assert_slices_nest(streamed)


def test_a_window_holds_what_overlaps_it(native, tmp_path):
    hiptrace("export", native, "-o", path := tmp_path / "part.json", "--from", "21us", "--to", "0.035ms")
    part = load([path])
    assert kinds(part) == {"kernel": 2, "replay": 1, "wait": 1, "range": 1}
    assert rows(part, name="branch")[0]["parent"] == rows(part, kind="replay")[0]["event"]
    assert [(e["ts"], e["args"]["bytes in use"]) for e in chrome_events(path, name="Device memory")] == [
        (21, 5096)
    ]
    assert not part.holes
    assert "from 21.0 us to 35.0 us" in notes(part)


def test_one_file_a_rank(tmp_path):
    ranks = {rank: everything(pid=rank, host=f"host{rank}", rank=rank) for rank in (3, 5)}
    for rank, trace in ranks.items():
        write_trace(trace, tmp_path / f"{rank}.hiptrace")
    hiptrace("export", tmp_path, "-o", tmp_path / "hta" / "rank-{rank}.json.gz")
    for rank, trace in ranks.items():
        text = gzip.decompress((path := tmp_path / "hta" / f"rank-{rank}.json.gz").read_bytes()).decode()
        assert re.search(r'"rank":\s+(\d+)', text)[1] == str(rank)
        assert f"host{8 - rank}" not in text
        assert content(load([path])) == content(trace)


@pytest.mark.skipif(bool(what_is_missing()), reason=str(what_is_missing()))
def test_perfetto_drops_nothing(tmp_path):
    crowd, random = Maker(pid=1), np.random.default_rng(0)
    for kind in [Kind.KERNEL, Kind.RANGE, Kind.WAIT] * 100:
        times_ns = np.cumsum(random.integers(1, [200, 12, 50, 12])).tolist()
        call, gpu = times_ns[:2], times_ns[2:]
        crowd.add(kind, "crowded", call, gpu if kind == Kind.KERNEL else None)
    trace = merge([everything(pid=1, host="beta"), crowd.done()])
    events = chrome_events(export(trace, tmp_path / "out.json")[0])
    opening = open_in_perfetto(export(trace, tmp_path / "out.json.gz")[0])
    assert opening.faults == {}
    assert opening.slices == Counter(event["cat"] for event in events if event["ph"] in "XBi")
    assert opening.flows == sum(event["ph"] == "s" for event in events)


def test_an_empty_trace(tmp_path):
    (path,) = export(Trace(), tmp_path / "out.json")
    assert json.loads(path.read_text())["traceEvents"] == []
    assert len(load([path]).events) == 0


def test_an_export_that_was_filtered_or_cut_claims_no_time_that_it_lacks(exported):
    whole = json.loads(text := exported.read_text())
    whole["traceEvents"] = [event for event in whole["traceEvents"] if event.get("cat") != "gpu_memcpy"]
    exported.write_text(json.dumps(whole, indent=1, sort_keys=True))
    assert rows(load([exported]), kind="copy")[0]["status"] == "untimed"
    exported.write_text(text[: text.index('"cat":"kernel"')])
    cut = load([exported])
    assert "cut short" in notes(cut)
    assert not rows(cut, kind="kernel", status="timed")
