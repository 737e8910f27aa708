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


def llama_step() -> Step:
    """Decodes a token, with no graph."""
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_key_value_heads": 8,
    }
    with torch.device("cuda"):
        model = LlamaForCausalLM(LlamaConfig(**sizes)).to(torch.bfloat16).eval()
    ids = torch.randint(32000, (1, 1), device="cuda")
    return torch.no_grad()(lambda: model(ids).logits.argmax())


def resnet_step() -> Step:
    from torchvision.models import resnet50

    model, images = resnet50().cuda(), torch.randn(8, 3, 224, 224, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)

    def step() -> None:
        model(images).logsumexp(1).mean().backward()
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
    "launch-bound Llama": llama_step,
    "launch-bound ResNet-50": resnet_step,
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
    has_stacks = tracer == "torch.profiler with stacks"
    activities = [torch.profiler.ProfilerActivity.CUDA, *[torch.profiler.ProfilerActivity.CPU] * has_stacks]
    profiler = torch.profiler.profile(activities=activities, with_stack=has_stacks)
    with contextlib.ExitStack() as stack:
        if tracer == "hiptrace":
            import hiptrace

            stack.enter_context(hiptrace.record(path))
        elif tracer.startswith("torch.profiler"):
            stack.enter_context(profiler)
        elif tracer == "resume":
            stack.enter_context(torch.cuda.profiler.profile())
        times_s = []
        for _ in range(steps):
            began_s = time.perf_counter()
            step()
            torch.cuda.synchronize()
            times_s.append(time.perf_counter() - began_s)
    if tracer.startswith("torch.profiler") and path:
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
