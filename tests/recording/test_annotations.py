"""`hiptrace.range` and `hiptrace.mark`."""

import subprocess
from collections import Counter

import pytest

import hiptrace
from hiptrace.trace.model import Kind, Status
from tests.recording.lab import PYTHON
from tests.recording.test_ranges import launched_in

PRELUDE = """
import asyncio, ctypes, os, sys, threading
import hiptrace
def launch(count):
    ctypes.CDLL(sys.argv[1]).launch(count)
"""


def command(lab, body):
    path = lab.folder / "job.py"
    path.write_text(PRELUDE + body)
    return PYTHON, path, lab.runtime.sample("libalpha.so")


def spans(recording):
    assert {each.status for each in recording.of(Kind.RANGE)} == {Status.DONE}
    return [(each.text, len(launched_in(recording, each))) for each in recording.of(Kind.RANGE)]


def test_ranges_hold_their_launches_from_before_the_runtime_is_loaded(lab):
    body = """
@hiptrace.range("step")
def step(count):
    launch(count)
    return count
with hiptrace.range("größe"):
    hiptrace.mark("ready \\udcff")
    assert step(2) + step(count=3) == 5
try:
    with hiptrace.range("failing"):
        launch(1)
        raise KeyError
except KeyError:
    launch(4)
"""
    recording = lab.record(*command(lab, body))
    assert spans(recording) == [("größe", 5), ("step", 2), ("step", 3), ("failing", 1)]
    assert [each.text for each in recording.of(Kind.MARK)] == ["ready ?"]
    rows = hiptrace.open(lab.output).stats("range").to_pylist()
    assert {row["name"]: row["launches"] for row in rows} == {"größe": 5, "step": 5, "failing": 1}


def test_a_mark_is_a_statement_a_context_manager_and_a_decorator(lab):
    body = """
import atexit
@hiptrace.mark("call")
def step(count):
    launch(count)
    return count
kept = hiptrace.mark("statement")
with hiptrace.mark("block"):
    assert step(2) + step(3) == 5
atexit.register(hiptrace.mark, "exit")
"""
    marks = lab.record(*command(lab, body)).of(Kind.MARK)
    assert [each.text for each in marks] == ["statement", "block", "call", "call", "exit"]


def test_tasks_and_generators_need_not_nest(lab):
    body = """
@hiptrace.range("first")
async def first(entered, may_end):
    launch(1)
    entered.set()
    await may_end.wait()
async def main():
    entered, may_end = asyncio.Event(), asyncio.Event()
    task = asyncio.create_task(first(entered, may_end))
    await entered.wait()
    with hiptrace.range("second"):
        launch(2)
        may_end.set()
        await task
        launch(4)
asyncio.run(main())
@hiptrace.range("generator")
def batches():
    launch((yield))
values = batches()
next(values)
launch(1)
try:
    values.send(8)
except StopIteration:
    launch(16)
"""
    assert spans(lab.record(*command(lab, body))) == [("first", 3), ("second", 6), ("generator", 9)]


def test_one_object_serves_several_threads(lab):
    body = """
shared, entered, may_end = hiptrace.range("shared"), threading.Event(), threading.Event()
def work():
    with shared:
        entered.set()
        may_end.wait()
        launch(2)
thread = threading.Thread(target=work)
with shared:
    with shared:
        launch(1)
    thread.start()
    entered.wait()
may_end.set()
thread.join()
"""
    outer, inner, other = lab.record(*command(lab, body)).of(Kind.RANGE)
    assert inner.call_end_ns < other.call_start_ns < outer.call_end_ns < other.call_end_ns


@pytest.mark.parametrize("is_imported", [True, False], ids=["before", "after"])
def test_an_attach_sees_the_ranges_that_begin_after_it(lab, is_imported):
    body = f"""
launch(1)
with hiptrace.range("earlier") if {is_imported} else open(os.devnull):
    print("ready", flush=True)
    input()
    with hiptrace.range("later"):
        launch(3)
print("done", flush=True)
input()
with hiptrace.range("detached"):
    launch(1)
"""
    program = lab.start(*command(lab, body)).ready()
    tracer = lab.attach(program.pid)
    program.step("")
    assert spans(lab.detach(tracer)) == [("later", 3)]
    program.send("")
    program.finish()


def test_a_forked_worker_has_its_own(lab):
    body = """
with hiptrace.range("parent"):
    if not (pid := os.fork()):
        with hiptrace.range("worker"):
            launch(2)
        os._exit(0)
    os.waitpid(pid, 0)
"""
    recording = lab.record(*command(lab, body))
    assert Counter(each.text for each in recording.of(Kind.RANGE)) == {"parent": 1, "worker": 1}
    assert len({each.thread.process for each in recording.of(Kind.RANGE)}) == 2


def test_untraced_they_load_little_and_change_nothing():
    job = """
import sys
from hiptrace import *
import hiptrace
@hiptrace.range("f")
def f(x):
    "Doubles."
    hiptrace.mark("m")
    return 2 * x
print(f(2), f.__name__, f.__doc__, list(range(2)))
"""
    assert subprocess.check_output([PYTHON, "-c", job], text=True) == "4 f Doubles. [0, 1]\n"
    job = "import sys, hiptrace\nwith hiptrace.range('r'): print('numpy' in sys.modules)"
    assert subprocess.check_output([PYTHON, "-c", job], text=True) == "False\n"


def test_mistakes_are_refused_also_untraced():
    async def values():
        yield

    with pytest.raises(TypeError, match="must be a str, not function"):
        hiptrace.range(values)
    with pytest.raises(TypeError, match="must be a str, not int"):
        hiptrace.mark(1)
    with pytest.raises(TypeError, match="async generator"):
        hiptrace.range("name")(values)
