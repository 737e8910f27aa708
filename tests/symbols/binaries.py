"""Compiles the test programs, once a run, and packs code objects as clang does."""

import functools
import os
import re
import struct
import subprocess
import tempfile
import zlib
from pathlib import Path

import pyarrow as pa

PROGRAMS = Path(__file__).parent / "programs"
_FOLDER = tempfile.TemporaryDirectory(prefix="hiptrace-symbols-")
ARCHES = ("--offload-arch=gfx90a", "--offload-arch=gfx1030")


def run(*command):
    done = subprocess.run(command, env=os.environ | {"HIP_PLATFORM": "amd"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@functools.cache
def build(*command):
    output = Path(tempfile.mkdtemp(dir=_FOLDER.name)) / "app"
    run(*command, "-o", output)
    return output


def hip_program(*flags):
    """Two translation units, the second of which has the kernel `second`."""
    return build("hipcc", *ARCHES, "-DCELLS=10", *flags, PROGRAMS / "kernels.hip", PROGRAMS / "second.hip")


def usual_program():
    return hip_program("-O2", "-g")


def host_program(compiler, *flags):
    return build(compiler, *flags, PROGRAMS / "host.cpp")


def code_object(arch="gfx90a", cells=10, version=4):
    flags = (f"--offload-arch={arch}", f"-DCELLS={cells}", f"-mcode-object-version={version}", "-O2")
    only_code = ("--cuda-device-only", "--no-gpu-bundle-output", "-nogpuinc", "-nogpulib", "-c")
    return build("clang++-15", *only_code, *flags, PROGRAMS / "second.hip").read_bytes()


def bundle(codes, prefix="hipv4-amdgcn-amd-amdhsa--"):
    """codes maps each target to its code object."""
    entries = {"host-x86_64-unknown-linux": b""} | {prefix + target: code for target, code in codes.items()}
    header = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries))
    offset = len(header) + sum(24 + len(identifier) for identifier in entries)
    for identifier, code in entries.items():
        header += struct.pack("<QQQ", offset, len(code), len(identifier)) + identifier.encode()
        offset += len(code)
    return header + b"".join(entries.values())


def compressed(plain, version=2, method="zstd"):
    packed = pa.compress(plain, "zstd", asbytes=True) if method == "zstd" else zlib.compress(plain)
    sizes = {
        1: struct.pack("<I", len(plain)),
        2: struct.pack("<II", 24 + len(packed), len(plain)),
        3: struct.pack("<QQ", 32 + len(packed), len(plain)),
    }
    return b"CCOB" + struct.pack("<HH", version, method == "zstd") + sizes[version] + bytes(8) + packed


def aligned(*bundles):
    return b"".join(each + bytes(-len(each) % 4096) for each in bundles)


def with_section(folder, name, contents):
    """A host program that has one more section."""
    (folder / "section").write_bytes(contents)
    run(
        "objcopy", "--add-section", f"{name}={folder / 'section'}", host_program("g++", "-O2"), folder / "app"
    )
    return folder / "app"


def addresses(path, *options):
    """What nm says: each defined symbol's address."""
    lines = run("nm", "--defined-only", *options, path).splitlines()
    return {name: int(address, 16) for address, _, name in map(str.split, lines)}


def return_addresses(path, callee):
    """What objdump says: the address after each direct call."""
    calls = re.findall(rf"\tcall +\w+ <{callee}(?:@plt)?>\n(?:\n.*>:\n)? *(\w+):", disassembly(path))
    return [int(address, 16) for address in calls]


@functools.cache
def disassembly(path):
    return run("objdump", "-d", "--no-show-raw-insn", path)


def marked_lines(source, word):
    lines = (PROGRAMS / source).read_text().splitlines()
    return [number for number, line in enumerate(lines, 1) if line.endswith(f"// {word}")]
