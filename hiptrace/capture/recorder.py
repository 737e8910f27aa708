"""The loop that moves records from the rings to the file."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator

from hiptrace.capture import processes
from hiptrace.capture.decode.symbolizer import Symbolizer
from hiptrace.capture.decode.trace_builder import TraceBuilder
from hiptrace.capture.flight.flight_recorder import FlightRecorder
from hiptrace.capture.inject.errors import ProgramGoneError, RefusalError
from hiptrace.capture.inject.mailbox import Resident
from hiptrace.capture.launch.targets import Target, Targets
from hiptrace.capture.options import Options
from hiptrace.capture.output_file import OutputFile
from hiptrace.capture.traced_process import TracedProcess
from hiptrace.trace.errors import HiptraceError

_TICK_S = 0.01
# Long batches compress and load better. The longest is what a killed recorder can lose.
_FLUSH_S, _FOLLOWED_FLUSH_S = 0.5, 0.05
_RESULT_WAIT_S = 0.2
# The time of work that has ended is sure to come, though on a busy machine its thread may be slow to read it.
_ENDED_RESULT_WAIT_S = 1
# Without its names a stack has no operator and no line, and PyTorch's symbols alone take a second to read.
_FRAME_NAMES_WAIT_S = 15


class Recorder:
    def __init__(self, output: OutputFile, targets: Targets, options: Options) -> None:
        self.builder = TraceBuilder(output)
        self._targets, self._options, self._symbolizer = targets, options, Symbolizer()
        self.traced_processes: dict[int, TracedProcess] = {}
        self.flight = options.keep and FlightRecorder(self.builder, output, options, self.traced_processes)
        self._residents: dict[int, Resident] = {}
        self.hooked_count = self.refused_count = self.registered_kernels = self.registered_variables = 0
        self.failure: str | None = None
        """Why the file could not be written to the end."""
        self._flushed_s = self._began_s = time.monotonic()

    @property
    def has_kernels(self) -> bool:
        return self.builder.has_launches or any(hole.dropped_launches for hole in self.builder.catalog.holes)

    def step(self, on_named: Callable[[Target], None] = lambda target: None) -> bool:
        """Does what is due, and waits a moment. False once the recording has run its course."""
        self._targets.bell.clear()
        options, elapsed_s = self._options, self.builder.now_ns() / 1e9
        for target in self._targets.hooked():
            self._admit(target, is_due=elapsed_s >= options.delay_s)
            if target.is_named:
                on_named(target)
        for traced in list(self.traced_processes.values()):
            if self._follow(traced) and not traced.is_armed and elapsed_s >= options.delay_s:
                traced.arm()
        now_s = time.monotonic()
        interval_s = _FOLLOWED_FLUSH_S if self.builder.writer.is_followed else _FLUSH_S
        # The first records go out at once.
        is_due = now_s - self._flushed_s >= min(interval_s, (now_s - self._began_s) / 4)
        if is_due or any(traced.is_behind for traced in self.traced_processes.values()):
            self._flush()
        else:
            self._targets.bell.wait(_TICK_S)
        self._tend_flight()
        start_s = max(self._began_s, self.builder.origin_ns / 1e9 + options.delay_s)
        is_over = (
            self.hooked_count and options.duration_s and time.monotonic() >= start_s + options.duration_s
        )
        return not is_over and not self.failure

    def finish(self, lookup_wait_s: float) -> None:
        for traced in self.traced_processes.values():
            traced.ring.disarm()
        self._targets.close()
        began_s, wait_s = time.monotonic(), _RESULT_WAIT_S
        while self.traced_processes and not self.failure and time.monotonic() < began_s + wait_s:
            # Also lets the calls that were under way return.
            running = [
                traced for pid, traced in self.traced_processes.items() if not self._residents[pid].is_gone
            ]
            time.sleep(_TICK_S if running else 0)
            self._flush()
            if not any(traced.is_behind or traced.decoder.awaits_results for traced in running):
                break
            is_sure = any(traced.decoder.awaits_results_of_ended_work for traced in running)
            wait_s = _ENDED_RESULT_WAIT_S if is_sure else _RESULT_WAIT_S
        for traced in list(self.traced_processes.values()):
            has_died = self._residents[traced.pid].is_gone and traced.has_died
            self._retire(traced)
            self._note_end(traced, has_died=has_died)
        self._flush()
        self._symbolizer.apply_answers(lookup_wait_s)
        stack_table = self.builder.stack_table
        self._symbolizer.apply_answers(_FRAME_NAMES_WAIT_S, is_enough=lambda: not stack_table.awaits_answers)
        stack_table.amend_provisional(is_last=True)
        if self._symbolizer.is_behind:
            self.builder.note("The recording ended before all source lines and kernel resources were read.")
        self._symbolizer.close()

    def close(self) -> None:
        self._flush()
        with self._writing():
            if not self.failure:
                if self.flight:
                    self.flight.finish()
                self.builder.finish()
        if self.flight:
            self.flight.close()
        self.builder.writer.close()

    def _admit(self, target: Target, *, is_due: bool) -> None:
        visit, pid = target.visit, target.visit.pid
        if pid in self.traced_processes and self._residents[pid].is_gone:
            self._retire(
                self.traced_processes[pid]
            )  # It has called exec, and the new program has come to the gate.
        try:
            if visit.ring_fd is not None and pid not in self.traced_processes:
                is_late = not visit.has_held_program
                traced = TracedProcess(
                    pid, visit.ring_fd, is_late, self.builder, self._symbolizer, self._options
                )
                self.traced_processes[pid], self._residents[pid] = traced, visit.take_resident()
                if not self.hooked_count:
                    self._began_s = time.monotonic()
                self.hooked_count += 1
                if is_due:
                    traced.arm()
        except HiptraceError as error:
            target.error = error
        except OSError as error:
            target.error = HiptraceError(
                f"Cannot attach to {pid}: {error.strerror}. Check hiptrace's own limits with `ulimit -a`."
            )
        for text in visit.notes:
            self.builder.note(text)
        # A child that hiptrace came upon by itself may simply have ended first.
        if target.error and (target.is_named or visit.resident_address or processes.is_alive(pid)):
            outcome = (
                "It runs untraced." if visit.wants_ring else "The runtime that it loaded last is not traced."
            )
            self.builder.note(f"{target.error} {outcome}")
            self.refused_count += 1

    def _follow(self, traced: TracedProcess) -> bool:
        """Sees whether a process has ended, called exec or loaded another runtime. False if it is over."""
        resident = self._residents[traced.pid]
        try:
            if resident.read().wants_hooks and traced.ring.is_first_recorder:
                self._targets.revisit(traced.pid, resident)
        except ProgramGoneError:
            has_died = traced.has_died
            self._retire(traced)
            if not processes.is_alive(traced.pid):
                self._note_end(traced, has_died=has_died)
            elif self._targets.follow_exec(traced.pid):
                self.builder.note(
                    f"Process {traced.pid} called exec, and the start of its new program is missing."
                )
            return False
        except RefusalError:
            traced.give_up()
        if traced.is_corrupt:
            self._retire(traced)
        return not traced.is_corrupt

    def _note_end(self, traced: TracedProcess, *, has_died: bool) -> None:
        if self.flight and has_died and traced.id_map.has_made_calls:
            self.flight.note_death(traced.pid)

    def _tend_flight(self) -> None:
        with self._writing():
            if self.flight and not self.failure:
                self.flight.step()

    def _retire(self, traced: TracedProcess) -> None:
        # Bit by bit, so that a long backlog is cut into segments and trimmed like the rest.
        while traced.has_undecoded and not self.failure:
            self._flush()
            self._tend_flight()
        self.registered_kernels += int(traced.ring.header["registered_kernels"])
        self.registered_variables += int(traced.ring.header["registered_variables"])
        traced.finish()
        del self.traced_processes[traced.pid]
        self._residents.pop(traced.pid).memory.close()

    def _flush(self) -> None:
        self._flushed_s = time.monotonic()
        began_ns = self.builder.now_ns()
        for traced in self.traced_processes.values():
            traced.drain()
        if self.flight and not any(traced.is_behind for traced in self.traced_processes.values()):
            self.flight.see_until(began_ns)
        self._symbolizer.apply_answers()
        self.builder.stack_table.amend_provisional()
        with self._writing():
            if not self.failure:
                self.builder.flush()
                if self.builder.is_segment_full:
                    for traced in self.traced_processes.values():
                        traced.empty_ring()
                    self.builder.seal()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = error.strerror
