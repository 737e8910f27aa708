"""The only rank of a job on NCCL. Prints its pid, waits for a line, and prints a round's results in full."""

import hashlib
import os
import sys

import torch
from torch import distributed

COUNT = 1024


def pass_to_self(sent, received):
    operations = (
        distributed.P2POp(distributed.isend, sent, 0),
        distributed.P2POp(distributed.irecv, received, 0),
    )
    for work in distributed.batch_isend_irecv(list(operations)):
        work.wait()


def communicate(model):
    values = torch.randn(COUNT, device="cuda")
    gathered, scattered, received, replayed = (torch.zeros_like(values) for _ in range(4))
    distributed.all_reduce(values, distributed.ReduceOp.AVG)  # the all-reduce
    distributed.all_gather_into_tensor(gathered, values)
    distributed.reduce_scatter_tensor(scattered, values)  # With one rank, PyTorch may copy without NCCL.
    distributed.broadcast(values, 0)
    pass_to_self(values, received)
    for _ in range(2):
        model(values).square().sum().backward()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values += 1
        distributed.all_gather_into_tensor(replayed, values)  # the captured one
    for _ in range(3):
        graph.replay()
    results = torch.cat([values, gathered, scattered, received, replayed, model.module.weight.grad.flatten()])
    return hashlib.sha256(results.cpu().numpy().tobytes()).hexdigest()


torch.manual_seed(0)
torch.cuda.set_device(0)
distributed.init_process_group("nccl")
parallel = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(COUNT, 8).cuda())
communicate(parallel)
print(os.getpid(), flush=True)
sys.stdin.readline()
print(communicate(parallel), flush=True)
distributed.destroy_process_group()
