"""The ring as hooks/core/ring.h lays it out. A test holds the two together."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

import numpy as np

SLOTS = 1 << 19
SKIP_SLOTS = 1 << 16
SEATS = 4
BRANCH_STREAM = 1 << 31
EXITED = 1 << 8
"""Set in exit_status, beside the status, once the process has called exit."""
FIRST_ID = 8192
"""The ids of texts below it name the hooks."""
TEXT_LIFETIME_IDS = 1 << 17
"""A process gives a text a new id once it has given out so many after the old one."""
IMPLIED_FREE_API = 8191
"""An id that no process gives out, for the frees that the recorder adds."""


class LinkKind(IntEnum):
    """Calls from which the recorder learns what is linked to what. In the trace their kind is Kind.CALL."""

    EVENT_RECORD = 64
    MAP = 65
    UNMAP = 66
    RETAIN = 67
    RESET = 68


class Type(IntEnum):
    EVENT = 0
    RETURN = 1
    RESULTS = 2
    FACT = 3
    TEXT = 4


class Fact(IntEnum):
    TEXT = 0
    KERNEL = 1
    SITE = 2
    THREAD = 3
    DEVICE = 4
    STREAM = 5
    STREAM_NAME = 6
    RUNTIME = 7
    PAUSE = 8
    IMAGE = 9
    IMAGE_FILE = 10
    NOTE = 11
    STREAM_END = 12
    CODE = 13
    STACK = 14
    CAPTURED = 15
    COMMUNICATOR = 16
    COLLECTIVE = 17


class Remark(IntEnum):
    LEFT_OUT = 1
    GIL = 2
    COLLECTING = 3


POSITION_OF_NATIVE, POSITION_OF_REMARK = -2, -3
"""In a frame of a stack, whose other half is an id. Any other position is in a Python code object."""


def _struct(size: int, **fields: tuple[int, Any]) -> np.dtype[np.void]:
    """Fields may overlap, as in a union."""
    offsets, formats = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "offsets": offsets, "formats": formats, "itemsize": size})


EVENT = _struct(
    72,
    kind=(0, "u1"),
    status=(1, "u1"),
    direction=(2, "u1"),
    stratum=(2, "u1"),
    outlives_context=(2, "?"),
    host_memory=(3, "u1"),
    blocking=(4, "u1"),
    device=(5, "u1"),
    api=(6, "u2"),
    error=(8, "u4"),
    capture=(8, "u4"),
    tid=(12, "u4"),
    stream=(16, "u4"),
    name=(20, "u4"),
    origin=(24, "u4"),
    place_in_capture=(28, "u4"),
    shared_bytes=(28, "u4"),
    collective=(28, "u4"),
    grid=(32, "3u4"),
    block=(44, "3u4"),
    bytes=(32, "u8"),
    link=(40, "u8"),
    handle=(48, "u8"),
    sequence=(48, "u4"),
    kernel_number=(52, "u4"),
    start_ns=(56, "i8"),
    end_ns=(64, "i8"),
)
EVENT_KEY_WORDS = 14
"""An event's 32-bit words before its times: all that makes up its op."""
RETURN = _struct(
    72,
    ticket=(0, "u8"),
    end_ns=(8, "i8"),
    error=(16, "u4"),
    by_id=(20, "u4"),
    gave_up=(24, "u4"),
    stream=(28, "u4"),
    carrier=(32, "u8"),
    device=(40, "u1"),
)
RESULT = _struct(
    24,
    ticket=(0, "u8"),
    start_ns=(8, "i8"),
    duration_ns=(16, "u8"),
    is_provisional=(22, "u1"),
    method=(23, "u1"),
)
DURATION_MASK = (1 << 48) - 1
FACT = _struct(72, what=(0, "u4"), text_bytes=(4, "u4"), numbers=(8, "8i8"))
RECORD = _struct(80, stamp=(0, "u4"), type=(4, "u1"), count=(5, "u1"), epoch=(6, "u2"), text=(8, "V72"))
SEAT = _struct(24, holder=(0, "u4"), pid=(4, "u4"), fd=(8, "u4"), stage=(12, "u4"), tail=(16, "u8"))
HEADER = _struct(
    4096,
    magic=(0, "u8"),
    epoch=(8, "u4"),
    last_epoch=(12, "u4"),
    paused=(16, "u4"),
    no_timing=(20, "u4"),
    overhead_ppm=(24, "u4"),
    filters=(28, "u4"),
    tail=(32, "u8"),
    joins=(40, "u4"),
    no_stacks=(44, "u4"),
    head=(64, "u8"),
    dropped_launches=(128, "u8"),
    dropped_others=(136, "u8"),
    adjusted_times=(144, "u8"),
    registered_kernels=(152, "u8"),
    registered_variables=(160, "u8"),
    first_drop_ns=(168, "i8"),
    last_drop_ns=(176, "i8"),
    exit_status=(184, "u4"),
    seats=(192, (SEAT, SEATS)),
)
SKIP_OFFSET = HEADER.itemsize
RECORDS_OFFSET = SKIP_OFFSET + 4 * SKIP_SLOTS
RING_BYTES = RECORDS_OFFSET + RECORD.itemsize * SLOTS
