"""The stack of every call, against the interpreter's own traceback and libgcc's unwinder."""

import itertools
import json
import subprocess
from pathlib import Path

import pytest

import hiptrace
from hiptrace.symbols.owners import INTERPRETER
from hiptrace.trace.catalog import Owner, SiteKind
from hiptrace.trace.model import Kind
from hiptrace.trace.reader import read_trace
from tests import rig
from tests.recording.lab import PYTHON, on, on_exact

TREE = rig.SAMPLES / "python" / "launch_tree.py"
LEFT_OUT = "(frames left out)"


def run_trees(lab, *steps, python=PYTHON, way="run", options=()):
    """Returns the recording, and what the steps printed."""
    words = python, TREE, lab.runtime.sample("libcall_tree.so")
    if way == "run":
        child = lab.run(*words, options=options).ready()
        printed = child.step(*steps)
        child.finish()
        return lab.recording(), printed
    child = lab.start(*words).ready()
    tracer = lab.attach(child.pid, options=options)
    printed = child.step(*steps)
    recording = lab.detach(tracer)
    child.step("trees(1, 20)")
    child.finish()
    return recording, printed


def python_frames(recording, event):
    return [[each.function, each.line] for each in recording.frames(event) if each.kind == SiteKind.PYTHON]


def native_frames(recording, event):
    """Less the launching function's own, which is at another instruction when it asks libgcc."""
    native = [each for each in recording.frames(event) if each.kind == SiteKind.NATIVE]
    # A function and those that are inlined in it are one frame.
    physical = [each for each, inner in itertools.pairwise(native) if not is_inlined(inner, each)]
    return [f"{each.binary}+{each.offset}" for each in physical]


def is_inlined(inner, outer):
    return (inner.binary, inner.offset) == (outer.binary, outer.offset) and inner != outer


def truths(recording, printed):
    """Each launch with its Python and its native stack, as the process saw them."""
    kernels = sorted(recording.kernels, key=lambda each: each.grid_x)
    assert kernels
    for kernel, python, native in zip(kernels, printed[::2], printed[1::2], strict=True):
        frames = [each for each in native.split()[::-1] if not INTERPRETER.fullmatch(each.rpartition("+")[0])]
        yield kernel, json.loads(python), frames


def assert_stacks_are_true(recording, printed):
    for kernel, python, native in truths(recording, printed):
        assert python_frames(recording, kernel) == python
        assert native_frames(recording, kernel) == native
        # Python's frames stand between the native ones that they called and were called by.
        own = [each.function for each in recording.frames(kernel) if each.owner == Owner.USER]
        assert own[-2:] == ["launch", "launch"]
        for before, name, after in zip(own, own[1:], own[2:], strict=False):
            if name.startswith(("by_plain", "by_large", "by_al", "by_handler")):
                assert (before, after.rpartition(".")[2]) == ("by_native", "<lambda>")


@pytest.mark.parametrize("version", rig.PYTHONS)
def test_stacks_equal_the_interpreters_and_libgccs_at_every_launch(lab, version):
    steps = f"trees({version!r}, 500)", "in_thread(trees, 2, 50)"
    assert_stacks_are_true(*run_trees(lab, *steps, python=rig.python(version)))


@on(*rig.RUNTIMES)
def test_an_attach_gives_the_frames_that_began_before_it(lab):
    assert_stacks_are_true(*run_trees(lab, "trees(3, 300)", way="attach"))


def test_an_unknown_python_gives_native_frames_and_a_note(lab):
    recording, printed = run_trees(lab, "trees(4, 50)", python=rig.python("3.9"))
    assert "this build of Python 3.9." in recording.notes
    for kernel, _, native in truths(recording, printed):
        assert (python_frames(recording, kernel), native_frames(recording, kernel)) == ([], native)


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.13"])
def test_a_greenlet_has_its_own_frames_and_none_of_the_stale_ones_above(lab, version):
    # libgcc's unwinder can crash there, so it is not asked.
    steps = "setattr(library, 'launch', library.launch_quietly)", "in_greenlets(200)"
    recording, printed = run_trees(lab, *steps, python=rig.python(version))
    assert len(recording.kernels) == 200
    for kernel, python in zip(recording.kernels, printed, strict=True):
        assert python_frames(recording, kernel) == json.loads(python)
        assert recording.frames(kernel)[0].binary.startswith("_greenlet")


def test_a_fiber_ends_where_its_stack_does(lab):
    recording, printed = run_trees(lab, *["by_native(2, 'by_fiber')"] * 20, python=rig.python("3.12"))
    for kernel, python, native in truths(recording, printed):
        assert python_frames(recording, kernel) == python
        assert native_frames(recording, kernel) == native


def test_deep_recursion_keeps_its_innermost_frames_and_says_so(lab):
    recording, printed = run_trees(lab, "deep(3000)", "library.recurse(2, 3000)")
    in_python, in_native = recording.kernels
    assert python_frames(recording, in_python) == json.loads(printed[0])[-512:]
    assert recording.frames(in_python)[0].function == LEFT_OUT
    names = [each.function for each in recording.frames(in_native)]
    assert names[: names.index("recurse")] == ["<module>", "<module>", LEFT_OUT]
    assert names[-512:] == ["recurse"] * 511 + ["launch_quietly"]


def test_a_hundred_thousand_distinct_stacks_lose_nothing(lab):
    count, bits = 100_000, 17
    lab.configure(VGPU_NS_PER_GROUP=0)
    child = lab.run(PYTHON, TREE, lab.runtime.sample("libcall_tree.so")).ready()
    child.step(f"[library.spell(number, {bits}) for number in range(1, {count} + 1)]")
    child.finish()
    trace = read_trace(lab.output)
    digit_of_site = [{"spell_0": "0", "spell_1": "1"}.get(site.function, "") for site in trace.sites]
    launches = trace.ops[trace.events.op[trace.column("kind") == Kind.KERNEL]]
    spelled = [
        int("".join(digit_of_site[at] for at in trace.stacks[each].frames), 2) for each in launches["stack"]
    ]
    assert spelled == launches["grid_x"].tolist() == list(range(1, count + 1))


def test_a_library_that_takes_the_place_of_a_closed_one_has_its_own_frames(lab):
    sources = {"first": "char room[64];", "second": "char room[4000];"}
    for name, room in sources.items():
        source = f'void {name}(void (*next)(void)) {{ {room} next(); asm volatile("" : : "r"(room)); }}'
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", lab.folder / f"{name}.so"],
            input=source,
            text=True,
            check=True,
        )
    step = (
        "(getattr(plugin := ctypes.CDLL('./{0}.so'), '{0}')(ctypes.CFUNCTYPE(None)(launch)), "
        "library.dlclose(ctypes.c_void_p(plugin._handle)))"
    )
    recording, printed = run_trees(lab, *map(step.format, [*sources] * 3))
    assert_stacks_are_true(recording, printed)
    through = [
        [each.function for each in recording.frames(k) if each.function in sources] for k in recording.kernels
    ]
    assert through == [["first"], ["second"]] * 3


def test_a_trace_has_no_home_folder_and_names_files_within_their_package(lab):
    home = lab.folder / "home" / "someone"
    for package in (
        home / "project" / "models",
        home / "venv" / "lib" / "python3.15" / "site-packages" / "vendor",
    ):
        package.mkdir(parents=True)
        (package / "__init__.py").touch()
        (package / "layer.py").write_text(
            "def forward(inner, *rest):\n    secret = 'hunter2'\n    inner(*rest)\n"
        )
    steps = (
        f"sys.path.extend({[str(each.parent.parent) for each in home.rglob('layer.py')]})",
        "__import__('models.layer').layer.forward("
        "__import__('vendor.layer').layer.forward, library.launch_quietly, 1)",
    )
    recording, _ = run_trees(lab, *steps)
    frames = [each for each in recording.frames(recording.kernels[0]) if each.function == "forward"]
    assert [(each.file, each.line, each.owner) for each in frames] == [
        ("models/layer.py", 3, Owner.USER),
        ("vendor/layer.py", 3, Owner.PACKAGE),
    ]
    everything = repr([recording.trace.sites, recording.trace.names, recording.trace.notes])
    assert not [
        word for word in ("someone", "hunter2", str(rig.ROOT), str(Path.home())) if word in everything
    ]


@on(*rig.RUNTIMES)
def test_every_launch_copy_wait_and_allocation_has_its_stack(lab):
    recording = lab.record("demo")
    for kind in (Kind.KERNEL, Kind.COPY, Kind.FILL, Kind.REPLAY, Kind.WAIT, Kind.ALLOC, Kind.FREE):
        assert {recording.line(each).file for each in recording.of(kind)} == {"demo.hip"}, kind
        assert all(
            "main" in [frame.function for frame in recording.frames(each)] for each in recording.of(kind)
        )


def test_no_stacks_keeps_only_the_direct_caller(lab):
    recording, _ = run_trees(lab, "starve(load_batch)", options=["--no-stacks"])
    assert not recording.trace.stacks
    assert not recording.of(Kind.SAMPLE)
    assert {each.site.function for each in recording.kernels} == {"launch_quietly"}


@on_exact
@pytest.mark.parametrize("way", ["run", "attach"])
def test_a_kernel_in_a_graph_has_the_stack_that_captured_it_under_the_replays(lab, way):
    steps = ["linear", "linear", "branched", "updated", "edited", "by_hand"]
    recording = lab.record_by(way, "captures", *steps)
    source = (rig.SAMPLES / "captures.hip").read_text().splitlines()
    replays, seen = recording.of(Kind.REPLAY), [[] for _ in steps]
    for kernel in sorted(recording.kernels, key=lambda each: each.gpu_start_ns):
        replay, frames = recording.events[kernel.parent], recording.frames(kernel)
        above = recording.frames(replay)
        assert frames[: len(above)] == above
        assert [each.function for each in frames[len(above) :][:1]] in ([], ["(captured at)"])
        seen[replays.index(replay)].append(source[recording.line(kernel).line - 1].partition("// ")[2])
    assert seen[:2] == [["first tick", "tock", "second tick"]] * 2
    # Branches run in any order, so two launches of one kernel keep only the callers that they share.
    assert sorted(seen[2]) == ["both ticks", "both ticks", "tock in a branch"]
    assert seen[3] == ["updated tick", "updated tock", "updated tick again"]
    assert seen[4:] == [["replay"] * 4, ["replay"] * 3]


@pytest.mark.parametrize(
    ("activity", "expected"),
    [
        ("load_batch", "load_batch (launch_tree.py:"),
        ("tokenize", "tokenize (launch_tree.py:"),
        ("collect_garbage", "> (collecting garbage)"),
        ("lose_the_gil", "> (waiting for the GIL)"),
    ],
)
@pytest.mark.parametrize("version", ["3.10", "3.12", "3.15"])
def test_samples_say_what_the_host_did_while_the_gpu_idled(lab, version, activity, expected):
    run_trees(lab, f"starve({activity})", python=rig.python(version))
    idle = json.loads(lab.hiptrace("stats", lab.output, "--by", "idle", "--json").finish().output)
    [host_ns] = [each["total_ns"] for each in idle["devices"][0]["idle"] if each["cause"] == "host_work"]
    assert sum(each["total_ns"] for each in idle["host_work"]) <= host_ns
    assert sum(each["total_ns"] for each in idle["host_work"] if expected in each["name"]) > host_ns / 2
    for remark in {"> (collecting garbage)", "> (waiting for the GIL)"} - {expected}:
        assert sum(each["total_ns"] for each in idle["host_work"] if remark in each["name"]) < host_ns / 10
    [finding] = [each for each in hiptrace.open(lab.output).findings() if each.rule == "host-work"]
    assert finding.site.startswith(f"{activity} (launch_tree.py:")
    assert finding.callers.startswith("starve (launch_tree.py:")


def test_samples_of_a_running_thread_are_stacks_that_it_can_have(lab):
    # The leaves work for a moment. Else a sampler on another core sees only the outer frames stand still.
    leaf = "setattr(library, 'launch', lambda *_: sum(range(20_000)))"
    steps = leaf, "globals().update(report=int)", "starve(trees, 5, 300)"
    recording, _ = run_trees(lab, *steps)
    source = TREE.read_text().splitlines()
    stacks = [python_frames(recording, each) for each in recording.of(Kind.SAMPLE)]
    assert len(set(map(repr, stacks))) > 20
    for (caller, line), (callee, _) in itertools.chain(*map(itertools.pairwise, stacks)):
        if callee == "descend" and not caller.startswith("made_"):
            assert "descend" in source[line - 1] or "WAYS" in source[line - 1], (caller, line)
        if callee.startswith("made_"):
            assert source[line - 1].strip() == "names.pop(name)(depth)"


def test_pytorchs_operators_forward_and_backward_are_those_of_its_profiler(lab):
    script = rig.SAMPLES / "pytorch" / "operators.py"
    child = lab.run(rig.python("3.13"), script, lab.runtime.sample("libcall_tree.so")).finish()
    recording, profiled = lab.recording(), json.loads(child.output)
    found = [
        [each.function for each in recording.frames(kernel) if each.kind == SiteKind.OPERATOR]
        for kernel in recording.kernels
    ]
    assert found == profiled
    assert {"aten::add_", "aten::addmm", "aten::sum", "AddmmBackward0"} <= set(itertools.chain(*found))
    backward = hiptrace.open(lab.output).stats("operator", under="AddmmBackward").to_pylist()
    assert {row["name"]: row["launches"] for row in backward} == {"AddmmBackward0": 3, "aten::mm": 3}
