from hiptrace.trace.catalog import Name
from hiptrace.trace.merge import merge
from hiptrace.trace.model import Kind
from tests.formats.made import ORIGIN_NS, Maker, content, everything, rows


def test_traces_are_aligned_by_wall_clock():
    whole = merge([everything(host="late", origin_ns=ORIGIN_NS + 500), everything(host="early")])
    assert whole.origin_unix_ns == ORIGIN_NS
    copies = {row["host"]: (row["call_start_ns"], row["gpu_start_ns"]) for row in rows(whole, kind="copy")}
    assert copies == {"early": (4100, 5000), "late": (4600, 5500)}
    assert [(hole.process, hole.start_ns) for hole in whole.holes] == [(0, 75_500), (1, 75_000)]


def test_each_event_keeps_its_own_process_names_and_parent():
    other = Maker(pid=7, host="beta")
    other.add(Kind.KERNEL, "branch", (1, 2), (3, 4))
    parts = [other.done(), everything(), everything(pid=200)]
    whole = merge(parts)
    assert content(whole) == content(parts[0]) + content(parts[1]) + content(parts[2])
    assert whole.names.count(Name.plain("branch")) == len(whole.resources) == len(whole.notes) == 1


def test_a_trace_with_no_wall_clock_keeps_its_times():
    whole = merge([everything(origin_ns=0), everything(pid=200)])
    assert [row["gpu_start_ns"] for row in rows(whole, kind="copy")] == [5000, 5000]
