import csv
import io
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner
from rich.console import Console

from hiptrace.analysis.stats.summary import summarise
from hiptrace.cli.main import main
from hiptrace.cli.summary import summary_lines
from hiptrace.cli.tables import elide, show, width_of
from hiptrace.formats.export.write_native import write_trace
from hiptrace.trace.catalog import Hole, Name, Note
from hiptrace.trace.model import Kind, Status
from tests.analysis.build import US, Builder, kernels_in_a_row

GROUPINGS = ("kernel", "call", "copy", "range", "site", "stream", "process", "shape", "idle")
HOSTILE = "=[bold]x\x1b[2J\nname"


def print_summary(trace, console):
    show(console, summary_lines(summarise(trace), width_of(console)))


def invoke(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def on_a_terminal(builder, width=80):
    console = Console(file=io.StringIO(), force_terminal=True, color_system=None, width=width)
    print_summary(builder.build(), console)
    return console.file.getvalue()


@pytest.fixture
def save(tmp_path):
    def save(builder, name="app"):
        write_trace(builder.build(), path := tmp_path / f"{name}.hiptrace")
        return path

    return save


@pytest.fixture
def path(save):
    builder = Builder(device="Virtual GPU (modelled times)")
    builder.add(Kind.RANGE, (0, 5000), name=HOSTILE)
    for start in range(100, 2100, 100):
        builder.kernel(start, start + 80, Name("_Z4vaddPf", "vadd(float*)", "vadd"), site=builder.site(11))
        builder.add(Kind.WAIT, (start, start + 85), site=builder.site(12))
    builder.kernel(2100, 2110, HOSTILE)
    builder.copy(2110, 2120, 4096)
    return save(builder)


def test_the_summary_as_json(path):
    document = json.loads(invoke("stats", path, "--json"))
    expected = {"name": "vadd", "full_name": "vadd(float*)", "mangled": "_Z4vaddPf", "total_ns": 1600 * US}
    assert expected.items() <= document["kernels"][0].items()
    assert (document["accounts"]["launched"], document["modelled"]) == (21, True)


def test_the_summary_shows_only_sections_with_content(save):
    assert invoke("stats", save(kernels_in_a_row([10, 30]))).splitlines() == [
        " Share    Total  Calls     Mean   Median      Min      Max  Kernel",
        "100.0%  40.0 us      2  20.0 us  20.0 us  10.0 us  30.0 us  k",
        "",
        "GPU 0, MI250X: busy 40.0 us of 40.0 us (100.0%)",
        "  kernels 40.0 us",
        "launched 2 = timed 2 + failed 0 + untimed 0 + unfinished 0 + dropped 0",
    ]


def test_the_summary_says_what_is_missing_or_estimated():
    builder = kernels_in_a_row([10, 12, 11])
    builder.kernel(40, 50, status=Status.SAMPLED_OUT)
    builder.kernel(50, 60, "stuck", status=Status.UNFINISHED)
    builder.kernel(50, 60, "bad", status=Status.FAILED, error=builder.name("hipErrorInvalidValue"))
    builder.trace.holes.add(Hole(0, 0, 2000 * US, paused=True))
    builder.trace.processes.amend(0, attached_late=True, adjusted_times=3)
    builder.trace.notes.add(Note("A note."))
    text = on_a_terminal(builder, 200)
    for part in (
        "~44.0 us",
        "busy at least",
        "stuck on stream 1",
        "hipErrorInvalidValue: 1 hipLaunchKernel of bad",
        "paused for 2.00 ms",
        "Attached late",
        "3 GPU times",
        "A note.",
    ):
        assert part in text


def test_long_and_equal_names_are_told_apart_at_80_columns():
    builder = Builder()
    for kind in ("float", "double"):
        full = f"void {'very::' * 30}deep<{kind}>({'int, ' * 30}int)"
        kernels_in_a_row([10] * 3, builder, Name(f"_Z{kind}", full, "deep"))
    header, *rows = on_a_terminal(builder).splitlines()[:5]
    assert header.split() == ["Kernel", "Share", "Total", "Calls", "Mean", "Median", "Min", "Max"]
    assert ("<float>" in rows[0], "<double>" in rows[2]) == (True, True)
    assert rows[1].split()[0] == rows[3].split()[0] == "50.0%"


def test_cut_names_stay_distinct():
    names = [f"{'a' * 50}{first}{'b' * 50}{second}{'c' * 50}" for first in "12" for second in "34"]
    shown = elide(names, 40)
    assert len(set(shown)) == 4
    assert max(map(len, shown)) <= 40


@pytest.mark.parametrize("by", GROUPINGS)
def test_every_form_says_modelled_and_keeps_names_as_text(path, by):
    text = invoke("stats", path, "--by", by)
    assert "modelled" in text and "\x1b" not in text
    assert ("[bold]x" in text) == (by in ("kernel", "range", "shape"))
    assert json.loads(invoke("stats", path, "--by", by, "--json"))["modelled"] is True
    rows = list(csv.DictReader(io.StringIO(invoke("stats", path, "--by", by, "--csv"))))
    assert {row["modelled"] for row in rows} == {"True"}
    assert not any(cell.startswith("=") for row in rows for cell in row.values())


@pytest.mark.parametrize("by", GROUPINGS)
def test_an_empty_table_says_so(save, by):
    path = save(Builder())
    assert invoke("stats", path, "--by", by).startswith("The trace has no")
    assert len(invoke("stats", path, "--by", by, "--csv").splitlines()) == 1


def test_a_window_and_a_pattern_choose_launches(path):
    document = json.loads(invoke("stats", path, "--from", "150us", "--to", "350us", "--json"))
    assert [row["calls"] for row in document["kernels"]] == [3]
    assert (document["devices"][0]["span_ns"], document["devices"][0]["busy_ns"]) == (200 * US, 160 * US)
    assert [
        row["name"] for row in json.loads(invoke("stats", path, "--kernel", "^_Z4v", "--json"))["kernels"]
    ] == ["vadd"]
    assert "no kernel within" in invoke("stats", path, "--kernel", "absent")
    assert "not a regular expression" in invoke("stats", path, "--kernel", "vadd(", status=2)


def test_advise(path, save):
    text = invoke("advise", path)
    assert "1. The host waits after every launch" in text and "app.hip:12" in text and "modelled" in text
    document = json.loads(invoke("advise", path, "--json"))
    assert (document["idle"][0]["cause"], document["findings"][0]["stake_ns"]) == ("wait", 400 * US)
    assert "no timed GPU work" in invoke("advise", save(Builder(), "empty"))


def test_diff_fails_only_past_its_threshold(save):
    before, after = (save(kernels_in_a_row([length] * 9), length) for length in (100, 110))
    assert "slower" in invoke("diff", before, after)
    assert "Regression" not in invoke("diff", before, after, "--fail-above", "15%")
    assert "Regression" not in invoke("diff", after, before, "--fail-above", "5")
    assert json.loads(invoke("diff", before, after, "--fail-above", "5", "--json", status=1))["regressions"]
    assert "not a percentage" in invoke("diff", before, after, "--fail-above", "nan", status=2)


def test_diff_does_not_pass_a_trace_with_nothing_timed(save, path):
    assert "no timed kernel" in invoke("diff", path, save(Builder(), "empty"), "--fail-above", "5", status=2)


@pytest.mark.parametrize("verb", ["stats", "advise", "diff"])
def test_help_imports_nothing_heavy(verb):
    done = subprocess.run(
        [sys.executable, "-Ximporttime", "-m", "hiptrace", verb, "--help"], capture_output=True
    )
    modules = {line.rpartition(b"|")[2].strip() for line in done.stderr.splitlines()}
    assert b"click" in modules and done.returncode == 0
    assert not modules & {b"numpy", b"pyarrow", b"rich"}
