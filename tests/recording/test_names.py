"""Kernels get their names wherever their code came from."""

import shutil
from pathlib import Path

import pytest

from hiptrace.trace.model import Status
from tests import rig
from tests.recording.lab import PYTHON, on_all

PLUGINS = rig.SAMPLES / "python" / "plugins.py"


@on_all
@pytest.mark.parametrize("program", ["names", "names-stripped", "names-no-pie"])
@pytest.mark.parametrize("by", ["run", "attach"])
def test_every_kernel_has_the_name_that_the_gpu_saw(lab, program, by):
    if by == "run":
        recording = lab.record(program, "all")
    else:
        target = lab.start(program).ready()
        tracer = lab.attach(target.pid)
        target.step("all")
        recording = lab.detach(tracer)
    lab.assert_matches_log(recording)
    name_of = {each.grid_x: each.name for each in recording.kernels}
    assert name_of[1].full == "overloaded(int*)"
    assert "halves(_Float16*)" in name_of[3].full
    assert (name_of[5].full, name_of[5].short) == ("unmangled", "unmangled")
    assert "outer::inner::templated<float, 4>" in name_of[7].full
    assert name_of[9].short != name_of[10].short
    assert len(name_of[11].mangled) > 4096 and "748, 749>" in name_of[11].full


@on_all
def test_a_handle_reused_after_dlclose_gets_its_new_name(lab):
    alpha, omega = lab.runtime.sample("libalpha.so"), lab.runtime.sample("libomega.so")
    program = lab.run(PYTHON, PLUGINS).ready()
    addresses = []
    for library, count in [(alpha, 2), (omega, 3), (alpha, 4), (omega, 5)] * 3:
        addresses += program.step(f"open {library}", f"launch {library} {count}", f"close {library}")
    program.finish()
    assert set(addresses[::2]) & set(addresses[1::2]), "no address was reused, so this test shows nothing"
    lab.assert_matches_log(lab.recording())


@on_all
def test_a_runtime_loaded_late_from_a_private_folder(lab):
    """As a PyTorch wheel brings its own."""
    private = shutil.copytree(lab.runtime.libraries, lab.folder / "wheel", symlinks=False, copy_function=link)
    library = shutil.copy(lab.runtime.sample("libalpha.so"), private)
    del lab.environment["LD_LIBRARY_PATH"]
    program = lab.run(PYTHON, PLUGINS).ready()
    program.step(f"open {private}/libhsa-runtime64.so.1", f"open {library}", f"launch {library} 5")
    program.finish()
    lab.assert_matches_log(lab.recording())


def link(source, destination):
    Path(destination).symlink_to(source)


def test_two_copies_of_the_runtime_in_one_process(lab):
    alpha, omega = rig.HIP_6.sample("libalpha.so"), rig.HIP_5.sample("libomega.so")
    program = lab.run(PYTHON, PLUGINS).ready()
    program.step(
        f"open {alpha}", f"launch {alpha} 2", f"open {omega}", f"launch {omega} 3", f"launch {alpha} 4"
    )
    program.finish()
    assert lab.recording().names() == {"alpha": 6, "omega": 3}


@on_all
def test_a_library_that_starts_hip_while_it_is_loaded_is_not_held_up(lab):
    library = lab.runtime.sample("libeager.so")
    program = lab.run(PYTHON, PLUGINS).ready()
    program.step(f"open {library}")
    lab.follow_until(
        lambda recording: program.step(f"launch {library} 1") and recording.count(), "it is traced"
    )
    program.finish()
    recording = lab.recording()
    assert recording.names().keys() == {"eager"}
    if recording.count(Status.TIMED) < len(rig.read_kernels(lab.log)):
        assert recording.trace.processes[0].attached_late
