"""The tables of Nsight Systems' SQLite export, with the columns that are read."""

import struct

import pytest

from hiptrace.analysis.stats.memory import memory_tracks
from hiptrace.formats.discover.load import load
from tests.formats.made import kinds, notes, rows
from tests.formats.test_import_rocprof import write_database

A, B = ((1 << 48) + (pid << 24) for pid in (70, 80))


def payload(schema, layout, *values):
    data = struct.pack(layout, *values)
    return f"x'{(struct.pack('<4Q', 1, schema, len(data), 32) + data).hex()}'"


EXPORT = f"""
CREATE TABLE StringIds (id, value);
INSERT INTO StringIds VALUES (1, 'cudaLaunchKernel_v7000'), (2, 'ncclDevKernel_AllGather'),
    (3, 'scale(float*)'),
    (4, 'cudaMemcpy_v3020'), (5, 'cudaEventRecord_v3020'), (6, 'cudaStreamWaitEvent_v3020'),
    (7, 'cudaGraphLaunch_v10000'), (8, 'ncclAllGather'), (9, 'cudaMalloc_v3020'), (10, 'cudaFree_v3020'),
    (11, 'cuLaunchKernel');
CREATE TABLE TARGET_INFO_SESSION_START_TIME (utcEpochNs);
INSERT INTO TARGET_INFO_SESSION_START_TIME VALUES ({10**18});
CREATE TABLE TARGET_INFO_GPU (id, name, computeMajor, computeMinor, smCount);
INSERT INTO TARGET_INFO_GPU VALUES (0, 'NVIDIA A100', 8, 0, 108), (1, 'NVIDIA H100', 9, 0, 132);
CREATE TABLE TARGET_INFO_CUDA_DEVICE (gpuId, cudaId, pid);
INSERT INTO TARGET_INFO_CUDA_DEVICE VALUES (0, 0, 70), (1, 0, 80);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (112, 118, {A + 71}, 1, 11), (110, 120, {A + 71}, 1, 1),
    (130, 140, {B + 81}, 1, 1), (200, 300, {A + 71}, 2, 4), (310, 320, {A + 71}, 3, 5),
    (330, 340, {A + 71}, 4, 6), (350, 360, {A + 71}, 5, 5), (400, 410, {A + 71}, 6, 7),
    (500, 510, {A + 71}, 7, 9), (520, 530, {A + 71}, 8, 9), (540, 550, {A + 71}, 9, 10);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (
    start, end, deviceId, streamId, correlationId, globalPid, demangledName,
    gridX, blockX, registersPerThread);
INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES
    (150, 190, 0, 7, 1, {A}, 2, 4, 128, 32), (160, 170, 0, 7, 1, {B}, 3, 8, 64, 16);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (
    start, end, deviceId, streamId, correlationId, globalPid, bytes, copyKind, srcKind, dstKind);
INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES (210, 290, 0, 7, 2, {A}, 4096, 2, 2, 0);
CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start, end, deviceId, streamId, correlationId, globalPid);
INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (420, 490, 0, 7, 6, {A});
CREATE TABLE CUPTI_ACTIVITY_KIND_CUDA_EVENT (deviceId, streamId, correlationId, globalPid, eventId);
INSERT INTO CUPTI_ACTIVITY_KIND_CUDA_EVENT VALUES (0, 7, 5, {A}, 1), (0, 7, 3, {A}, 1);
CREATE TABLE CUPTI_ACTIVITY_KIND_SYNCHRONIZATION (
    deviceId, streamId, correlationId, globalPid, eventId, syncType);
INSERT INTO CUPTI_ACTIVITY_KIND_SYNCHRONIZATION VALUES (0, 9, 4, {A}, 1, 2);
CREATE TABLE CUDA_GPU_MEMORY_USAGE_EVENTS (globalPid, correlationId, address, bytes);
INSERT INTO CUDA_GPU_MEMORY_USAGE_EVENTS VALUES ({A}, 7, 4096, 100), ({A}, 8, 8192, 20), ({A}, 9, 4096, 100);
CREATE TABLE NVTX_PAYLOAD_SCHEMA_ENTRIES (domainId, schemaId, name, offset);
INSERT INTO NVTX_PAYLOAD_SCHEMA_ENTRIES VALUES (1, 5, 'NCCL communicator ID', NULL),
    (1, 5, 'No. of ranks', 8),
    (1, 5, 'Rank', 12), (1, 6, 'NCCL communicator ID', NULL), (1, 6, 'Message size [bytes]', 8);
CREATE TABLE NVTX_EVENTS (start, end, eventType, text, textId, globalTid, binaryData);
INSERT INTO NVTX_EVENTS VALUES (50, NULL, 75, 'NCCL', NULL, {A + 71}, NULL),
    (100, 101, 59, 'ncclCommInitRank', NULL, {A + 71}, {payload(5, "<Qii", 0xAB, 4, 2)}),
    (105, 125, 59, NULL, 8, {A + 71}, {payload(6, "<Qq", 0xAB, 1000)}),
    (600, NULL, 34, 'tick', NULL, {A + 71}, NULL), (610, NULL, 59, 'open', NULL, {A + 71}, NULL);
"""


@pytest.fixture
def trace(tmp_path):
    write_database(tmp_path / "report.sqlite", EXPORT)
    (tmp_path / "report.nsys-rep").write_bytes(b"\1")
    return load([tmp_path])


def test_each_process_has_its_own_launches_and_gpu(trace):
    assert (trace.origin_unix_ns, notes(trace)) == (10**18 + 100, "")
    assert rows(trace, pid=70, tid=71, call_start_ns=10, gpu_duration_ns=40, api="cudaLaunchKernel", vgprs=32)
    assert rows(trace, pid=80, name="scale", call_start_ns=30, grid_x=8, device_name="NVIDIA H100")
    assert rows(trace, direction="device_to_host", host_memory="pageable", bytes=4096, api="cudaMemcpy")
    assert rows(trace, kind="replay", call_start_ns=300, gpu_duration_ns=70)
    assert rows(trace, name="open", status="unfinished")
    assert kinds(trace).items() >= {"kernel": 2, "replay": 1, "range": 2, "mark": 1}.items()


def test_a_wait_leads_to_the_record_before_it(trace):
    found, [wait] = rows(trace), rows(trace, kind="stream_wait", stream=9)
    record = found[wait["parent"]]
    assert (record["call_start_ns"], found[record["parent"]]["kind"]) == (210, "copy")


def test_nccls_ranges_are_collectives(trace):
    [gather] = rows(trace, name="AllGather", bytes=4000, communicator="00000000000000ab", communicator_rank=2)
    assert rows(trace)[gather["parent"]]["name"] == "ncclDevKernel_AllGather"


def test_frees_end_their_own_allocations(trace):
    [track] = memory_tracks(trace).values()
    assert track.bytes_in_use.tolist() == [100, 120, 20]
