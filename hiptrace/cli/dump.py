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
    found = [process for name in names for process in _read(Path(name))]
    if pids or every:
        found += _dump(pids, every=every, children=children)
    dumped = _each_once(found)
    if path:
        _write(_as_json(dumped), path)
    if as_json:
        sys.stdout.buffer.write(_as_json(dumped))
    elif not path:
        _print(dumped, all_threads=all_threads)
    for process in (failed := [each for each in dumped if each.error]):
        host = f" on {process.host}" if names else ""
        click.echo(printable(f"hiptrace: Cannot dump {process.pid}{host}: {process.error}"), err=True)
    sys.exit(2 if failed else 0)


def _each_once(found: Sequence[Process]) -> list[Process]:
    """In order of rank. Each task on a node may have dumped the whole node, and a dump that worked wins."""
    unique = {
        (each.rank is None, each.rank or 0, each.host, each.pid): each
        for each in sorted(found, key=lambda each: not each.error)
    }
    return [unique[key] for key in sorted(unique)]


def _dump(named: Sequence[int], *, every: bool, children: bool) -> list[Process]:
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
    dumped = dump_processes(sorted(pids))
    # One that was not named may simply have ended.
    return [each for each in dumped if each.pid in named or not each.error or processes.is_alive(each.pid)]


def _is_hiptrace(pid: int) -> bool:
    """`hiptrace run` has helpers among its descendants."""
    return bool(_OUR_SCRIPT.fullmatch(script_of(pid))) or processes.name_of(pid) == "py-spy"


def _print(dumped: Sequence[Process], *, all_threads: bool) -> None:
    from rich.console import Console

    from hiptrace.cli.stacks import dump_lines
    from hiptrace.cli.tables import show

    if lines := dump_lines(dumped, all_threads=all_threads):
        show(Console(), lines)


def _as_json(dumped: list[Process]) -> bytes:
    return msgspec.json.format(msgspec.json.encode(Dump(1, dumped)), indent=2) + b"\n"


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


def _read(named: Path) -> Iterator[Process]:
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
            yield from msgspec.json.decode(data.decode("utf-8-sig"), type=Dump).processes
        except OSError as error:
            raise HiptraceError(f"Cannot read {path}: {error.strerror}. {cure}") from error
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise HiptraceError(printable(f"{path} is not a whole dump: {error}. {cure}")) from error
