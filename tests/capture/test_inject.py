"""Injection must not disturb a process, wherever its main thread happens to be."""

import subprocess
import sys
from pathlib import Path

from hiptrace.capture.inject import hook
from tests import rig

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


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


def test_a_blocking_call_goes_on_without_an_error():
    # Through ctypes, because Python itself would hide an EINTR.
    script = "import ctypes; print(flush=True); print(ctypes.CDLL(None).read(0, bytes(9), 9))"
    with subprocess.Popen([sys.executable, "-c", script], **PIPES) as program:
        program.stdout.readline()
        hook(program.pid)
        assert program.communicate(b"abc")[0] == b"3\n"


def test_a_function_that_begins_with_a_loop_is_left_unhooked(tmp_path):
    source, library = tmp_path / "loop.s", tmp_path / "libroctx64.so"
    source.write_text(
        ".text\n.globl roctxRangeStop\n.type roctxRangeStop,@function\n"
        "roctxRangeStop: xor %eax,%eax\n1: inc %eax\ndec %edi\njnz 1b\nret\n"
    )
    subprocess.run(["cc", "-shared", "-Wa,--noexecstack", source, "-o", library], check=True)
    script = f"import ctypes; count = ctypes.CDLL('{library}').roctxRangeStop; input('\\n'); print(count(9))"
    with subprocess.Popen([sys.executable, "-c", script], **PIPES) as program:
        program.stdout.readline()
        _, notes = hook(program.pid)
        assert program.communicate(b"\n")[0] == b"9\n"
    assert "roctxRangeStop" in notes[0]
