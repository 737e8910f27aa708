import json
import struct

import pytest
from click.testing import CliRunner

from hiptrace.cli.main import main
from tests.symbols import binaries
from tests.symbols.binaries import aligned, bundle, code_object, compressed, with_section


def inspect(*arguments, status=0):
    result = CliRunner().invoke(main, ["inspect", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def entries(*arguments):
    report = json.loads(inspect(*arguments, "--json"))
    return [entry for each in report["bundles"] for entry in each["entries"]]


def test_text():
    text = inspect(binaries.usual_program())
    assert "app: 2 bundles (.hip_fatbin) for gfx1030, gfx90a\n" in text
    for expected in (
        "amdhsa--gfx90a",
        "13 kernels for gfx90a",
        "13 kernels for gfx1030",
        "3 device variables",
    ):
        assert expected in text
    assert all("1.00 KiB" in line and "100.0%" in line for line in text.splitlines() if "tiled" in line)


def test_json():
    first, second = entries(binaries.usual_program(), "--arch", "gfx90a")
    assert first["id"] == "hipv4-amdgcn-amd-amdhsa--gfx90a"
    assert {each["name"]: each["size_bytes"] for each in first["variables"]} == {
        "counter": 4,
        "table": 64,
        "samples": 32,
    }
    assert [(each["name"], each["lds_bytes"]) for each in second["kernels"]] == [("second", 40)]


def test_filters():
    found = entries(binaries.usual_program(), "--arch", "gfx1030", "--kernel", "^scale")
    kernels = [kernel for entry in found for kernel in entry["kernels"]]
    assert {(each["name"], each["wave_size"], each["agprs"]) for each in kernels} == {
        ("scale<float>", 32, None),
        ("scale<double>", 32, None),
    }
    assert "No kernels" in inspect(binaries.usual_program(), "--kernel", "absent")
    assert "built for gfx1030, gfx90a" in inspect(binaries.usual_program(), "--arch", "gfx942", status=2)
    assert "not a regular expression" in inspect(binaries.usual_program(), "--kernel", "(", status=2)


def test_a_lone_code_object_and_its_occupancy(tmp_path):
    (tmp_path / "k.co").write_bytes(code_object(cells=16384))
    assert "a code object for gfx90a" in inspect(tmp_path / "k.co")
    # One block takes all 64 KiB of LDS, and the largest has 16 of the 32 waves that a CU can hold.
    expected = {"share": 0.5, "limiter": "LDS", "block_threads": 1024}
    assert entries(tmp_path / "k.co")[0]["kernels"][0]["occupancy"] == expected


def test_hcc_entries(tmp_path):
    old = bundle({"gfx803": code_object("gfx803", version=2)}, prefix="hcc-amdgcn-amd-amdhsa--")
    text = inspect(with_section(tmp_path, ".kernel", old))
    assert all(each in text for each in ("(.kernel)", "hcc-amdgcn-amd-amdhsa--gfx803", "second"))


def test_says_what_it_could_not_read_and_lists_the_rest(tmp_path):
    good = bundle({"gfx90a": code_object(), "gfx942": b"BC\xc0\xde"})
    text = inspect(with_section(tmp_path, ".hip_fatbin", aligned(b"CCOB\x09\0\1\0", compressed(good))))
    assert all(each in text for each in ("version 9", "gfx942: it is LLVM bitcode", "1 kernel for gfx90a"))


def test_external_code(tmp_path):
    program = with_section(tmp_path, ".hipFatBinSegment", struct.pack("<4sIQQ", b"HIPK", 1, 0, 0))
    assert ".kpack" in inspect(program)
    assert json.loads(inspect(program, "--json"))["external"]


def test_names_stay_text(tmp_path):
    (tmp_path / "k.co").write_bytes(code_object().replace(b"second", b"\x1b[b]no"))
    assert "?[b]no" in inspect(tmp_path / "k.co")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "Not a regular file"),
        (lambda path: path.touch(), "not an ELF"),
        (lambda path: path.write_text("#!/bin/sh\n"), "not an ELF"),
        (lambda path: path.write_bytes(binaries.usual_program().read_bytes()[:9000]), "ends before"),
        (lambda path: path.symlink_to(binaries.host_program("g++", "-O2")), "holds no GPU code"),
        (lambda path: with_section(path.parent, ".nv_fatbin", b"code"), "cuobjdump"),
        (lambda path: with_section(path.parent, "__CLANG_OFFLOAD_BUNDLE__hip", b"code"), "not linked yet"),
    ],
)
def test_errors(tmp_path, make, message):
    make(tmp_path / "app")
    assert message in inspect(tmp_path / "app", status=2)
