import json

import pytest

from hiptrace.formats.discover.load import load
from hiptrace.formats.export.files import export
from hiptrace.trace.catalog import Collective, Communicator
from hiptrace.trace.model import Kind
from tests.formats.kineto import call, gpu, host, launch, read
from tests.formats.made import Maker, assert_slices_nest, chrome_events, content, rows

NCCL = "ncclDevKernel_Generic(ncclDevComm*)"
GROUP = {"Group size": 4, "Process Group Name": "3", "Process Group Ranks": "[1, 3, 5, 7]"}


def comms(name, elements_in, elements_out, **more):
    sizes = {"In msg nelems": elements_in, "Out msg nelems": elements_out, "dtype": "BFloat16"}
    return {"Collective name": name} | sizes | GROUP | more


def operator(ts, args):
    return host("cpu_op", "record_param_comms", ts, 10, args)


GATHER = comms("_allgather_base", 100, 400, Seq=8, Rank=2)
JOB = [
    operator(0, GATHER),
    host("user_annotation", "nccl:_all_gather_base", 1, 8),
    *launch("flatten", 2, 1),
    *launch(NCCL, 5, 2, GATHER),
    operator(20, comms("wait", 0, 0)),
    operator(40, comms("send", 6, 6, Seq=2, Rank=3, **{"Dst Rank": 7})),
    operator(60, comms("recv", 7, 7, Seq=2, Rank=1)),
    *launch(NCCL, 75, 3),
    operator(80, comms("broadcast", 9, 9, Seq=9, Rank=0)),
    *launch("scale", 95, 4),
    operator(100, comms("reduce_scatter_tensor_coalesced", 400, 100, Seq=10)),
    *launch(NCCL, 105, 5),
]


def collectives(trace, *columns):
    starts = {row["event"]: row["call_start_ns"] for row in rows(trace)}
    return [
        (row["name"], starts.get(row["parent"]), *(row[each] for each in columns))
        for row in rows(trace, kind="collective")
    ]


def test_each_collective_is_one_event_with_its_size_and_its_kernel(tmp_path):
    trace = read(tmp_path, JOB, distributedInfo={"rank": 5})
    assert collectives(trace, "bytes", "elements", "sequence", "peer") == [
        ("AllGather", 5000, 800, 100, 8, None),
        ("Send", 75_000, 12, 6, None, 3),
        ("Recv", 75_000, 14, 7, None, 1),
        ("Broadcast", None, 18, 9, 9, 0),
        ("ReduceScatter", 105_000, 800, 100, 10, None),
    ]
    assert trace.communicators == [Communicator(0, "3 [1, 3, 5, 7]", 4, 2, "3")]


def test_a_list_of_ranks_that_was_cut_short_still_places_the_rank(tmp_path):
    group = {"Group size": 64, "Process Group Ranks": "[0, 2, 4, ..., 126]"}
    trace = read(tmp_path, [operator(0, comms("allreduce", 1, 1) | group)], distributedInfo={"rank": 100})
    assert trace.communicators == [Communicator(0, "3 [0, 2, ..., 126]", 64, 50, "3")]


def test_an_old_file_has_only_annotations_and_so_no_size_for_a_gather(tmp_path):
    inputs = {"Input Dims": [[3, 5]], "Input type": ["c10::Half"]}
    events = [
        operator(0, {}),
        host("cpu_op", "nccl:all_reduce", 1, 8, inputs),
        *launch(NCCL, 2, 1),
        host("user_annotation", "nccl:_all_gather_base", 20, 8, inputs),
        *launch(NCCL, 22, 2),
    ]
    assert collectives(read(tmp_path, events), "bytes", "data_type", "communicator") == [
        ("AllReduce", 2000, 30, "float16", None),
        ("AllGather", 22_000, None, "float16", None),
    ]


def test_a_file_with_no_operators_has_its_kernels_arguments(tmp_path):
    assert collectives(read(tmp_path, launch(NCCL, 5, 2, GATHER)), "bytes") == [("AllGather", 0, 800)]


def test_an_export_puts_the_arguments_back_on_the_kernel(tmp_path):
    (path,) = export(read(tmp_path, JOB), tmp_path / "out.json")
    args = chrome_events(path, cat="kernel", name=NCCL)[0]["args"]
    assert {key: args[key] for key in GATHER if key != "Rank"} | {"Rank": 2} == GATHER
    whole = json.loads(path.read_text())
    assert len(rows(read(tmp_path, whole["traceEvents"]), name="AllGather", bytes=800, sequence=8)) == 1


def recorded():
    """A group of two that overlap around one launch, and one in a graph."""
    m = Maker(rank=1)
    m.trace.communicators.add(Communicator(0, "ab12", 2, 1))
    m.trace.collectives.add(Collective(0, "float32", 16, 0))
    kernel = m.add(Kind.KERNEL, NCCL, (300, 400), (5000, 6000))
    for name, span in (("Send", (100, 450)), ("Recv", (200, 500))):
        m.add(Kind.COLLECTIVE, name, span, parent=kernel, collective=0, bytes=64)
    replay = m.add(Kind.REPLAY, "hipGraphLaunch", (600, 700), (7000, 9000))
    m.add(Kind.KERNEL, "scale", gpu=(7000, 8000), parent=replay)
    inside = m.add(Kind.KERNEL, NCCL, gpu=(8000, 9000), parent=replay)
    m.add(Kind.COLLECTIVE, "Broadcast", (600, 700), parent=inside, collective=0, bytes=64)
    trace = m.done()
    trace.events.sequence[trace.column("kind") == Kind.COLLECTIVE] = [4, 5, 6]
    return trace


@pytest.mark.parametrize("name", ["out.json", "out.hiptrace", "{rank}.json", "{rank}.hiptrace"])
def test_exports_lose_nothing_of_collectives(tmp_path, name):
    (path,) = export(recorded(), tmp_path / name)
    assert content(load([path])) == content(recorded())
    if path.suffix == ".json":
        assert_slices_nest(path)


@pytest.mark.parametrize("name", ["out.json", "out.hiptrace"])
def test_a_window_over_a_kernel_brings_its_collectives(tmp_path, name):
    trace = load(export(recorded(), tmp_path / name, start_ns=5000, end_ns=6000))
    assert collectives(trace, "sequence") == [("Send", 300, 4), ("Recv", 300, 5)]


def test_waits_lead_to_the_work_that_they_wait_for(tmp_path):
    def sync(name, link, stream, record=-1, awaited=-1):
        args = {"wait_on_cuda_event_record_corr_id": record, "wait_on_stream": awaited}
        return gpu(name, 0, link, args, "cuda_sync", stream)

    events = [
        *launch("first", 0, 1),
        *launch("elsewhere", 2, 2, stream=8),
        call("cudaEventRecord", 4, 3),
        *launch("later", 6, 4),
        *(call("cudaStreamWaitEvent", 8, 5), sync("Stream Wait Event", 5, 8, record=3, awaited=7)),
        *(call("cudaEventSynchronize", 10, 6), sync("Event Sync", 6, -1, record=3, awaited=7)),
        *(call("cudaStreamSynchronize", 12, 7), sync("Stream Sync", 7, 8)),
        *(call("cudaDeviceSynchronize", 14, 8), sync("Context Sync", 8, 2**32 - 1)),
    ]
    found = rows(read(tmp_path, events))
    assert {
        row["name"]: (row["stream"], None if row["parent"] is None else found[row["parent"]]["name"])
        for row in found
        if row["kind"] != "kernel"
    } == {
        "cudaEventRecord": (7, "first"),
        "cudaStreamWaitEvent": (8, "cudaEventRecord"),
        "cudaEventSynchronize": (None, "cudaEventRecord"),
        "cudaStreamSynchronize": (8, None),
        "cudaDeviceSynchronize": (None, None),
    }
