"""NVTX ranges and marks. NCCL has one around each of its calls, with the arguments as a payload."""

from __future__ import annotations

import re
import struct
from collections import defaultdict

from hiptrace.formats.core.collectives import collective_named, is_per_rank
from hiptrace.formats.core.database import Database, Query, Row
from hiptrace.formats.core.records import Call, Exchange, Records
from hiptrace.formats.nsight.ids import number_in, process_of
from hiptrace.trace.catalog import NONE, Communicator
from hiptrace.trace.model import Kind

_TABLE = "NVTX_EVENTS"
_MARKS, _RANGES = (34, 65), (59, 60, 70, 71)
_NCCL_CALL = re.compile(r"nccl[A-Z]\w+")
_HEADER = struct.Struct("<4Q")  # domain, schema, and the payload's size and offset
_COMMUNICATOR, _BYTES, _RANKS, _RANK = "NCCL communicator ID", "Message size [bytes]", "No. of ranks", "Rank"
_FIELDS = {_COMMUNICATOR: "<Q", _BYTES: "<q", _RANKS: "<i", _RANK: "<i", "Root": "<i", "Peer rank": "<i"}


class Nvtx:
    def __init__(self, database: Database, strings: dict[int, str]) -> None:
        self._database, self._strings = database, strings
        self._offsets: defaultdict[tuple[int, int], dict[str, int]] = defaultdict(dict)
        entries = database.rows("NVTX_PAYLOAD_SCHEMA_ENTRIES", "domainId", "schemaId", "name", "offset")
        for domain, schema, name, offset in entries:
            if name in _FIELDS:
                self._offsets[domain, schema][name] = offset or 0
        self._groups: dict[tuple[int, int], tuple[int, int]] = {}
        """By process and communicator: its size and the process's rank, from the call that made it."""
        if self._offsets and _TABLE in database.tables:
            blob = database.columns(_TABLE, "binaryData")
            sql = f"SELECT DISTINCT globalTid, {blob} FROM {_TABLE} WHERE {blob} IS NOT NULL"
            for thread, data in database.connection.execute(sql):
                fields = self._payload(data)
                if fields.keys() >= {_COMMUNICATOR, _RANKS, _RANK}:
                    self._groups[process_of(thread), fields[_COMMUNICATOR]] = fields[_RANKS], fields[_RANK]

    def query(self, calls: Records[Call]) -> Query:
        columns = self._database.columns(_TABLE, "globalTid", "eventType", "text", "textId", "binaryData")
        event_type = self._database.columns(_TABLE, "eventType")
        sql = f"""
            SELECT start, IFNULL("end", start), 0, 0, "end" IS NULL, {columns} FROM {_TABLE}
            WHERE IFNULL({event_type}, {_RANGES[0]}) IN {_MARKS + _RANGES}"""
        return Query(calls, sql, self._call)

    def _call(self, row: Row) -> Call:
        has_no_end, thread, event_type, text, text_id, data = row
        process, name = process_of(thread), str(text or self._strings.get(text_id, ""))
        call = Call(process, number_in(thread), name, Kind.MARK, scope=process)
        if event_type in _MARKS:
            return call
        call = call._replace(kind=Kind.RANGE, is_open=bool(has_no_end))
        if not (collective := _NCCL_CALL.fullmatch(name) and collective_named(name)):
            return call
        fields = self._payload(data)
        key = fields.get(_COMMUNICATOR, 0)
        ranks, rank = self._groups.get((process, key), (NONE, NONE))
        communicator = Communicator(NONE, f"{key:016x}" if key else "", ranks, rank)
        return call._replace(
            kind=Kind.COLLECTIVE,
            bytes=fields.get(_BYTES, 0) * (max(ranks, 0) if is_per_rank(collective) else 1),
            exchange=Exchange(
                collective, communicator, peer=fields.get("Root", fields.get("Peer rank", NONE))
            ),
        )

    def _payload(self, data: bytes | str | None) -> dict[str, int]:
        """Empty for one that is not NCCL's, or is cut short."""
        try:
            blob = bytes.fromhex(data) if isinstance(data, str) else data or b""
            domain, schema, _, start = _HEADER.unpack_from(blob)
            offsets = self._offsets.get((domain, schema), {})
            return {
                name: struct.unpack_from(_FIELDS[name], blob, start + at)[0] for name, at in offsets.items()
            }
        except (ValueError, OverflowError, struct.error):
            return {}
