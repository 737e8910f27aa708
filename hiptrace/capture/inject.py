"""Puts the hooks into a process with Frida. They stay, so later recordings only look for the ring."""

from __future__ import annotations

import contextlib
from pathlib import Path

from hiptrace.capture import processes
from hiptrace.capture.freeze import frozen
from hiptrace.capture.park import park
from hiptrace.trace.errors import HiptraceError

_HERE = Path(__file__).parent
_OWN_FUNCTIONS = (
    *("__hipRegisterFatBinary", "__hipRegisterFunction", "__hipRegisterVar", "__hipUnregisterFatBinary"),
    *("__hipPushCallConfiguration", "hipLaunchKernel", "hipConfigureCall", "hipLaunchByPtr"),
)


def hook(pid: int) -> tuple[Path, list[str]]:
    """Returns where the process's ring can be opened, and what the user should know."""
    obstacle = processes.plain_obstacle(pid)
    if not obstacle and (ring := processes.find_ring(pid)):
        return ring, []
    if obstacle := obstacle or processes.injection_obstacle(pid):
        raise _refusal(pid, obstacle)
    notes = _inject(pid)
    if ring := processes.find_ring(pid):
        return ring, notes
    raise _refusal(pid, processes.explain_denial(pid))


def _refusal(pid: int, reason: str) -> HiptraceError:
    return HiptraceError(f"Cannot attach to {pid}: {reason}")


def _inject(pid: int) -> list[str]:
    import frida  # It takes longer to import than a second attach takes in all.

    own_functions = _own_functions(pid)
    try:
        program_tids = [int(task.name) for task in Path(f"/proc/{pid}/task").iterdir()]
        device = frida.get_local_device()
        if not park(pid):
            raise _refusal(pid, "it has been loading a library for a minute. Attach when that is done.")
        # Left on, these would take over the program's signal handlers, its exit and its unwinding.
        session = device.attach(
            pid, exceptor="off", exit_monitor=False, thread_suspend_monitor=False, unwind_broker=False
        )
        try:
            agent, caller = (session.create_script((_HERE / "agent.js").read_text()) for _ in range(2))
            agent.load()
            plan = agent.exports_sync.prepare(own_functions, (_HERE / "libhiptrace.so").read_bytes())
            if plan is None:
                return []
            functions, install, watch = plan
            agent.eternalize()
            caller.load()
            with frozen(pid, program_tids, [int(address, 16) for address in functions]):
                unhooked = caller.exports_sync.run_at(install)
            caller.exports_sync.run_at(watch)
        finally:
            with contextlib.suppress(frida.InvalidOperationError, frida.TransportError):
                session.detach()
    except frida.PermissionDeniedError:
        raise _refusal(pid, processes.explain_denial(pid)) from None
    except (
        OSError,
        frida.RPCException,
        frida.InvalidOperationError,
        frida.NotSupportedError,
        frida.ProcessNotFoundError,
        frida.ProcessNotRespondingError,
        frida.ProtocolError,
        frida.TimedOutError,
        frida.TransportError,
    ) as error:
        reason = processes.plain_obstacle(pid) or f"Frida says: {error}. Try `hiptrace doctor`."
        raise _refusal(pid, reason) from error
    return [f"These functions cannot be hooked, so their calls are missing: {unhooked}."] if unhooked else []


def _own_functions(pid: int) -> dict[str, int]:
    """HIP's entry points, where the executable defines them itself."""
    if processes.runtimes_in(processes.read_proc(pid, "maps")):
        return {}
    from hiptrace.symbols.elf import find_functions

    return find_functions(Path(f"/proc/{pid}/exe"), _OWN_FUNCTIONS)
