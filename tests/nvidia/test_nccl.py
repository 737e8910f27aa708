"""NCCL's calls on a stand-in, in each of the places where a process may have them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from hiptrace.capture.inject import collective_library
from hiptrace.trace.model import Kind
from hiptrace.trace.reader import read_trace
from tests import rig
from tests.recording.recording import Recording

HERE = Path(__file__).parent
CC = ["cc", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter"]
CLIENT = """
import ctypes, os, sys
ctypes.CDLL(sys.argv[1], os.RTLD_GLOBAL).cuInit(0)
sys.exit(ctypes.CDLL(sys.argv[2]).train())
"""


def record(folder, name, *flags):
    """The library is loaded once the process has been hooked."""
    driver, library, output = folder / "libcuda.so.1", folder / name, folder / "trace.hiptrace"
    subprocess.run([*CC, HERE / "driver.c", "-o", driver], check=True)
    subprocess.run([*CC, *flags, HERE / "nccl.c", "-o", library], check=True)
    subprocess.run(
        [rig.HIPTRACE, "run", "-qo", output, sys.executable, "-c", CLIENT, driver, library], check=True
    )
    return Recording(read_trace(output))


@pytest.mark.parametrize(
    ("name", "visibility"),
    [("libnccl.so.2", "default"), ("libtorch_cuda.so", "default"), ("libtorch_cuda.so", "hidden")],
)
def test_collectives_have_their_copy_kernel_or_replay(tmp_path, name, visibility):
    recording = record(tmp_path, name, f"-fvisibility={visibility}")
    collectives = sorted(recording.of(Kind.COLLECTIVE), key=lambda each: each.call_start_ns)
    assert [
        (each.text, each.sequence, each.bytes, recording.events[each.parent].kind) for each in collectives
    ] == [
        ("AllReduce", 1, 32, Kind.COPY),
        ("Send", 1, 8, Kind.KERNEL),
        ("AllReduce", 2, 16, Kind.REPLAY),
        ("AllReduce", 3, 16, Kind.REPLAY),
    ]


def test_a_stripped_copy_leaves_only_its_kernels(tmp_path):
    recording = record(tmp_path, "libtorch_cuda.so", "-fvisibility=hidden", "-s")
    assert not recording.of(Kind.COLLECTIVE)
    assert recording.names() == {"ncclDevKernel_SendRecv": 1}


def test_the_injector_looks_for_the_functions_that_the_hooks_name():
    source = rig.ROOT / "hooks" / "platforms" / "nccl.c"
    text = subprocess.check_output(["cc", "-E", source], text=True).replace('" "', "")
    named = re.findall(r'(?:\{|find\()"(nccl\w+)"(?:, on_|\))', text)
    assert sorted(named) == sorted(collective_library.FUNCTIONS)
