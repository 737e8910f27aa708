import itertools
from types import SimpleNamespace

import pytest

from hiptrace.capture import clocks
from hiptrace.capture.output_file import OutputFile


@pytest.mark.parametrize("slow_reading", range(8))
def test_a_slow_reading_does_not_shift_a_traces_wall_clock(monkeypatch, tmp_path, slow_reading):
    times_ns = itertools.accumulate(40_000 if each == slow_reading else 30 for each in itertools.count())
    fake = SimpleNamespace(monotonic_ns=lambda: next(times_ns), time_ns=lambda: next(times_ns) + 10**18)
    monkeypatch.setattr(clocks, "time", fake)
    output = OutputFile.create(tmp_path / "new.hiptrace", force=False)
    output.discard()
    assert output.origin_unix_ns - output.origin_ns == 10**18
