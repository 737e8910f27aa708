"""A process that cannot take the hooks is refused with the cause, and goes on. Any other is traced."""

import os
import shutil
import struct

import pytest

from hiptrace.capture.inject.seccomp import is_fatal
from hiptrace.capture.inject.syscalls import Syscall
from tests import rig
from tests.recording.lab import needs_root, sh

SOCKET, REBOOT = 41, 169
WITHOUT_SYS_ADMIN = ["/usr/bin/setpriv", "--bounding-set=-sys_admin"]


def assert_refused(lab, program, cause, *prefix):
    tracer = lab.start(*prefix, rig.HIPTRACE, "attach", program.pid, "-o", lab.output).finish(2)
    assert cause in tracer.errors
    program.step("tick=10")
    program.finish()


def assert_traced(lab, program):
    tracer = lab.attach(program.pid)
    program.step("tick=10")
    assert lab.detach(tracer).names() == {"tick": 10}
    program.finish()


def start_with(lab, *habits):
    del lab.environment["VGPU_LOG"]
    program = lab.start("habits").ready()
    program.step("tick", *habits)
    return program


@pytest.mark.parametrize("habit", ["file_size=0", "no_descriptors", "no_writable_code"])
def test_a_limit_that_does_not_matter(lab, habit):
    assert_traced(lab, start_with(lab, habit))


@needs_root
@pytest.mark.parametrize("habit", ["become=65534", f"kill_for={REBOOT}", f"kill_for={SOCKET}"])
def test_hardening_that_does_not_matter_to_root(lab, habit):
    assert_traced(lab, start_with(lab, habit))


@needs_root
@pytest.mark.parametrize(
    ("habits", "cause"),
    [
        ([f"kill_for={Syscall.MEMFD_CREATE}"], "would kill it for calling memfd_create"),
        ([f"kill_for={Syscall.CLONE3}", f"kill_for={REBOOT}"], "would kill it for calling clone3"),
        ([f"fail_for={Syscall.MEMFD_CREATE}"], "cannot make a memory file"),
        (["become=54321", "no_threads"], "cannot start another thread"),
        (["chroot"], "no /proc"),
    ],
)
def test_hardening_that_keeps_the_hooks_out(lab, habits, cause):
    assert_refused(lab, start_with(lab, *habits), cause)


def test_a_filter_that_cannot_be_read_is_not_risked(lab):
    prefix = [] if os.geteuid() else WITHOUT_SYS_ADMIN
    assert_refused(lab, start_with(lab, f"kill_for={Syscall.MEMFD_CREATE}"), "seccomp filter", *prefix)


def test_a_filter_that_hiptrace_lives_under_too_is_no_obstacle(lab):
    """As in a container. This one also denies a thread a descriptor table of its own."""
    del lab.environment["VGPU_LOG"]
    unshare = 272
    container = lab.start("habits").ready()
    container.step(f"fail_for={Syscall.CLOSE_RANGE}", f"fail_for={unshare}")
    script = f"""
        mkfifo steps said errors; {lab.runtime.sample("habits")} < steps > said & exec 3> steps 5< said
        read ready <&5
        {rig.HIPTRACE} attach $! -o {lab.output} 2> errors 3>&- & exec 4< errors
        read recording <&4; echo tick=10 >&3; exec 3>&-; cat <&4 >&2; wait"""
    (lab.folder / "script").write_text(script)
    container.step("system")
    assert lab.recording().names() == {"tick": 10}


@needs_root
@pytest.mark.parametrize(("number", "launches"), [(SOCKET, 10), (Syscall.MEMFD_CREATE, 0)])
def test_a_filter_of_the_programs_own_under_run(lab, number, launches):
    (lab.folder / "script").write_text(f"{lab.runtime.sample('habits')} tick=10 pid")
    assert lab.run("habits", f"kill_for={number}", "system").finish().output.strip().isdigit()
    recording = lab.recording()
    assert recording.count() == launches
    assert ("would kill it" in recording.notes) == (not launches)


@pytest.mark.parametrize(("limit", "cause"), [("-v 600000", "ulimit -v"), ("-d 100000", "ulimit -d")])
def test_a_tight_memory_limit(lab, limit, cause):
    script = f"ulimit {limit}; exec {lab.runtime.sample('habits')}"
    assert_refused(lab, lab.start(*sh(script)).ready(), cause)
    errors = lab.run(*sh(f"{script} tick=10")).finish().errors
    assert cause in errors and "It runs untraced" in errors


def test_a_limit_on_file_size_under_run(lab):
    del lab.environment["VGPU_LOG"]
    habits = lab.runtime.sample("habits")
    assert lab.record(*sh(f"ulimit -f 40000; exec {habits} tick=10")).names() == {"tick": 10}


@pytest.mark.parametrize("limit", ["-S -f 40000", "-f 100000", "-n 40"])
def test_limits_on_hiptrace_itself(lab, limit):
    habits = lab.runtime.sample("habits")
    lab.start(*sh(f"ulimit {limit}; exec {rig.HIPTRACE} run -o {lab.output} {habits} tick=10")).finish()
    lab.assert_matches_log(lab.recording())


@pytest.mark.parametrize("limit", ["-n 14", "-f 40000"])
def test_limits_too_tight_for_hiptrace_itself(lab, limit):
    habits = lab.runtime.sample("habits")
    script = f"ulimit {limit}; exec {rig.HIPTRACE} run -o {lab.output} {habits} tick=10 _exit=5"
    assert "ulimit" in lab.start(*sh(script)).finish(5).errors


def test_thread_sanitizer(lab):
    lab.configure(TSAN_OPTIONS="report_bugs=0")
    # The sanitizer's shadow memory does not fit every address-space layout.
    command = [shutil.which("setarch"), "-R", lab.runtime.sample("habits-tsan")]
    assert_refused(lab, lab.start(*command).ready(), "ThreadSanitizer")
    errors = lab.run(*command, "tick=10").finish().errors
    assert "ThreadSanitizer, which" in errors and "It runs untraced" in errors


def test_without_proc(lab, unshare):
    for verb in ("run true", "attach 1", "ps"):
        script = f"mount -t tmpfs none /proc && exec {rig.HIPTRACE} {verb}"
        assert "needs /proc" in lab.start(*unshare, *sh(script)).finish(2).errors


def test_without_a_writable_temporary_folder(lab, unshare):
    habits = lab.runtime.sample("habits")
    script = f"""
        cd {lab.folder} && mount --bind . . && cd . &&
        for each in /tmp /var/tmp; do mount --rbind $each $each && mount -o remount,bind,ro $each; done &&
        TMPDIR=/tmp exec {rig.HIPTRACE} run -o {lab.output} env TMPDIR={lab.folder} {habits} tick=10"""
    lab.start(*unshare, *sh(script)).finish()
    lab.assert_matches_log(lab.recording())


def test_a_filter_is_run_as_the_kernel_would():
    allow, kill, fail = 0x7FFF0000, 0x80000000, 0x50001
    instructions = [
        (0x20, 0, 0, 0),  # Load the call's number.
        (0x35, 0, 6, 100),  # Below 100: allow.
        (0x20, 0, 0, 24),  # Load the second argument,
        (0x54, 0, 0, 0xF0),  # mask it,
        (0x07, 0, 0, 0),  # and move it to X.
        (0x00, 0, 0, 0x20),
        (0x1D, 2, 0, 0),  # Equal to X: kill.
        (0x06, 0, 0, fail),
        (0x06, 0, 0, allow),
        (0x06, 0, 0, kill),
    ]
    program = b"".join(struct.pack("<HBBI", *each) for each in instructions)
    calls = [(99, 0, 0x21), (100, 0, 0x21), (100, 0, 0x31), (100, 0x21)]
    assert [is_fatal(program, *call) for call in calls] == [False, True, False, False]
