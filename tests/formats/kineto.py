"""Slices as Kineto writes them, for files made in tests."""

import json

from hiptrace.formats.discover.load import load


def host(cat, name, ts, dur, args=None, pid=9, tid=9):
    return {
        "ph": "X",
        "cat": cat,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": ts,
        "dur": dur,
        "args": args or {},
    }


def call(name, ts, link, dur=1):
    return host("cuda_runtime", name, ts, dur, {"correlation": link})


def gpu(name, ts, link, args=None, cat="kernel", stream=7, dur=50):
    args = {"device": 0, "stream": stream, "correlation": link} | (args or {})
    return host(cat, name, ts, dur, args, pid=0, tid=stream)


def launch(name, ts, link, args=None, stream=7):
    return [call("hipLaunchKernel", ts, link), gpu(name, ts + 100, link, args, stream=stream)]


def read(folder, events, name="t.json", **keys):
    (path := folder / name).write_text(json.dumps({"traceEvents": events} | keys))
    return load([path])
