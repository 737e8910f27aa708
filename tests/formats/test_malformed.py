"""Files with a few malformed values open with a note, and formats that are not read are refused by name."""

import gzip
import io
import json
import tarfile

import pytest

from hiptrace.formats.chrome import stream
from hiptrace.formats.discover.load import load
from hiptrace.trace.errors import HiptraceError
from tests.formats.kineto import call, gpu, host, launch, read
from tests.formats.made import content, kinds, notes, rows

EPOCH_US = 1_750_000_000_000_000
EVENTS = [
    *launch("first", 0, 1),
    host("python_function", "NAME", 5, 3, {"key": "VALUE", "other": 1}),
    *launch("second", 200, 2, {"blocks per SM": "FIGURE", "grid": [8, 1, 1], "block": [64, 1, 1]}),
    *launch("third", 400, 3, {"shapes": [{"name": "a"}, {"name": "b"}]}),
]
KEYS = {"deviceProperties": [{"id": 0, "name": "MI300X"}, {"id": 1}], "traceName": "PATH"}
TEXT = json.dumps({"distributedInfo": {"rank": 3, "backend": "BACKEND"}, "traceEvents": EVENTS} | KEYS)


@pytest.fixture(params=[50, 1 << 20], ids=["small-blocks", "one-block"])
def read_text(request, tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "_BLOCK_CHARS", request.param)

    def read_text(text):
        (path := tmp_path / "t.json").write_text(text)
        return load([path])

    return read_text


@pytest.mark.parametrize(
    "name", ["a\x08\x01\n", '{"mode": "fast"}(3): step', 'say "hi', r"C:\Users\x.py", "<\\"]
)
def test_a_name_that_was_not_escaped_is_read_as_it_stands(read_text, name):
    trace = read_text(TEXT.replace("NAME", name))
    assert content(trace) == content(read_text(TEXT.replace('"NAME"', json.dumps(name))))
    assert notes(trace) == "t.json has malformed values in 1 record, mended or blanked here."


@pytest.mark.parametrize("place", ["VALUE", "FIGURE", "BACKEND", "PATH"])
@pytest.mark.parametrize(
    "junk",
    ["", "0,076923", "inf", "-nan", "NaN", "Float", "0x7f00", '""[0, 1]""', '"a\\qb"', '["a"b"]', "1,"],
)
def test_a_malformed_value_costs_nothing_else(read_text, place, junk):
    sound, trace = read_text(TEXT), read_text(TEXT.replace(f'"{place}"', junk))
    assert (content(trace), notes(sound)) == (content(sound), "")
    assert "malformed values in 1 record" in notes(trace)
    assert rows(trace, name="second", grid_x=8, rank=3, device_name="MI300X")


def test_numbers_in_a_locale_keep_their_values(read_text):
    text = TEXT.replace('"ts": 300, "dur": 50', '"ts": 1,300.5, "dur": 50,250').replace(
        'id": 9', 'id": 4,009'
    )
    assert rows(read_text(text), name="second", gpu_start_ns=1_300_500, gpu_duration_ns=50_250, pid=4009)


@pytest.mark.parametrize(
    "old, new", [("}}, {", "}} {"), ("}}, {", "}},, {"), ("}}, {", "}}], {"), ('}}], "dev', '}},], "dev')]
)
def test_commas_between_events_do_not_matter(read_text, old, new):
    assert content(read_text(TEXT.replace(old, new))) == content(read_text(TEXT))


@pytest.mark.parametrize("junk", ['"ts": 3o,', '"ts": "late",', '"ts": 1e300,', ""])
def test_a_kernel_with_no_time_counts_as_untimed(read_text, junk):
    trace = read_text(TEXT.replace('"ts": 300,', junk))
    assert [row["status"] for row in rows(trace, kind="kernel")] == ["timed", "untimed", "timed"]
    assert "no valid time in 1 GPU record" in notes(trace)


def test_figures_beyond_any_range_are_unknown(tmp_path):
    trace = read(
        tmp_path, launch("k", 0, 2**64 - 5, {"grid": [-1, 2**40, 2], "block": [1, 1, 1], "bytes": 2**70})
    )
    assert rows(trace, call_start_ns=0, status="timed", grid_x=None, grid_y=None, grid_z=2)


def test_an_event_past_mending_is_counted_and_shown(read_text):
    trace = read_text(TEXT.replace('"cat": "python_function"', "\0\0\0 ]]"))
    assert kinds(trace) == {"kernel": 3}
    assert '1 record past mending, left out here. The first is `{"ph": "X"' in notes(trace)


def test_a_start_of_zero_is_no_time_unless_the_file_begins_there(tmp_path):
    lost = [call("hipLaunchKernel", EPOCH_US + 5, 2), gpu("lost", 0, 2, dur=EPOCH_US + 60)]
    trace = read(tmp_path, [*launch("kept", EPOCH_US, 1), *lost, host("cpu_op", "stray", 0, 4)])
    assert {row["name"]: row["gpu_start_ns"] for row in rows(trace)} == {"kept": 100_000, "lost": None}
    assert "1 GPU record" in notes(trace) and "1 host record" in notes(trace)
    trace = read(tmp_path, [gpu("long", 0, 1, dur=10**9), gpu("short", 10**8, 2), gpu("last", 10**9, 3)])
    assert len(rows(trace, status="timed")) == 3


def tar_of(data):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("r0.json")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def lanes_named(name):
    named = {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": name}}
    return json.dumps([named, {"ph": "X", "name": "gemm", "pid": 1, "ts": 1, "dur": 2}]).encode()


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("r.tar", tar_of(TEXT.encode()), "tar archive. Unpack"),
        ("r.tgz", gzip.compress(tar_of(TEXT.encode()), mtime=0), "tar archive. Unpack"),
        ("t.json.zst", b"\x28\xb5\x2f\xfd\0", "compressed.*Unpack"),
        ("r.nsys-rep", b"\1\2", "nsys export"),
        ("h.xplane.pb", b"\n\1", "trace.json.gz"),
        ("r.pftrace", b"\n\1", "Perfetto"),
        ("results.csv", b"Index,KernelName,gpu-id,BeginNs,EndNs\n", "first rocprof"),
        ("other.json", lanes_named("GPU0"), "GPU work in a layout.*'GPU0'"),
        ("tpu.json", lanes_named("/device:TPU:0"), "TPU:0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_is_refused_by_name(tmp_path, name, data, words):
    (tmp_path / name).write_bytes(data)
    for path in (tmp_path / name, tmp_path):
        with pytest.raises(HiptraceError, match=f"{name}.*{words}"):
            load([path])
