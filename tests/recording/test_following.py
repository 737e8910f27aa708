"""A recording follows a program through whatever it does to itself."""

import json
import os
import shutil
import socket

import pytest

from hiptrace.capture import listing
from hiptrace.trace.model import Kind, Status
from hiptrace.trace.reader import read_trace
from tests import rig
from tests.recording.lab import PYTHON, needs_root, on_all, sh, wait_until
from tests.recording.recording import Recording


def test_an_attach_follows_exec_and_says_so(lab):
    program = lab.start("habits").ready()
    tracer = lab.attach(program.pid)
    program.step("tick=3")
    program.send("exec")
    program.ready()
    lab.follow_until(
        lambda so_far: not program.step("tick") and len(so_far.trace.processes) == 2 and so_far.count() > 3,
        "the new program is traced",
    )
    assert "called exec" in lab.detach(tracer).notes
    program.finish()


def test_run_follows_a_daemon(lab):
    program = lab.run("habits", "daemon", "sleep=700", "tick=10", "sleep=700", "tick=10").finish()
    assert "Ctrl+C" in program.errors
    lab.assert_matches_log(lab.recording())
    assert lab.recording().count() == 20


def test_ctrl_c_ends_the_wait_for_a_daemon_and_not_the_daemon(lab):
    program = lab.run("habits").ready()
    program.step("daemon", "tick=10")
    wait_until(lambda: "waiting for" in program.errors, "it says what it waits for")
    assert program.interrupt().process.wait(30) == 0
    assert lab.recording().names() == {"tick": 10}
    program.step("tick")
    program.finish()


def test_a_background_process_that_uses_no_gpu_is_not_waited_for(lab):
    program = lab.run(*sh(f"sleep 600 >&- & {lab.runtime.sample('habits')} tick=10"))
    assert program.process.wait(30) == 0 and "waiting" not in program.errors


@on_all
@pytest.mark.parametrize("by", ["run", "attach"])
def test_a_main_thread_that_has_ended(lab, by):
    lab.configure(MAIN_THREAD_ENDS=1)
    program = (lab.run if by == "run" else lab.start)("habits").ready()
    tracers = [lab.attach(program.pid)] if by == "attach" else []
    program.step("tick=10")
    lab.follow_until(lambda so_far: any(each.site.line for each in so_far.kernels), "its line is found")
    listed = json.loads(lab.hiptrace("ps", "--json").finish().output)
    assert int(*program.step("pid")) in [each["pid"] for each in listed]
    program.send("_exit=0")  # HIP 6.3 crashes in an exit from any other thread.
    for each in (program, *tracers):
        each.finish()
    lab.assert_matches_log(lab.recording())


@needs_root
def test_privileges_that_the_program_drops(lab):
    del lab.environment["VGPU_LOG"]
    assert lab.record("habits", "tick=5", "become=65534", "tick=5").names() == {"tick": 10}


@needs_root
@pytest.mark.parametrize(
    "prefix", [[], ["/usr/bin/setpriv", "--bounding-set=-sys_ptrace"]], ids=["root", "docker"]
)
def test_privileges_that_are_dropped_before_it_starts(lab, prefix):
    del lab.environment["VGPU_LOG"]
    as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    command = [*as_nobody, lab.runtime.sample("habits"), "tick=10"]
    if lab.start(shutil.which("env"), *command).process.wait():
        pytest.skip("other users may not read this checkout")
    lab.start(*prefix, rig.HIPTRACE, "run", "-o", lab.output, *command).finish()
    assert lab.recording().names() == {"tick": 10}


def test_a_program_that_lost_the_gates_name_is_traced_from_its_start(lab):
    recording = lab.record("/usr/bin/env", "-u", "HIPTRACE_GATE", lab.runtime.sample("habits"), "tick=10")
    lab.assert_matches_log(recording)


@pytest.mark.parametrize("change", ["env LD_PRELOAD=libz.so.1", "unshare --map-root-user --net"])
def test_a_program_that_cannot_reach_the_gate_is_attached_late(lab, unshare, change):
    program = lab.run(*sh(f"exec {change} {lab.runtime.sample('habits')}")).ready()
    lab.follow_until(lambda so_far: not program.step("tick") and so_far.names(), "it is found")
    assert "Attached late" in program.finish().errors


def test_a_stranger_at_the_gate_is_not_traced(lab):
    program = lab.run(*sh('echo "$HIPTRACE_GATE"; echo ready; read end'))
    [gate] = program.read_until("ready")
    name, token, filters = gate.split("-")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(f"\0hiptrace-{name}")
        connection.send(b"no hello")
    library = rig.ROOT / "hiptrace" / "capture" / "libhiptrace.so"
    lab.configure(HIPTRACE_GATE=f"{name}-{'0' * len(token)}-{filters}", LD_PRELOAD=library)
    lab.start("habits", "tick").finish()
    program.send("end")
    program.finish()
    assert lab.recording().trace.processes == []


def test_files_that_were_replaced_on_disk(lab):
    own = lab.folder / "libraries"
    shutil.copytree(lab.runtime.libraries, own)
    shutil.copy("/lib/x86_64-linux-gnu/libc.so.6", own)
    path = shutil.copy(lab.runtime.sample("habits"), own)
    lab.configure(LD_LIBRARY_PATH=own)
    program = lab.start(path).ready()
    program.step("tick")
    for name in ("libamdhip64.so.6", "libc.so.6", "habits"):
        (own / name).unlink()
        shutil.copy(lab.runtime.sample("demo"), own / name)
    lab.forget_packets()
    lab.configure(LD_LIBRARY_PATH="")
    tracer = lab.attach(program.pid)
    program.step("tick=10")
    lab.follow_until(lambda so_far: so_far.trace.resources or (os.geteuid() and so_far.count()), "it is read")
    recording = lab.detach(tracer)
    lab.assert_matches_log(recording)
    assert {(each.site.binary, each.site.file) for each in recording.kernels} == {
        ("habits", "" if os.geteuid() else "habits.hip")
    }


@pytest.mark.parametrize(
    "tool", [["strace", "-f", "-o", "/dev/null"], ["gdb", "-batch", "-ex", "run", "--args"]]
)
def test_run_under_a_debugger(lab, tool):
    lab.assert_matches_log(
        lab.record(shutil.which(tool[0]), *tool[1:], lab.runtime.sample("habits"), "tick=10")
    )


def test_a_library_whose_constructor_starts_hip_is_traced_from_there(lab):
    library = lab.runtime.sample("libeager.so")
    recording = lab.record(PYTHON, "-c", f"import ctypes; ctypes.CDLL('{library}').launch(5)")
    lab.assert_matches_log(recording)
    assert not recording.trace.processes[0].attached_late


def test_a_run_inside_a_run(lab):
    inner = lab.folder / "inner.hiptrace"
    outer = lab.record(rig.HIPTRACE, "run", "-o", inner, lab.runtime.sample("habits"), "tick=10")
    for recording in (outer, Recording(read_trace(inner))):
        lab.assert_matches_log(recording)


RECORDS_A_PART = """
import ctypes, hiptrace, sys
launch, roctx = ctypes.CDLL(sys.argv[1]).launch, ctypes.CDLL("libroctx64.so.4")
input("ready\\n")
launch(1)
launch(2)
roctx.roctxRangePushA(b"around")
for name, count in (("first", 10), ("second", 20)):
    with hiptrace.record(f"{name}.hiptrace"):
        launch(count)
    launch(100)
roctx.roctxRangePop()
"""


@pytest.mark.parametrize("by", ["run", "attach"])
def test_record_inside_a_recording(lab, by):
    command = PYTHON, "-c", RECORDS_A_PART, lab.runtime.sample("libalpha.so")
    program = (lab.run if by == "run" else lab.start)(*command).ready()
    tracers = [lab.attach(program.pid)] if by == "attach" else []
    program.send("go")
    for each in (program, *tracers):
        each.finish()
    outer = lab.recording()
    lab.assert_matches_log(outer)
    assert len(outer.trace.streams) == 1
    assert [each.status for each in outer.of(Kind.RANGE)] == [Status.DONE]
    for name, count in (("first", 10), ("second", 20)):
        inner = Recording(read_trace(lab.folder / f"{name}.hiptrace"))
        assert inner.names() == {"alpha": count} and inner.count() == count
        assert {(each.api.short, each.device.arch, each.stream.is_null) for each in inner.kernels} == {
            ("hipLaunchKernel", "gfx90a", True)
        }


WORKER = """
import ctypes, os, sys
ctypes.CDLL("libamdhip64.so")
os.environ["RANK"] = os.environ["HIP_VISIBLE_DEVICES"] = sys.argv[-1]
input("ready\\n")
"""


def test_ps_tells_eight_workers_apart_and_gives_no_other_argument(lab):
    (lab.folder / "train.py").write_text(WORKER)
    forms = [
        ["train.py"],
        [lab.folder / "train.py"],
        ["-u", "-X", "secret", "train.py"],
        ["-uW", "ignore:secret", "--", "train.py"],
        ["-m", "train"],
        ["-Bmtrain"],
        ["-c", f"secret = 1{WORKER}"],
        ["-uc", WORKER, "secret.py"],
    ]
    workers = [lab.start(PYTHON, *form, "--token", "secret", rank).ready() for rank, form in enumerate(forms)]
    printed = lab.hiptrace("ps", "--json").finish().output
    listed = {each["pid"]: (each["script"], each["rank"], each["gpus"]) for each in json.loads(printed)}
    scripts = ["train.py"] * 4 + ["train"] * 2 + [""] * 2
    assert [listed[each.pid] for each in workers] == [
        (name, rank, str(rank)) for rank, name in enumerate(scripts)
    ]
    table = lab.hiptrace("ps").finish().output
    assert [str(workers[3].pid), PYTHON.name, "train.py", "3", "3"] in [
        row.split()[:5] for row in table.splitlines()
    ]
    assert "secret" not in printed + table


def test_ps_finds_the_amd_gpus_that_a_process_has_queues_on(lab, monkeypatch):
    program = lab.start("habits").ready()
    files = {f"topology/nodes/{node}/gpu_id": 0 if node < 2 else 500 - node for node in range(11)}
    files |= {f"proc/{program.pid}/queues/{queue}/gpuid": 490 for queue in range(3)}
    for name, number in files.items():
        (lab.folder / name).parent.mkdir(parents=True)
        (lab.folder / name).write_text(f"{number}\n")
    monkeypatch.setattr(listing, "_KFD", lab.folder)
    assert [each.gpus for each in listing.gpu_processes() if each.pid == program.pid] == ["8"]
