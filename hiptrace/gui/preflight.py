"""Finds out whether Qt can open a window, since Qt aborts the process where it cannot."""

from __future__ import annotations

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from hiptrace.trace.errors import HiptraceError

_WITHOUT_DISPLAY = (
    "Log in with `ssh -X`, copy the trace to a desktop, or draw it with "
    "`hiptrace view FILE --screenshot OUT.png`."
)
_PACKAGES = (
    "libegl1 libgl1 libglib2.0-0 libfontconfig1 libdbus-1-3 libxkbcommon-x11-0 libxcb-cursor0 "
    "libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 fonts-dejavu-core"
)
_PLUGINS = {"xcb": "libqxcb.so", "wayland": "libqwayland*.so", "offscreen": "libqoffscreen.so"}
_PROBE_TIMEOUT_S = 15

# In a child, so that the caller loads none of Qt's libraries. It prints the failure, or exits with 1.
_PROBE = """
import ctypes, sys
platform, *libraries = sys.argv[1:]
try:
    for library in libraries:
        ctypes.CDLL(library)
    if platform == "xcb":
        xcb = ctypes.CDLL("libxcb.so.1")
        xcb.xcb_connect.restype = ctypes.c_void_p
        sys.exit(xcb.xcb_connection_has_error(ctypes.c_void_p(xcb.xcb_connect(None, None))))
    if platform == "wayland":
        sys.exit(not ctypes.CDLL("libwayland-client.so.0").wl_display_connect(None))
except OSError as error:
    print(error)
"""


def check_qt(need_display: bool) -> None:
    """Raises HiptraceError, with the cure, where the viewer could not start."""
    spec = find_spec("PySide6")
    if spec is None or spec.origin is None:
        raise HiptraceError("The viewer needs Qt. Install it with `pip install PySide6-Essentials`.")
    qt = Path(spec.origin).parent / "Qt"
    problems = [_problem(qt, platform) for platform in (_platforms() if need_display else ["offscreen"])]
    if all(problems):
        raise HiptraceError(problems[-1])


def _platforms() -> list[str]:
    """The platform plugins that Qt would try."""
    if chosen := os.environ.get("QT_QPA_PLATFORM"):
        return [each.partition(":")[0] for each in chosen.split(";")]
    variables = {"wayland": "WAYLAND_DISPLAY", "xcb": "DISPLAY"}
    if platforms := [platform for platform, variable in variables.items() if os.environ.get(variable)]:
        return platforms
    raise HiptraceError(f"There is no display to open the viewer on. {_WITHOUT_DISPLAY}")


def _problem(qt: Path, platform: str) -> str:
    libraries = list(qt.glob("lib/libQt6Widgets.so.6"))
    if platform in _PLUGINS:
        libraries += qt.glob(f"plugins/platforms/{_PLUGINS[platform]}")
    display = os.environ.get("WAYLAND_DISPLAY" if platform == "wayland" else "DISPLAY", "")
    no_answer = f"The display {display!r} does not answer. {_WITHOUT_DISPLAY}"
    command = [sys.executable, "-ISc", _PROBE, platform, *map(str, libraries)]
    try:
        probe = subprocess.run(command, capture_output=True, text=True, timeout=_PROBE_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        return no_answer
    if probe.stdout:
        return (
            f"Qt lacks a system library: {probe.stdout.strip()}. "
            f"On Debian or Ubuntu, run `sudo apt install {_PACKAGES}`."
        )
    return no_answer if probe.returncode else ""
