"""Descends through a random chain of calls, prints the interpreter's own view of it, and blocks on stdin.

call_tree.py SEED DEPTH. It runs on any Python from 3.10.
"""

import asyncio
import ctypes
import json
import random
import sys
import traceback

choices = random.Random(int(sys.argv[1]))
read = ctypes.CDLL(None).read


def block():
    return read(0, ctypes.create_string_buffer(1), report())


def report():
    callers = [
        (getattr(frame.f_code, "co_qualname", frame.f_code.co_name), line)
        for frame, line in traceback.walk_stack(sys._getframe(1))
    ]
    print(json.dumps(callers), "ready", sep="\n", flush=True)
    return 1


def descend(depth):
    return choices.choice(WAYS)(depth - 1) if depth else block()


def by_generator(depth):
    def values():
        yield descend(depth)

    return next(values())


def by_coroutine(depth):
    async def inner():
        return descend(depth)

    async def outer():
        await inner()
        await asyncio.sleep(0)

    return outer().send(None)


def by_builtin(depth):
    return sorted([depth], key=descend)


def by_native_callback(depth):
    return ctypes.CFUNCTYPE(None)(lambda: descend(depth))()


class Layer:
    def __init__(self, depth):
        self.result = [descend(depth) for _ in range(1)]


WAYS = (descend, by_generator, by_coroutine, by_builtin, by_native_callback, Layer)
descend(int(sys.argv[2]))
