"""Keeps the file short, and saves snapshots of it when something asks for one."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hiptrace.analysis.core.units import count
from hiptrace.capture.decode.trace_builder import TraceBuilder
from hiptrace.capture.flight.file_copy import FileCopy
from hiptrace.capture.flight.requests import Listener, Request
from hiptrace.capture.flight.triggers import Triggers
from hiptrace.capture.flight.trimming import Trimmer
from hiptrace.capture.options import Options
from hiptrace.capture.output_file import OutputFile
from hiptrace.capture.traced_process import TracedProcess
from hiptrace.trace.catalog import Rows, Trigger
from hiptrace.trace.model import Trace

_FOLLOWING_NS = 1_000_000_000
# Results reach the ring this long after their work at most.
_RESULT_LAG_NS = 250_000_000
_MOST_TRIGGERS = 100
_LEADING_SEGMENTS = 2


@dataclass
class _Snapshot:
    due_ns: int
    first_segment: int
    """The number of the oldest that it must have."""
    triggers: list[Trigger] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    copy: FileCopy | None = None
    catalog: Trace = field(default_factory=Trace)


class FlightRecorder:
    def __init__(
        self, builder: TraceBuilder, output: OutputFile, options: Options, traced: Mapping[int, TracedProcess]
    ) -> None:
        assert options.keep
        self._builder, self._output, self._options, self._traced = builder, output, options, traced
        self._path = output.path.resolve()
        self._trimmer, self._listener = Trimmer(builder, options.keep), Listener(traced)
        self._triggers = Triggers(builder, options.save_when, self._fire)
        if options.save_when:
            builder.on_ended = self._triggers.see_ended
        self._pending: _Snapshot | None = None
        self._copying: list[_Snapshot] = []
        self._saved: list[Path] = []
        self._deaths: list[tuple[int, int]] = []
        self._missed = 0
        self.expects_deaths = False
        """The user has asked the program to end."""
        self.say: Callable[[str], None] = lambda text: None

    def note_death(self, pid: int) -> None:
        self._deaths.append((pid, self._builder.now_ns()))

    def see_until(self, time_ns: int) -> None:
        """All that was in the rings at that time has been decoded."""
        if self._traced:
            self._triggers.look_at_clock(time_ns - _RESULT_LAG_NS)

    def step(self) -> None:
        builder, trimmer = self._builder, self._trimmer
        if not self._output.is_kept:
            return
        for request in self._listener.requests(self._path):
            self._fire(Trigger(request.reason, builder.now_ns(), builder.now_ns()), request)
        # Whether a death was asked for shows a moment later, when the whole job ends.
        self._fire_deaths(builder.now_ns() - _FOLLOWING_NS)
        if trimmer.is_segment_full:
            builder.seal()
        if self._pending and (builder.now_ns() >= self._pending.due_ns or self._would_lose(self._pending)):
            self._begin_copy(self._pending)
        if trimmer.is_due:
            trimmer.begin(self._path)
        trimmer.step(self._path)
        while self._copying and self._copying[0].copy and self._copying[0].copy.is_ready:
            self._publish(self._copying.pop(0))

    def close(self) -> None:
        """Removes the copies that are not whole."""
        self._listener.close()
        self._trimmer.close()
        for snapshot in self._copying:
            if snapshot.copy:
                snapshot.copy.discard()

    def finish(self) -> None:
        self._fire_deaths(self._builder.now_ns())
        if self._pending:
            self._begin_copy(self._pending)
        while self._copying:
            self._publish(self._copying.pop(0))
        if self._missed:
            self._builder.note(
                f"No snapshot was saved for {count(self._missed, 'trigger')}. {self._limit_text}"
            )

    @property
    def _limit_text(self) -> str:
        most = count(self._options.max_snapshots, "snapshot")
        return f"The limit is {most}. Move some away, or raise --max-snapshots."

    def _would_lose(self, snapshot: _Snapshot) -> bool:
        return self._trimmer.is_due and self._trimmer.wanted()[0].number > snapshot.first_segment

    def _fire_deaths(self, before_ns: int) -> None:
        while self._deaths and self._deaths[0][1] <= before_ns:
            pid, died_ns = self._deaths.pop(0)
            if not self.expects_deaths:
                self._fire(Trigger(f"Process {pid} died, or exited with an error", died_ns, died_ns))

    def _fire(self, trigger: Trigger, request: Request | None = None) -> None:
        """One that comes while a snapshot waits for what follows joins that snapshot."""
        if not self._pending:
            self._saved = [path for path in self._saved if path.exists()]
            if len(self._saved) + len(self._copying) >= self._options.max_snapshots:
                self._missed += 1
                if request:
                    request.answer(error=self._limit_text)
                return
            leading_up = self._builder.writer.segments[-_LEADING_SEGMENTS:]
            first_segment = leading_up[0].number if leading_up else 0
            self._pending = _Snapshot(self._builder.now_ns() + _FOLLOWING_NS, first_segment)
        if len(self._pending.triggers) < _MOST_TRIGGERS:
            self._pending.triggers.append(trigger)
        self._pending.requests += [request] if request else []

    def _begin_copy(self, snapshot: _Snapshot) -> None:
        builder, self._pending = self._builder, None
        # What is still open is then in the last segment that is copied.
        builder.seal()
        snapshot.catalog = builder.catalog.with_own_tables()
        snapshot.catalog.triggers = Rows(snapshot.triggers)
        draft = self._path.with_name(f".{self._path.name}.snapshot-{builder.writer.segments[-1].number}")
        try:
            snapshot.copy = FileCopy(
                self._path, draft, snapshot.catalog, builder.writer.fd, builder.writer.segments
            )
        except OSError as error:
            self._fail(snapshot, error)
        else:
            self._copying.append(snapshot)

    def _publish(self, snapshot: _Snapshot) -> None:
        copy, stem = snapshot.copy, self._path.name.removesuffix(".hiptrace")
        assert copy
        names = (self._path.with_name(f"{stem}.snapshot-{number}.hiptrace") for number in itertools.count(1))
        path = next(each for each in names if not each.exists())
        try:
            copy.wait()
            copy.writer.write_checkpoint(snapshot.catalog, totals=None)
            copy.writer.finish()
            copy.publish(path)
        except OSError as error:
            copy.discard()
            self._fail(snapshot, error)
            return
        copy.writer.close()
        self._saved.append(path)
        self.say(f"saved {path}: {snapshot.triggers[0].reason}.")
        for request in snapshot.requests:
            request.answer(path=str(path))

    def _fail(self, snapshot: _Snapshot, error: OSError) -> None:
        text = f"Cannot write a snapshot beside {self._path.name}: {error.strerror}. Free some space."
        self._builder.note(text)
        for request in snapshot.requests:
            request.answer(error=text)
