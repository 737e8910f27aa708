import numpy as np
import pytest

from hiptrace.analysis.compare.changes import Verdict, compare
from hiptrace.symbols.names import kernel_name
from hiptrace.trace.model import Status
from tests.analysis.build import Builder, kernels_in_a_row, program


def trace_of(**durations):
    builder = Builder()
    for name, each in durations.items():
        kernels_in_a_row(each, builder, name)
    return builder.build()


def verdicts(before, after):
    return {kernel.name: kernel.verdict for kernel in compare(before, after).kernels}


def test_each_verdict():
    before = trace_of(slow=[10] * 9, fast=[10] * 9, same=[100] * 9, once=[10], gone=[10])
    after = trace_of(slow=[12] * 9, fast=[8] * 9, same=[101] * 9, once=[20], new=[10])
    expected = {
        "slow": "slower",
        "fast": "faster",
        "same": "same",
        "once": "unsure",
        "gone": "gone",
        "new": "new",
    }
    assert verdicts(before, after) == expected


def test_noise_is_seldom_called_change_and_change_seldom_noise():
    random = np.random.default_rng(0)

    def run(scale):
        return trace_of(**{f"k{index}": random.lognormal(3, 0.3, 40) * scale for index in range(100)})

    before = run(1)
    assert list(verdicts(before, run(1)).values()).count(Verdict.SAME) >= 92
    assert list(verdicts(before, run(1.4)).values()).count(Verdict.SLOWER) >= 92


def test_one_slow_stretch_of_a_run_is_noise():
    steady = [100] * 2000
    assert verdicts(trace_of(k=steady), trace_of(k=steady[:1900] + [160] * 100)) == {"k": "same"}


def test_a_mix_of_shapes_does_not_hide_a_change():
    def run(scale):
        builder = kernels_in_a_row([10 * scale] * 10, blocks=1)
        return kernels_in_a_row([1000 * scale] * 10, builder, start=200, blocks=100).build()

    assert verdicts(run(1), run(1.05)) == {"k": "slower"}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("_Z4axpyIfEvPT_i", "void axpy<float>(float*, int)"),
        ("_Z4axpyIDF16_EvPT_i", "_Z4axpyI6__halfEvPT_i"),
        ("_Z4axpyI15HIP_vector_typeIfLj4EEEvPT_i", "_Z4axpyI6float4EvPT_i"),
        ("_Z4axpyI14__hip_bfloat16EvPT_i", "void axpy<__nv_bfloat16>(__nv_bfloat16*, int)"),
        ("_Z4tileILi32ELb1EEvPf", "void tile<(int)32, (bool)1>(float *)"),
        ("_Z4vaddPfi.kd", "vadd"),
    ],
)
def test_one_kernel_is_matched_across_spellings(first, second):
    traces = []
    for text in (first, second):
        builder = kernels_in_a_row([10] * 5, name=kernel_name(text))
        traces.append(kernels_in_a_row([99] * 5, builder, kernel_name("_Z4axpyIdEvPT_i")).build())
    assert [kernel.verdict for kernel in compare(*traces).kernels] == ["same", "same"]


def test_overloads_stay_apart():
    def run(length):
        builder = kernels_in_a_row([10] * 5, name=kernel_name("_Z4vaddPf"))
        return kernels_in_a_row([length] * 5, builder, kernel_name("_Z4vaddPd")).build()

    assert verdicts(run(20), run(30)) == {"vadd(float*)": "same", "vadd(double*)": "slower"}


def test_regressions_are_large_kernels_or_the_total():
    before = trace_of(main=[1000] * 9, side=[100] * 9, speck=[1] * 9)
    assert compare(before, trace_of(main=[1000] * 9, side=[100] * 9, speck=[3] * 9)).regressions(5) == []
    slower = compare(before, trace_of(main=[1000] * 9, side=[110] * 9, speck=[1] * 9))
    assert (slower.regressions(5), slower.regressions(15)) == (["side is 10.0% slower"], [])
    _, grown = compare(before, trace_of(main=[1000] * 12, side=[100] * 9)).regressions(5)
    assert grown.startswith("Total kernel time grew")


def awaited(count, *, per_step, wait_each=False, pause=0):
    step = [word for place in range(per_step) for word in ([f"k{place % 2}", *["wait", 8] * wait_each])]
    return program([*step, "wait", pause] * count).build()


def test_the_gate_holds_a_step_that_grows_with_the_same_kernels():
    before = awaited(20, per_step=10)
    assert compare(before, awaited(20, per_step=10, pause=51)).regressions(5) == ["The step grew by 50.0%"]
    assert compare(before, awaited(20, per_step=10, pause=4)).regressions(5) == []


def test_the_gate_holds_elapsed_time_where_a_change_makes_other_steps():
    found = compare(awaited(20, per_step=10), awaited(20, per_step=10, wait_each=True))
    assert [text.partition(" grew")[0] for text in found.regressions(5)] == ["The elapsed time"]


def test_the_gate_leaves_warm_up_alone():
    step = ["a", "b", "wait"]
    assert (
        compare(*(program(["a", pause, "b", "wait", *step * 20]).build() for pause in (0, 9000))).regressions(
            5
        )
        == []
    )


def test_the_gate_holds_a_hang_that_both_have():
    builder = kernels_in_a_row([10] * 9)
    builder.kernel(100, 110, "stuck", status=Status.UNFINISHED)
    assert compare(builder.build(), builder.build()).regressions(5) == ["stuck never finished"]


def test_a_large_change_within_a_larger_noise_is_unsure():
    assert verdicts(trace_of(k=[10] * 9), trace_of(k=[10] * 8 + [136])) == {"k": Verdict.UNSURE}
