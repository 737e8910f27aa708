"""Names, symbol tables, source lines and code objects, at the sizes of real libraries.

python -m benchmarks.symbols [LIBRARY]   also times a real library, such as librocsparse.so
"""

import itertools
import sys
import tempfile
import time
from pathlib import Path

import cpp_demangle
from elftools.elf.elffile import ELFFile

from benchmarks import report
from hiptrace.symbols import elf
from hiptrace.symbols.inventory import take_inventory
from hiptrace.symbols.kernels import KernelFinder
from hiptrace.symbols.names import kernel_name
from tests.symbols import binaries

NAMES = 20_000
SYMBOLS = 100_000
BUNDLES = 2_000
ARCHES = ("gfx1030", "gfx900", "gfx906", "gfx908", "gfx90a")
SHAPES = (
    "_Z{}IfLi256EEvPT_PKS0_i",
    "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_{}IN3c108BFloat16EEESt5arrayIPcLm2EEEEviT0_T1_",
    "_ZN2at6native18elementwise_kernelILi128ELi2EZNS0_15gpu_kernel_implIZZZNS0_{}ERNS_18TensorIteratorBaseE"
    "ENKUlvE1_clEvENKUlvE5_clEvEUlfE_EEvS4_RKT_EUliE_EEviT1_",
    "_ZN6Kokkos4Impl32hip_parallel_launch_local_memoryINS0_11ParallelForIZ{}vEUliE_NS_11RangePolicyIJNS_3HIPEEEE"
    "S5_EELj1024ELj1EEEvPKT_",
)
HEAVY_SOURCE = """
#include <hip/hip_runtime.h>
#include <iostream>
#include <regex>
__global__ void kernel() {}
int main(int, char** words) {
    std::cout << std::regex_match(words[1], std::regex(words[2]));
    kernel<<<1, 1>>>();
}
"""
RESOLVE = """
import pathlib, sys
from hiptrace.symbols.sites import resolve
assert any(sites[-1].line for sites in resolve(pathlib.Path(sys.argv[1]), [*map(int, sys.argv[2:])]))
"""


def timed_ms(work):
    began = time.perf_counter()
    result = work()
    return (time.perf_counter() - began) * 1000, result


def symbols(count):
    words = (f"operation{number}" for number in range(count))
    return [shape.format(f"{len(word)}{word}") for word, shape in zip(words, itertools.cycle(SHAPES))]


def names():
    report.heading(f"{NAMES:,} distinct kernels, in the manner of PyTorch and Kokkos")
    mangled = symbols(NAMES)
    floor_ms, _ = timed_ms(lambda: list(map(cpp_demangle.demangle, mangled)))
    took_ms, named = timed_ms(lambda: list(map(kernel_name, mangled)))
    assert len({name.short for name in named}) == NAMES
    report.figure("full and short names", took_ms, "ms", beside=("demangling alone", floor_ms), at_most=1000)


def symbol_table(folder):
    report.heading(f"A library of {SYMBOLS:,} symbols")
    mangled = [*symbols(SYMBOLS - 1), "hipLaunchKernel"]
    source = folder / "many.s"
    source.write_text("".join(f".type {name},@function\n{name}: ret\n" for name in mangled))
    library = binaries.build("gcc", "-shared", source)
    addresses = binaries.addresses(library)
    with library.open("rb") as file:
        peer_ms, _ = timed_ms(lambda: list(ELFFile(file).get_section_by_name(".symtab").iter_symbols()))
    took_ms, name = timed_ms(lambda: elf.kernel_at(library, addresses[mangled[7]]))
    assert name == mangled[7]
    report.figure("the first kernel's name", took_ms, "ms", beside=("pyelftools", peer_ms), at_most=50)
    took_ms, _ = timed_ms(lambda: [elf.kernel_at(library, addresses[name]) for name in mangled[:NAMES]])
    report.figure(f"{NAMES:,} more", took_ms, "ms", at_most=1000)
    took_ms, found = timed_ms(lambda: elf.find_functions(library, ["hipLaunchKernel", "hipMalloc"]))
    assert list(found) == ["hipLaunchKernel"]
    report.figure("the runtime's entry points", took_ms, "ms", at_most=50)


def source_lines(folder):
    report.heading("Source lines in a new process, imports included")
    (folder / "heavy.hip").write_text(HEAVY_SOURCE)
    heavy = binaries.build("hipcc", "--offload-arch=gfx90a", "-O2", "-g", folder / "heavy.hip")
    for what, program in {"a sample": binaries.usual_program(), "a program using std::regex": heavy}.items():
        calls = [str(each) for each in binaries.return_addresses(program, r"\w*hip\w+")]
        in_hex = [hex(int(call)) for call in calls]
        peer = ("addr2line", report.measure("addr2line", "-Cfie", program, *in_hex).wall_s * 1000)
        took_ms = report.measure(sys.executable, "-c", RESOLVE, program, *calls).wall_s * 1000
        report.figure(f"{len(calls)} calls of {what}", took_ms, "ms", beside=peer, at_most=500)


def many_bundles(folder, pack):
    only_code = ("--offload-arch=gfx90a", "--cuda-device-only", "--no-gpu-bundle-output", "-O2", "-c")
    code = binaries.build("hipcc", *only_code, binaries.PROGRAMS / "kernels.hip").read_bytes()
    codes = (code.replace(b"scratchy", b"k%07d" % number) for number in range(BUNDLES))
    bundles = [pack(binaries.bundle(dict.fromkeys(ARCHES, each))) for each in codes]
    return binaries.with_section(folder, ".hip_fatbin", binaries.aligned(*bundles))


def code_objects(title, library):
    bundles = take_inventory(library).bundles
    report.heading(f"{title}: {len(bundles):,} bundles, {library.stat().st_size >> 20:,} MiB")
    entries = [entry for bundle in bundles for entry in bundle.entries if entry.target.startswith("gfx90a")]
    kernels = list(dict.fromkeys(kernel.name for entry in entries for kernel in entry.kernels))
    finder = KernelFinder()
    for what, wanted in {
        "the first kernel": kernels[:1],
        "the last": kernels[-1:],
        "all the rest": kernels,
    }.items():
        took_ms, found = timed_ms(
            lambda wanted=wanted: [finder.find(name, "gfx90a", library) for name in wanted]
        )
        assert all(found)
        report.figure(f"figures of {what}", took_ms, "ms", at_most=1000)
    cost = report.measure(*report.HIPTRACE, "inspect", library)
    report.figure("hiptrace inspect, every kernel of every target", cost.wall_s, "s")


def main():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        names()
        symbol_table(folder)
        source_lines(folder)
        code_objects("A plain library", many_bundles(folder, bytes))
        code_objects("A compressed library", many_bundles(folder, binaries.compressed))
    for library in map(Path, sys.argv[1:]):
        code_objects(library.name, library)


if __name__ == "__main__":
    main()
