import pytest

from hiptrace.symbols.classes import class_of

NAMES = {
    "communication": [
        "ncclDevKernel_Generic(ncclDevComm*)",
        "void vllm::cross_device_reduce_1stage<half, 8>()",
    ],
    "attention": [
        "void pytorch_flash::flash_fwd_kernel<T>()",
        "fmha_cutlassF_bf16_aligned_64x64",
        "attn_fwd",
    ],
    "GEMM": [
        "Cijk_Alik_Bljk_BBS_BH_Bias_HAS_SAV_UserArgs_MT32x32x64",
        "void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_relu_bf16_64x64>(Params)",
        "nvjet_tst_128x256_64x4",
        "void mul_mat_vec_q<(ggml_type)2, 1>()",
    ],
    "convolution": ["igemm_fwd_gtcx3_nhwc_bf16", "sm90_xmma_wgrad_implicit_gemm_indexed_bf16"],
    "normalisation": ["void at::native::batch_norm_backward_kernel<float>()", "void rms_norm_f32<1024>()"],
    "reduction": ["void at::native::reduce_kernel<512, 1, ReduceOp<float>>()"],
    "elementwise": [
        "void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<float>>()",
        "void convert_unary<half, float>()",
    ],
    "optimiser": ["void at::native::(anonymous namespace)::multi_tensor_apply_kernel<Adam>()"],
    "other": ["saxpz", "step_particles(float*)", ""],
}


@pytest.mark.parametrize(("name", "expected"), [(name, each) for each in NAMES for name in NAMES[each]])
def test_a_kernels_class(name, expected):
    assert class_of(name) == expected
