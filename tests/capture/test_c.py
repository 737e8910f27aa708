"""The C code: its layout against Python's, and its conduct under the sanitizers."""

import ctypes
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from hiptrace.capture.inject import mailbox, memory_files, stub
from hiptrace.capture.ring import layout
from hiptrace.trace import model
from hiptrace.trace.reader import read_trace
from tests import rig

HOOKS = rig.ROOT / "hooks"
CC = ["cc", "-std=gnu11", "-D_GNU_SOURCE", "-g", "-O1", "-pthread", f"-I{HOOKS}"]


def test_c_and_python_agree_on_the_ring():
    facts = {
        "RING_MAGIC": mailbox.MAGIC,
        "RING_SLOTS": layout.SLOTS,
        "RING_SKIP_SLOTS": layout.SKIP_SLOTS,
        "EXITED": layout.EXITED,
        "FIRST_ID": layout.FIRST_ID,
        "TEXT_LIFETIME_IDS": layout.TEXT_LIFETIME_IDS,
        "BRANCH_STREAM": layout.BRANCH_STREAM,
        "-POSITION_OF_NATIVE": -layout.POSITION_OF_NATIVE,
        "-POSITION_OF_REMARK": -layout.POSITION_OF_REMARK,
        "sizeof(Ring)": layout.RING_BYTES,
        "sizeof(Record)": layout.RECORD.itemsize,
        "sizeof(Result)": layout.RESULT.itemsize,
        "offsetof(Ring, skip)": layout.SKIP_OFFSET,
        "offsetof(Ring, records)": layout.RECORDS_OFFSET,
        "offsetof(Event, start_ns)": 4 * layout.EVENT_KEY_WORDS,
        "offsetof(Result, start_ns)": layout.RESULT.fields["start_ns"][1],
    }
    structs = {"Event": layout.EVENT, "Return": layout.RETURN, "Fact": layout.FACT, "Record": layout.RECORD}
    for struct, dtype in (structs | {"Ring": layout.HEADER, "Seat": layout.SEAT}).items():
        for name, (field, offset) in dtype.fields.items():
            facts[f"offsetof({struct}, {name})"] = offset
            facts[f"sizeof((({struct} *)0)->{name})"] = field.itemsize
    enums = (
        layout.Type,
        layout.Fact,
        layout.Remark,
        model.Kind,
        model.Status,
        model.Method,
        model.Direction,
        model.HostMemory,
    )
    for member in (member for each in enums for member in each if member is not model.Method.IMPORTED):
        facts[f"{type(member).__name__.upper()}_{member.name}"] = member.value
    facts |= {f"KIND_{member.name}": member.value for member in layout.LinkKind}
    assert_in_c("core/ring.h", facts)


def test_c_assembly_and_python_agree_on_the_mailbox():
    facts = {"sizeof(Mailbox)": mailbox.MAILBOX_BYTES, "STUB_STACK_BYTES": stub.STACK_BYTES}
    for struct, mirror in (("Mailbox", mailbox.MailboxHeader), ("Resident", mailbox.ResidentHeader)):
        facts |= {f"offsetof({struct}, {name})": getattr(mirror, name).offset for name, _ in mirror._fields_}
    for name, _ in mailbox.MailboxHeader._fields_:
        facts[f"MAILBOX_{name.upper()}"] = getattr(mailbox.MailboxHeader, name).offset
    facts["offsetof(Mailbox, text)"] = ctypes.sizeof(mailbox.MailboxHeader)
    assert_in_c("entry/resident.h", facts | {f"STATE_{each.name}": each.value for each in mailbox.State})


def test_python_has_linuxs_numbers_for_memory_files():
    numbers = {name: value for name, value in vars(memory_files).items() if name.isupper()}
    assert_in_c("fcntl.h", {name: value for name, value in numbers.items() if name.startswith("F_")})
    assert_in_c("sys/mman.h", {name: value for name, value in numbers.items() if name.startswith("MFD_")})


@pytest.mark.parametrize("version", [*rig.PYTHONS, "3.15t"])
def test_the_layout_of_each_python_is_that_of_its_headers(version, tmp_path):
    # No free-threaded 3.15 is packaged, and its headers are the same.
    interpreter, flags = (
        (rig.python("3.15"), ["-DPy_GIL_DISABLED"]) if version == "3.15t" else (rig.python(version), [])
    )
    ask = "import sysconfig; print(sysconfig.get_path('include'))"
    headers = subprocess.check_output([interpreter, "-c", ask], text=True).strip()
    source = Path(__file__).with_name("python_layout.c")
    subprocess.run(["cc", f"-I{headers}", *flags, source, "-o", tmp_path / "layout"], check=True)
    wanted = dict(map(str.split, subprocess.check_output(tmp_path / "layout", text=True).splitlines()))
    rows = re.findall(r"\{(\.minor[^}]*)\}", (HOOKS / "stacks" / "python_layouts.c").read_text())
    assert wanted in [dict(re.findall(r"\.(\w+) = (\d+)", row)) for row in rows]


def assert_in_c(header, facts):
    checks = "".join(f'_Static_assert({text} == {value}u, "{text}");\n' for text, value in facts.items())
    subprocess.run(
        [*CC, "-fsyntax-only", "-xc", "-"], input=f'#include "{header}"\n{checks}', text=True, check=True
    )


def test_the_c_files_depend_on_each_other_in_one_direction(tmp_path):
    layers = ["core", "stacks", "calls", "communication", "timing", "handlers", "platforms", "entry"]
    defined, used = {}, {}
    for source in HOOKS.rglob("*.[cS]"):
        subprocess.run([*CC, "-O0", "-c", source, "-o", tmp_path / "one.o"], check=True)
        symbols = subprocess.check_output(["nm", "-gP", tmp_path / "one.o"], text=True).splitlines()
        kinds = dict(line.split()[:2] for line in symbols)
        defined |= {name: source for name, kind in kinds.items() if kind != "U"}
        used[source] = {name for name, kind in kinds.items() if kind == "U"}
    needs = {source: {defined[name] for name in names & defined.keys()} for source, names in used.items()}
    assert len(list(TopologicalSorter(needs).static_order())) > 30
    for source, others in needs.items():
        assert all(layers.index(each.parent.name) <= layers.index(source.parent.name) for each in others), (
            source
        )


def test_the_ring_has_no_race_and_counts_what_it_drops(tmp_path):
    sources = [Path(__file__).with_name("ring_race.c"), HOOKS / "core" / "ring.c"]
    subprocess.run([*CC, "-fsanitize=thread", *sources, "-o", tmp_path / "race"], check=True)
    # The sanitizer's shadow memory does not fit every address-space layout.
    arrived, dropped = map(int, subprocess.check_output(["setarch", "-R", tmp_path / "race"]).split())
    assert dropped > 0
    assert arrived + dropped == 4 * 300_000


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    """The library, built with ASan and UBSan."""
    folder = tmp_path_factory.mktemp("sanitized")
    flags = [
        "-shared",
        "-fPIC",
        "-fvisibility=hidden",
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover",
    ]
    sources = [*HOOKS.rglob("*.c"), *HOOKS.rglob("*.S")]
    subprocess.run([*CC, *flags, *sources, "-o", folder / "libhiptrace.so"], check=True)
    return folder / "libhiptrace.so"


@pytest.mark.parametrize(
    "command",
    [
        "demo",
        "steps tick=300 threads=300 streams=20 module=5 idle=5 stop tick start sync fork reset tick _exit=0",
        "collectives join reduce=600 ring capture replay=3 split nonblocking=3 sync fail destroy",
    ],
)
def test_the_hooks_run_clean_under_asan_and_ubsan(sanitized, runtime, command, tmp_path):
    sample, *steps = command.split()
    asan = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    # The runtimes' own leaks and mismatched deletes are not ours to mend.
    options = "detect_leaks=0:alloc_dealloc_mismatch=0:new_delete_type_mismatch=0:detect_odr_violation=0"
    preload = f"LD_PRELOAD={asan}:{sanitized}"
    program = ["setarch", "-R", "env", preload, f"ASAN_OPTIONS={options}", runtime.sample(sample), *steps]
    done = subprocess.run(
        [sys.executable, "-m", "hiptrace", "run", "-o", tmp_path / "trace", *program],
        env=runtime.environment(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Sanitizer" not in done.stderr
    assert "runtime error" not in done.stderr
    assert (read_trace(tmp_path / "trace").events.status == model.Status.TIMED).sum() > 500
