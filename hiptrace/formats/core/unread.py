"""Formats that are known but not read, and what to do with each."""

from __future__ import annotations

import re

from hiptrace.trace.errors import HiptraceError

_NSIGHT = "Convert it with `nsys export --type sqlite`, and open that."
_BY_NAME = {
    r"\.(nsys-rep|qdrep|qdstrm)$": f"is a report of Nsight Systems. {_NSIGHT}",
    r"\.ncu-rep$": "is a report of Nsight Compute, which has no timeline. Record with Nsight Systems.",
    r"\.xplane\.pb$": "is XLA's binary profile. Open the *.trace.json.gz beside it.",
    r"\.(pftrace|perfetto-trace|proto)$": (
        "is in Perfetto's binary format. Record with rocprofv3's `--output-format rocpd`, `json` or `csv`."
    ),
}
_BY_START = {
    rb"\xff\xfe|\xfe\xff": "is UTF-16 text. Save it as UTF-8.",
    rb"PK\x03\x04": "is a zip archive or a workbook. Unpack it, or save the sheet as CSV.",
    rb"(?s).{257}ustar[\x00 ]": "is a tar archive. Unpack it, and name the folder.",
    rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY|7z\xbc\xaf|\x04\x22\x4d\x18|\x1f\x8b": (
        "is compressed with something other than one round of gzip. Unpack it."
    ),
    rb"PAR1": "is Parquet, which hiptrace only writes. Open the trace that it was exported from.",
    rb"NVIDIA Tegra Profiler Report": f"is a report of Nsight Systems. {_NSIGHT}",
    rb"version https://git-lfs": "is a pointer of Git LFS. Fetch the file itself with `git lfs pull`.",
    rb"[^{\n]*TotalDurationNs": (
        "holds rocprofv3's totals, with no events. Open the *_kernel_trace.csv of that run."
    ),
    rb"[^{\n]*KernelName[^\n]*BeginNs": (
        "is the first rocprof's CSV. Open the results.json of `rocprof --hip-trace`."
    ),
    rb"[^{\n]*Start \(ns\)": "is a table of `nsys stats`. Open the SQLite file that it was made from.",
}


class UnreadFormatError(HiptraceError):
    pass


def why_unread(file_name: str, head: bytes) -> str | None:
    """The predicate of a sentence about the file, and then the cure. head is how it begins."""
    reasons = [why for pattern, why in _BY_START.items() if re.match(pattern, head)]
    if not head.lstrip().startswith(b"{"):
        reasons += (why for pattern, why in _BY_NAME.items() if re.search(pattern, file_name))
    return next(iter(reasons), None)
