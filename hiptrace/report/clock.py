"""Points in a trace's time, as people read them."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime

from hiptrace.analysis.core.units import duration
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.model import Trace

TimeSpeller = Callable[[int], str]


def time_of_day(catalog: Trace, time_ns: int) -> str:
    """In the local time zone, to the microsecond, in a form that --from and --to take."""
    seconds, rest_ns = divmod(catalog.unix_ns_at(time_ns), 10**9)
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%dT%H:%M:%S}.{rest_ns // 1000:06}"


def time_speller(catalog: Trace, *, wall_clock: bool) -> TimeSpeller:
    if wall_clock and not catalog.origin_unix_ns:
        raise HiptraceError("This trace has no wall clock. Leave out --wall-clock.")
    return (lambda time_ns: time_of_day(catalog, time_ns)) if wall_clock else duration
