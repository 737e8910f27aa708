import gzip
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hiptrace.symbols.inventory import take_inventory
from hiptrace.symbols.names import MAX_SHORT_CHARS, function_name, kernel_name
from hiptrace.trace.catalog import Name
from tests.symbols import binaries

OUTSIDE_TRACES = Path(__file__).parents[3] / "shared" / "traces"
SAMPLE_NAMES = {
    *("scale<float>", "scale<double>", "tiled", "scratchy", "private_kernel", "hidden", "physics::advance"),
    *("each<Clear>", "each<fill<float>::lambda#1(int)>"),
    *("each<main::lambda#1(int)>", "each<main::lambda#2(int)>", "each<main::lambda#1(long)>"),
}


def test_keeps_three_names():
    assert kernel_name("_Z4vaddPfi") == Name("_Z4vaddPfi", "vadd(float*, int)", "vadd")


@pytest.mark.parametrize(
    ("text", "own"),
    [
        ("_Z4vaddPfi.kd", "_Z4vaddPfi"),
        ("_ZL4vaddPfi.intern.b96e08b3df0d779d.kd", "_ZL4vaddPfi"),
        ("vadd(float*, int) [clone .intern] [clone .b96e] [clone .kd]", "vadd(float*, int)"),
        ("attention.kd", "attention"),
        ("_Z19__device_stub__vaddPfi", "_Z4vaddPfi"),
        ("_ZL19__device_stub__vaddPfi", "_ZL4vaddPfi"),
        ("_ZN2h222__device_stub__k2norm3IfEEvPT_", "_ZN2h27k2norm3IfEEvPT_"),
        ("_Z24__device_stub__Z4vaddPfiPfi", "_Z4vaddPfi"),
        ("__device_stub__plain", "plain"),
    ],
)
def test_derived_symbols_give_the_kernels_own_name(text, own):
    assert kernel_name(text) == kernel_name(own)
    assert kernel_name(text).mangled == own


@pytest.mark.parametrize(
    "text",
    ["f", "i", "_topk_forward", "triton_poi_fused_0", "fusion.12", "Memcpy DtoD (Device -> Device)", ""],
)
def test_plain_names_stay(text):
    assert kernel_name(text) == Name.plain(text)


@pytest.mark.parametrize(
    ("text", "short"),
    [
        ("_Z1kIDF16_EvPT_", "k<_Float16>"),
        ("_Z1kIDF16bEvPT_", "k<__bf16>"),
        ("_Z1kIu6__bf16EvPT_", "k<__bf16>"),
        ("_Z1kILin3ELb1ELm7EjEvv", "k<-3, true, 7, uint>"),
        ("void k<-3, true, 7ul, unsigned int>()", "k<-3, true, 7, uint>"),
        ("_Z1kIfJEEvv", "k<float>"),
        ("void k<(mode::Kind)2>(void (*)(int))", "k<2>"),
        ("std::enable_if<((8)>(0)), void>::type lib::norm<c10::Half, 8>(int)", "lib::norm<Half, 8>"),
        ("void rocprim::ROCPRIM_400001_NS::detail::scan<std::plus<int> >(int)", "scan<plus<int>>"),
        (
            "void kernel_launch_lambda<main::{lambda(dim3&, dim3&)#2}>(main::{lambda(dim3&, dim3&)#2})",
            "kernel_launch_lambda<main::lambda#2(dim3&, dim3&)>",
        ),
        ("void k<f()::{lambda()#3}::operator()() const::{lambda(int)#1}>()", "k<f()::lambda#3.1(int)>"),
        (
            "_Z4eachIZN31_INTERNAL_17f0a067_4_p_cu_plain4sfunEPfEUliE_EvT_",
            "each<sfun(float*)::lambda#1(int)>",
        ),
        (
            "_Z4eachI17__nv_dl_wrapper_tI11__nv_dl_tagIPFivEXadL_Z4mainEELj2EEJPfEEEvT_",
            "each<main::lambda#2>",
        ),
        ("_Z3actIfTnPFT_S0_EXadL_Z4siluIfES0_S0_EEEvPS0_", "act<float, &silu<float>(float)>"),
    ],
)
def test_short_name(text, short):
    assert kernel_name(text).short == short


def elementwise(operation, dispatch=7):
    body = f"at::native::{operation}(at::TensorIteratorBase&)::{{lambda()#3}}::operator()() const::"
    body += f"{{lambda()#{dispatch}}}::operator()() const::{{lambda(c10::Half)#1}}"
    wrapper = (
        f"at::native::gpu_kernel_impl<{body}>(at::TensorIteratorBase&, {body} const&)::{{lambda(int)#1}}"
    )
    return f"void at::native::elementwise_kernel<128, 2, {wrapper}>(int, {wrapper})"


def kokkos(body):
    driver = f"Kokkos::Impl::ParallelFor<{body}, Kokkos::RangePolicy<Kokkos::HIP>, Kokkos::HIP>"
    return f"void Kokkos::Impl::hip_parallel_launch_local_memory<{driver}, 1024u, 1u>({driver})"


def thrust(functor):
    transform = f"thrust::detail::unary_transform_functor<thrust::{functor}<float> >"
    loop = f"thrust::hip_rocprim::for_each_f<thrust::device_ptr<float>, {transform} >"
    return f"void thrust::hip_rocprim::__parallel_for::kernel<256u, 1u, {loop}, long>({loop}, long, long)"


@pytest.mark.parametrize(
    ("text", "label"),
    [
        (elementwise("sigmoid_kernel_cuda"), "elementwise_kernel<128, 2, sigmoid_kernel_cuda, Half>"),
        (kokkos("main::{lambda(int)#2}"), "hip_parallel_launch_local_memory<ParallelFor, main::lambda#2>"),
        (
            kokkos("Heat::step(double)::{lambda(int)#1}"),
            "hip_parallel_launch_local_memory<ParallelFor, Heat::step::lambda#1>",
        ),
        (thrust("negate"), "__parallel_for::kernel<256, 1, negate, float, long>"),
        ("Cijk_Ailk_Bljk_MT128x64x32" + "_LPA0" * 80, "Cijk_Ailk_Bljk_MT128x64x32" + "_LPA0" * 9),
        ("_ZN3lib6kernelIfQ9UnknownXXEEvv", "lib::kernel"),
    ],
)
def test_a_long_name_keeps_its_telling_words(text, label):
    assert re.fullmatch(re.escape(label) + "~[0-9a-f]{6}", kernel_name(text).short)


def test_siblings_stay_apart():
    texts = [elementwise("copy", dispatch) for dispatch in range(1, 30)]
    texts += ["Cijk" + "_LPA0" * 80 + f"_WG{size}" for size in range(30)]
    texts += [f"void k<{scope}::Op>()" for scope in "ab"]
    texts += [f"void k<f({kind})::{{lambda()#1}}>()" for kind in ("int", "float")]
    assert len({kernel_name(text).short for text in texts}) == len(texts)


def test_a_name_of_4_kb_with_hundreds_of_back_references():
    mangled = "_Z6kernelI" + "".join(f"10Argument{n:02}I3TagS0_S0_E" for n in range(100)) * 2 + "EvT_"
    arguments = [f"Argument{n:02}<Tag, Argument00, Argument00>" for n in range(100)]
    name = kernel_name(mangled)
    assert len(mangled) > 4096
    assert name.full == f"void kernel<{', '.join(arguments * 2)} >({arguments[0]})"
    assert name.short.startswith("kernel<Argument00")


def test_a_name_that_doubles_at_every_step_is_left_mangled():
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    mangled = "_Z4bombI1aIiiE" + "".join(f"S0_IS{digit}_S{digit}_E" for digit in digits[1:]) + "Evv"
    assert kernel_name(mangled.replace("S0_ISA_", "Evv.")).full.count("int") > 1000
    name = kernel_name(mangled)
    assert name.full == mangled
    assert name.short.startswith("bomb~")


@pytest.mark.parametrize(
    "piece", ["(", ")", "<", "(a", "a::", "<1, ", "{lambda(", ">(", "_", "S0_", ".intern."]
)
@pytest.mark.parametrize("opening", ["", "_Z", "void k<{lambda()#1}, __nv_dl_wrapper_t<"])
def test_huge_unbalanced_text(opening, piece):
    assert len(kernel_name(opening + piece * 50_000).short) <= MAX_SHORT_CHARS


PIECES = [
    *"()<>{}, .#~NIEZL1",
    "_Z",
    "S_",
    "S0_",
    "T_",
    "Tn",
    "::",
    "void ",
    "{lambda()#1}",
    "__device_stub__",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(st.characters(), max_size=3), min_size=1).map("".join))
def test_any_text_gets_a_short_name(text):
    assert bool(text) <= len(kernel_name(text).short) <= MAX_SHORT_CHARS


@pytest.mark.parametrize(
    ("symbol", "short"),
    [
        ("main.cold", "main"),
        ("_ZNK3app6Solver4stepEi.part.0", "app::Solver::step"),
        ("_ZZ4mainENKUlvE_clEv", "main::lambda#1()"),
        ("_ZN3app4loadIfEESt6vectorIT_SaIS2_EEv", "app::load<float>"),
        ("_ZN3app4StepclEi", "app::Step::operator()"),
    ],
)
def test_function_name(symbol, short):
    assert function_name(symbol) == short


def test_hipcc_sample_whichever_demangler_it_came_through():
    entries = take_inventory(binaries.usual_program()).bundles[0].entries
    symbols = {kernel.name for entry in entries for kernel in entry.kernels}
    assert {kernel_name(symbol).short for symbol in symbols} == SAMPLE_NAMES
    demangled = binaries.run("c++filt", *symbols).splitlines()
    assert {kernel_name(text).short for text in demangled} == SAMPLE_NAMES


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_nvcc_gives_the_same_names():
    ptx = binaries.build("nvcc", "--extended-lambda", "-ptx", "-x", "cu", binaries.PROGRAMS / "kernels.hip")
    assert {kernel_name(each).short for each in re.findall(r"\.entry (\w+)", ptx.read_text())} == SAMPLE_NAMES


@pytest.mark.skipif(not OUTSIDE_TRACES.exists(), reason="the traces from AMD GPUs are not at hand")
def test_real_template_kernels_stay_apart():
    with gzip.open(OUTSIDE_TRACES / "rocprofv3_mi350x_results.json.gz") as file:
        symbols = json.load(file)["rocprofiler-sdk-tool"][0]["kernel_symbols"]
    names = {kernel_name(symbol["kernel_name"]) for symbol in symbols}
    assert not [name for name in names if name.full.startswith("_Z")]
    distinct = [name for name in names if not name.short.startswith("_assert_async")]  # These are overloads.
    assert len({name.short for name in distinct}) == len(distinct) > 9000


def test_is_light_to_import():
    code = "import sys, hiptrace.symbols.names; print(*{'numpy', 'pyarrow', 'elftools'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
