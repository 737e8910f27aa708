import pyarrow as pa
import pytest

import hiptrace
from hiptrace.formats.export.write_native import write_trace
from hiptrace.trace.model import Kind
from tests.analysis.build import US, Builder


@pytest.fixture
def path(tmp_path):
    builder = Builder()
    builder.add(Kind.ALLOC, (0, 1), bytes=64)
    for start in range(100, 2100, 100):
        builder.kernel(start, start + 80)
        builder.add(Kind.WAIT, (start, start + 85))
    write_trace(builder.build(), path := tmp_path / "app.hiptrace")
    return path


def test_tables_findings_and_comparison(path):
    trace = hiptrace.open(str(path))
    assert trace.stats().select(["name", "total_ns"]).to_pylist() == [{"name": "k", "total_ns": 1600 * US}]
    assert trace.stats("call", end_ns=50 * US)["name"].to_pylist() == ["hipMalloc"]
    assert trace.summary(kernel="k").accounts.timed == 20
    assert trace.memory().to_pylist() == [{"where": "GPU 0", "time_ns": US, "bytes_in_use": 64}]
    gaps = trace.gaps()
    assert gaps["cause"].to_pylist() == ["wait"] * 19
    assert set(trace.events().take(gaps["blamed_event"])["name"].to_pylist()) == {"hipDeviceSynchronize"}
    assert [finding.rule for finding in trace.findings()] == ["wait-per-launch"]
    assert [kernel.verdict for kernel in trace.compare(hiptrace.open([path.parent])).kernels] == ["same"]


def test_empty_tables_keep_their_types(tmp_path, path):
    write_trace(Builder().build(), tmp_path / "empty.hiptrace")
    empty, full = hiptrace.open(tmp_path / "empty.hiptrace"), hiptrace.open(path)
    for table in ("stats", "gaps", "memory"):
        assert getattr(empty, table)().schema == getattr(full, table)().schema
    assert empty.stats("shape").schema.field("occupancy").type == pa.float64()


def test_mistakes_name_their_cause(tmp_path, path):
    with pytest.raises(hiptrace.HiptraceError, match="absent"):
        hiptrace.open(tmp_path / "absent")
    with pytest.raises(hiptrace.HiptraceError, match="no path"):
        hiptrace.open(tmp_path.glob("*.json"))
    with pytest.raises(hiptrace.HiptraceError, match="Choose from kernel"):
        hiptrace.open(path).stats("colour")
