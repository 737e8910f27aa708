"""A live tracer for HIP GPU programs.

trace = hiptrace.open("app.hiptrace")
with hiptrace.record("step.hiptrace"): ...
"""

# Not typing's, and names are looked up on first use: every command pays for what this file imports.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from hiptrace.api.annotations import mark
    from hiptrace.api.annotations import range as range
    from hiptrace.api.recording import Recording, open
    from hiptrace.capture.flight.requests import save
    from hiptrace.capture.region import record
    from hiptrace.trace.errors import HiptraceError

# Without range, or `from hiptrace import *` would hide Python's own.
__all__ = ["HiptraceError", "Recording", "mark", "open", "record", "save"]

_HOMES = {
    "HiptraceError": "trace.errors",
    "Recording": "api.recording",
    "mark": "api.annotations",
    "open": "api.recording",
    "range": "api.annotations",
    "record": "capture.region",
    "save": "capture.flight.requests",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return list(_HOMES)
