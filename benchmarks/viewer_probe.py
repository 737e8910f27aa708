"""The side of benchmarks.viewer that runs in the viewer's process. It prints what it measured as JSON."""

import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from PySide6.QtCore import QEventLoop, QLoggingCategory, QPoint, QSettings, Qt, QTimer
from PySide6.QtWidgets import QApplication

from hiptrace.gui.app import application
from hiptrace.gui.timeline.lanes_view import LanesView
from hiptrace.gui.viewport import Span
from hiptrace.gui.window import Window

FRAMES_PER_LEVEL = 60
FLUSH_NS = 50 * 10**6


def peak_mib():
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) / 1024


def after_each_paint(report):
    paint = LanesView.paintEvent

    def painted(lanes, event):
        paint(lanes, event)
        report(lanes)

    LanesView.paintEvent = painted


def settle(window):
    QApplication.processEvents()
    while window.jobs.running:
        QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
    QApplication.processEvents()


def opened(path):
    application()
    window = Window(QSettings("hiptrace", "viewer"))
    window.open([Path(path)])
    window.show()
    return window


def open_as_a_user(path, began_s):
    from hiptrace.cli.main import main

    found = {}

    def finish(window):
        settle(window)
        found.update(analysed_s=time.time() - float(began_s), analysed_mib=peak_mib())
        window.close()

    def note_first(lanes):
        if not found:
            found.update(frame_s=time.time() - float(began_s), frame_mib=peak_mib())
            QTimer.singleShot(0, lambda: finish(lanes.window()))

    after_each_paint(note_first)
    main(["view", path], standalone_mode=False)
    return found


def interact(path):
    from PySide6.QtTest import QTest

    window = opened(path)
    settle(window)
    state, lanes, chance = window.workspace.state, window.workspace.timeline.lanes, random.Random(0)

    def timed_ms(action, *arguments):
        began = time.perf_counter()
        action(*arguments)
        settle(window)
        return (time.perf_counter() - began) * 1000

    found = {name: [] for name in ("pan", "zoom", "hover", "search", "next match", "range statistics")}
    events = state.document.trace.events
    middle_ns = int(events.gpu_start_ns[len(events) // 2])
    state.zoom(0.8)
    while state.span.length_ns > 200:
        steps = [step % 20 < 10 for step in range(FRAMES_PER_LEVEL)]
        found["pan"].append([timed_ms(state.pan, 0.02 if step else -0.02) for step in steps])
        found["zoom"].append([timed_ms(state.zoom, 0.95 if step else 1 / 0.95) for step in steps])
        points = [QPoint(chance.randrange(300, lanes.width()), chance.randrange(30, 330)) for _ in range(10)]
        found["hover"] += [timed_ms(QTest.mouseMove, lanes, point) for point in points]
        lanes.pointer = None
        state.show(state.span.zoomed(0.25).centred_on(middle_ns))
    for text in ("k", "kernel_1", "kernel_17", "kernel_59", "hipLaunch", "nothing"):
        state.select(None)
        state.fit()
        settle(window)
        found["search"].append(timed_ms(window.search.field.setText, text))
        found["next match"] += [
            timed_ms(QTest.keyClick, window.search.field, Qt.Key.Key_Return) for _ in range(3)
        ]
    window.escape()
    window.escape()
    state.fit()
    filled_at = []
    window.workspace.kernels.filled.connect(lambda: filled_at.append(time.perf_counter()))
    for share in (0.001, 0.01, 0.1, 0.3, 0.5, 0.9):
        settle(window)
        began = time.perf_counter()
        state.set_range(Span(state.span.time_at(0.05), state.span.time_at(0.05 + share)))
        settle(window)
        found["range statistics"].append((filled_at[-1] - began) * 1000)
    window.close()
    return found


def write_live(path, rate, seconds, origin_ns, begun):
    """As a recorder does: calls first, then their results, for all that ended since the last flush."""
    import numpy as np

    from benchmarks.synthetic import synthetic_trace
    from hiptrace.trace.model import Status
    from hiptrace.trace.writer import TraceWriter

    count = rate * FLUSH_NS // 10**9
    trace = synthetic_trace(count)
    events, step_ns = trace.events, 10**9 // rate
    writer = TraceWriter(os.open(path, os.O_RDWR | os.O_CREAT), origin_ns)
    writer.write_catalog(trace)
    writer.begin(0, 0)
    writer.write_ops(events.op, trace.ops, str)
    begun.set()
    first = (time.time_ns() - origin_ns) // FLUSH_NS
    for batch in range(seconds * 10**9 // FLUSH_NS):
        start_ns = (first + batch) * FLUSH_NS
        time.sleep(max(origin_ns + start_ns + FLUSH_NS - time.time_ns(), 0) / 1e9)
        events.gpu_end_ns[:] = start_ns + np.arange(1, count + 1) * step_ns
        events.gpu_start_ns[:] = events.gpu_end_ns - step_ns
        events.call_start_ns[:] = events.gpu_start_ns - step_ns
        events.call_end_ns[:] = events.call_start_ns + step_ns // 3
        events.status[:] = Status.UNFINISHED
        writer.write_calls(events)
        events.status[:] = Status.TIMED
        writer.write_results(np.arange(count) + batch * count, events)
    writer.finish()


def live(path, rate, seconds):
    spawn, origin_ns = multiprocessing.get_context("spawn"), time.time_ns()
    begun = spawn.Event()
    writer = spawn.Process(target=write_live, args=(path, int(rate), int(seconds), origin_ns, begun))
    writer.start()
    begun.wait()
    found, shown_ns = {"delay_ms": [], "update_ms": []}, []

    def note_delay(lanes):
        """That of the oldest kernel that this frame is the first to show."""
        newest_ns = max(
            (int(busy.start_ns[-1] + busy.length_ns(len(busy) - 1)) for busy in busies.values()), default=0
        )
        if shown_ns and newest_ns > shown_ns[-1] > 0:
            found["delay_ms"].append((time.time_ns() - origin_ns - shown_ns[-1]) / 1e6)
        shown_ns.append(newest_ns)

    window = opened(path)
    while window.workspace is None:
        QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
    document = window.workspace.document
    busies, poll = document.index.busy, document.poll

    def timed_poll():
        began = time.thread_time()
        has_changed = poll()
        for lane in document.index.lanes.values():
            lane.settle()
        if has_changed:
            found["update_ms"].append((time.thread_time() - began) * 1000)
        return has_changed

    document.poll = timed_poll
    after_each_paint(note_delay)
    window.workspace.recording_ended.connect(window.close, Qt.ConnectionType.QueuedConnection)
    QApplication.exec()
    writer.join()
    return found


if __name__ == "__main__":
    if not os.environ.get("DISPLAY"):
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
        QLoggingCategory.setFilterRules("default.warning=false")
    show = Window.show
    Window.show = lambda window: (window.resize(1920, 1080), show(window))
    with tempfile.TemporaryDirectory() as settings:
        os.environ["XDG_CONFIG_HOME"] = settings
        run = {"open": open_as_a_user, "interact": interact, "live": live}[sys.argv[1]]
        print(json.dumps(run(*sys.argv[2:])))
