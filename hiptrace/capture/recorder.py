"""The loop that moves records from the rings to the file."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator

from hiptrace.capture import processes
from hiptrace.capture.inject.errors import ProgramGoneError, RefusalError
from hiptrace.capture.inject.mailbox import Resident
from hiptrace.capture.lookups import Lookups
from hiptrace.capture.options import Options
from hiptrace.capture.output import Output
from hiptrace.capture.source import Source
from hiptrace.capture.store import MAX_EVENTS, Store
from hiptrace.capture.targets import Target, Targets
from hiptrace.trace.errors import HiptraceError

_TICK_S = 0.01
# Long batches compress and load better. The longest is what a killed recorder can lose.
_FLUSH_S, _FOLLOWED_FLUSH_S = 0.5, 0.05
_RESULT_WAIT_S = 0.2


class Recorder:
    def __init__(self, output: Output, targets: Targets, options: Options) -> None:
        self.store = Store(output)
        self._targets, self._options, self._lookups = targets, options, Lookups()
        self.sources: dict[int, Source] = {}
        self._residents: dict[int, Resident] = {}
        self.hooked_count = self.refused_count = self.registered_kernels = self.registered_variables = 0
        self.failure: str | None = None
        """Why the file could not be written to the end."""
        self._flushed_s = self._began_s = time.monotonic()

    @property
    def has_kernels(self) -> bool:
        return self.store.tally.has_launches or any(
            hole.dropped_launches for hole in self.store.catalog.holes
        )

    def step(self, on_named: Callable[[Target], None] = lambda target: None) -> bool:
        """Does what is due, and waits a moment. False once the recording has run its course."""
        self._targets.bell.clear()
        options, elapsed_s = self._options, self.store.now_ns() / 1e9
        for target in self._targets.hooked():
            self._admit(target, is_due=elapsed_s >= options.delay_s)
            if target.is_named:
                on_named(target)
        for source in list(self.sources.values()):
            if self._follow(source) and not source.is_armed and elapsed_s >= options.delay_s:
                source.arm()
        now_s = time.monotonic()
        interval_s = _FOLLOWED_FLUSH_S if self.store.writer.is_followed else _FLUSH_S
        # The first records go out at once.
        is_due = now_s - self._flushed_s >= min(interval_s, (now_s - self._began_s) / 4)
        if is_due or any(source.is_behind for source in self.sources.values()):
            self._flush()
        else:
            self._targets.bell.wait(_TICK_S)
        if self.store.event_count >= MAX_EVENTS:
            self.store.note("The recording ended at the limit of 2.1 billion events in one trace.")
            return False
        start_s = max(self._began_s, self.store.origin_ns / 1e9 + options.delay_s)
        is_over = (
            self.hooked_count and options.duration_s and time.monotonic() >= start_s + options.duration_s
        )
        return not is_over and not self.failure

    def finish(self, lookup_wait_s: float) -> None:
        for source in self.sources.values():
            source.ring.disarm()
        self._targets.close()
        deadline_s = time.monotonic() + _RESULT_WAIT_S
        while self.sources and not self.failure and time.monotonic() < deadline_s:
            # Also lets the calls that were under way return.
            running = [source for pid, source in self.sources.items() if not self._residents[pid].is_gone]
            time.sleep(_TICK_S if running else 0)
            self._flush()
            if not any(source.is_behind or source.decoder.awaits_results for source in running):
                break
        for source in list(self.sources.values()):
            self._retire(source)
        self._flush()
        self._lookups.apply_answers(lookup_wait_s)
        if self._lookups.is_behind:
            self.store.note("The recording ended before all source lines and kernel resources were read.")
        self._lookups.close()

    def close(self) -> None:
        self._flush()
        with self._writing():
            if not self.failure:
                self.store.writer.finish()
        self.store.writer.close()

    def _admit(self, target: Target, *, is_due: bool) -> None:
        visit, pid = target.visit, target.visit.pid
        if pid in self.sources and self._residents[pid].is_gone:
            self._retire(self.sources[pid])  # It has called exec, and the new program has come to the gate.
        try:
            if visit.ring_fd is not None and pid not in self.sources:
                is_late = not visit.has_held_program
                source = Source(pid, visit.ring_fd, is_late, self.store, self._lookups, self._options)
                self.sources[pid], self._residents[pid] = source, visit.take_resident()
                if not self.hooked_count:
                    self._began_s = time.monotonic()
                self.hooked_count += 1
                if is_due:
                    source.arm()
        except HiptraceError as error:
            target.error = error
        except OSError as error:
            target.error = HiptraceError(
                f"Cannot attach to {pid}: {error.strerror}. Check hiptrace's own limits with `ulimit -a`."
            )
        for text in visit.notes:
            self.store.note(text)
        # A child that hiptrace came upon by itself may simply have ended first.
        if target.error and (target.is_named or visit.resident_address or processes.is_alive(pid)):
            outcome = (
                "It runs untraced." if visit.wants_ring else "The runtime that it loaded last is not traced."
            )
            self.store.note(f"{target.error} {outcome}")
            self.refused_count += 1

    def _follow(self, source: Source) -> bool:
        """Sees whether a process has ended, called exec or loaded another runtime. False if it is over."""
        resident = self._residents[source.pid]
        try:
            if resident.read().wants_hooks and source.ring.is_first_recorder:
                self._targets.revisit(source.pid, resident)
        except ProgramGoneError:
            self._retire(source)
            if processes.is_alive(source.pid) and self._targets.follow_exec(source.pid):
                self.store.note(
                    f"Process {source.pid} called exec, and the start of its new program is missing."
                )
            return False
        except RefusalError:
            source.give_up()
        if source.is_corrupt:
            self._retire(source)
        return not source.is_corrupt

    def _retire(self, source: Source) -> None:
        self.registered_kernels += int(source.ring.header["registered_kernels"])
        self.registered_variables += int(source.ring.header["registered_variables"])
        source.finish()
        del self.sources[source.pid]
        self._residents.pop(source.pid).memory.close()

    def _flush(self) -> None:
        self._flushed_s = time.monotonic()
        for source in self.sources.values():
            source.drain()
        self._lookups.apply_answers()
        with self._writing():
            if not self.failure:
                self.store.flush()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = error.strerror
