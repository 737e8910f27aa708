"""Launches through AMD's Python bindings: bindings.py MODULE. Each line of stdin is a count of launches."""

import sys

from rocm.bindings import hip


def checked(result):
    error, *values = result
    assert error == hip.hipError_t.hipSuccess, error
    return values[0] if values else None


module = checked(hip.hipModuleLoad(sys.argv[1].encode()))
function = checked(hip.hipModuleGetFunction(module, b"from_module"))
stream = checked(hip.hipStreamCreate())
print("ready", flush=True)
for line in sys.stdin:
    for _ in range(int(line)):
        checked(hip.hipModuleLaunchKernel(function, 9, 1, 1, 64, 1, 1, 0, stream, None, None))
    checked(hip.hipStreamSynchronize(stream))
    print("done", flush=True)
