import pytest

from hiptrace.symbols.owners import owner_of_binary, owner_of_function, python_file, user_frame
from hiptrace.trace.catalog import Owner, Site, SiteKind

USER, PACKAGE, FRAMEWORK = Owner
FILES = {"/home/u/work/net/__init__.py", "/src/torch/__init__.py", "/home/u/env/conda-meta/history"}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/home/u/work/train.py", ("train.py", USER)),
        ("/home/u/work/net/layers.py", ("net/layers.py", USER)),
        ("../work/train.py", ("train.py", USER)),
        ("<string>", ("<string>", USER)),
        ("/home/u/.venv/lib/python3.12/site-packages/vllm/engine.py", ("vllm/engine.py", PACKAGE)),
        ("/usr/lib/python3/dist-packages/torch/nn/linear.py", ("torch/nn/linear.py", FRAMEWORK)),
        ("/src/torch/_ops.py", ("torch/_ops.py", FRAMEWORK)),
        ("/home/u/env/lib/python3.14t/asyncio/events.py", ("asyncio/events.py", FRAMEWORK)),
        ("/home/u/.venv/bin/vllm", ("vllm", FRAMEWORK)),
        ("/tmp/torchinductor_u/ab/cabc.py", ("cabc.py", FRAMEWORK)),
        ("<frozen runpy>", ("<frozen runpy>", FRAMEWORK)),
        ("<eval_with_key>.3 from /home/u/work/train.py:9 in forward", ("<eval_with_key>", FRAMEWORK)),
    ],
)
def test_python_files(path, expected):
    assert python_file(path, FILES.__contains__) == expected


@pytest.mark.parametrize(
    ("path", "owner"),
    [
        ("/home/u/llama.cpp/build/bin/libggml-hip.so", USER),
        ("/home/u/libcustom.so", USER),
        ("/home/u/libtorchlight_game.so", USER),
        ("/opt/rocm-7.0/lib/librocblas.so.5", PACKAGE),
        ("/home/u/env/lib/libfaiss.so", PACKAGE),
        ("/v/lib/python3.12/site-packages/flash_attn_cuda.so", PACKAGE),
        ("/v/lib/python3.12/site-packages/torch/lib/libtorch_hip.so", FRAMEWORK),
        ("/v/lib/python3.12/lib-dynload/_ctypes.so", FRAMEWORK),
        ("/usr/lib/x86_64-linux-gnu/libstdc++.so.6.0.30", FRAMEWORK),
    ],
)
def test_binaries(path, owner):
    assert owner_of_binary(path, FILES.__contains__) == owner


@pytest.mark.parametrize(
    ("symbol", "path", "owner"),
    [
        ("cudaTrainStep", "/home/u/train.cu", USER),
        ("cudaLaunchKernel", "", FRAMEWORK),
        ("_Z19__device_stub__tickv", "/home/u/app.hip", FRAMEWORK),
        ("_ZN6thrust4sortIPfEEvT_S2_", "", PACKAGE),
        ("launch", "/opt/rocm/include/rocprim/device/scan.hpp", PACKAGE),
    ],
)
def test_functions_in_the_users_binary(symbol, path, owner):
    assert owner_of_function(symbol, path) == owner


def frame(function, owner, kind=SiteKind.NATIVE):
    return Site("app", 1, function, owner=owner.value, kind=kind.value)


@pytest.mark.parametrize(
    "frames",
    [
        [frame("main", USER), frame("this", USER), frame("sort", PACKAGE), frame("launch", FRAMEWORK)],
        [
            frame("this", USER),
            frame("ns::blur<float>", USER),
            frame("__device_stub__ZN2ns4blurIfEEvPf", FRAMEWORK),
        ],
        [
            frame("serve", PACKAGE, SiteKind.PYTHON),
            frame("this", PACKAGE, SiteKind.PYTHON),
            frame("gemm", PACKAGE),
        ],
        [frame("run", FRAMEWORK), *(Site.named(each, SiteKind.OPERATOR) for each in ("this", "aten::mm"))],
    ],
    ids=["own code", "nvcc's wrapper", "only packages", "autograd's thread"],
)
def test_the_line_that_stands_for_a_stack(frames):
    assert frames[user_frame(frames)].function == "this"
