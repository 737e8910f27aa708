"""Runs the samples on AMD's real runtimes over the virtual GPU, for tests and benchmarks.

    log = tmp_path / "packets"
    subprocess.run([HIPTRACE, "run", HIP_6.sample("demo")], env=HIP_6.environment(log))
    kernels = read_kernels(log)

`make setup` builds all that this names. samples/README.md describes the samples and the GPU's model.
"""

import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
SAMPLES = ROOT / "samples"
HIPTRACE = Path(sys.executable).with_name("hiptrace")


def built(path):
    if not path.exists():
        raise FileNotFoundError(f"{path} is not built. Run `make setup`.")
    return path


def python(version):
    """A real interpreter, such as "3.14t". That of 3.13 has PyTorch."""
    return (
        Path(sys.executable) if version == "3.15" else built(BUILD / f"python-{version}" / "bin" / "python")
    )


def torchrun(interpreter, rank_count):
    """The start of a command whose ranks meet on the loopback interface."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    meeting = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    return [interpreter, "-m", "torch.distributed.run", f"--nproc-per-node={rank_count}", *meeting]


@dataclass(frozen=True)
class Runtime:
    version: str

    def __str__(self):
        return self.version

    @property
    def libraries(self):
        """The folder with libamdhip64.so, the virtual GPU and ROCTx."""
        return built(BUILD / f"hip-{self.version}" / "lib")

    def sample(self, name):
        """The program built from samples/NAME.hip. NAME can be "advice/NAME"."""
        return built(BUILD / f"hip-{self.version}" / "bin" / name)

    def host(self, program):
        """The words that start a program of this machine's so that it can load this runtime."""
        return [self.sample("newer_libc"), program] if self == HIP_7 else [program]

    def environment(self, log=None, **settings):
        """Selects this runtime and the virtual GPU. A setting such as count=2 becomes VGPU_COUNT."""
        if log:
            settings["log"] = log
        variables = {f"VGPU_{name.upper()}": str(value) for name, value in settings.items()}
        return os.environ | variables | {"LD_LIBRARY_PATH": str(self.libraries)}


HIP_5 = Runtime("5.2.3")
HIP_6 = Runtime("6.3.3")
HIP_7 = Runtime("7")
RUNTIMES = (HIP_5, HIP_6, HIP_7)
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15")


class Packet(NamedTuple):
    """One piece of work that the virtual GPU finished. Its times are on the host's CLOCK_BOOTTIME."""

    pid: int
    device: int
    queue: int
    start_ns: int
    end_ns: int
    kind: str
    """One of kernel, barrier and copy."""
    name: str
    """A kernel's mangled name."""

    @property
    def duration_ns(self):
        return self.end_ns - self.start_ns

    @property
    def is_programs_kernel(self):
        """The runtime has kernels of its own, by which it copies and fills."""
        return self.kind == "kernel" and not self.name.startswith("__amd_rocclr_")


def read_packets(log):
    """Each queue's packets are in their order."""
    with log.open() as lines:
        return [Packet(*map(int, numbers), kind, name) for *numbers, kind, name in map(str.split, lines)]


def read_kernels(log):
    return [packet for packet in read_packets(log) if packet.is_programs_kernel]


def record(runtime, output, sample, *arguments, options=(), log=None, **settings):
    """Traces a sample into output, and returns the finished process. Raises if it fails."""
    command = [HIPTRACE, "run", "-o", output, *options, "--", runtime.sample(sample), *arguments]
    done = subprocess.run(command, env=runtime.environment(log, **settings), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{sample} ended with status {done.returncode} under hiptrace:\n{done.stderr}")
    return done
