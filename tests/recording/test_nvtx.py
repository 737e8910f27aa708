"""NVTX, from NVIDIA's own header."""

import shutil
import subprocess
from importlib import metadata

import pytest

from hiptrace.trace.model import Kind, Status
from tests import rig
from tests.recording.lab import PYTHON

ANNOTATE = "ctypes.CDLL('./annotated.so').annotate(library.launch_quietly)"


@pytest.fixture
def program(lab):
    header = next(each for each in metadata.files("nvidia-nvtx") if each.name == "nvToolsExt.h").locate()
    source = rig.SAMPLES / "libraries" / "nvtx.c"
    build = ["cc", "-O2", "-s", "-shared", "-fPIC", f"-I{header.parent.parent}", source]
    subprocess.run([*build, "-o", lab.folder / "annotated.so"], check=True)
    return PYTHON, rig.SAMPLES / "python" / "launch_tree.py", lab.runtime.sample("libcall_tree.so")


def assert_annotated(recording):
    assert {each.status for each in recording.of(Kind.RANGE)} == {Status.DONE}
    launched_in = {
        span.text: [
            k.grid_x for k in recording.kernels if span.call_start_ns <= k.call_start_ns <= span.call_end_ns
        ]
        for span in recording.of(Kind.RANGE)
    }
    assert launched_in == {"outer": [1, 2], "attributes": [1, 2, 3], "wide é漢😀": [1], "registered": [2]}
    assert [each.text for each in recording.of(Kind.MARK)] == ["a mark"]


def test_ranges_and_marks_under_run_return_what_they_do_untraced(lab, program):
    untraced, child = lab.start(*program).ready().step(ANNOTATE), lab.run(*program).ready()
    assert child.step(ANNOTATE) == untraced
    child.finish()
    assert_annotated(lab.recording())


@pytest.mark.parametrize("before", [ANNOTATE, "ctypes.CDLL('./annotated.so')"], ids=["used", "only loaded"])
def test_an_attach_finds_the_table_in_a_stripped_library_among_hundreds(lab, program, before):
    for copy in range(300):
        shutil.copy(lab.folder / "annotated.so", lab.folder / f"{copy}.so")
    child = lab.start(*program).ready()
    child.step("[ctypes.CDLL(f'./{copy}.so') for copy in range(300)]", before)
    for _ in range(2):
        tracer = lab.attach(child.pid)
        child.step(ANNOTATE)
        assert_annotated(lab.detach(tracer))
        child.step(ANNOTATE)
    child.finish()
