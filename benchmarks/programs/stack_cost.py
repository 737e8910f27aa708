"""As stack_cost.c's own main, but below 30 Python frames and 65 native ones: stack_cost.py LIBRARY."""

import ctypes
import sys

library = ctypes.CDLL(sys.argv[1])
library.cost_ns.restype = ctypes.c_double


def descend(depth: int) -> float:
    return descend(depth - 1) if depth > 2 else library.cost_ns(65)


for _ in sys.stdin:
    print(descend(30), flush=True)
