"""A cut or corrupt file costs its own metadata and nothing else."""

import random
import resource
import struct
import subprocess
import sys
import tracemalloc

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hiptrace.symbols import elf, sites
from hiptrace.symbols.image import open_elf
from hiptrace.symbols.inventory import take_inventory
from hiptrace.symbols.kernels import KernelFinder
from hiptrace.trace.errors import HiptraceError
from tests.rig import ROOT
from tests.symbols import binaries
from tests.symbols.binaries import aligned, bundle, code_object, compressed

EXTREMES = [b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\0\0\0\x40", b"\x80" * 8, b"\xdd\xff\xff\xff\x0f"]
EDITS = st.lists(st.tuples(st.floats(0, 1), st.sampled_from(EXTREMES) | st.binary(max_size=8)), max_size=4)


def samples():
    plain = bundle({"gfx90a": code_object()})
    old = bundle({"gfx90a": code_object("gfx803", version=2)})
    return [
        plain,
        old,
        compressed(plain, 1, "zlib"),
        compressed(plain, 2),
        compressed(plain, 3),
        code_object(),
    ]


def edited(data, edits):
    """Edits crowd towards the start, where the headers are."""
    data = bytearray(data)
    for share, patch in edits:
        offset = int(share**3 * len(data))
        data[offset : offset + len(patch)] = patch[: len(data) - offset]
    return bytes(data)


def read_every_way(path, data):
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    finder = KernelFinder()
    finder.add_image(data)
    finder.targets(path)
    try:
        take_inventory(path)
    except HiptraceError as error:
        assert str(path) in str(error)
    return finder.find("second", "gfx90a", None), finder.find("second", "gfx90a", path)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("damage") / "file"


@settings(deadline=None)
@given(st.integers(0, 5), st.floats(0, 1))
def test_a_cut_module_gives_true_figures_or_none(scratch, sample, share):
    whole = samples()[sample]
    true, _ = read_every_way(scratch, whole)
    assert true.lds_bytes == 40
    assert set(read_every_way(scratch, whole[: int(share * len(whole))])) <= {true, None}


@settings(deadline=None, max_examples=300)
@given(st.integers(0, 4), EDITS)
def test_a_corrupt_bundle_spares_its_neighbours(scratch, sample, edits):
    before, after = (
        bundle({"gfx90a": code_object().replace(b"second", name)}) for name in (b"former", b"latter")
    )
    data = aligned(before, edited(samples()[sample], edits), after)
    read_every_way(scratch, data)
    for name in ("former", "latter"):
        assert KernelFinder().find(name, "gfx90a", scratch).lds_bytes == 40


@pytest.mark.parametrize("excess_bytes", [-100, 3000, 4096, 8192, 1 << 30])
def test_a_wrong_size_hides_no_later_bundle(scratch, excess_bytes):
    plain = bundle({"gfx90a": code_object()})
    packed = compressed(plain)
    after = bundle({"gfx90a": code_object().replace(b"second", b"latter")})
    for data, size in ((plain, len(code_object())), (packed, len(packed))):
        lying = data.replace(struct.pack("<I", size), struct.pack("<I", size + excess_bytes), 1)
        read_every_way(scratch, aligned(lying, after, plain, plain))
        assert KernelFinder().find("latter", "gfx90a", scratch)


@pytest.mark.parametrize("claimed_bytes", [1 << 25, 1 << 32, 1 << 62])
def test_a_claimed_size_takes_no_memory(scratch, claimed_bytes):
    plain = bundle({"gfx90a": code_object()})
    lying = plain.replace(struct.pack("<Q", len(code_object())), struct.pack("<Q", claimed_bytes), 1)
    read_every_way(scratch, compressed(plain))
    tracemalloc.start()
    found = read_every_way(scratch, compressed(lying))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found == (None, None)
    assert peak_bytes < 1 << 23


def test_a_bomb_is_not_unpacked(scratch):
    size = 1 << 29
    header = bundle({"gfx90a": b"x"})[:-1].replace(struct.pack("<Q", 1), struct.pack("<Q", size), 1)
    zeros = pa.compress(bytes(1 << 20), "zstd", asbytes=True) * (size >> 20)
    tracemalloc.start()
    found = read_every_way(scratch, compressed(header, 1) + zeros)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found == (None, None)
    assert peak_bytes < 1 << 23


def fuzz(path, rounds):
    """Damages modules, and each part of a real program in turn."""
    chance = random.Random(rounds)
    program = binaries.usual_program()
    whole, calls = program.read_bytes(), binaries.return_addresses(program, "hipLaunchKernel")
    handle = binaries.addresses(program)["_Z5tiledPf"]
    parts = [bytes(section.data) for section in open_elf(program).sections.values() if len(section.data) > 23]
    parts += [whole[:64], whole[open_elf(program).header.e_shoff :]]
    for _ in range(rounds):
        patches = chance.choices(
            [*EXTREMES, chance.randbytes(1), chance.randbytes(3)], k=chance.randint(1, 9)
        )
        edits = [(chance.random(), patch) for patch in patches]
        read_every_way(path, edited(chance.choice(samples()), edits))
        part = chance.choice(parts)
        read_every_way(path, whole.replace(part, edited(part, edits), 1))
        elf.kernel_at(path, handle)
        elf.find_functions(path, ["main", "hipLaunchKernel"])
        assert [each[-1].offset for each in sites.resolve(path, calls)] == calls
    with open("/proc/self/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) >> 10


def test_fuzzing_raises_nothing_and_stays_small(tmp_path):
    code = f"import pathlib, tests.symbols.test_damage as t; print(t.fuzz(pathlib.Path('{tmp_path}/f'), 200))"

    def limit_cpu():
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    peak_mib = int(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, preexec_fn=limit_cpu))
    assert peak_mib < 400
