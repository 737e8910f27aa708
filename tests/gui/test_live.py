import shlex
import subprocess

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QApplication

from hiptrace.gui.index.lanes import LaneKey, Role
from hiptrace.gui.recorder import RecorderProcess
from hiptrace.trace.model import Kind, Status
from hiptrace.trace.reader import read_trace
from tests.gui.scenes import Recording, Scene
from tests.rig import HIP_6, HIPTRACE

S = 10**9


def timed(viewer):
    lanes = viewer.state.document.index.lanes.values() if viewer.workspace else ()
    return sum(len(track) for lane in lanes if lane.key.role == Role.WORK for track in lane.tracks)


def press(text):
    next(button for button in QApplication.activeModalWidget().buttons() if button.text() == text).click()


def test_it_follows_the_tail_until_the_user_pans(viewer, tmp_path):
    scene = Scene()
    recording = Recording(tmp_path / "live.hiptrace", scene)
    viewer.open(recording.path)
    epoch = scene.add(Kind.RANGE, "epoch", (S, S), status=Status.UNFINISHED)
    scene.add(Kind.RANGE, "step", (2 * S, 3 * S))
    row = scene.kernel("gemm", (2 * S, 2 * S + 9), status=Status.UNFINISHED)
    recording.flush()
    viewer.wait(lambda: "In flight" in viewer.titles())
    assert viewer.state.document.lane(LaneKey(Role.RANGES, 0)).depth_of(epoch + 1) == 1
    recording.time(row, (3 * S, 100 * S))
    viewer.wait(lambda: "gemm" in viewer.labels())
    assert viewer.state.span.end_ns > 100 * S

    viewer.type("a")
    held = viewer.state.span
    scene.kernel("later", (150 * S, 151 * S), (151 * S, 200 * S))
    recording.close_call(epoch, 160 * S)
    recording.flush()
    viewer.wait(lambda: timed(viewer) == 2)
    assert viewer.state.span == held
    viewer.type(Qt.Key.Key_Space)
    assert "later" in viewer.labels()

    recording.finish()
    viewer.wait(lambda: not viewer.window.commands.follow.isVisible())
    assert viewer.settled().cells(viewer.workspace.kernels.table, "Kernel") == ["gemm", "later"]
    assert "In flight" not in viewer.titles()
    assert viewer.labels().count("epoch") == 2


def test_a_folder_of_growing_files_is_one_timeline(viewer, tmp_path):
    folder = tmp_path / "ranks"
    folder.mkdir()
    first, second = Scene(1), Scene(2)
    second.trace.origin_unix_ns += 5 * S
    recordings = [Recording(folder / "0.hiptrace", first)]
    first.kernel("gemm", (0, 5), (10, 20))
    recordings[0].flush()
    viewer.open(folder)
    recordings.append(Recording(folder / "1.hiptrace", second))
    second.kernel("reduce", (0, 5), (10, 20))
    row = second.kernel("gemm", (6, 9), status=Status.UNFINISHED)
    recordings[1].flush()
    viewer.wait(lambda: timed(viewer) == 2)
    recordings[1].time(row, (20, 50))
    for recording in recordings:
        recording.finish()
    viewer.wait(lambda: not viewer.state.document.is_growing)
    table = viewer.settled().workspace.kernels.table
    assert (viewer.cells(table, "Kernel"), viewer.cells(table, "Total")) == (
        ["gemm", "reduce"],
        ["40 ns", "10 ns"],
    )
    assert viewer.state.document.extent.end_ns == 5 * S + 50


def test_a_running_sample_is_shown_and_outlives_stop(viewer, tmp_path):
    path = tmp_path / "steps.hiptrace"
    command = [HIPTRACE, "run", "-o", path, HIP_6.sample("steps")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, env=HIP_6.environment(), **pipes) as run:

        def step(text):
            print(text, file=run.stdin)
            assert run.stdout.readline() == "done\n"

        viewer.window.open([path], RecorderProcess(path, run.pid))
        assert run.stdout.readline() == "ready\n"
        step("tick=50")
        viewer.wait(lambda: timed(viewer) >= 50)
        before = timed(viewer)
        step("tick=25")
        viewer.wait(lambda: timed(viewer) == before + 25)
        assert viewer.state.is_following
        viewer.window.commands.stop.trigger()
        viewer.wait(lambda: not viewer.state.document.is_growing)
        step("tick=1")
    assert run.returncode == 0
    assert viewer.settled().cells(viewer.workspace.kernels.table, "Calls")[0] == "75"


def test_the_form_runs_a_program(viewer, tmp_path, monkeypatch, qtbot):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(HIP_6.libraries))
    welcome = viewer.window.welcome
    welcome.folder.setText(str(tmp_path))
    welcome.command.setText(shlex.join([str(HIP_6.sample("steps")), "tick=40", "sync"]))
    qtbot.mouseClick(welcome.run_button, Qt.MouseButton.LeftButton)
    viewer.wait(lambda: viewer.workspace and not viewer.state.document.is_growing)
    assert viewer.settled().cells(viewer.workspace.kernels.table, "Calls")[0] == "40"
    assert len(list(tmp_path.glob("steps-*.hiptrace"))) == 1


def test_attaching_from_the_list_and_closing_leaves_the_program_and_a_whole_trace(viewer, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    welcome = viewer.window.welcome
    welcome.folder.setText(str(tmp_path))
    with subprocess.Popen([HIP_6.sample("steps")], env=HIP_6.environment(), **pipes) as program:
        assert program.stdout.readline() == "ready\n"
        viewer.wait(
            lambda: welcome.list_processes() or str(program.pid) in viewer.cells(welcome.processes, "PID")
        )
        welcome.processes.choose(program.pid)
        welcome.processes.opened.emit(welcome.processes.record)
        viewer.wait(
            lambda: print("tick=1", file=program.stdin) or (program.stdout.readline() and timed(viewer))
        )
        assert viewer.state.document.trace.processes[0].pid == program.pid
        recorder = viewer.workspace.recorder
        QTimer.singleShot(0, lambda: press("Stop recording"))
        assert viewer.window.close()
        viewer.wait(lambda: not recorder.is_running)
        print("tick=1", file=program.stdin)
        assert program.stdout.readline() == "done\n"
    assert program.returncode == 0
    trace = read_trace(recorder.path)
    assert (trace.events.status == Status.TIMED).any()
    assert not any("cut short" in note.text for note in trace.notes)
