"""A live tracer for HIP GPU programs.

trace = hiptrace.open("app.hiptrace")
with hiptrace.record("step.hiptrace"): ...
"""

# Not typing's, and names are looked up on first use: every command pays for what this file imports.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from hiptrace.api.recording import Recording, open
    from hiptrace.capture.flight.requests import save
    from hiptrace.capture.region import record
    from hiptrace.trace.errors import HiptraceError

__all__ = ["HiptraceError", "Recording", "open", "record", "save"]

_HOMES = {
    "HiptraceError": "trace.errors",
    "Recording": "api.recording",
    "open": "api.recording",
    "record": "capture.region",
    "save": "capture.flight.requests",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
