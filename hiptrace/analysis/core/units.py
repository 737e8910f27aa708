"""Figures as people read them. Imports no numpy, so that any command may use it."""

from __future__ import annotations

UNKNOWN = "-"


def _scaled(value: float, step: int, units: tuple[str, ...]) -> str:
    """Three significant digits, in the smallest unit that needs no fourth."""
    power = 0
    while abs(value) >= 999.5 and power < len(units) - 1:
        value, power = value / step, power + 1
    decimals = 0 if power == 0 or abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2
    return f"{value:.{decimals}f} {units[power]}"


def duration(ns: float | None) -> str:
    return UNKNOWN if ns is None else _scaled(ns, 1000, ("ns", "us", "ms", "s"))


def size(byte_count: float | None) -> str:
    return UNKNOWN if byte_count is None else _scaled(byte_count, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def bandwidth(bytes_per_s: float | None) -> str:
    units = ("B/s", "kB/s", "MB/s", "GB/s", "TB/s")
    return UNKNOWN if bytes_per_s is None else _scaled(bytes_per_s, 1000, units)


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.1%}"


def count(number: int, noun: str = "", plural: str = "") -> str:
    """Such as "1,200", "1 kernel" or, given the plural, "2 copies"."""
    return f"{number:,} {noun if number == 1 or not noun else plural or noun + 's'}".rstrip()
