"""Loads kernel libraries late, as a framework does. Each line of stdin is a step:

open PATH, launch PATH COUNT, or close PATH.
"""

import _ctypes
import ctypes
import sys

libraries = {}
print("ready", flush=True)
for line in sys.stdin:
    match line.split():
        case ["open", path]:
            libraries[path] = ctypes.CDLL(path)
        case ["launch", path, count]:
            print(
                libraries[path].launch(int(count)), ctypes.cast(libraries[path].launch, ctypes.c_void_p).value
            )
        case ["close", path]:
            _ctypes.dlclose(libraries.pop(path)._handle)
    print("done", flush=True)
