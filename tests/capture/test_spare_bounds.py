import numpy as np

from hiptrace.capture.decode.open_events import Kept
from hiptrace.capture.decode.spare_bounds import SpareBounds
from hiptrace.trace.model import Events


def launches(names, first_row=0):
    blank = Kept(*np.zeros((len(Kept._fields), len(names)), np.int64))
    return blank._replace(name=np.array(names), row=first_row + np.arange(len(names)))


def lasting(*durations_ns):
    events = Events.zeros(len(durations_ns))
    events.gpu_end_ns[:] = durations_ns
    return events


def test_only_a_kernel_with_no_sample_gets_its_least_bound():
    spares = SpareBounds()
    spares.note_samples(launches([1]))
    spares.offer(launches([1, 2, 3, 3]), lasting(10, 20, 900, 400))
    spares.offer(launches([3], first_row=4), lasting(500))
    spares.note_samples(launches([2]))
    assert [(work.row.tolist(), bound.gpu_end_ns.tolist()) for work, bound in spares.needed()] == [
        ([3], [400])
    ]
