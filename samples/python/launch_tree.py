"""Launches from random chains of Python and native calls: launch_tree.py LIBRARY, on any Python from 3.9.

Each line of stdin is an expression, such as `trees(7, 100)`. A launch prints the interpreter's own view of
its stack, and libraries/call_tree.hip then prints the native one.
"""

import ctypes
import gc
import itertools
import json
import random
import sys
import threading
import time
import traceback

library = ctypes.CDLL(sys.argv[1])
choices, numbers = random.Random(), itertools.count(1)


def launch():
    return library.launch(report())


def report():
    callers = [
        (getattr(frame.f_code, "co_qualname", frame.f_code.co_name), line)
        for frame, line in traceback.walk_stack(sys._getframe(1))
    ]
    print(json.dumps(callers[::-1]), flush=True)
    return next(numbers)


def descend(depth):
    return choices.choice(WAYS)(depth - 1) if depth else launch()


def by_generator(depth):
    def values():
        yield
        yield from [descend(depth)]

    return list(values())


def by_coroutine(depth):
    async def inner():
        return descend(depth)

    async def outer():
        await inner()

    try:
        outer().send(None)
    except StopIteration:
        return


def by_builtin(depth):
    return sorted([depth], key=descend)


def by_native(depth, name=None):
    through = getattr(library, name or choices.choice(NATIVE_WAYS))
    through(ctypes.CFUNCTYPE(None)(lambda: descend(depth)), 16 * choices.randrange(1, 200))


def by_code_that_is_freed(depth):
    """The next such function is likely to get the same address."""
    name, names = f"made_{choices.randrange(1000):03}", {"descend": descend}
    exec("\n" * choices.randrange(3) + f"def {name}(depth): descend(depth)", names)
    names.pop(name)(depth)


def über_漢字(depth):
    return descend(
        depth,
    )


class Layer:
    def __init__(self, depth):
        self.result = [descend(depth) for _ in range(1)]


WAYS = [descend, by_generator, by_coroutine, by_builtin, by_native, by_code_that_is_freed, über_漢字, Layer]
NATIVE_WAYS = [
    "by_plain",
    "by_tail_call",
    "by_large_frame",
    "by_alloca",
    "by_aligned_alloca",
    "by_handler_of_exception",
]


def trees(seed, count):
    """Shallow ones come again and again, and so are recognised and not unwound."""
    choices.seed(seed)
    for _ in range(count):
        descend(choices.choice([0, 1, 1, 2, 2, 3, 12]))


def in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


def in_greenlets(count):
    from greenlet import getcurrent, greenlet

    def take_turns():
        while True:
            descend(3)
            getcurrent().parent.switch()

    def switch_from(depth, other):
        """So that other frames now lie where those above the greenlet's start did."""
        return sorted([depth - 1], key=lambda rest: switch_from(rest, other)) if depth else other.switch()

    others = [greenlet(take_turns) for _ in range(3)]
    for _ in range(count):
        switch_from(choices.randrange(6), choices.choice(others))


def deep(depth):
    return deep(depth - 1) if depth else launch()


def starve(activity, *arguments):
    for _ in range(12):
        library.launch_quietly(1)
        library.wait_for_gpu()
        activity(*arguments)
    library.launch_quietly(1)


def load_batch():
    time.sleep(0.05)


def tokenize():
    until_s = time.thread_time() + 0.03
    while time.thread_time() < until_s:
        str(until_s).split(".")


def collect_garbage():
    kept = [[each] for each in range(50_000)]
    for _ in range(10):
        gc.collect()
    return kept


def lose_the_gil():
    """The other thread sleeps with the GIL, since a PyDLL keeps that."""
    threading.Thread(target=ctypes.PyDLL(None).usleep, args=[50_000]).start()
    time.sleep(0.001)


sys.setrecursionlimit(10_000)
library.wait_for_gpu()
print("ready", flush=True)
for line in sys.stdin:
    eval(line)
    library.wait_for_gpu()
    print("done", flush=True)
