import contextlib
import subprocess

import pytest

from tests import rig
from tests.recording.lab import Lab


@pytest.fixture
def lab(request, tmp_path):
    """On HIP 6.3.3, unless the test is marked with `on(...)`."""
    with contextlib.closing(Lab(tmp_path, getattr(request, "param", rig.HIP_6))) as lab:
        yield lab


@pytest.fixture(scope="session")
def unshare():
    """The start of a command that runs in a mount namespace of its own."""
    command = ["/usr/bin/unshare", "--map-root-user", "--mount"]
    if subprocess.run([*command, "--pid", "--fork", "--mount-proc", "true"], capture_output=True).returncode:
        pytest.skip("this machine does not allow namespaces")
    return command
