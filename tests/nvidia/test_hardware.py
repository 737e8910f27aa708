"""On a real NVIDIA GPU. The names are those that the same source has on AMD, which is tested without one."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import hiptrace
from hiptrace.trace.model import Kind, Status
from hiptrace.trace.reader import read_trace
from tests import rig
from tests.recording.recording import Recording

HERE = Path(__file__).parent
HIPTRACE = [sys.executable, "-m", "hiptrace"]
SOURCE = rig.SAMPLES / "portable" / "smooth.hip"
CALLS = {
    "blur<float, 2>": 20,
    "blur<double, 8>": 20,
    "for_each<sharpen(float*, hipStream_t)::lambda#1(int)>": 1,
    "for_each<sharpen(float*, hipStream_t)::lambda#2(int)>": 1,
}
needs_gpu = pytest.mark.skipif(not Path("/dev/nvidiactl").exists(), reason="there is no NVIDIA GPU")
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")


def traced(output, *command, **options):
    run = [*HIPTRACE, "run", "-o", output, *command]
    return subprocess.run(run, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def timed_calls(path):
    stats = json.loads(subprocess.check_output([*HIPTRACE, "stats", "--json", path]))
    return {kernel["name"]: kernel["timed"] for kernel in stats["kernels"]}


def test_the_portable_sample_on_amd(tmp_path):
    build = ["hipcc", "-O2", "--offload-arch=gfx90a", SOURCE, "-o", tmp_path / "smooth"]
    subprocess.run(build, env=os.environ | {"HIP_PLATFORM": "amd"}, check=True)
    traced(tmp_path / "trace", tmp_path / "smooth", env=rig.HIP_5.environment())
    assert timed_calls(tmp_path / "trace") == CALLS


@pytest.mark.gpu
@needs_gpu
@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
@pytest.mark.parametrize("flags", ["--cudart=static", "--cudart=shared", "--default-stream=per-thread"])
def test_the_portable_sample_on_nvidia(tmp_path, flags):
    program, libraries = tmp_path / "smooth", Path(shutil.which("nvcc")).resolve().parent.parent / "lib64"
    build = [
        "nvcc",
        "-x",
        "cu",
        "-g",
        "--extended-lambda",
        "-arch=native",
        f"-Xlinker=-rpath={libraries}",
        flags,
    ]
    subprocess.run([*build, SOURCE, "-o", program], check=True)
    assert traced(tmp_path / "trace", program) == subprocess.check_output(program, text=True)
    assert timed_calls(tmp_path / "trace") == CALLS
    sites = hiptrace.open(tmp_path / "trace").stats("site", kernel="")["name"].to_pylist()
    source = SOURCE.read_text().splitlines()
    assert all("<<<" in source[int(site.rpartition(":")[2].rstrip(")")) - 1] for site in sites), sites
    trace = read_trace(tmp_path / "trace")
    kind, size = trace.column("kind"), trace.column("bytes")
    assert sorted(size[kind == Kind.COPY]) == [4 << 16, 4 << 16, 8 << 16, 8 << 16]
    assert sorted(size[kind == Kind.FILL]) == [4 << 16, 8 << 16]
    assert [(kind == each).sum() for each in (Kind.ALLOC, Kind.FREE, Kind.WAIT)] == [6, 6, 3]
    lds_bytes = {trace.names[row.name].short: row.lds_bytes for row in trace.resources if row.vgprs > 0}
    assert lds_bytes["blur<double, 8>"] == 8 * (256 + 16)


@pytest.mark.gpu
@needs_gpu
@needs_torch
def test_events_graph_capture_and_another_profiler_work_beside_us(tmp_path):
    seen = json.loads(traced(tmp_path / "trace", sys.executable, HERE / "beside.py"))
    assert (seen["value"], seen["profiled"]) == (-11, 7)
    trace = read_trace(tmp_path / "trace")
    assert trace.events.status[trace.column("kind") == Kind.REPLAY].tolist() == [Status.TIMED] * 5
    kernels = hiptrace.open(tmp_path / "trace").summary().kernels
    assert [row.timed for row in kernels if "neg_kernel" in row.full_name] == [7]
    assert kernels[0].max_ns / 1e6 == pytest.approx(seen["event_ms"], rel=0.02)


@pytest.mark.gpu
@needs_gpu
@needs_torch
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("processes", "attaches"), [(1, 20), (20, 1)], ids=["to one", "first ones"])
def test_twenty_attaches_leave_the_results_bit_identical(tmp_path, processes, attaches):
    training, pipe = [sys.executable, HERE / "training.py"], subprocess.PIPE

    def train_and_attach(_):
        with subprocess.Popen(training, stdin=pipe, stdout=pipe, text=True) as program:
            results = [program.stdout.readline()]
            for cycle in range(attaches):
                output = tmp_path / f"{program.pid}-{cycle}.hiptrace"
                attach = [*HIPTRACE, "attach", str(program.pid), "-qo", output, "--duration=0.3"]
                subprocess.run(attach, check=True)
                trace = read_trace(output)
                assert (trace.events.status[trace.column("kind") == Kind.KERNEL] == Status.TIMED).sum() > 100
            program.stdin.close()
            return results + program.stdout.readlines()

    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(train_and_attach, range(processes)))
    untraced = subprocess.check_output([*training, str(max(map(len, runs)))], text=True).splitlines(True)
    assert runs == [untraced[: len(results)] for results in runs]


@pytest.mark.gpu
@needs_gpu
@needs_torch
@pytest.mark.parametrize("way", ["run", "attach"])
def test_a_planted_item_and_a_slow_loader_are_found_by_their_lines(tmp_path, way):
    script, output, pipe = (
        rig.SAMPLES / "pytorch" / "starved.py",
        tmp_path / "trace.hiptrace",
        subprocess.PIPE,
    )
    if way == "run":
        traced(output, sys.executable, script, input="\n")
    else:
        with subprocess.Popen([sys.executable, script], stdin=pipe, stdout=pipe, text=True) as program:
            program.stdout.readline()
            with subprocess.Popen(
                [*HIPTRACE, "attach", str(program.pid), "-o", output], stderr=pipe
            ) as tracer:
                assert b"recording" in tracer.stderr.readline()
                program.communicate("\n")
                tracer.communicate()
    line_of = {text.partition("  # ")[2]: at for at, text in enumerate(script.read_text().splitlines(), 1)}
    recording = hiptrace.open(output)
    rule_at = {finding.site: finding.rule for finding in reversed(recording.findings())}
    assert rule_at[f"Slow.__getitem__ (starved.py:{line_of['the slow loader']})"] == "host-work"
    assert rule_at[f"train (starved.py:{line_of['the wait']})"].startswith(("wait-", "blocking-"))
    forward = recording.stats("operator", under="^forward$").to_pylist()
    assert {row["name"]: row["launches"] for row in forward}["aten::relu"] == 20 * 48


def run_on_nccl(folder, way):
    """Returns the job's results, and the name and count of each call as NCCL itself logged them."""
    output, log, pipe = folder / "trace.hiptrace", folder / f"{way}.log", subprocess.PIPE
    variables = {"DEBUG": "INFO", "DEBUG_SUBSYS": "COLL", "DEBUG_FILE": str(log), "SOCKET_IFNAME": "lo"}
    environment = os.environ | {f"NCCL_{name}": value for name, value in variables.items()}
    command = [*rig.torchrun(sys.executable, 1), HERE / "distributed.py"]
    if way == "run":
        command = [*HIPTRACE, "run", "-o", output, *command]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as job:
        pid = next(line.strip() for line in job.stdout if line.strip().isdigit())
        if way == "attach":
            unseen_bytes = log.stat().st_size
            with subprocess.Popen([*HIPTRACE, "attach", pid, "-o", output], stderr=pipe) as tracer:
                assert b"recording" in tracer.stderr.readline()
                results = job.communicate("\n")[0]
                tracer.communicate()
        else:
            unseen_bytes, results = 0, job.communicate("\n")[0]
    assert job.returncode == 0
    calls = re.findall(r"(\w+): opCount \w+ sendbuff .* count (\d+) datatype", log.read_text()[unseen_bytes:])
    return results, [(name, int(count)) for name, count in calls]


@pytest.fixture(scope="module")
def untraced_results(tmp_path_factory):
    return run_on_nccl(tmp_path_factory.mktemp("nccl"), "untraced")[0]


@pytest.mark.gpu
@needs_gpu
@needs_torch
@pytest.mark.parametrize("way", ["run", "attach"])
def test_the_collectives_of_pytorch_under_torchrun(tmp_path, untraced_results, way):
    results, logged = run_on_nccl(tmp_path, way)
    assert results == untraced_results and len(results) > 64
    recording = Recording(read_trace(tmp_path / "trace.hiptrace"))
    events = sorted(recording.events, key=lambda event: event.call_start_ns)
    collectives = [event for event in events if event.kind == Kind.COLLECTIVE]
    replayed = [each for each in collectives if each.api.full.startswith("cuGraphLaunch")]
    captured = [each for each in events if each.kind == Kind.CALL and each.text == "ncclAllGather"]
    called = [each for each in events if each in captured or (each in collectives and each not in replayed)]
    assert [each.text.removeprefix("nccl") for each in called] == [name for name, _ in logged]
    for event, (_, count) in zip(called, logged, strict=True):
        assert event.kind == Kind.CALL or event.collective.count == count
    rounds = 2 if way == "run" else 1
    assert len(captured) == rounds
    assert [(each.text, each.bytes) for each in replayed] == [("AllGather", 4096)] * 3 * rounds
    assert {recording.events[each.parent].kind for each in replayed} == {Kind.REPLAY}

    last = {each.text: each for each in collectives if each.bytes == 4096 and each not in replayed}
    assert last["Send"].parent == last["Recv"].parent
    kernel = recording.events[last["Send"].parent]
    assert "ncclDevKernel" in kernel.text and kernel.status == Status.TIMED
    assert recording.events[last["AllGather"].parent].kind == Kind.COPY
    source = (HERE / "distributed.py").read_text().splitlines()
    assert source[recording.line(last["AllReduce"]).line - 1].endswith("# the all-reduce")
    assert source[recording.line(replayed[-1]).line - 1].endswith("# the captured one")

    [communicator] = recording.trace.communicators
    assert (communicator.size, communicator.rank, bool(communicator.key)) == (1, 0, way == "run")
    numbers = [each.sequence for each in collectives if each.text not in ("Send", "Recv")]
    assert numbers == ([*range(1, len(numbers) + 1)] if way == "run" else [0] * len(numbers))
