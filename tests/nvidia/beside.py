"""Uses events, a graph capture and torch.profiler, and prints what each gave."""

import json

import torch

x = torch.zeros(1 << 20, device="cuda")
start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
torch.cuda._sleep(1)
start.record()
torch.cuda._sleep(20_000_000)
stop.record()
x += 1
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    x += 2
for _ in range(5):
    graph.replay()
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
    for _ in range(7):
        x.neg_()
    torch.cuda.synchronize()
profiled = sum("neg_kernel" in event.name for event in profiler.events())
print(json.dumps({"value": x[0].item(), "profiled": profiled, "event_ms": start.elapsed_time(stop)}))
