"""One run, as each of rocprofv3's three formats and rpd would hold it."""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest

from hiptrace.analysis.stats.memory import memory_tracks
from hiptrace.formats.discover.load import load
from hiptrace.trace.errors import HiptraceError
from tests.formats.made import content, kinds, notes, rows

T = 1_550_000_000_000_001
KERNELS = f"""\
"Kind","Agent_Id","Queue_Id","Stream_Id","Kernel_Name","Correlation_Id","Start_Timestamp","End_Timestamp",\
"LDS_Block_Size","VGPR_Count","Workgroup_Size_X","Workgroup_Size_Y","Workgroup_Size_Z",\
"Grid_Size_X","Grid_Size_Y","Grid_Size_Z"
"KERNEL_DISPATCH","Agent 4",1,3,"add(float*, int)",2,{T + 5000},{T + 7003},512,8,64,1,1,1024,1,1
"""
API_HEADER = '"Domain","Function","Process_Id","Thread_Id","Correlation_Id","Start_Timestamp","End_Timestamp"'
CSV_FILES = {
    "77_kernel_trace.csv": KERNELS,
    "77_hip_api_trace.csv": f"""{API_HEADER}
"HIP_RUNTIME_API_EXT","hipLaunchKernel",77,78,2,{T + 1000},{T + 2000}
"HIP_RUNTIME_API_EXT","hipMemcpy",77,78,3,{T + 3000},{T + 9500}
""",
    "77_marker_api_trace.csv": f'{API_HEADER}\n"MARKER_CORE_API","step",77,78,1,{T},{T + 10_000}\n',
    "77_memory_copy_trace.csv": f"""\
"Kind","Direction","Stream_Id","Source_Agent_Id","Destination_Agent_Id","Correlation_Id","Start_Timestamp",\
"End_Timestamp"
"MEMORY_COPY","MEMORY_COPY_DEVICE_TO_HOST",3,"Agent 4","Agent 0",3,{T + 8000},{T + 9000}
""",
    "77_kernel_stats.csv": '"Name","Calls","TotalDurationNs"\n"add(float*, int)",1,2003\n',
}
ROCPD = f"""
CREATE TABLE rocpd_kernel_dispatch (id);
CREATE TABLE rocpd_region (id);
CREATE TABLE rocpd_memory_copy (id);
CREATE TABLE processes (guid, pid, command, hostname);
INSERT INTO processes VALUES ('g', 77, '/bin/app --token secret', 'node');
CREATE TABLE rocpd_info_agent (guid, absolute_index, type_index, product_name, name, extdata);
INSERT INTO rocpd_info_agent VALUES ('g', 4, 0, 'MI300X', 'gfx942', '{{"cu_count": 304}}');
CREATE TABLE rocpd_info_kernel_symbol (
    id, guid, kernel_name, group_segment_size, arch_vgpr_count, accum_vgpr_count, sgpr_count);
INSERT INTO rocpd_info_kernel_symbol VALUES (5, 'g', '_Z3addPfi.kd', 512, 8, 0, 16);
CREATE TABLE kernels (guid, pid, start, end, stack_id, agent_abs_index, stream_id, queue_id, kernel_id,
    grid_x, grid_y, grid_z, workgroup_x, workgroup_y, workgroup_z, lds_size, scratch_size);
INSERT INTO kernels VALUES ('g', 77, {T + 5000}, {T + 7003}, 2, 4, 3, 1, 5, 1024, 1, 1, 64, 1, 1, 512, 0);
CREATE TABLE regions_and_samples (guid, pid, tid, start, end, stack_id, category, name, extdata);
INSERT INTO regions_and_samples VALUES
    ('g', 77, 78, {T}, {T + 10_000}, 1, 'MARKER_CORE_RANGE_API', 'roctxThreadRangeA',
        '{{"message": "step"}}'),
    ('g', 77, 78, {T + 1000}, {T + 2000}, 2, 'HIP_RUNTIME_API_EXT', 'hipLaunchKernel', '{{}}'),
    ('g', 77, 78, {T + 3000}, {T + 9500}, 3, 'HIP_RUNTIME_API_EXT', 'hipMemcpy', '{{}}');
CREATE TABLE memory_copies (
    guid, pid, start, end, stack_id, name, src_agent_abs_index, dst_agent_abs_index, stream_id, size);
INSERT INTO memory_copies VALUES
    ('g', 77, {T + 8000}, {T + 9000}, 3, 'MEMORY_COPY_DEVICE_TO_HOST', 4, 0, 3, 64);
"""
RPD = f"""
CREATE TABLE rocpd_string (id, string);
INSERT INTO rocpd_string VALUES (1, 'UserMarker'), (2, 'hipLaunchKernel'), (3, 'hipMemcpy'),
    (4, 'KernelExecution'), (5, 'CopyDeviceToHost'), (6, 'add(float*, int)'), (7, '');
CREATE TABLE rocpd_ustring (id, string);
INSERT INTO rocpd_ustring VALUES (1, 'step');
CREATE TABLE rocpd_api (id, pid, tid, start, end, apiName_id, args_id);
INSERT INTO rocpd_api VALUES (1, 77, 78, {T}, {T + 10_000}, 1, 1), (2, 77, 78, {T + 1000}, {T + 2000}, 2, 1),
    (3, 77, 78, {T + 3000}, {T + 9500}, 3, 1);
CREATE TABLE rocpd_op (id, gpuId, queueId, start, end, description_id, opType_id);
INSERT INTO rocpd_op VALUES (1, 4, 3, {T + 5000}, {T + 7003}, 6, 4), (2, 4, 3, {T + 8000}, {T + 9000}, 7, 5);
CREATE TABLE rocpd_api_ops (api_id, op_id);
INSERT INTO rocpd_api_ops VALUES (2, 1), (3, 2);
CREATE TABLE rocpd_kernelapi (
    api_ptr_id, gridX, gridY, gridZ, workgroupX, workgroupY, workgroupZ, groupSegmentSize);
INSERT INTO rocpd_kernelapi VALUES (2, 16, 1, 1, 64, 1, 1, '');
CREATE TABLE rocpd_copyapi (api_ptr_id, size);
INSERT INTO rocpd_copyapi VALUES (3, 64);
"""


def write_csv(folder):
    for name, text in CSV_FILES.items():
        (folder / name).write_text(text)


def write_json(folder):
    def record(link, start_ns, end_ns, kind=0, operation=0, **more):
        times = {"start_timestamp": T + start_ns, "end_timestamp": T + end_ns}
        return (
            {"correlation_id": {"internal": link}, "thread_id": 78, "kind": kind, "operation": operation}
            | times
            | more
        )

    gpu, stream = {"handle": 40}, {"handle": 3}
    sizes = {"workgroup_size": {"x": 64, "y": 1, "z": 1}, "grid_size": {"x": 1024, "y": 1, "z": 1}}
    launch = {"agent_id": gpu, "queue_id": {"handle": 1}, "kernel_id": 5} | sizes
    domains = {
        "HIP_RUNTIME_API": ["hipLaunchKernel", "hipMemcpy"],
        "MARKER_CORE_API": ["roctxRangePushA"],
        "MEMORY_COPY": ["MEMORY_COPY_DEVICE_TO_HOST"],
    }
    run = {
        "metadata": {"pid": 77, "command": ["/bin/app", "--token", "secret"], "node": {"hostname": "node"}},
        "agents": [{"id": gpu, "name": "gfx942", "product_name": "MI300X"}],
        "kernel_symbols": [{"kernel_id": 5, "kernel_name": "_Z3addPfi.kd"}],
        "strings": {
            "buffer_records": [{"kind": kind, "operations": names} for kind, names in domains.items()],
            "marker_api": [{"key": 1, "value": "step"}],
        },
        "buffer_records": {
            "kernel_dispatch": [record(2, 5000, 7003, dispatch_info=launch, stream_id=stream)],
            "hip_api": [record(2, 1000, 2000), record(3, 3000, 9500, operation=1)],
            "marker_api": [record(1, 0, 10_000, kind=1)],
            "memory_copy": [record(3, 8000, 9000, kind=2, src_agent_id=gpu, stream_id=stream, bytes=64)],
        },
    }
    (folder / "77_results.json").write_text(json.dumps({"rocprofiler-sdk-tool": [run]}))


def write_database(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    return path


def write_rocpd(folder):
    write_database(folder / "77 #?results.db", ROCPD)


def write_rpd(folder):
    path = write_database(folder / "trace.rpd", RPD)
    path.write_bytes(gzip.compress(path.read_bytes()))


def write_all_of_rocprof(folder):
    for write in (write_csv, write_json, write_rocpd):
        write(folder)


@pytest.mark.parametrize("write", [write_csv, write_json, write_rocpd, write_rpd, write_all_of_rocprof])
def test_a_run_is_one_process_with_its_launches_linked(tmp_path, write):
    (folder := tmp_path / "node").mkdir()
    write(folder)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    trace = load([tmp_path])
    assert kinds(trace) == {"kernel": 1, "copy": 1, "range": 1}
    assert (len(trace.processes), len(trace.devices), len(trace.streams)) == (1, 1, 1)
    times = {"call_start_ns": 1000, "gpu_start_ns": 5000, "gpu_duration_ns": 2003}
    assert rows(
        trace,
        full_name="add(float*, int)",
        api="hipLaunchKernel",
        grid_x=16,
        pid=77,
        tid=78,
        stream=3,
        **times,
    )
    assert rows(trace, direction="device_to_host", api="hipMemcpy", gpu_duration_ns=1000)
    assert rows(trace, name="step", call_duration_ns=10_000)
    assert "secret" not in str(trace.processes)
    assert notes(trace).count("left out") == (2 if write is write_all_of_rocprof else 0)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_shell_pattern_reads_like_the_folder(tmp_path):
    write_csv(tmp_path)
    assert content(load(sorted(tmp_path.iterdir()))) == content(load([tmp_path]))


def test_processes_of_one_machine_share_its_clock(tmp_path):
    (tmp_path / "77_kernel_trace.csv").write_text(KERNELS)
    (tmp_path / "88_kernel_trace.csv").write_text(KERNELS.replace("5001,", "5101,"))
    assert {row["pid"]: row["gpu_start_ns"] for row in rows(load([tmp_path]))} == {77: 0, 88: 100}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (path := tmp_path / "sheet.csv").write_bytes(text.encode())
        return load([path])

    return read


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + KERNELS.replace("\n", "\r\n"),
        KERNELS.replace(",", ";").replace("; ", ", ").replace('"', ""),
        KERNELS.replace(",", "\t").replace("\t ", ", "),
        "Run 3\n\n" + KERNELS + ",,,\n\n" + "," * 15 + "\n",
        KERNELS.replace(str(T + 5000), f'"{T + 5000:,}"').replace("1024", '"1,024"'),
        KERNELS.replace(",64,", ",64.0,").replace(str(T + 5000), f"{T + 5000}.00"),
    ],
    ids=["windows", "semicolons", "tabs", "title-and-blanks", "grouped", "decimals"],
)
def test_a_csv_from_a_spreadsheet_reads_the_same(read, text):
    assert content(read(text)) == content(read(KERNELS))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            str(T + 5000),
            "1.55E+15",
            r"line 2: Start_Timestamp is '1.55E\+15', which a spreadsheet has rounded",
        ),
        (str(T + 7003), "", "line 2: End_Timestamp is ''"),
        (",64,", ",64.000,", "line 2: Workgroup_Size_X is '64.000'"),
        (",512,8,", ",", "Expected 16 columns"),
        ("Kernel_Name", "Other", "columns are not"),
    ],
)
def test_a_csv_that_lost_something_is_refused(read, old, new, cause):
    with pytest.raises(HiptraceError, match=f"sheet.csv.*{cause}"):
        read(KERNELS.replace(old, new))


def test_times_cut_to_fifteen_digits_are_pointed_out(read):
    header, row = KERNELS.splitlines(keepends=True)
    assert not notes(read(header + row * 5))
    assert "15 digits" in notes(read(header + row.replace("5001,", "5000,").replace("7004,", "7000,") * 5))


def test_other_and_damaged_databases(tmp_path):
    with pytest.raises(HiptraceError, match=r"other\.db.*neither"):
        load([write_database(tmp_path / "other.db", "CREATE TABLE t (x);")])
    path = write_database(tmp_path / "cut.db", ROCPD)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(HiptraceError, match=r"cut\.db.*malformed"):
        load([path])


def test_a_few_bad_rows_of_a_csv_are_counted(read):
    header, row = KERNELS.splitlines(keepends=True)
    trace = read(header + row * 3 + row.replace(str(T + 5000), "N/A") + row[:40])
    assert [each["status"] for each in rows(trace)] == ["timed"] * 3 + ["untimed"]
    assert "1 GPU record" in notes(trace) and "1 row that" in notes(trace)


def test_malformed_json_is_mended(tmp_path):
    write_json(tmp_path)
    sound, path = load([tmp_path]), tmp_path / "77_results.json"
    path.write_text(path.read_text().replace('"gfx942"', '"gfx942", "clock": inf, "uuid": "\x01"'))
    assert content(trace := load([tmp_path])) == content(sound)
    assert "mended" in notes(trace)


def test_the_runtimes_own_kernels_are_copies_and_fills(read):
    header, row = KERNELS.splitlines(keepends=True)
    names = ("copyBuffer.kd", "fillBufferAligned", "initHeap")
    trace = read(header + "".join(row.replace("add(float*, int)", f"__amd_rocclr_{name}") for name in names))
    assert kinds(trace) == {"copy": 1, "fill": 1, "kernel": 1}


@pytest.mark.parametrize(
    ("op_type", "description", "name"),
    [
        ("MEMORY_COPY_DEVICE_TO_HOST", "MEMORY_COPY_DEVICE_TO_HOST", "Memcpy DtoH"),
        ("Memcpy", "SDMA", "Memcpy"),
        ("Memcpy", "Fill", "Memset"),
        ("Memset", "", "Memset"),
    ],
)
def test_rpds_types_of_operation(tmp_path, op_type, description, name):
    script = RPD.replace("CopyDeviceToHost", op_type).replace("(7, '')", f"(7, '{description}')")
    assert rows(load([write_database(tmp_path / "t.rpd", script)]), name=name, bytes=64, status="timed")


def test_rpd_has_the_sizes_and_addresses_of_allocations(tmp_path):
    more = f"""
    INSERT INTO rocpd_string VALUES (8, 'hipMalloc'), (9, 'hipFree');
    INSERT INTO rocpd_ustring VALUES (2, 'ptr=0x70 | size=0x100'), (3, 'ptr=0x90 | size=0x10'),
        (4, 'ptr=0x70');
    INSERT INTO rocpd_api VALUES (4, 77, 78, {T + 1}, {T + 2}, 8, 2), (5, 77, 78, {T + 3}, {T + 4}, 8, 3),
        (6, 77, 78, {T + 5}, {T + 6}, 9, 4);"""
    [track] = memory_tracks(load([write_database(tmp_path / "t.rpd", RPD + more)])).values()
    assert track.bytes_in_use.tolist() == [256, 272, 16]


def rocpd_with(folder, *calls):
    script = (
        ROCPD + "ALTER TABLE regions_and_samples ADD id; CREATE TABLE region_args (guid, id, name, value);"
    )
    for n, (category, name, arguments) in enumerate(calls, 10):
        script += f"""INSERT INTO regions_and_samples VALUES
            ('g', 77, 78, {T + n * 10}, {T + n * 10 + 5}, {n}, '{category}', '{name}', '{{}}', {n});"""
        script += "".join(
            f"INSERT INTO region_args VALUES ('g', {n}, '{k}', '{v}');" for k, v in arguments.items()
        )
    return load([write_database(folder / "results.db", script)])


@pytest.mark.parametrize(
    ("made_at", "in_use", "is_guessed"),
    [(("0xa0", "0xb0"), [100, 120, 20, 0], False), (("0x7ffc", "0x7ffd"), [100, 120, 100, 0], True)],
    ids=["addresses", "places-of-addresses"],
)
def test_rocpd_has_the_sizes_of_allocations(tmp_path, made_at, in_use, is_guessed):
    made = [
        ("HIP_RUNTIME_API_EXT", "hipMalloc", {"ptr": at, "size": n})
        for at, n in zip(made_at, (100, 20), strict=True)
    ]
    freed = [("HIP_RUNTIME_API_EXT", "hipFree", {"ptr": at}) for at in ("(nil)", "0xa0", "0xb0")]
    trace = rocpd_with(tmp_path, *made, *freed)
    [track] = memory_tracks(trace).values()
    assert (track.bytes_in_use.tolist(), "estimate" in notes(trace)) == (in_use, is_guessed)


def test_rocpd_has_the_arguments_of_collectives(tmp_path):
    arguments = {"count": 8, "datatype": "ncclFloat16", "root": 3, "comm": "0x50"}
    trace = rocpd_with(tmp_path, ("RCCL_API", "ncclBroadcast", arguments), ("RCCL_API", "ncclGroupEnd", {}))
    assert rows(trace, kind="collective", name="Broadcast", bytes=16, peer=3, communicator_label="0x50")
    assert rows(trace, kind="range", name="ncclGroupEnd")


def test_a_collective_has_its_kernel_where_hip_was_not_traced(tmp_path):
    (tmp_path / "77_kernel_trace.csv").write_text(KERNELS)
    (tmp_path / "77_rccl_api_trace.csv").write_text(
        f"{API_HEADER}\nRCCL_API,ncclAllReduce,77,78,2,{T},{T + 9}\n"
    )
    collective, kernel = rows(load([tmp_path]))
    assert (collective["name"], collective["parent"], kernel["kind"]) == (
        "AllReduce",
        kernel["event"],
        "kernel",
    )


def test_rocpds_later_schema_reads_the_same(tmp_path):
    later = ROCPD.replace("agent_abs_index", "agent_absolute_index").replace("lds_size", "lds_block_size")
    old, new = (load([write_database(tmp_path / f"{n}.db", each)]) for n, each in enumerate((ROCPD, later)))
    assert content(new) == content(old)
    assert rows(new, kind="kernel", device_name="MI300X")


def test_the_csv_of_rocpd_convert_has_a_process_for_each_guid(tmp_path):
    header, row = KERNELS.splitlines()
    calls = [
        f"{guid},HIP_RUNTIME_API_EXT,hipLaunchKernel,{pid},1,2,{T + pid},{T + 900}"
        for guid, pid in (("a", 5), ("b", 6))
    ]
    files = {
        "kernel_trace": [f"Guid,{header}", f"a,{row}", f"b,{row}"],
        "regions_trace": [f"Guid,{API_HEADER}", *calls, f"a,HSA_CORE_API,hsa_init,5,1,3,{T + 7},{T + 8}"],
        "agent_info": [
            "Guid,Logical_Node_Id,Agent_Type,Name,Product_Name",
            "a,0,CPU,,",
            "a,4,GPU,gfx942,MI300X",
        ],
    }
    for name, lines in files.items():
        (tmp_path / f"out_{name}.csv").write_text("\n".join(lines) + "\n")
    found = [(each["pid"], each["call_start_ns"], each["device_name"]) for each in rows(load([tmp_path]))]
    assert found == [(5, 0, "MI300X"), (6, 1, None)]


def test_the_lds_of_rocprofv3s_csv_is_the_kernels_own(read):
    assert rows(read(KERNELS), lds_bytes=512, shared_bytes=0)
