"""A trace as plain objects, and its comparison with what the GPU did."""

import time
from collections import Counter, defaultdict
from functools import cached_property
from itertools import pairwise
from math import prod

from hiptrace.trace.catalog import NONE, REFERENCES
from hiptrace.trace.model import OP_COLUMNS, Kind, Status


class Event:
    """The columns of an event and of its op, with catalog rows or None in place of indexes."""

    def __init__(self, columns):
        self.__dict__.update(columns)

    def __repr__(self):
        return f"<{Kind(self.kind).name} {self.text[:60]} {Status(self.status).name} {self.duration_ns} ns>"

    @property
    def text(self):
        return self.name.mangled if self.name else ""

    @property
    def grid(self):
        return self.grid_x, self.grid_y, self.grid_z

    @property
    def block(self):
        return self.block_x, self.block_y, self.block_z

    @property
    def duration_ns(self):
        return self.gpu_end_ns - self.gpu_start_ns

    @property
    def call_ns(self):
        return self.call_end_ns - self.call_start_ns


class Recording:
    def __init__(self, trace):
        self.trace = trace

    @cached_property
    def events(self):
        """In the order of the file, so that an event's parent is an index into them."""
        ops = [dict(zip(OP_COLUMNS, op, strict=True)) for op in self.trace.ops.tolist()]
        for op in ops:
            for column in op.keys() & REFERENCES:
                op[column] = (
                    None if op[column] == NONE else getattr(self.trace, REFERENCES[column])[op[column]]
                )
        columns = {name: values.tolist() for name, values in self.trace.events.columns().items()}
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return [Event(row | ops[row["op"]]) for row in rows]

    def frames(self, event):
        """The outermost first."""
        return [self.trace.sites[index] for index in event.stack.frames]

    def line(self, event):
        """The user's own."""
        return self.trace.sites[event.stack.site]

    def of(self, kind):
        return [event for event in self.events if event.kind == kind]

    @cached_property
    def kernels(self):
        return self.of(Kind.KERNEL)

    def count(self, status=None):
        """Kernels. Unlike the lists, it is quick for millions."""
        chosen = self.trace.column("kind") == Kind.KERNEL
        return int((chosen if status is None else chosen & (self.trace.events.status == status)).sum())

    def names(self, status=Status.TIMED):
        return Counter(kernel.text for kernel in self.kernels if kernel.status == status)

    @property
    def dropped(self):
        return sum(hole.dropped_launches for hole in self.trace.holes)

    @property
    def notes(self):
        return " ".join(note.text for note in self.trace.notes)

    def from_boottime_ns(self, boottime_ns):
        boot_unix_ns = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        return boottime_ns + boot_unix_ns - self.trace.origin_unix_ns

    def duration_errors_ns(self, packets):
        """Pairs each kernel with its packet, which must be possible, and compares their durations."""
        assert packets, "the GPU ran no kernel"
        assert Counter(Status(each.status) for each in self.kernels).keys() <= {Status.TIMED}, self.kernels[
            :20
        ]
        # A kernel's modelled duration grows with its grid, so both lists come out in one order.
        kernels = sorted(
            self.kernels, key=lambda k: (k.process.pid, k.device.ordinal, k.text, prod(k.grid), k.duration_ns)
        )
        packets = sorted(packets, key=lambda p: (p.pid, p.device, p.name, p.duration_ns))
        found = Counter((each.process.pid, each.device.ordinal, each.text) for each in kernels)
        assert found == Counter((each.pid, each.device, each.name) for each in packets)
        return [abs(k.duration_ns - p.duration_ns) for k, p in zip(kernels, packets, strict=True)]

    def assert_in_order(self):
        """No kernel starts before its launch, or overlaps the next on its stream."""
        on_stream = defaultdict(list)
        for kernel in self.kernels:
            if kernel.status == Status.TIMED:
                launch = kernel if kernel.thread else self.events[kernel.parent]
                assert launch.call_start_ns <= kernel.gpu_start_ns <= kernel.gpu_end_ns, kernel
                on_stream[kernel.stream].append(kernel)
        for kernels in on_stream.values():
            for earlier, later in pairwise(sorted(kernels, key=lambda each: each.gpu_start_ns)):
                assert earlier.gpu_end_ns <= later.gpu_start_ns, (earlier, later)
