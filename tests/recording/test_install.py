"""Each way to install gives a hiptrace that records outside the checkout."""

import shutil
import subprocess

import pytest

from tests import rig
from tests.recording.lab import PYTHON

PIP = [PYTHON, "-m", "pip", "--quiet"]
# The libraries that it needs come from the environment that runs the tests.
ALONE = ["--no-deps", "--no-build-isolation"]


def git(folder, *arguments):
    return subprocess.run(
        ["git", "-C", folder, *arguments], check=True, capture_output=True, text=True
    ).stdout


@pytest.fixture
def source(tmp_path):
    """The tracked files as they are now, with nothing built."""
    folder = tmp_path / "source"
    for name in git(rig.ROOT, "ls-files").splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(rig.ROOT / name, folder / name)
    return folder


def from_folder(source):
    return source


def from_wheel(source):
    """By way of a source distribution, which must therefore be whole too."""
    subprocess.run([PYTHON, "-m", "build", "--no-isolation", source], check=True, capture_output=True)
    [wheel] = (source / "dist").glob("*.whl")
    return wheel


def from_git(source):
    git(source, "init")
    git(source, "add", ".")
    git(source, "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "Add all")
    return f"git+file://{source}"


@pytest.mark.parametrize("package", [from_folder, from_wheel, from_git])
def test_an_installed_copy_records(lab, source, package):
    target = lab.folder / "installed"
    subprocess.run([*PIP, "install", *ALONE, "--target", target, package(source)], check=True)
    shutil.rmtree(source)
    lab.configure(PYTHONPATH=target)
    script = f"echo $LD_PRELOAD; exec {lab.runtime.sample('steps')} tick=10 sync"
    program = lab.start(target / "bin" / "hiptrace", "run", "-o", lab.output, "sh", "-c", script).finish()
    assert str(target) in program.output and f"{rig.ROOT}/" not in program.output
    lab.assert_matches_log(lab.recording())
