"""hiptrace dump."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import msgspec

from hiptrace.capture import processes
from hiptrace.capture.dump.collectives import hung_collectives, split_by_stacks
from hiptrace.capture.dump.model import Dump, Process
from hiptrace.capture.listing import gpu_processes, script_of
from hiptrace.capture.output_file import check_replaceable, expand
from hiptrace.cli.tables import printable
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.files import create_draft

_MOST_FILE_BYTES = 1 << 28
_PID = re.compile(r"[0-9]{1,9}")
_OUR_SCRIPT = re.compile(r"hiptrace(\.capture\..*)?")


@click.command("dump")
@click.argument("targets", nargs=-1, metavar="PID... | FILE...")
@click.option("--all", "every", is_flag=True, help="Dump each process that `hiptrace ps` lists.")
@click.option("--children", is_flag=True, help="Also dump their descendants.")
@click.option("--all-threads", is_flag=True, help="Also show the threads that run only libraries' code.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("-o", "--output", metavar="FILE", help="Write JSON there. May hold {host}, {rank} and {pid}.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def command(
    targets: tuple[str, ...],
    every: bool,
    children: bool,
    all_threads: bool,
    as_json: bool,
    output: str | None,
    force: bool,
) -> None:
    """Show where running processes stand: each thread's Python and native stack, and its runtime call.

    They need no preparation, and go on unharmed. Threads at the same place are shown once.

    \b
      hiptrace dump 4242 --children
      srun --overlap hiptrace dump --all -o 'hang/{host}.json'; hiptrace dump hang
    """
    if not targets and not every:
        raise click.UsageError("Name a process or a saved dump, or add --all.")
    path = expand(output, "dump", os.getpid()) if output else None
    if path:
        check_replaceable(path, force)
    pids = [int(each) for each in targets if _PID.fullmatch(each)]
    names = [each for each in targets if not _PID.fullmatch(each)]
    parts = [part for name in names for part in _read(Path(name))]
    if pids or every:
        parts.append(_dump(pids, every=every, children=children))
    dump = _joined(parts)
    if path:
        _write(_as_json(dump), path)
    if as_json:
        sys.stdout.buffer.write(_as_json(dump))
    elif not path:
        _print(dump, all_threads=all_threads)
    for process in (failed := [each for each in dump.processes if each.error]):
        host = f" on {process.host}" if names else ""
        click.echo(printable(f"hiptrace: Cannot dump {process.pid}{host}: {process.error}"), err=True)
    sys.exit(2 if failed else 0)


def _joined(parts: Sequence[Dump]) -> Dump:
    standings = list({(each.host, each.pid): each for part in parts for each in part.standings}.values())
    dumped = _each_once([each for part in parts for each in part.processes])
    return Dump(1, dumped, standings, hung_collectives(standings))


def _each_once(found: Sequence[Process]) -> list[Process]:
    """In order of rank. Each task on a node may have dumped the whole node, and a dump that worked wins."""
    unique = {
        (each.rank is None, each.rank or 0, each.host, each.pid): each
        for each in sorted(found, key=lambda each: not each.error)
    }
    return [unique[key] for key in sorted(unique)]


def _dump(named: Sequence[int], *, every: bool, children: bool) -> Dump:
    processes.check_proc_is_mounted()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Helpers are forked, and BLAS is never used.

    from hiptrace.capture.dump.helpers import dump_processes
    from hiptrace.capture.launch.family import Family

    pids = {*named, *(each.pid for each in (gpu_processes() if every else ()))}
    if not pids:
        raise HiptraceError("No process has HIP or CUDA loaded. Other users' are seen only with sudo.")
    if children:
        family = Family(pids).members() | pids
        pids = {pid for pid in family if not _is_hiptrace(pid)} or pids
    dump = dump_processes(sorted(pids))
    # One that was not named may simply have ended.
    dump.processes = [
        each for each in dump.processes if each.pid in named or not each.error or processes.is_alive(each.pid)
    ]
    return dump


def _is_hiptrace(pid: int) -> bool:
    """`hiptrace run` has helpers among its descendants."""
    return bool(_OUR_SCRIPT.fullmatch(script_of(pid))) or processes.name_of(pid) == "py-spy"


def _print(dump: Dump, *, all_threads: bool) -> None:
    from rich.console import Console

    from hiptrace.cli.stacks import dump_lines
    from hiptrace.cli.tables import line, show

    lines = dump_lines(dump.processes, all_threads=all_threads)
    for title, *sentences in _verdicts(dump):
        lines += [line(), line(title, "bold"), *(line(f"  {each}") for each in sentences)]
    if lines:
        show(Console(), lines)


def _verdicts(dump: Dump) -> list[list[str]]:
    """On collectives. Each is a title and its sentences."""
    from hiptrace.cli.stacks import who

    if dump.standings or not (split := split_by_stacks(dump.processes)):
        return [[each.title, *each.evidence] for each in dump.hangs]
    waiting, elsewhere = (who(each, dump.processes) for each in (split.waiting, split.elsewhere))
    return [
        [
            f"Waiting in {split.call}: {waiting}. Elsewhere: {elsewhere}.",
            "If a second dump shows the same, the ranks that are elsewhere are the likely cause of a hang.",
            "Under `hiptrace run`, a dump also names the collective, and who has not entered it.",
        ]
    ]


def _as_json(dump: Dump) -> bytes:
    return msgspec.json.format(msgspec.json.encode(dump), indent=2) + b"\n"


def _write(data: bytes, path: Path) -> None:
    draft = path.resolve().with_name(f".hiptrace-{os.urandom(8).hex()}.part")
    try:
        with os.fdopen(create_draft(draft, path), "wb") as file:
            file.write(data)
        draft.replace(path.resolve())
    except OSError as error:
        if os.path.lexists(draft):
            draft.unlink()
        raise HiptraceError(f"Cannot write {path}: {error.strerror}. Name another file with -o.") from error


def _read(named: Path) -> Iterator[Dump]:
    """A folder stands for the .json files in it."""
    paths = sorted(named.glob("*.json")) if os.path.isdir(named) else [named]  # noqa: PTH112 - never raises.
    cure = "Name a process by its id, or a file from `hiptrace dump -o`."
    if not paths:
        raise HiptraceError(f"{named} has no .json file. {cure}")
    for path in paths:
        try:
            with path.open("rb") as file:
                data = file.read(_MOST_FILE_BYTES + 1)
            if len(data) > _MOST_FILE_BYTES:
                raise HiptraceError(
                    f"{path} has more than the {_MOST_FILE_BYTES >> 20} MiB of a dump. {cure}"
                )
            yield msgspec.json.decode(data.decode("utf-8-sig"), type=Dump)
        except OSError as error:
            raise HiptraceError(f"Cannot read {path}: {error.strerror}. {cure}") from error
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise HiptraceError(printable(f"{path} is not a whole dump: {error}. {cure}")) from error
