import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hiptrace.gui.index.lanes import BusyTrack, Lane, LaneKey, Role
from hiptrace.gui.ticks import exact, ticks
from hiptrace.gui.viewport import Span

HOUR_NS = 3600 * 10**9
intervals = st.lists(st.tuples(st.integers(0, 300), st.integers(0, 60)), min_size=1, max_size=50)


def lane_of(start_ns, end_ns, pieces=1):
    lane = Lane(LaneKey(Role.WORK, 0), lambda ids: (start_ns[ids], end_ns[ids]))
    for ids in np.array_split(np.arange(len(start_ns), dtype=np.int32), pieces):
        lane.add(ids)
        lane.settle()
    return lane


def columns(pairs):
    start_ns, length_ns = np.array(pairs, np.int64).T
    return start_ns + HOUR_NS, start_ns + length_ns + HOUR_NS


def covered(start_ns, end_ns):
    instants = HOUR_NS + np.arange(400)[:, None]
    return ((start_ns <= instants) & (instants < end_ns)).any(axis=1).reshape(40, 10).mean(axis=1)


def shares(track):
    sample = track.sample(HOUR_NS, 10, 40)
    return sample.share if sample else np.zeros(40)


@settings(deadline=None)
@given(intervals, st.integers(1, 8))
def test_every_slice_is_on_one_track_and_shares_are_true_in_any_order_of_arrival(pairs, pieces):
    start_ns, end_ns = columns(pairs)
    lane = lane_of(start_ns, end_ns, pieces)
    assert sorted(np.concatenate([track.ids for track in lane.tracks])) == list(range(len(pairs)))
    for track in lane.tracks:
        assert shares(track) == pytest.approx(covered(start_ns[track.ids], end_ns[track.ids]))


@settings(deadline=None)
@given(intervals, st.integers(1, 8))
def test_busy_share_is_a_union(pairs, pieces):
    (start_ns, end_ns), busy = columns(pairs), BusyTrack()
    for part in np.array_split(np.arange(len(pairs)), min(pieces, len(pairs))):
        busy.add(start_ns[part], end_ns[part])
    assert shares(busy) == pytest.approx(covered(start_ns, end_ns))


@pytest.mark.parametrize(
    ("pairs", "depths"),
    [
        ([(0, 100), (10, 50), (20, 10), (70, 10), (100, 5)], [0, 1, 2, 1, 0]),
        ([(0, 100), (99, 100)], [0, 0]),
        ([(0, 100), (1, 100)], [0, 1]),
        ([(step * 40, 100) for step in range(6)], [0, 1] * 3),
    ],
    ids=["nested", "slight overlap", "side by side", "chain"],
)
def test_depths(pairs, depths):
    lane = lane_of(*columns(pairs))
    assert [lane.depth_of(index) for index in range(len(pairs))] == depths


def test_a_long_track_samples_as_truly_as_a_short_one():
    start_ns = np.sort(np.random.default_rng(0).choice(10**6, 70_001, replace=False))
    sample = lane_of(start_ns, start_ns + 1).tracks[0].sample(0, 1000, 1000)
    assert sample.share == pytest.approx(np.bincount(start_ns // 1000) / 1000)
    assert list(start_ns[sample.position] // 1000) == list(range(1000))


def test_an_update_looks_only_at_the_tail():
    start_ns, looked_at = np.arange(100_000) * 10, []
    lane = Lane(
        LaneKey(Role.WORK, 0), lambda ids: looked_at.append(len(ids)) or (start_ns[ids], start_ns[ids] + 5)
    )
    lane.add(np.delete(np.arange(100_000, dtype=np.int32), 99_990))
    lane.settle()
    looked_at.clear()
    lane.add(np.array([99_990], np.int32))
    assert list(lane.tracks[0].ids[-11:]) == list(range(99_989, 100_000))
    assert sum(looked_at) < 20


@pytest.mark.parametrize(
    ("span", "base_ns", "labels"),
    [
        (Span(0, 2 * 10**6), 0, ["0.0 ms", "0.5 ms", "1.0 ms"]),
        (Span(0, HOUR_NS), 0, ["0:00:00", "0:15:00", "0:30:00"]),
        (Span(HOUR_NS + 5120, HOUR_NS + 5200), HOUR_NS + 5000, ["+120 ns", "+140 ns", "+160 ns"]),
    ],
)
def test_ticks(span, base_ns, labels):
    marks = ticks(span, 4)
    assert (marks.base_ns, [marks.label(time_ns) for time_ns in marks.times_ns[:3]]) == (base_ns, labels)


def test_exact_keeps_every_nanosecond():
    assert exact(HOUR_NS + 1).replace("\u202f", " ") == "3,600.000 000 001 s"
