"""What every interface says of a finding's places."""

from __future__ import annotations

from hiptrace.analysis.advice.facts import Place
from hiptrace.analysis.core.units import duration
from hiptrace.report.groupings import with_callers


def place_text(place: Place) -> str:
    """With no line to name, its evidence tells it from the others."""
    stake = duration(place.stake_ns)
    return (
        f"{stake} at {with_callers(place.site, place.callers)}"
        if place.site
        else f"{stake}: {place.evidence}"
    )
