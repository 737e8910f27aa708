"""The samples on this machine's own AMD GPU, compiler and runtime.

With no log to compare with, these check counts, order, and that the program cannot tell.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from hiptrace.trace.model import Kind, Status
from tests import rig
from tests.recording.lab import on


class Native:
    def __str__(self):
        return "native"

    def sample(self, name):
        subprocess.run(["make", "--silent", "-C", rig.ROOT, f"build/native/{name}"], check=True)
        return rig.BUILD / "native" / name

    def environment(self, log):
        return dict(os.environ)


pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not Path("/dev/kfd").exists(), reason="this machine has no AMD GPU"),
    pytest.mark.skipif(not shutil.which("hipcc"), reason="hipcc is not on the PATH"),
    on(Native()),
]


def test_every_kernel_is_timed_in_order(lab):
    recording = lab.record("steps", "tick=5000", "idle=100", "threads=500", "module=100", "tock=7", "sync")
    assert recording.names() == {"tick": 7100, "from_module": 100, "tock": 7}
    recording.assert_in_order()
    assert not recording.trace.modelled


def test_the_common_launch_paths(lab):
    paths = ["chevrons", "null_stream", "thread_stream", "ext", "ext_both", "module", "module_ext"]
    recording = lab.record("launches", *paths)
    assert recording.names() == {"from_program": 5, "from_module": 2}


@pytest.mark.parametrize("steps", ["errors", "busy begin=0 add beside thread sleep=300 add end sync"])
def test_the_program_cannot_tell(lab, steps):
    untraced = lab.start("observer", *steps.split()).finish().output
    assert lab.run("observer", *steps.split()).finish().output == untraced


def test_attach_and_detach_under_load(lab):
    program = lab.start("stress").ready()
    program.step("launch=2", "churn", "capture")
    for _ in range(5):
        tracer = lab.attach(program.pid)
        program.step("progress=50")
        recording = lab.detach(tracer)
        assert recording.names().keys() >= {"steady", "fleeting"}
        recording.assert_in_order()
    program.finish()


def test_the_demo_with_its_copies_and_graph(lab):
    recording = lab.record("demo")
    assert recording.count() == recording.count(Status.TIMED) >= 560
    assert [each.status for each in recording.of(Kind.REPLAY)] == [Status.TIMED] * 40
    assert [each.status for each in recording.of(Kind.COPY)] == [Status.TIMED] * 61
