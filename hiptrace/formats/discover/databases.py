"""Tells whose an SQLite file is by its tables."""

from __future__ import annotations

from hiptrace.formats.core.builder import Builder
from hiptrace.formats.core.database import open_database
from hiptrace.formats.core.detect import Input
from hiptrace.formats.core.records import Reading
from hiptrace.formats.nsight.read import add_nsight
from hiptrace.formats.rocprof.read_rocpd import add_rocpd
from hiptrace.formats.rocprof.read_rpd import add_rpd
from hiptrace.trace.errors import HiptraceError
from hiptrace.trace.model import Progress


def read_database(source: Input, progress: Progress) -> Reading:
    builder, base_unix_ns = Builder(source.path.name), None
    with open_database(source) as database:
        if "rocpd_op" in database.tables:
            add_rpd(builder, database, progress)
        elif "rocpd_kernel_dispatch" in database.tables:
            add_rocpd(builder, database, progress)
        elif "StringIds" in database.tables:
            base_unix_ns = add_nsight(builder, database, progress)
        elif "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL" in database.tables:
            raise HiptraceError(f"{source.path} is a file of nvprof. Record with Nsight Systems instead.")
        else:
            raise ValueError("it is an SQLite database of neither rocprofv3, rpd nor Nsight Systems")
    return builder.finish(base_unix_ns)
