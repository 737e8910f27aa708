import os
import shutil

import pytest

from hiptrace.symbols.elf import find_functions, kernel_at
from tests.symbols import binaries

STUBS = {
    "_Z5tiledPf": "_Z20__device_stub__tiledPf",
    "_Z5scaleIdEvPT_": "_Z20__device_stub__scaleIdEvPT_",
    "_ZL14private_kernelPi": "_ZL29__device_stub__private_kernelPi",
    "_ZN12_GLOBAL__N_16hiddenEPi": "_ZN12_GLOBAL__N_121__device_stub__hiddenEPi",
    "scratchy": "__device_stub__scratchy",
}


@pytest.mark.parametrize("flags", [("-O2", "-g"), ("-O0", "-g", "-no-pie")], ids=["pie", "fixed"])
def test_handles_and_stubs(flags):
    program = binaries.hip_program(*flags)
    addresses = binaries.addresses(program)
    for kernel, stub in STUBS.items():
        assert kernel_at(program, addresses[kernel]) == kernel
        assert kernel_at(program, addresses[stub]) == kernel
        assert kernel_at(program, addresses[kernel] + 1) is None


def test_a_stripped_library_names_only_what_it_exports(tmp_path):
    library = binaries.hip_program("-O2", "-gdwarf-4", "-shared", "-fPIC")
    addresses = binaries.addresses(library)
    binaries.run("strip", library, "-o", tmp_path / "lib.so")
    assert kernel_at(tmp_path / "lib.so", addresses["_Z5tiledPf"]) == "_Z5tiledPf"
    assert kernel_at(tmp_path / "lib.so", addresses["_ZL14private_kernelPi"]) is None


def test_folded_stubs_get_no_name(tmp_path):
    (tmp_path / "folded.s").write_text(
        "".join(f".type {name},@function\n{name}:\n" for name in "ab") + "ret\n"
    )
    library = binaries.build("gcc", "-shared", tmp_path / "folded.s")
    assert kernel_at(library, binaries.addresses(library)["a"]) is None


@pytest.mark.parametrize("address", [-1, 0, 1 << 63, 1 << 70])
def test_a_wild_address(address):
    assert kernel_at(binaries.usual_program(), address) is None


def test_finds_defined_functions_of_either_linkage():
    program = binaries.host_program("g++", "-O2")
    addresses = binaries.addresses(program)
    undefined, other_name, namespaced, variable = "hipFree", "hipMemcpy", "hipMalloc", "hipSetDevice"
    names = ["hipDeviceSynchronize", "hipLaunchKernel", "hipMemset", "main"]
    assert find_functions(program, [*names, undefined, other_name, namespaced, variable]) == {
        "hipDeviceSynchronize": addresses["hipDeviceSynchronize"],
        "hipLaunchKernel": addresses["_Z15hipLaunchKernelPKvi"],
        "hipMemset": addresses["_ZL9hipMemsetPv"],
        "main": addresses["main"],
    }
    assert find_functions(program, []) == {}


def test_a_rebuilt_file_is_read_again(tmp_path):
    shutil.copy(binaries.host_program("g++", "-O2"), tmp_path / "app")
    assert find_functions(tmp_path / "app", ["hipLaunchKernel"])
    shutil.copy(binaries.usual_program(), tmp_path / "app")
    assert not find_functions(tmp_path / "app", ["hipLaunchKernel"])


def test_unreadable_files_have_no_symbols(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "empty").touch()
    (tmp_path / "script").write_text("#!/bin/sh\n" * 20)
    for name in ("pipe", "empty", "script", "missing", "."):
        assert kernel_at(tmp_path / name, 0x1000) is None
        assert find_functions(tmp_path / name, ["main"]) == {}
