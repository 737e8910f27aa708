import codecs
import contextlib
import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hiptrace.formats.chrome import stream as chrome_stream
from hiptrace.formats.discover.load import load
from hiptrace.formats.export.files import export
from hiptrace.trace.errors import HiptraceError
from tests.formats.made import content, everything, kinds, notes, rows


def call(name, ts, link, **args):
    return {
        "ph": "X",
        "cat": "cuda_runtime",
        "name": name,
        "pid": 9,
        "tid": 9,
        "ts": ts,
        "dur": 1,
        "args": args | {"correlation": link},
    }


def work(name, ts, link, cat="kernel", **args):
    args |= {"correlation": link, "device": 2, "stream": 0}
    return {"ph": "X", "cat": cat, "name": name, "pid": 2, "tid": 0, "ts": ts, "dur": 2.501, "args": args}


EVENTS = [
    {"ph": "M", "name": "process_name", "pid": 9, "args": {"name": "python3"}},
    call("hipExtModuleLaunchKernel", 10, 1, grid=[1024, 1, 1], block=[256, 1, 1]),
    work("_Z4gemmPf.kd", 12, 1),
    call("hipGraphLaunch", 20, 2),
    work('a"},{"b', 22, 2, shapes=[{"x": 1}, {"y": 2}]),
    work("Memcpy DtoH (Device -> Pinned)", 26, 2, "gpu_memcpy", bytes=64),
    work("orphan", 30, 77),
    call("hipDeviceSynchronize", 40, 3),
    {"ph": "X", "cat": "Trace", "name": "PyTorch Profiler", "pid": "Spans", "tid": "x", "ts": 0, "dur": 99},
]
ARRAY = json.dumps(EVENTS)
OBJECT = json.dumps({"traceEvents": EVENTS})


@pytest.fixture
def read(tmp_path):
    def read(data):
        (path := tmp_path / "trace.dat").write_bytes(data if isinstance(data, bytes) else data.encode())
        return load([path])

    return read


def test_kineto(read):
    keys = {"baseTimeNanoseconds": 10**18, "distributedInfo": {"rank": 3}}
    trace = read(
        json.dumps({"deviceProperties": [{"id": 0, "name": "MI300X"}], "traceEvents": EVENTS} | keys)
    )
    assert kinds(trace) == {"kernel": 3, "copy": 1, "replay": 1, "wait": 1}
    assert trace.origin_unix_ns == 10**18 + 10_000
    (gemm,), (replay,), (copy,) = (
        rows(trace, name="gemm"),
        rows(trace, kind="replay"),
        rows(trace, kind="copy"),
    )
    wanted = {"call_start_ns": 0, "gpu_start_ns": 2000, "gpu_duration_ns": 2501, "grid_x": 4, "stream": 1}
    assert (wanted | {"rank": 3, "process": "python3", "device_name": "MI300X"}).items() <= gemm.items()
    assert (replay["gpu_start_ns"], replay["gpu_end_ns"], copy["parent"]) == (12_000, 18_501, replay["event"])
    assert (copy["direction"], copy["host_memory"], copy["bytes"]) == ("device_to_host", "pinned", 64)
    assert rows(trace, name="orphan", pid=9, call_start_ns=None)


@pytest.mark.parametrize("block_chars", [7, 200, 1 << 20])
@pytest.mark.parametrize(
    "data",
    [
        ARRAY,
        ARRAY[:-1],
        ARRAY[:-1] + ",\n",
        ARRAY[:-1] + ",\n]\n",
        json.dumps({"a": [{}, {}], "traceEvents": EVENTS, "b": [{}, {}, {}]}, indent=2).replace("\n", "\r\n"),
        OBJECT.replace('"correlation": 1}', '"correlation": "1"}').replace(
            '"correlation": 2,', '"correlation": 2.0,'
        ),
        codecs.BOM_UTF8 + OBJECT.encode(),
        gzip.compress(OBJECT.encode(), mtime=0),
    ],
    ids=["bare", "open", "open-comma", "last-comma", "pretty", "spelled-ids", "bom", "gzip"],
)
def test_all_forms_read_alike(read, monkeypatch, data, block_chars):
    wanted = content(read(OBJECT))
    monkeypatch.setattr(chrome_stream, "_BLOCK_CHARS", block_chars)
    trace = read(data)
    assert (content(trace), notes(trace)) == (wanted, "")


def test_a_cut_file_is_read_up_to_the_cut(read):
    for end in range(OBJECT.index('"orphan"'), len(OBJECT)):
        trace = read(OBJECT[:end])
        assert "cut short" in notes(trace)
        assert kinds(trace)["kernel"] >= 2


def test_begin_and_end_pairs_marks_and_odd_fields(read):
    events = [
        {"ph": "E", "pid": "app", "tid": "io", "ts": 9},
        {"ph": "B", "name": "outer", "pid": "app", "tid": "io", "ts": "1", "args": []},
        {"ph": "B", "name": "inner", "pid": "app", "tid": "io", "ts": 2, "args": {"grid": {"of": "cells"}}},
        {"ph": "E", "pid": "app", "tid": "io", "ts": 3.5},
        {"ph": "B", "name": "open", "pid": "app", "tid": "io", "ts": 10},
        {"ph": "b", "name": "async", "id": "0x1", "pid": "app", "tid": 1, "ts": 4},
        {"ph": "e", "name": "async", "id": "0x1", "pid": "app", "tid": 2, "ts": 6},
        {"ph": "i", "name": "tick", "pid": "app", "tid": "io", "ts": 5},
        {"ph": "C", "name": "load", "pid": "app", "ts": 5, "args": {"value": 1}},
    ]
    found = {row["name"]: (row["kind"], row["call_duration_ns"]) for row in rows(read(json.dumps(events)))}
    spans = {"outer": 8000, "inner": 1500, "async": 2000, "open": None}
    assert found == {name: ("range", ns) for name, ns in spans.items()} | {"tick": ("mark", 0)}


def test_large_times_keep_their_nanoseconds(read):
    trace = read(json.dumps([work("a", 6869181218039.954, 1), work("b", 6869181218049.001, 2)]))
    assert [row["gpu_start_ns"] for row in rows(trace)] == [0, 9047]
    assert read(json.dumps([work("a", 1_700_000_000_000_001, 1)])).origin_unix_ns == 1_700_000_000_000_001_000


def test_ids_that_repeat_link_nothing(read):
    trace = read(json.dumps([call("hipLaunchKernel", 1, 5), call("hipLaunchKernel", 3, 5), work("k", 9, 5)]))
    assert kinds(trace) == {"call": 2, "kernel": 1}
    assert "more than once" in notes(trace)


def test_an_export_that_lost_its_own_key_reads_as_kineto(read, tmp_path):
    whole = json.loads(export(everything(), tmp_path / "out.json")[0].read_text())
    del whole["hiptrace"]
    durations = sorted(row["gpu_duration_ns"] for row in rows(read(json.dumps(whole)), kind="kernel"))
    assert durations == [5004, 10_000, 10_002, 12_000]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "is empty"),
        ("hello", "is not a trace"),
        ('{"name": "package"}', "no traceEvents"),
        ("[1, 2]", "events are malformed, such as `1, 2"),
        (OBJECT.encode("utf-16"), "UTF-16"),
        (gzip.compress(OBJECT.encode(), mtime=0)[:-30], "gzip"),
        ('{"hiptrace": {"version": 99}, "traceEvents": []}', "Upgrade"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_malformed_input_names_the_file_and_the_cause(read, data, cause):
    with pytest.raises(HiptraceError, match=f"trace.dat.*{cause}"):
        read(data)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return [OBJECT, export(everything(), tmp_path_factory.mktemp("own") / "out.json")[0].read_text()]


@settings(deadline=None, max_examples=150)
@given(st.data())
def test_damage_gives_a_trace_or_a_message(tmp_path_factory, samples, data):
    text = data.draw(st.sampled_from(samples))
    place = data.draw(st.sampled_from([n + 1 for n, char in enumerate(text) if char in ":,["]))
    junk = data.draw(st.sampled_from(["-", "9", "99999999999999999999", '"', "{", "[]", "null"]))
    (path := tmp_path_factory.getbasetemp() / "damaged.json").write_text(text[:place] + junk + text[place:])
    with contextlib.suppress(HiptraceError):
        trace = load([path])
        assert len(rows(trace)) == len(trace.events)
        export(trace, path, force=True)


@pytest.mark.parametrize("key", ["pid", "tid", "ordinal", "line", "vgprs", "end_ns"])
def test_a_number_beyond_any_range_in_our_catalog_is_refused(read, samples, key):
    with pytest.raises(HiptraceError, match=f"{key} that is out of range"):
        read(samples[1].replace(f'"{key}":', f'"{key}":99999999999999999999', 1))


def test_a_gzip_bomb_is_refused_at_the_limit(tmp_path):
    with gzip.open(path := tmp_path / "bomb.json.gz", "wb", 1) as file:
        file.write(b'{"traceEvents":[{"ph":"X","name":"')
        for _ in range(300):
            file.write(b"a" * (1 << 20))
    with pytest.raises(HiptraceError, match="more than 128 MiB"):
        load([path])
