"""Runs the commands and the Python in the docs, in a folder that has the files they name."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys

import psutil
import pytest

from benchmarks.synthetic import synthetic_trace
from hiptrace.formats.export.write_native import write_trace
from hiptrace.trace.catalog import Name
from tests import rig

PAGES = [rig.ROOT / "README.md", *sorted((rig.ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")
    (folder / "out").mkdir()
    long = synthetic_trace(650_000)
    long.names[0] = Name.plain("gemm")
    write_trace(long, folder / "app.hiptrace")
    for name in ("before", "after", "main", "branch"):
        write_trace(synthetic_trace(1000), folder / f"{name}.hiptrace")
    for rank in range(2):
        write_trace(synthetic_trace(1000, seed=rank), folder / "out" / f"{rank}.hiptrace")
    export = [rig.HIPTRACE, "export", "main.hiptrace", "-o", "torch_profile.json.gz"]
    subprocess.run(export, cwd=folder, check=True)
    links = {"app": "demo", "libkernels.so": "demo", "kernels.co": "module.hsaco"}
    for name, sample in links.items():
        (folder / name).symlink_to(rig.HIP_6.sample(sample))
    (folder / "samples").symlink_to(rig.SAMPLES)
    return folder


@pytest.fixture
def folder(traces, tmp_path):
    folder = shutil.copytree(traces, tmp_path / "docs", symlinks=True)
    yield folder
    # `--gui` leaves a viewer open, which is known by the folder that this test gave it.
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cwd() == str(folder):
                process.kill()


def run(command, folder):
    environment = rig.HIP_6.environment() | {"XDG_CONFIG_HOME": str(folder)}
    # To a file, because an open viewer would hold a pipe.
    with (folder / "printed.txt").open("w+") as printed:
        status = subprocess.call(command, cwd=folder, env=environment, stdout=printed, stderr=printed)
        printed.seek(0)
        text = printed.read()
    assert status == 0 and "Traceback" not in text, f"{command}\n{text}"


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")], ids=lambda page: page.name)
def test_commands(page, folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(rig.HIP_6.sample("steps"), env=rig.HIP_6.environment(), **pipes) as target:
        target.stdout.readline()
        for number, line in enumerate("".join(blocks(page, "sh")).splitlines()):
            words = shlex.split(line.replace("PID", str(target.pid)), comments=True)
            if words[0] == "make":
                subprocess.run([*words, "--dry-run"], cwd=rig.ROOT, stdout=subprocess.DEVNULL, check=True)
            # tests/recording/test_install.py runs the first, and tests/gui has the second's start page.
            elif words not in (["pip", "install", "."], ["hiptrace", "view"]):
                assert words[0] == "hiptrace"
                if words[1] == "view" and "--screenshot" not in words:
                    words += ["--screenshot", f"{number}.png"]
                if words[1] == "attach" and "--duration" not in words:
                    words += ["--duration", "0.1"]
                run([rig.HIPTRACE, *words[1:]], folder)


def test_python(folder):
    library = os.fspath(rig.HIP_6.sample("libalpha.so"))
    before = f"import ctypes\nlibrary = ctypes.CDLL({library!r})\ntrain_step = lambda: library.launch(5)\n"
    after = "assert trace.summary().accounts.timed == 5\n"
    run(
        [sys.executable, "-c", "".join([before, *blocks(rig.ROOT / "docs" / "python.md", "python"), after])],
        folder,
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
