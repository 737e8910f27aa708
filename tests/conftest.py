import os

import pytest

from tests import rig

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
pytest.register_assert_rewrite("tests.recording.lab", "tests.recording.recording")


@pytest.fixture(params=rig.RUNTIMES, ids=str)
def runtime(request):
    """Each of AMD's real runtimes in turn."""
    return request.param
