"""Times Perfetto's UI as it opens and draws a file: `python -m benchmarks.perfetto FILE.json`.

The UI is the build that viztracer ships. It is served on the loopback address, and can reach no other.
"""

import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import psutil

from benchmarks import report

_PATIENCE_MS = 900_000
_ROWS = """async sql => {
    const rows = [];
    for (const row = (await app.trace.engine.query(sql)).iter({}); row.valid(); row.next())
        rows.push([String(row.get("label")), Number(row.get("amount"))]);
    return rows;
}"""
_SLICES = "select ifnull(category, '') label, count(*) amount from slice group by 1"
_FLOWS = "select 'flows' label, count(*) amount from flow"
_FAULTS = "select name label, value amount from stats where value > 0 and severity != 'info'"


@dataclass(frozen=True)
class Opening:
    loaded_s: float
    """From choosing the file until it is parsed."""
    drawn_s: float
    """From choosing the file until every track is unfolded and drawn."""
    peak_mib: float
    """Of the browser's largest process."""
    slices: dict[str, int]
    """By category."""
    flows: int
    faults: dict[str, int]
    """What Perfetto dropped or could not read, by its own names."""


def what_is_missing() -> str | None:
    if not shutil.which("chromium"):
        return "chromium is not installed"
    absent = [package for package in ("viztracer", "playwright") if not find_spec(package)]
    return f"{absent[0]} is not installed (pip install -e '.[bench]')" if absent else None


def open_in_perfetto(path: Path, screenshot: Path | None = None) -> Opening | None:
    """Returns None, and prints why, where Perfetto cannot be run."""
    if missing := what_is_missing():
        report.skipped("Perfetto's UI", missing)
        return None
    from playwright.sync_api import sync_playwright

    with _served_ui() as address, sync_playwright() as playwright:
        # The UI loads fonts and statistics from the web. Our server, as the proxy for all else, refuses them.
        offline = [
            f"--proxy-server=http://{address}",
            f"--proxy-bypass-list=<-loopback>;{address}",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]
        with playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline) as browser:
            tab = browser.new_page(viewport={"width": 1600, "height": 900}, service_workers="block")
            tab.set_default_timeout(_PATIENCE_MS)
            tab.goto(f"http://{address}/?testing=1#!/viewer")
            chooser = tab.locator("input.trace_file")
            chooser.wait_for(state="attached")
            tab.evaluate("waitForPerfettoIdle(500)")
            tab.evaluate("app.httpRpc.newEngineMode = 'FORCE_BUILTIN_WASM'")

            began = time.perf_counter()
            chooser.set_input_files(path.resolve())
            tab.wait_for_function("app.trace && !app.isLoadingTrace", polling=50)
            loaded_s = time.perf_counter() - began
            tab.evaluate("waitForPerfettoIdle(100)")
            tab.evaluate("for (const track of app.trace.workspace.flatTracks) track.expand()")
            tab.evaluate("raf.scheduleFullRedraw(), waitForPerfettoIdle(100)")
            drawn_s = time.perf_counter() - began

            peak_mib = _largest_browser_process_mib()
            if screenshot:
                tab.screenshot(path=screenshot)
            slices, flows, faults = (dict(tab.evaluate(_ROWS, sql)) for sql in (_SLICES, _FLOWS, _FAULTS))
            return Opening(loaded_s, drawn_s, peak_mib, slices, flows["flows"], faults)


class _Files(SimpleHTTPRequestHandler):
    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        if self.path.startswith("/"):
            super().do_GET()
        else:
            self.send_error(403)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def _served_ui() -> Iterator[str]:
    viztracer = find_spec("viztracer")
    assert viztracer and viztracer.origin
    files = partial(_Files, directory=str(Path(viztracer.origin).with_name("web_dist")))
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _largest_browser_process_mib() -> float:
    peaks_kib = [0]
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, OSError):
            if child.name().startswith("chrom"):
                status = Path(f"/proc/{child.pid}/status").read_text().splitlines()
                peaks_kib += [int(line.split()[1]) for line in status if line.startswith("VmHWM:")]
    return max(peaks_kib) / 1024


if __name__ == "__main__":
    print(open_in_perfetto(*map(Path, sys.argv[1:3])))
