"""Times, sizes and conditions as people type them."""

from __future__ import annotations

import re
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import click

from hiptrace.capture.options import Keep, Rule
from hiptrace.trace.errors import HiptraceError

if TYPE_CHECKING:
    from hiptrace.trace.model import Trace

Moment = int | time | datetime
"""Nanoseconds from the start of a trace, or a time on the wall clock."""

_NUMBER = r"(\d+\.?\d*|\.\d+) *"
_UNIT_NS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
_UNIT_BYTES = {"kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_LEAST_KEPT_BYTES, _LEAST_KEPT_NS = 10**6, 10**8
_RULE = re.compile(r"(range|kernel|wait|stall)(?::(.+))? *> *([^>]+)")


def _scaled(text: str, units: dict[str, int]) -> int | None:
    match = re.fullmatch(rf"{_NUMBER}({'|'.join(units)})", text.strip())
    return int(Decimal(match[1]) * units[match[2]]) if match else None


def parse_moment(ctx: click.Context, option: click.Parameter, text: str | None) -> Moment | None:
    if text is None:
        return None
    if (time_ns := _scaled(text, _UNIT_NS | {"": 10**9})) is not None:
        if time_ns >= 2**62:
            raise click.BadParameter(f"{text} is over a century. Times count from the start of the trace.")
        return time_ns
    try:
        if re.match(r"\d?\d:\d\d", text):
            return time.fromisoformat(text if text[2] == ":" else f"0{text}")
        return datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is not a time. Write it like 1.5s, 200ms, 40us or 2min, or by the wall clock, "
            "like 14:03:07.25 or 2026-05-01T14:03:07Z."
        ) from None


def resolve_window(catalog: Trace, start: Moment | None, end: Moment | None) -> tuple[int | None, int | None]:
    start_ns = _time_ns(catalog, start, near_ns=0)
    end_ns = _time_ns(catalog, end, near_ns=start_ns or 0)
    if start_ns is not None and end_ns is not None and start_ns >= end_ns:
        raise HiptraceError("--from must be earlier than --to.")
    return start_ns, end_ns


def _time_ns(catalog: Trace, moment: Moment | None, near_ns: int) -> int | None:
    if moment is None or isinstance(moment, int):
        return moment
    if not catalog.origin_unix_ns:
        raise HiptraceError(
            "This trace has no wall clock. Give --from and --to from its start, such as 1.5s."
        )
    if isinstance(moment, time):
        # A time copied from a log may lie a little before the start.
        earliest = datetime.fromtimestamp(catalog.unix_ns_at(near_ns) / 1e9 - 3600, moment.tzinfo)
        moment = datetime.combine(earliest.date(), moment)
        moment += timedelta(days=moment < earliest)
    return catalog.time_at(round(moment.timestamp() * 1e6) * 1000)


def parse_keep(ctx: click.Context, option: click.Parameter, text: str | None) -> Keep | None:
    if text is None:
        return None
    keep = Keep(_scaled(text, _UNIT_NS), _scaled(text.lower(), _UNIT_BYTES))
    if (keep.span_ns or 0) < _LEAST_KEPT_NS and (keep.size_bytes or 0) < _LEAST_KEPT_BYTES:
        raise click.BadParameter(
            f"{text!r} is not a time of 100ms or more, or a size of 1MB or more. Try 30s or 200MB."
        )
    return keep


def parse_rules(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> tuple[Rule, ...]:
    return tuple(map(_rule, texts))


def _rule(text: str) -> Rule:
    match = _RULE.fullmatch(text.strip())
    parts: Any = match.groups() if match else ("", None, "")
    subject, pattern, limit = parts
    longest_ns, thousandths = _scaled(limit, _UNIT_NS), _scaled(limit, {"x": 1000})
    if (not longest_ns and (subject == "stall" or (thousandths or 0) <= 1000)) or (
        subject == "stall" and pattern
    ):
        raise click.BadParameter(
            f"{text!r} is not a condition. Write it in quotes, like 'range:step>5x', 'kernel>20ms', "
            "'wait>1s' or 'stall>10s'."
        )
    try:
        return Rule(
            subject, pattern and re.compile(pattern.strip()), longest_ns, thousandths and thousandths / 1000
        )
    except re.error as error:
        raise click.BadParameter(f"{error}. Put \\ before a character that is meant literally.") from error
