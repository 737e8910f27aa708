"""The programs that benchmarks.gpu traces. As a module it is a worker, which runs them when it is told to."""

import contextlib
import functools
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Client
from pathlib import Path

import torch

Step = Callable[[], object]


@functools.cache
def _gpt2() -> tuple[torch.nn.Module, torch.optim.Optimizer]:
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config()).to(torch.bfloat16).train()
    return model, torch.optim.AdamW(model.parameters(), 1e-5)


def gpt2_step(batch: int, tokens: int) -> Step:
    model, optimizer = _gpt2()
    ids = torch.randint(50257, (batch, tokens), device="cuda")

    def step() -> None:
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def spin(pause_s: float) -> Step:
    """Kernels of about 20 us: back to back, or each on a stream that has gone idle."""

    def step() -> None:
        for _ in range(100):
            torch.cuda._sleep(40_000)
            until_s = time.perf_counter() + pause_s
            while time.perf_counter() < until_s:
                pass

    return step


def compiled() -> Step:
    @torch.compile
    def block(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        x = torch.nn.functional.layer_norm(x, x.shape[-1:])
        return torch.softmax(torch.nn.functional.gelu(x @ weight) * 0.5, -1).square().sum(0)

    x, weight = torch.randn(16384, 1024, device="cuda"), torch.randn(1024, 1024, device="cuda")
    return lambda: [block(x, weight) for _ in range(5)]


def cupy_step() -> Step:
    import cupy

    x = cupy.random.rand(1024, 1024, dtype="f")
    return lambda: [cupy.sort(abs(cupy.fft.rfft(x * 2 + 1)), axis=None).cumsum().max() for _ in range(3)]


def jax_step() -> Step:
    import jax

    x = jax.numpy.ones((2048, 1024))
    gradient = jax.jit(jax.grad(lambda w: jax.nn.logsumexp(jax.numpy.tanh(x @ w), 1).mean()))
    weight = jax.numpy.ones((1024, 512))
    return lambda: jax.block_until_ready([gradient(weight) for _ in range(5)])


def streams() -> Step:
    """Small grids, which run side by side."""
    lanes = [(torch.cuda.Stream(), torch.randn(8, 4096, device="cuda")) for _ in range(4)]

    def step() -> None:
        for _ in range(10):
            for stream, x in lanes:
                with torch.cuda.stream(stream):
                    torch.cuda._sleep(400_000)
                    x.softmax(1).cumsum(1)

    return step


WORKLOADS: dict[str, Callable[[], Step]] = {
    "launch-bound GPT-2": lambda: gpt2_step(1, 64),
    "GPU-bound GPT-2": lambda: gpt2_step(16, 1024),
    "busy spin": lambda: spin(0),
    "idle spin": lambda: spin(80e-6),
    "torch.compile": compiled,
    "CuPy": cupy_step,
    "JAX": jax_step,
    "four streams": streams,
}


def run(workload: str, steps: int, tracer: str = "", path: Path | None = None) -> float:
    """Returns the median seconds of a step. The tracer, if any, is on for the timed steps alone."""
    step = WORKLOADS[workload]()
    for _ in range(3):
        step()
    torch.cuda.synchronize()
    profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
    with contextlib.ExitStack() as stack:
        if tracer == "hiptrace":
            import hiptrace

            stack.enter_context(hiptrace.record(path))
        elif tracer == "torch.profiler":
            stack.enter_context(profiler)
        elif tracer == "resume":
            stack.enter_context(torch.cuda.profiler.profile())
        times_s = []
        for _ in range(steps):
            began_s = time.perf_counter()
            step()
            torch.cuda.synchronize()
            times_s.append(time.perf_counter() - began_s)
    if tracer == "torch.profiler" and path:
        profiler.export_chrome_trace(str(path))
    del step
    torch.cuda.empty_cache()
    return statistics.median(times_s)


def _serve(address: str) -> None:
    _gpt2()
    with Client(address) as connection:
        connection.send(torch.cuda.get_device_name())
        while request := connection.recv():
            connection.send(run(*request))


if __name__ == "__main__":
    _serve(sys.argv[1])
