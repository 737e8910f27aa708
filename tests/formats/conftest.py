import signal

import pytest

from hiptrace.formats.export.write_native import write_trace
from tests.formats.made import everything


@pytest.fixture(autouse=True)
def _signals_restored():
    """The export command sets handlers, and these tests run it in their own process."""
    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture
def native(tmp_path):
    write_trace(everything(), path := tmp_path / "app.hiptrace")
    return path
