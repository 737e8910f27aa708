import shutil

import pytest

from hiptrace.symbols import sites
from hiptrace.trace.catalog import Site
from tests.symbols import binaries

LAUNCHES = {"main-launch": "main", "step-launch": "physics::Solver::step", "fill-launch": "fill<float>"}
BUILDS = {
    "dwarf5": ("-O2", "-g"),
    "dwarf4-library": ("-O2", "-gdwarf-4", "-shared", "-fPIC"),
    "unoptimised": ("-O0", "-g", "-no-pie"),
}


def marked(source, functions):
    return {
        (function, source, line)
        for word, function in functions.items()
        for line in binaries.marked_lines(source, word)
    }


def innermost(program, addresses):
    return [each[-1] for each in sites.resolve(program, addresses)]


def places(program, callee):
    found = innermost(program, binaries.return_addresses(program, callee))
    return {(site.function, site.file, site.line) for site in found if "__device_stub" not in site.function}


@pytest.mark.parametrize("flags", BUILDS.values(), ids=BUILDS)
def test_each_call_has_its_function_and_line(flags):
    program = binaries.hip_program(*flags)
    assert places(program, "__hipPushCallConfiguration") == marked("kernels.hip", LAUNCHES)
    waits = marked("kernels.hip", {"step-wait": "physics::Solver::step"})
    assert places(program, "hipDeviceSynchronize") == waits


def test_inlined_stubs_and_wrappers_give_the_users_line():
    program = binaries.usual_program()
    assert places(program, "hipLaunchKernel") == marked("kernels.hip", LAUNCHES)
    assert places(program, "hipMalloc") == marked("kernels.hip", {"main-malloc": "main"})


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_nvcc_stubs_and_wrappers_give_the_users_line():
    program = binaries.build(
        "nvcc", "--extended-lambda", "-O3", "-g", "-x", "cu", binaries.PROGRAMS / "kernels.hip"
    )
    assert places(program, "cudaMalloc") >= marked("kernels.hip", {"main-malloc": "main"})
    in_main = {place for place in places(program, "__cudaLaunchKernel") if place[0] == "main"}
    assert in_main
    assert in_main <= marked("kernels.hip", LAUNCHES)


@pytest.mark.parametrize(
    "command",
    [
        ("g++", "-O2", "-gdwarf-5", "-gz"),
        ("g++", "-O2", "-gdwarf-4", "-ffunction-sections", "-Wl,--gc-sections"),
        ("g++", "-O2", "-g", "-flto"),
        ("g++", "-O0", "-g", "-fdebug-types-section"),
        ("clang++-15", "-O2", "-g", "-gdwarf64", "-fuse-ld=lld"),
    ],
    ids=" ".join,
)
def test_other_compilers_and_layouts(command):
    expected = marked("host.cpp", {"drain-wait": "drain", "main-wait": "main"})
    assert places(binaries.host_program(*command), "hipDeviceSynchronize") == expected


def test_the_right_unit_among_many(tmp_path):
    sources = [tmp_path / f"unit{number}.c" for number in range(9)]
    for number, source in enumerate(sources):
        source.write_text("\n" * number + f"int wait(void); int f{number}(void) {{ return wait() + 1; }}")
    library = binaries.build("clang-15", "-O2", "-g", "-shared", "-fPIC", *sources)
    assert places(library, "wait") == {(f"f{n}", f"unit{n}.c", n + 1) for n in range(9)}


@pytest.fixture
def wait():
    return binaries.return_addresses(binaries.usual_program(), "hipDeviceSynchronize")[0]


def test_falls_back_to_the_symbol_and_then_to_the_offset(tmp_path, wait):
    binaries.run("strip", "--strip-debug", binaries.usual_program(), "-o", tmp_path / "symbols")
    binaries.run("strip", binaries.usual_program(), "-o", tmp_path / "bare")
    assert innermost(tmp_path / "symbols", [wait]) == [Site("symbols", wait, "physics::Solver::step")]
    assert innermost(tmp_path / "bare", [wait]) == [Site("bare", wait)]
    assert innermost(tmp_path / "missing", [wait]) == [Site("missing", wait)]


def test_a_separate_debug_file_counts_only_if_it_is_of_the_same_build(tmp_path, wait):
    debug = tmp_path / "app.debug"
    binaries.run("objcopy", "--only-keep-debug", binaries.usual_program(), debug)
    binaries.run("objcopy", "-S", f"--add-gnu-debuglink={debug}", binaries.usual_program(), tmp_path / "app")
    assert places(tmp_path / "app", "hipMalloc") == marked("kernels.hip", {"main-malloc": "main"})
    binaries.run("objcopy", "--only-keep-debug", binaries.hip_program(*BUILDS["dwarf4-library"]), debug)
    assert innermost(tmp_path / "app", [wait]) == [Site("app", wait)]


def test_keeps_order_and_repeats_and_makes_nothing_up(wait):
    wild = [0, 1 << 40, -5]
    found = innermost(binaries.usual_program(), [wait, *wild, wait])
    assert found[0] == found[-1] != Site("app", wait)
    assert found[1:-1] == [Site("app", address) for address in wild]


def test_running_out_of_time_costs_only_the_line(monkeypatch, wait):
    monkeypatch.setattr(sites, "TIME_LIMIT_S", 0)
    assert innermost(binaries.usual_program(), [wait]) == [Site("app", wait, "physics::Solver::step")]
