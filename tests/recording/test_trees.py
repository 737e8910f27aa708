"""Process trees, launchers and other languages."""

import json
import shlex
from collections import Counter

import pytest

from hiptrace.trace.reader import read_trace
from tests import rig
from tests.recording.lab import PYTHON, on, on_all, sh
from tests.recording.recording import Recording

WORKERS = rig.SAMPLES / "python" / "workers.py"
MPIRUN = ["/usr/bin/mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "3"]


def counts_by_process(recording):
    return sorted(Counter(each.process for each in recording.kernels).values())


@on_all
def test_a_shell_script(lab):
    steps = lab.runtime.sample("steps")
    recording = lab.record(
        *sh(f"{steps} tick=1 sync; {steps} tick=2 sync & ({steps} tick=3 sync) | cat; wait")
    )
    lab.assert_matches_log(recording)
    assert counts_by_process(recording) == [1, 2, 3]
    assert [(each.name, each.attached_late) for each in recording.trace.processes] == [("steps", False)] * 3


@pytest.mark.parametrize("method", ["subprocess", "fork", "spawn", "forkserver"])
def test_python_workers_from_their_first_launch(lab, method):
    recording = lab.record(PYTHON, WORKERS, method, lab.runtime.sample("libalpha.so"))
    lab.assert_matches_log(recording)
    assert counts_by_process(recording) == [10, 20, 30]


def test_workers_forked_after_hip_was_loaded_but_not_yet_used(lab):
    """As after `import torch`, here with the library loaded from the start."""
    library = lab.runtime.sample("libalpha.so")
    script = f"LD_PRELOAD=$LD_PRELOAD:{library} exec {PYTHON} {WORKERS} fork {library}"
    recording = lab.record(*sh(script))
    lab.assert_matches_log(recording)
    assert counts_by_process(recording) == [10, 20, 30]


@on_all
def test_data_loaders_forked_after_the_gpu_was_used(lab):
    recording = lab.record(PYTHON, WORKERS, "loader", lab.runtime.sample("libalpha.so"))
    lab.assert_matches_log(recording)
    assert len(recording.trace.processes) == 1


@on_all
def test_a_forked_child_runs_its_exit_handlers(lab):
    program = lab.run("steps", "tick=10", "sync", "fork", "tick=10", "sync").finish()
    assert program.output == f"child status {7 << 8}\n"
    lab.assert_matches_log(lab.recording())


def test_a_process_that_execs_another_gpu_program(lab):
    library, steps = lab.runtime.sample("libalpha.so"), lab.runtime.sample("steps")
    script = f"""
import ctypes, os, sys
ctypes.CDLL("{library}").launch(4)
input("ready\\n")
os.execl("{steps}", "steps", "tick=6", "sync")
"""
    program = lab.run(PYTHON, "-c", script).ready()
    lab.follow_until(lambda recording: recording.names()["alpha"] == 4, "the first program is timed")
    program.send("go")
    program.finish()
    assert lab.recording().names() == {"alpha": 4, "tick": 6}


def test_a_child_that_uses_no_gpu_is_never_injected(lab):
    steps = lab.runtime.sample("steps")
    program = lab.run(*sh(f"{steps} tick sync; sleep 1; cat /proc/self/maps /proc/$$/maps")).finish()
    assert "libc.so" in program.output
    assert "frida" not in program.output and "memfd:hiptrace" not in program.output
    assert [each.name for each in lab.recording().trace.processes] == ["steps"]


def test_a_descendant_that_drops_the_environment_is_attached_late(lab):
    bare = f"env -i LD_LIBRARY_PATH={lab.runtime.libraries} {lab.runtime.sample('steps')}; true"
    program = lab.run(*sh(bare)).ready()
    lab.follow_until(lambda so_far: not program.step("tick", "sync") and so_far.names(), "it is found")
    program.finish()
    assert [each.attached_late for each in lab.recording().trace.processes] == [True]
    assert "Attached late" in program.errors


def test_eight_workers_are_terminated(lab):
    worker = shlex.join([str(lab.runtime.sample("steps")), "tick=5", "sync", "pid", "sleep=600000"])
    program = lab.run(*sh(f'for i in $(seq 8); do {worker} & all="$all $!"; done; read go; kill $all; wait'))
    for _ in range(8):
        assert program.process.stdout.readline().strip().isdigit()
    program.send("go")
    program.finish()
    assert counts_by_process(lab.recording()) == [5] * 8


def test_hiptrace_around_mpirun(lab):
    recording = lab.record(*MPIRUN, lab.runtime.sample("steps"), "tick=10", "sync")
    lab.assert_matches_log(recording)
    assert sorted(each.rank for each in recording.trace.processes) == [0, 1, 2]


def test_hiptrace_under_mpirun(lab):
    run = [
        rig.HIPTRACE,
        "run",
        "-o",
        "out/{host}-{rank}.hiptrace",
        lab.runtime.sample("steps"),
        "tick=10",
        "sync",
    ]
    lab.start(*MPIRUN, *run).finish()
    for rank, path in zip(range(3), sorted((lab.folder / "out").iterdir()), strict=True):
        recording = Recording(read_trace(path))
        [process] = recording.trace.processes
        assert (path.name, process.rank) == (f"{process.host}-{rank}.hiptrace", rank)
        assert recording.names() == {"tick": 10}
    [kernel] = json.loads(lab.hiptrace("stats", "out", "--json").finish().output)["kernels"]
    assert kernel["calls"] == 30


@pytest.mark.parametrize("variable", ["SLURM_PROCID", "RANK"])
def test_the_rank_under_srun_and_torchrun(lab, variable):
    lab.configure(**{variable: 5})
    lab.hiptrace("run", "-o", "{rank}.hiptrace", lab.runtime.sample("steps"), "tick").finish()
    assert [each.rank for each in read_trace(lab.folder / "5.hiptrace").processes] == [5]


def trace_one_step(lab, by, command, step):
    """Returns what the step printed, and its recording."""
    if by == "run":
        program = lab.run(*command).ready()
        printed = program.step(step)
        program.finish()
        return printed, lab.recording()
    program = lab.start(*command).ready()
    program.step(step)
    lab.forget_packets()
    tracer = lab.attach(program.pid)
    printed = program.step(step)
    recording = lab.detach(tracer)
    assert program.step(step) == printed
    program.finish()
    return printed, recording


def assert_has_the_logs_first(lab, recording, count):
    errors_ns = recording.duration_errors_ns(rig.read_kernels(lab.log)[:count])
    assert lab.runtime == rig.HIP_5 or max(errors_ns) <= 10


@on(rig.HIP_5, rig.HIP_6)  # Java does not start under another loader, which HIP 7 needs here.
@pytest.mark.parametrize("by", ["run", "attach"])
def test_a_jvm_that_compiles_its_kernels(lab, by):
    folder = lab.runtime.sample("Kernels.class").parent
    command = ["/usr/bin/java", "-cp", folder, f"-Djava.library.path={folder}", "Kernels"]
    printed, recording = trace_one_step(lab, by, command, 50)
    assert printed == ["caught 100"]
    assert_has_the_logs_first(lab, recording, 150)
    assert list(Counter((each.thread, each.stream) for each in recording.kernels).values()) == [50] * 3


@pytest.mark.parametrize("by", ["run", "attach"])
def test_amds_python_bindings(lab, by):
    command = [PYTHON, rig.SAMPLES / "python" / "bindings.py", lab.runtime.sample("module.hsaco")]
    _, recording = trace_one_step(lab, by, command, 40)
    assert_has_the_logs_first(lab, recording, 40)
