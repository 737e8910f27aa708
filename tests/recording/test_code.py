"""What the trace knows of the program's code: call sites, kernel resources, and HIP without its runtime."""

import shutil

import pytest

from hiptrace.trace.model import Kind, Status
from tests import rig
from tests.recording.lab import on_all


def source_of(event):
    """The line that an event's site points to."""
    name = event.site.file.rpartition("/")[2]
    return (rig.SAMPLES / name).read_text().splitlines()[event.site.line - 1]


@on_all
def test_a_launch_knows_its_own_line_and_not_the_stubs(lab):
    for kernel in lab.record("names", "all").kernels:
        assert f"<<<{kernel.grid_x}, 1>>>" in source_of(kernel)


def test_copies_waits_and_allocations_know_their_lines(lab):
    recording = lab.record("transfers", "copies", "waits", "memory")
    calls = [each for kind in (Kind.COPY, Kind.WAIT, Kind.ALLOC) for each in recording.of(kind)]
    calls = [each for each in calls if each.api.mangled != "hipHostMalloc"]
    assert len(calls) > 20
    for call in calls:
        assert call.site.file.endswith("transfers.hip"), (call, call.site)
        assert f"{call.api.mangled}(" in source_of(call)


def test_a_site_names_its_function(lab):
    [kernel] = lab.record("steps", "tick", "sync").kernels
    assert "ticks" in kernel.site.function


def test_a_stripped_program_has_sites_without_lines(lab):
    sites = {each.site for each in lab.record("names-stripped", "all").kernels}
    assert len(sites) == 11
    assert {(each.binary, each.file) for each in sites} == {("names-stripped", "")}


def test_a_program_whose_file_was_deleted_before_the_attach(lab):
    path = shutil.copy(lab.runtime.sample("steps"), lab.folder)
    program = lab.start(path).ready()
    (lab.folder / "steps").unlink()
    tracer = lab.attach(program.pid)
    program.step("tick=3", "sync")
    lab.assert_matches_log(lab.detach(tracer))


@on_all
def test_kernel_resources_are_those_that_the_runtime_reports(lab):
    reported = [line.split() for line in lab.run("resources").finish().output.splitlines()]
    trace = lab.recording().trace
    assert sorted(
        [trace.names[each.name].mangled, str(each.vgprs), str(each.lds_bytes), str(each.scratch_bytes)]
        for each in trace.resources
    ) == sorted(reported)
    assert all(each.arch == "gfx90a" and each.sgprs > 0 and each.wave_size == 64 for each in trace.resources)


@on_all
def test_a_modules_kernel_has_resources_too(lab):
    trace = lab.record("launches", "module").trace
    [resources] = trace.resources_of(trace.ops[trace.ops["kind"] == Kind.KERNEL])
    assert resources.sgprs >= 0


def test_a_binary_for_another_gpu_says_which_it_has(lab):
    program = lab.run("resources-gfx1030").finish()
    recording = lab.recording()
    assert recording.names(Status.FAILED) == {"with_lds": 1, "with_scratch": 1}
    assert "gfx1030" in recording.notes and "gfx90a" in recording.notes
    assert "gfx1030" in program.errors


@pytest.fixture
def without_hip(lab):
    del lab.environment["LD_LIBRARY_PATH"]
    return rig.built(rig.BUILD / "without_hip")


def test_a_program_that_defines_hip_itself(lab, without_hip):
    untraced = lab.start(without_hip / "outlined").finish().output
    assert lab.run(without_hip / "outlined").finish().output == untraced
    assert [
        (each.name.short, each.grid_x, each.block_x, each.status) for each in lab.recording().kernels
    ] == [
        *[("scale", 8, 64, Status.UNTIMED)] * 3,
        ("shift", 2, 128, Status.UNTIMED),
    ]


def test_it_says_so_where_the_optimiser_inlined_the_launches(lab, without_hip):
    untraced = lab.start(without_hip / "inlined").finish().output
    assert lab.run(without_hip / "inlined").finish().output == untraced
    recording = lab.recording()
    assert recording.kernels == [] and "inlined" in recording.notes
