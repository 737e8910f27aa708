"""`hiptrace dump`, and the dumps that end a recording."""

import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from hiptrace.capture import processes
from tests import rig
from tests.recording.lab import PYTHON, needs_root, on_all, sh, wait_until

DEBIANS_PYTHON = Path("/usr/bin/python3")
READ, FUTEX = 0, 202


def line_of(source, text):
    lines = source.read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


SYNC = f"steps.hip:{line_of(rig.SAMPLES / 'steps.hip', '{"sync"')}"


def dump(lab, *arguments, status=0):
    return lab.hiptrace("dump", *arguments).finish(status)


def dumped(lab, *arguments):
    return json.loads(dump(lab, "--json", *arguments).output)["processes"]


def main_thread(lab, pid):
    [process] = dumped(lab, pid)
    return process["threads"][0]


def await_call(pid, number):
    syscall = Path(f"/proc/{pid}/syscall")
    wait_until(lambda: syscall.read_text().startswith(f"{number} "), f"it is in system call {number}")


def hang(program, pid=None):
    program.step("tick=3", "sync", "endless", "tock=5")
    program.send("sync")
    await_call(pid or program.pid, FUTEX)
    return program


def child_named(parent, name):
    [child] = [each for each in psutil.Process(parent.pid).children() if each.name() == name]
    return child.pid


def script(lab, text, name="job.py"):
    path = lab.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@on_all
def test_a_hung_program_shows_its_call_and_line(lab):
    text = dump(lab, hang(lab.start("steps").ready()).pid).output
    assert "in hipStreamSynchronize" in text.splitlines()[0]
    assert SYNC in text and "main (steps.hip:" in text
    assert "could not be read" not in text and "In flight" not in text


@on_all
def test_a_stripped_program_shows_its_call(lab):
    stripped = shutil.copy(lab.runtime.sample("steps"), lab.folder / "stripped")
    subprocess.run(["strip", stripped], check=True)
    [process] = dumped(lab, hang(lab.start(stripped).ready()).pid)
    first, *others = process["threads"]
    assert first["runtime_call"] == "hipStreamSynchronize"
    assert first["frames"][-1]["binary"] == "stripped"
    assert all(each["is_whole"] for each in process["threads"])
    assert others and {each["runtime_call"] for each in others} == {""}


def test_a_thread_that_spins_is_read(lab):
    program = lab.start("calls").ready()
    program.send("poll_for_ever")
    place = line_of(rig.SAMPLES / "calls.hip", '"poll_for_ever"')
    wait_until(
        lambda: (
            "main (calls.hip:" in (text := dump(lab, program.pid).output)
            and any(f"calls.hip:{place + below})" in text for below in range(4))
        ),
        "it is seen in its loop",
    )
    assert main_thread(lab, program.pid)["is_whole"]


@pytest.mark.parametrize("python", [PYTHON, DEBIANS_PYTHON], ids=["ours", "debians"])
@pytest.mark.parametrize(("seed", "depth"), [(1, 5), (2, 20), (3, 60)])
def test_python_frames_are_the_interpreters_own(lab, python, seed, depth):
    program = lab.start(python, rig.SAMPLES / "python" / "call_tree.py", seed, depth)
    expected = json.loads(program.read_until("ready")[0])
    await_call(program.pid, READ)
    frames = main_thread(lab, program.pid)["frames"]
    assert [[each["function"], each["line"]] for each in frames if not each["binary"]] == expected
    # Each callback is called from a native frame, which stands between it and the Python that called that.
    names = [each["function"] for each in frames if not each["binary"] or each["function"] == "ffi_call"]
    for place, name in enumerate(names):
        if name in ("block", "by_native_callback"):
            assert names[place - 1] == "ffi_call"
    program.finish()


def test_a_file_is_named_from_its_package_on(lab):
    script(lab, "", "source/model/__init__.py")
    script(lab, "import os\ndef forward():\n    os.read(0, 1)\n", "source/model/layers.py")
    job = """
import json, model.layers
print("ready", flush=True)
json.loads("{}", object_hook=lambda _: model.layers.forward())
"""
    program = lab.start(PYTHON, script(lab, job, "source/train.py")).ready()
    await_call(program.pid, READ)
    text = dump(lab, program.pid, "--json").output
    assert str(lab.folder) not in text
    frames = json.loads(text)["processes"][0]["threads"][0]["frames"]
    assert {(each["file"], each["is_installed"]) for each in frames if not each["binary"]} == {
        ("model/layers.py", False),
        ("train.py", False),
        ("json/decoder.py", True),
        ("json/__init__.py", True),
    }


@pytest.mark.parametrize("name", ["größe", "模型"])
def test_names_need_not_be_ascii(lab, name):
    job = f"import os\ndef {name}():\n    print('ready', flush=True), os.read(0, 1)\n{name}()"
    program = lab.start(PYTHON, script(lab, job, f"{name}/{name}.py")).ready()
    await_call(program.pid, READ)
    assert f"{name} ({name}.py:3)" in dump(lab, program.pid).output


def test_it_tells_who_holds_the_gil_and_who_waits(lab):
    job = """
import ctypes, os, threading
def starve():
    os.read(0, 1)
def hog():
    ctypes.PyDLL(None).dprintf(1, b"ready\\n")
    ctypes.PyDLL(None).pause()
threading.Thread(target=hog).start()
starve()
"""
    program = lab.start(PYTHON, script(lab, job)).ready()
    program.send("")

    def states():
        return [each["gil"] for each in dumped(lab, program.pid)[0]["threads"]]

    wait_until(lambda: states() == ["waits", "holds"], "the main thread waits for the other")


def test_deep_recursion_takes_one_line(lab):
    job = "import os\ndef f(n):\n    f(n - 1) if n else (print('ready', flush=True), os.read(0, 1))\nf(899)"
    program = lab.start(PYTHON, script(lab, job)).ready()
    await_call(program.pid, READ)
    assert "    f (job.py:3), 900 times\n    <module> (job.py:4)\n" in dump(lab, program.pid).output


@pytest.fixture(scope="module")
def blocked(tmp_path_factory):
    """By whether it has frame pointers, which the kernel does not tell of a thread that is not stopped."""
    folder, source = tmp_path_factory.mktemp("blocked"), rig.ROOT / "tests" / "capture" / "blocked.c"
    for name, flags in (("without", ["-O1", "-fomit-frame-pointer"]), ("with", ["-O0"])):
        subprocess.run(["cc", *flags, source, "-o", folder / name], check=True)
    return folder


@pytest.mark.parametrize("frame_pointers", ["with", "without"])
@pytest.mark.parametrize("call", ["timed read", "epoll_wait", "send"])
def test_a_system_call_is_not_disturbed(lab, blocked, frame_pointers, call):
    ours, theirs = socket.socketpair()
    command = [blocked / frame_pointers, call]
    with ours, theirs, subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, text=True) as program:
        try:
            program.stdout.readline()
            wait_until(lambda: processes.stat_of(program.pid)[0] == b"S", "it blocks")
            switches = processes.status_of(program.pid)["voluntary_ctxt_switches"]
            thread = main_thread(lab, program.pid)
            assert thread["is_whole"] and "main" in [each["function"] for each in thread["frames"]]
            was_stopped = processes.status_of(program.pid)["voluntary_ctxt_switches"] != switches
            assert was_stopped == (frame_pointers == "with")
            moved = len(ours.recv(4 << 20, socket.MSG_WAITALL)) if call == "send" else ours.send(b"x")
            assert program.stdout.read() == f"{moved} 0\n" and moved in (1, 4 << 20)
        finally:
            program.kill()


def test_a_stopped_process_is_read_and_stays_stopped(lab):
    program = lab.start(PYTHON, script(lab, "print('ready', flush=True)\nwhile True: pass")).ready()
    program.process.send_signal(signal.SIGSTOP)
    os.waitpid(program.pid, os.WUNTRACED)
    thread = main_thread(lab, program.pid)
    assert thread["state"] == "stopped" and "job.py" in [each["file"] for each in thread["frames"]]
    wait_until(lambda: processes.stat_of(program.pid)[0] == b"T", "it is stopped as before")


@needs_root
def test_a_process_in_a_container(lab, unshare):
    job = script(lab, "import os\nprint('ready', flush=True)\nos.read(0, 1)")
    parent = lab.start(*unshare, "--pid", "--fork", "--mount-proc", PYTHON, job).ready()
    [child] = psutil.Process(parent.pid).children()
    await_call(child.pid, READ)
    assert "<module> (job.py:3)" in dump(lab, child.pid).output


RANKS = """
import os, sys
def all_reduce():
    os.read(int(sys.argv[1]), 1)
def load_batch():
    os.read(int(sys.argv[1]), 1)
os.environ["RANK"] = sys.argv[2]
print("ready", flush=True)
load_batch() if sys.argv[2] == "3" else all_reduce()
"""
OVERVIEW = (
    "The main threads are at 2 places:\n"
    "    1  rank 3, process {}{} ({}): load_batch (job.py:6)\n"
    "    5  ranks 0-2, 4-5: all_reduce (job.py:4)\n"
)


def start_ranks(lab):
    job = script(lab, RANKS)
    ranks = [lab.start(PYTHON, job, 0, rank).ready() for rank in range(6)]
    for rank in ranks:
        await_call(rank.pid, READ)
    return [rank.pid for rank in ranks]


def test_the_rank_that_is_elsewhere_stands_out(lab):
    pids = start_ranks(lab)
    text = dump(lab, *pids).output
    assert text.endswith(OVERVIEW.format(pids[3], "", PYTHON.name))
    assert text.startswith("Main thread of rank 3") and text.count("    all_reduce (job.py:4)") == 1


def test_the_files_of_several_nodes_are_merged(lab):
    pids = start_ranks(lab)
    assert dump(lab, *pids[:3], "-o", "hang/{host}.json").output == ""
    other = json.loads(dump(lab, *pids[3:], "--json").output)
    for process in other["processes"]:
        process["host"] = "other"
    for name in ("once.json", "again.json"):
        (lab.folder / "hang" / name).write_text(json.dumps(other), encoding="utf-8-sig")
    assert dump(lab, "hang").output.endswith(OVERVIEW.format(pids[3], " on other", PYTHON.name))
    assert "exists" in dump(lab, pids[0], "-o", "hang/{host}.json", status=2).errors
    assert len(dumped(lab, "hang")) == 6


@needs_root
def test_all_takes_the_processes_that_ps_lists(lab, unshare):
    """In a namespace, since this machine's other processes are not the test's to touch."""
    steps = lab.runtime.sample("steps")
    job = f"mkfifo in out; {steps} <>in >out & read line <out; {rig.HIPTRACE} dump --all --json"
    output = lab.start(*unshare, "--pid", "--fork", "--mount-proc", *sh(job)).finish().output
    assert [each["name"] for each in json.loads(output)["processes"]] == ["steps"]


@pytest.mark.parametrize("way", ["run", "attach", "keep"])
def test_a_recording_adds_the_work_in_flight(lab, way):
    if way == "attach":
        program = lab.start("steps").ready()
        lab.attach(pid := program.pid)
    else:
        program = lab.run("steps", options=["--keep", "100ms"] if way == "keep" else []).ready()
        pid = child_named(program, "steps")
    hang(program, pid)
    site = f"steps.hip:{line_of(rig.SAMPLES / 'steps.hip', '{"endless"')}"

    def in_flight():
        [process] = dumped(lab, program.pid, "--children")
        assert process["pid"] == pid
        return process["in_flight"], process["threads"][0]

    wait_until(lambda: [each["behind"] for each in in_flight()[0] or ()] == [5], "the trace has all six")
    [work], thread = in_flight()
    assert work["name"] == "endless" and site in work["site"]
    assert thread["runtime_call"] == "hipStreamSynchronize" and thread["is_whole"]
    assert not any("hiptrace" in each["binary"] for each in thread["frames"])


def test_an_attach_that_sees_nothing_shows_the_stacks(lab):
    tracer = lab.attach(hang(lab.start("steps").ready()).pid)
    lab.detach(tracer)
    assert "in hipStreamSynchronize" in tracer.errors and SYNC in tracer.errors


def test_ctrl_c_shows_the_stacks_of_a_program_that_hangs_on(lab):
    program = lab.run("steps").ready()
    program.step(f"ignore={signal.SIGINT}")
    hang(program, child_named(program, "steps"))
    lab.follow_until(lambda recording: len(recording.kernels) == 9, "all launches are in the file")
    wait_until(lambda: SYNC in program.interrupt().errors, "the stacks are shown")
    program.process.terminate()
    assert program.finish(-signal.SIGTERM).errors.count("no progress") == 1


def await_stacks_taken(program):
    """The recorder keeps them in a file with no name."""

    def has_them(child):
        links = Path(f"/proc/{child.pid}/fd").iterdir()
        files = [each for each in links if os.path.realpath(each).endswith(" (deleted)")]
        texts = [each.read_bytes() for each in files if 0 < each.stat().st_size < 1 << 16]
        return any(SYNC.encode() in text for text in texts) and not any(
            each.status() != psutil.STATUS_ZOMBIE and "dump" in each.cmdline() for each in child.children()
        )

    def is_ready():
        try:
            return any(map(has_them, psutil.Process(program.pid).children()))
        except (OSError, psutil.Error):
            return False

    wait_until(is_ready, "the recorder has the stacks")


def test_ctrl_c_shows_the_stacks_of_a_program_that_it_ends(lab):
    program = lab.run("steps").ready()
    await_stacks_taken(hang(program, child_named(program, "steps")))
    assert "no progress" not in program.errors
    errors = program.interrupt().finish(-signal.SIGINT).errors
    assert errors.count("no progress") == 1 and SYNC in errors.partition("launched")[0]


def test_a_process_that_cannot_be_read_spoils_no_other(lab):
    ended = lab.start(*sh("true")).finish()
    result = dump(lab, ended.pid, hang(lab.start("steps").ready()).pid, status=2)
    assert f"Cannot dump {ended.pid}: there is no such process" in result.errors
    assert SYNC in result.output


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b"", "not a whole dump"),
        (b"\xff\xfe", "not a whole dump"),
        (b'{"traceEvents": []}', "not a whole dump"),
        (b'{"hiptrace_dump": 1, "processes": [{"pid": "1"}]}', "not a whole dump"),
    ],
)
def test_a_file_that_is_no_dump_is_refused(lab, content, message):
    if content is not None:
        (lab.folder / "file.json").write_bytes(content)
    errors = dump(lab, "file.json", status=2).errors
    assert message in errors and "hiptrace dump -o" in errors


def test_names_stay_text(lab):
    job = r"""import os
print("ready", flush=True)
exec(compile("os.read(0, 1)", "[red]\x1b[2J.py", "exec"))
"""
    program = lab.start(PYTHON, script(lab, job)).ready()
    await_call(program.pid, READ)
    text = dump(lab, program.pid).output
    assert "(job.py:3)" in text and "[red]?[2J" in text and "\x1b" not in text
