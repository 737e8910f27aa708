"""Launches a kernel inside each of PyTorch's operators, on a build with no GPU: operators.py LIBRARY.

It prints, for each launch, the operators that torch.profiler had open around it.
"""

import ctypes
import json
import sys

import torch

library, replaced = ctypes.CDLL(sys.argv[1]), torch.library.Library("aten", "IMPL")


def launch_inside(name):
    """Has the operator launch on its way to its CPU kernel, which it then calls."""
    original = torch.library.get_kernel(f"aten::{name}", "CPU")

    def run(keys, *arguments, **options):
        with torch.profiler.record_function("launch"):
            library.launch_quietly(1)
        return original.call_boxed(keys, *arguments, **options)

    replaced.impl(name, run, "CPU", with_keyset=True)


def operators_around(event):
    if not (outer := event.cpu_parent):
        return []
    return operators_around(outer) + [outer.name] * (not outer.name.startswith("autograd::engine"))


library.wait_for_gpu()
for name in ("addmm", "mm", "add_.Tensor", "sum.dim_IntList", "_softmax", "native_layer_norm"):
    launch_inside(name)
model = torch.nn.Sequential(
    torch.nn.Linear(8, 8), torch.nn.LayerNorm(8), torch.nn.Linear(8, 4), torch.nn.Softmax(1)
)
with torch.profiler.profile() as profile:
    model(torch.ones(2, 8)).add(1).add_(model[2].bias).sum(0).mean().backward()
launches = sorted(
    (each for each in profile.events() if each.name == "launch"), key=lambda each: each.time_range.start
)
print(json.dumps([operators_around(each) for each in launches]))
