"""Injection must not disturb a process, wherever its threads happen to be."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from hiptrace.capture import processes
from hiptrace.capture.inject.visit import Visit
from hiptrace.trace.errors import HiptraceError
from tests import rig
from tests.recording.lab import wait_until

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


def hook(pid):
    with contextlib.closing(Visit(pid)) as visit:
        visit.hook()
    return visit.notes


def test_the_interrupted_thread_keeps_all_its_registers():
    with subprocess.Popen([rig.built(rig.BUILD / "canary"), "registers"], **PIPES) as canary:
        canary.stdout.readline()
        hook(canary.pid)
        assert canary.communicate()[0].startswith(b"intact")


def test_a_process_inside_malloc_does_not_deadlock(tmp_path):
    source = Path(__file__).with_name("allocating.c")
    subprocess.run(["cc", "-O1", "-pthread", source, "-o", tmp_path / "allocating"], check=True)
    for _ in range(15):
        program = subprocess.Popen(tmp_path / "allocating", **PIPES)
        try:
            program.stdout.readline()
            hook(program.pid)
            program.communicate(timeout=30)
            assert program.returncode == 0
        finally:
            program.kill()


@pytest.fixture(scope="module")
def blocked(tmp_path_factory):
    program = tmp_path_factory.mktemp("blocked") / "blocked"
    subprocess.run(["cc", "-O1", Path(__file__).with_name("blocked.c"), "-o", program], check=True)
    return program


@contextlib.contextmanager
def interrupted_twice(blocked, call, stdin):
    with subprocess.Popen([blocked, call], stdin=stdin, stdout=subprocess.PIPE, text=True) as program:
        try:
            program.stdout.readline()
            for _ in range(2):
                wait_until(lambda: processes.stat_of(program.pid)[0] in (b"S", b"Z"), "it blocks")
                hook(program.pid)
            yield program
        finally:
            program.kill()


@pytest.mark.parametrize(
    ("call", "result"), [("read", 4), ("timed read", 4), ("poll", 1), ("epoll_wait", 1), ("sigwait", 10)]
)
def test_a_waiting_call_goes_on_without_an_error(blocked, call, result):
    ours, theirs = socket.socketpair()
    with ours, theirs, interrupted_twice(blocked, call, theirs) as program:
        program.send_signal(signal.SIGUSR1) if call == "sigwait" else ours.send(b"four")
        assert program.stdout.read() == f"{result} 0\n"


def test_a_sleep_is_not_cut_short(blocked):
    began_s = time.monotonic()
    with subprocess.Popen([blocked, "nanosleep"], stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        hook(program.pid)
        assert program.stdout.read() == b"0 0\n"
    assert time.monotonic() - began_s >= 2


@pytest.mark.parametrize("call", ["write", "writev", "send", "sendmsg"])
def test_a_transfer_that_is_under_way_is_finished(blocked, call):
    ours, theirs = os.pipe() if "write" in call else (end.detach() for end in socket.socketpair())
    with interrupted_twice(blocked, call, theirs) as program, os.fdopen(ours, "rb") as received:
        os.close(theirs)
        assert received.read() == (bytes(range(251)) * 20_000)[: 4 << 20]
        assert program.stdout.read() == f"{4 << 20} 0\n"


def test_a_receive_that_waits_for_all_gets_all(blocked):
    ours, theirs = socket.socketpair()
    ours.send(b"abc")
    with ours, theirs, interrupted_twice(blocked, "recv", theirs) as program:
        ours.send(b"defgh")
        assert program.stdout.read() == "8 0\n"


def test_a_thread_that_will_not_notice_is_preferred():
    script = """
import select, threading
threading.Thread(target=threading.Event().wait, daemon=True).start()
watcher = select.epoll()
watcher.register(0)
print(flush=True)
watcher.poll()
"""
    with subprocess.Popen([sys.executable, "-c", script], **PIPES) as program:
        program.stdout.readline()
        main_thread = Path(f"/proc/{program.pid}/task/{program.pid}")
        wait_until(lambda: (main_thread / "syscall").read_text().startswith("232 "), "it is in epoll_wait")
        switches = processes.status_of(program.pid)["voluntary_ctxt_switches"]
        hook(program.pid)
        assert processes.status_of(program.pid)["voluntary_ctxt_switches"] == switches


def test_a_static_program_is_refused(tmp_path):
    source = Path(__file__).with_name("blocked.c")
    subprocess.run(["cc", "-static", source, "-o", tmp_path / "static"], check=True)
    with subprocess.Popen([tmp_path / "static", "read"], **PIPES) as program:
        program.stdout.readline()
        with pytest.raises(HiptraceError, match="dynamically linked"):
            hook(program.pid)
        assert program.communicate(b"four")[0] == b"4 0\n"


PROLOGUES = {
    "reads a variable": "add value(%rip), %edi\nmov %edi, %eax\nret",
    "branches": "test %edi, %edi\njnz 1f\nud2\n.skip 40, 0xcc\n1: lea 7(%rdi), %eax\nret",
    "calls": "push %rbx\ncall 1f\npop %rbx\nret\n1: lea 7(%rdi), %eax\nret",
    "only jumps": "jmp 1f\n.p2align 4\n1: lea 7(%rdi), %eax\nret",
    "is shorter than a jump": "lea 7(%rdi), %eax\nret\n.p2align 4\nret",
}


def call_hooked(tmp_path, code):
    """Returns what the function gives for 9, its first byte, and the notes."""
    source, library = tmp_path / "function.s", tmp_path / "libroctx64.so"
    source.write_text(
        ".data\nvalue: .long 7\n.text\n.p2align 4\n.globl roctxRangeStop\n.type roctxRangeStop,@function\n"
        f"roctxRangeStop: {code}\n"
    )
    subprocess.run(["cc", "-shared", "-Wa,--noexecstack", source, "-o", library], check=True)
    script = f"""
import ctypes
function = ctypes.CDLL('{library}').roctxRangeStop
input('\\n')
print(function(9), ctypes.string_at(function, 1).hex())
"""
    with subprocess.Popen([sys.executable, "-c", script], **PIPES) as program:
        program.stdout.readline()
        notes = hook(program.pid)
        return *program.communicate(b"\n")[0].decode().split(), notes


@pytest.mark.parametrize("kind", PROLOGUES)
def test_a_hooked_function_does_what_it_did(tmp_path, kind):
    assert call_hooked(tmp_path, PROLOGUES[kind]) == ("16", "e9", [])


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("xor %eax, %eax\n1: inc %eax\ndec %edi\njnz 1b\nret", "9"),
        ("mov %edi, %eax\nret\nneg %eax\nret", "9"),
    ],
    ids=["begins with a loop", "is too close to the next"],
)
def test_a_function_with_no_room_for_the_jump_is_left_unhooked(tmp_path, code, result):
    returned, first_byte, notes = call_hooked(tmp_path, code)
    assert returned == result and first_byte != "e9" and "roctxRangeStop" in notes[0]
