"""hiptrace doctor."""

from __future__ import annotations

import contextlib
import functools
import subprocess
import sys

import click

from hiptrace.trace.errors import HiptraceError

# Run apart, because a broken driver can crash or hang whoever loads it.
_PROBE = """
import ctypes, sys
def probe(names, start, count):
    for name in names:
        try:
            library = ctypes.CDLL(name)
        except OSError:
            continue
        found = ctypes.c_int()
        status = getattr(library, start)(0) or getattr(library, count)(ctypes.byref(found))
        return print(name, status, found.value, flush=True)
hip = [f"{folder}libamdhip64.so{end}" for folder in ("", "/opt/rocm/lib/") for end in ("", ".7", ".6", ".5")]
probe(hip, "hipInit", "hipGetDeviceCount")
probe(["libcuda.so.1"], "cuInit", "cuDeviceGetCount")
"""
_PROBE_TIMEOUT_S = 30


def _check_hooks() -> str:
    from hiptrace.capture.inject.visit import Visit

    idle = [sys.executable, "-Sc", "print(flush=True); import os; os.read(0, 1)"]
    with subprocess.Popen(idle, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout
        child.stdout.readline()
        with contextlib.closing(Visit(child.pid)) as visit:
            visit.hook()
    return "a test process was hooked"


def _check_attach() -> str:
    from hiptrace.capture.processes import has_ptrace_capability, yama_obstacle

    if obstacle := yama_obstacle():
        raise HiptraceError(obstacle)
    return "allowed to any process" if has_ptrace_capability() else "allowed to your own processes"


@functools.cache
def _probe() -> list[list[str]]:
    try:
        done = subprocess.run([sys.executable, "-Sc", _PROBE], capture_output=True, timeout=_PROBE_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise HiptraceError(
            "The GPU runtime hangs when it starts. Look for driver errors in `dmesg`."
        ) from None
    if not (found := [line.split() for line in done.stdout.decode().splitlines()]):
        raise HiptraceError(
            "Neither libamdhip64 nor libcuda could be loaded. Install ROCm or NVIDIA's driver, or add its "
            "folder to LD_LIBRARY_PATH. A program that brings its own copy, as PyTorch does, needs neither."
        )
    return found


def _check_runtime() -> str:
    return ", ".join(name for name, _, _ in _probe())


def _check_gpu() -> str:
    if usable := [f"{count} through {name}" for name, status, count in _probe() if status == "0" != count]:
        return ", ".join(usable)
    raise HiptraceError(
        "The runtime sees no GPU. Check that the driver is loaded, that you are in the render and video "
        "groups, and that a container has the devices. `make demo` in hiptrace's source uses a virtual GPU."
    )


def _check_viewer() -> str:
    from hiptrace.gui.preflight import check_qt

    check_qt(need_display=True)
    return "Qt can open a window"


@click.command("doctor")
def command() -> None:
    """Check ptrace rights, the runtime, the GPU and Qt. Exits with 1 if one has a fault.

    \b
      hiptrace doctor
    """
    checks = {
        "ptrace": _check_hooks,
        "attach": _check_attach,
        "runtime": _check_runtime,
        "GPU": _check_gpu,
        "Qt": _check_viewer,
    }
    has_fault = False
    for title, check in checks.items():
        try:
            click.echo(f"{click.style('ok   ', 'green')} {title}: {check()}")
        except HiptraceError as error:
            has_fault = True
            click.echo(f"{click.style('FAULT', 'red')} {title}: {error}")
    sys.exit(int(has_fault))
