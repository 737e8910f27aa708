"""Output files, error messages and privacy."""

import gzip
import json
import os
import shutil
import stat
from pathlib import Path

import pyarrow as pa
import pytest

from hiptrace.trace import frames
from hiptrace.trace.model import Status
from tests import rig
from tests.recording.lab import on, sh


def files_made(lab):
    return [path.name for path in lab.folder.iterdir() if path.suffix not in (".txt", ".log")]


def test_the_default_file_is_named_after_the_program_and_its_pid(lab):
    program = lab.hiptrace("run", lab.runtime.sample("steps"), "tick", "sync", "pid").finish()
    assert files_made(lab) == [f"steps-{int(program.output)}.hiptrace"]
    assert files_made(lab)[0] in program.errors


def test_options_after_the_program_are_its_own(lab):
    assert lab.hiptrace("run", "echo", "-o", "--force", "--help").finish().output == "-o --force --help\n"


def test_an_existing_file_is_replaced_only_with_force(lab):
    lab.output.write_text("precious")
    command = ["-o", lab.output, lab.runtime.sample("steps"), "tick", "sync", "pid"]
    refused = lab.hiptrace("run", *command).finish(None)
    assert "--force" in refused.errors and refused.output == "" and lab.output.read_text() == "precious"
    lab.hiptrace("run", "--force", *command).finish()
    assert lab.recording().names() == {"tick": 1}


def test_force_keeps_the_old_file_when_the_program_is_missing(lab):
    lab.output.write_text("precious")
    lab.hiptrace("run", "--force", "-o", lab.output, "./no-such-program").finish(None)
    assert lab.output.read_text() == "precious"


@pytest.mark.parametrize("name", ["out.hiptrace", "out.json"])
def test_force_keeps_a_private_file_private(lab, name):
    (lab.folder / name).touch(0o600)
    lab.hiptrace("run", "--force", "-o", name, lab.runtime.sample("steps"), "tick").finish()
    status = (lab.folder / name).stat()
    assert status.st_size and stat.S_IMODE(status.st_mode) == 0o600


@pytest.mark.parametrize(
    "output", [[], ["-o", os.fsdecode(b"\xff.hiptrace")], ["-o", os.fsdecode(b"\xff.json")]]
)
def test_names_that_are_not_utf8(lab, output):
    program = shutil.copy(lab.runtime.sample("steps"), lab.folder / os.fsdecode(b"caf\xe9"))
    lab.hiptrace("run", *output, program, "tick=10", "sync", "sleep=1500", "tick=1000", "sync").finish()
    [path] = {*files_made(lab)} - {program.name}
    stats = json.loads(lab.hiptrace("stats", "--json", path).finish().output)
    assert [each["timed"] for each in stats["kernels"]] == [1010]
    assert "steps.hip" in lab.hiptrace("stats", "--by", "site", path).finish().output


@pytest.mark.parametrize(
    "command", [["stats"], ["stats", "--json"], ["advise"], ["export", "-o", "out.json"]]
)
def test_a_cut_trace_whose_name_is_not_utf8(lab, command):
    lab.record("steps", "tick=10", "sync")
    path = lab.folder / os.fsdecode(b"\xff.hiptrace")
    path.write_bytes(lab.output.read_bytes()[:-5])
    lab.configure(PYTHONIOENCODING="utf-8:strict")
    lab.hiptrace(*command, path).finish()


def test_straight_to_chrome_json(lab):
    lab.hiptrace("run", "-o", "out.json.gz", lab.runtime.sample("steps"), "tick=4", "sync").finish()
    events = json.loads(gzip.decompress((lab.folder / "out.json.gz").read_bytes()))["traceEvents"]
    assert [each["args"]["mangled"] for each in events if each.get("cat") == "kernel"] == ["tick"] * 4
    assert files_made(lab) == ["out.json.gz"]


@pytest.mark.parametrize(("program", "status"), [("./no-such-program", 127), ("/etc/passwd", 126)])
def test_a_program_that_cannot_be_started(lab, program, status):
    assert program in lab.run(program).finish(status).errors
    assert files_made(lab) == []


@pytest.mark.parametrize("output", ["/proc/out.hiptrace", "/etc/passwd/out.hiptrace", "."])
def test_an_unwritable_output_is_refused_before_the_program_starts(lab, output):
    program = lab.hiptrace("run", "-o", output, "echo", "started").finish(None)
    assert output in program.errors and program.output == ""


@pytest.mark.parametrize("option", ["--kernel=(", "--duration=-1", "--delay=soon", "--overhead=0"])
def test_a_senseless_option_is_refused_before_the_program_starts(lab, option):
    program = lab.run("/bin/echo", "started", options=[option]).finish(2)
    assert option.partition("=")[0] in program.errors and program.output == ""


def test_a_program_without_hip_says_why_its_trace_is_empty(lab):
    program = lab.run("/bin/true").finish()
    notes = lab.recording().notes
    assert "HIP" in notes and notes in " ".join(program.errors.split())


def test_a_program_that_launches_nothing_says_so(lab):
    assert "launch" in lab.record("steps", "sync").notes


@on(rig.HIP_5, rig.HIP_6)  # HIP 7 comes without the layer below it.
@pytest.mark.skipif(Path("/dev/kfd").exists(), reason="this machine has an AMD GPU")
def test_a_real_runtime_with_no_gpu(lab):
    lab.configure(LD_LIBRARY_PATH=rig.BUILD / "conda" / "lib" if lab.runtime == rig.HIP_6 else "")
    program = lab.run("unchecked").finish()
    kernels = lab.recording().kernels
    # The runtime refuses the launch's configuration, before it is told which kernel is meant.
    assert [(each.block_x, each.site.line, each.status) for each in kernels] == [(64, 7, Status.FAILED)] * 3
    assert kernels[0].error.mangled in ("hipErrorNoDevice", "hipErrorInvalidDevice")
    assert kernels[0].error.mangled in program.errors


def test_the_file_holds_no_argument_environment_or_folder(lab):
    folder = lab.folder / "private-folder"
    folder.mkdir()
    (folder / "steps").symlink_to(lab.runtime.sample("steps"))
    lab.configure(TOKEN="private-variable")
    lab.record(*sh(f"exec {folder}/steps tick=3x-private-argument sync"))
    data = lab.output.read_bytes()
    with lab.output.open("rb") as file:
        for frame in frames.scan(file.fileno(), frames.HEADER.size):
            data += pa.decompress(data[frame.offset : frame.end], frame.unpacked_bytes, "zstd", asbytes=True)
    assert b"steps" in data and b"tick" in data
    assert b"private-" not in data


def test_doctor_reports_on_each_check(lab):
    tracer = lab.hiptrace("doctor")
    report = tracer.process.communicate()[0] + tracer.errors
    assert "Traceback" not in report
    assert all(word in report.lower() for word in ("ptrace", "runtime", "gpu", "qt"))
