import dataclasses
import os
import re

import pytest

from hiptrace.symbols import kernels
from hiptrace.symbols.kernels import KernelFinder, KernelInfo
from hiptrace.trace.catalog import Resources
from tests.symbols import binaries
from tests.symbols.binaries import aligned, bundle, code_object, compressed, with_section

PACKINGS = {"plain": bytes} | {
    f"{method}{version}": lambda plain, version=version, method=method: compressed(plain, version, method)
    for version in (1, 2, 3)
    for method in ("zstd", "zlib")
}


def renamed(code, number):
    return code.replace(b"second", b"k%05d" % number)


def test_info_makes_a_row_of_resources():
    assert [each.name for each in dataclasses.fields(KernelInfo)] == [
        each.name for each in dataclasses.fields(Resources)[1:]
    ]


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1030"])
def test_figures_are_the_compilers(arch):
    flags = ("-O2", "-S", "--cuda-device-only", f"--offload-arch={arch}")
    assembly = binaries.build("hipcc", *flags, binaries.PROGRAMS / "kernels.hip").read_text()
    blocks = re.split(r"\n  - (?=\.)", assembly.partition("amdhsa.kernels:")[2])[1:]
    assert len(blocks) == 12
    keys = [
        "vgpr_count",
        "agpr_count",
        "sgpr_count",
        "group_segment_fixed_size",
        "private_segment_fixed_size",
    ]
    keys += ["vgpr_spill_count", "sgpr_spill_count", "wavefront_size"]
    finder = KernelFinder()
    for block in blocks:
        said = dict(re.findall(r"^(?: {4})?\.(\w+): +(\S+)$", block, re.MULTILINE))
        expected = KernelInfo(arch, *(int(said.get(key, -1)) for key in keys))
        assert finder.find(said["name"], arch, binaries.usual_program()) == expected
    assert finder.find("_Z5tiledPf.kd", arch, binaries.usual_program()).lds_bytes == 1024
    assert finder.find("scratchy", arch, binaries.usual_program()).scratch_bytes >= 400


def test_a_later_bundle_and_what_is_not_there(tmp_path):
    finder, program = KernelFinder(), binaries.usual_program()
    assert finder.find("second", "gfx90a", program).lds_bytes == 40
    assert finder.find("third", "gfx90a", program) is None
    assert finder.find("second", "gfx942", program) is None
    assert finder.find("second", "gfx90a", None) is None
    assert finder.find("second", "gfx90a", tmp_path / "missing") is None
    assert finder.targets(program) == ["gfx1030", "gfx90a"]
    assert finder.targets(tmp_path / "missing") == []


@pytest.mark.parametrize("pack", PACKINGS.values(), ids=PACKINGS)
def test_every_kind_of_bundle(tmp_path, pack):
    codes = {"gfx1030": code_object("gfx1030", cells=20), "gfx90a:xnack-": code_object()}
    bundles = [pack(bundle({each: renamed(code, n) for each, code in codes.items()})) for n in range(3)]
    program = with_section(tmp_path, ".hip_fatbin", aligned(*bundles))
    finder = KernelFinder()
    finder.add_image(bundles[2])
    for binary in (program, None):
        assert finder.find("k00002", "gfx90a", binary).lds_bytes == 40
        assert finder.find("k00002", "gfx1030", binary).lds_bytes == 80
    assert finder.targets(program) == list(codes)


def test_the_kernel_section_of_hcc(tmp_path):
    old = bundle({"gfx803": code_object("gfx803", version=2)}, prefix="hcc-amdgcn--amdhsa-")
    program = with_section(tmp_path, ".kernel", old + old.replace(b"second", b"latter"))
    info = KernelFinder().find("latter", "gfx803", program)
    assert (info.lds_bytes, info.scratch_bytes, info.wave_size) == (40, 0, 64)
    assert 0 < info.vgprs < info.sgprs < 32


@pytest.mark.parametrize(
    ("targets", "arch", "lds_bytes"),
    [
        (("gfx90a:xnack+", "gfx90a:xnack-"), "gfx90a", 80),
        (("gfx11-generic", "gfx1100"), "gfx1100", 80),
        (("gfx11-generic", "gfx1100"), "gfx1101", 40),
        (("gfx9-generic", "gfx9-4-generic"), "gfx942", 80),
        (("gfx9-generic", "gfx9-4-generic"), "gfx90a", None),
        (("gfx10-3-generic", "gfx10-1-generic"), "gfx1031", 40),
    ],
)
def test_picks_the_code_that_the_runtime_would(targets, arch, lds_bytes):
    finder = KernelFinder()
    finder.add_image(bundle(dict(zip(targets, (code_object(), code_object(cells=20)), strict=True))))
    info = finder.find("second", arch, None)
    assert (info and info.lds_bytes) == lds_bytes


def test_the_latest_module_counts():
    finder = KernelFinder()
    finder.add_image(code_object())
    assert finder.find("second", "gfx90a", None).lds_bytes == 40
    finder.add_image(code_object())
    finder.add_image(code_object(cells=20))
    finder.add_image(code_object("gfx1030", cells=20))
    assert finder.find("absent", "gfx90a", None) is None
    assert finder.find("second", "gfx90a", None).lds_bytes == 80


def test_module_files_may_be_many_deleted_or_emptied(tmp_path):
    finder = KernelFinder()
    descriptors = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    for number in range(300):
        (tmp_path / "module").write_bytes(renamed(code_object(), number))
        finder.add_file(tmp_path / "module")
        (tmp_path / "module").unlink()
    assert len(os.listdir("/proc/self/fd")) < descriptors + 100  # noqa: PTH208
    (tmp_path / "module").write_bytes(code_object())
    finder.add_file(tmp_path / "module")
    (tmp_path / "module").write_bytes(b"")
    finder.add_file(tmp_path / "missing")
    assert all(finder.find(f"k{number:05}", "gfx90a", None) for number in range(300))


def test_reads_no_further_than_it_must_and_nothing_twice(tmp_path, monkeypatch):
    codes = [{arch: renamed(code_object(), n) for arch in ("gfx908", "gfx90a")} for n in range(50)]
    program = with_section(tmp_path, ".hip_fatbin", aligned(*map(bundle, codes)))
    read, read_kernels = [], kernels.read_kernels
    monkeypatch.setattr(kernels, "read_kernels", lambda image: read.append(image) or read_kernels(image))
    finder = KernelFinder()
    assert all(finder.find(name, "gfx90a", program) for name in ("k00009", "k00003", "k00009"))
    assert len(read) == 10
