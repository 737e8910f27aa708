"""What sort of work a kernel does, told by its name."""

from __future__ import annotations

import functools
import re

COMMUNICATION = "communication"
ATTENTION = "attention"
GEMM = "GEMM"
SOFTMAX = "softmax"
OPTIMISER = "optimiser"
OTHER = "other"

# The first that matches wins, so a fused or library kernel stands above the words that its name also holds.
_PATTERNS = {
    COMMUNICATION: r"^[nr]ccl|^msccl|\b[nr]ccl(Dev|Sym)?k|nvshmem|rocshmem|deep_ep|cross_device_reduce"
    r"|all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|all2all",
    ATTENTION: r"attention|attn|fmha|flash|sdpa|\bmha|_mha|_mla|^mla|bwd_kernel_dk_dv|bwd_kernel_dq"
    r"|^bwd_preprocess",
    "normalisation": r"batch_?norm|layer_?norm|rms_?norm|group_?norm|instance_?norm|\bbn_(fw|bw)|_norm_f32"
    r"|GammaBeta|GradGamma|cuComputeGradInput|RowwiseMoments",
    "convolution": r"conv(?!ert)|winograd|igemm|implicit_?gemm|fprop|dgrad|wgrad|im2d?2?col|col2im|^miopenSp3"
    r"|^gcnAsm|^sp3Asm",
    GEMM: r"gemm|gemv|^(Custom_)?Cijk_|^nvjet|matmul|mul_mat|cublas|splitk|^wvSpl|marlin|^triton_tem"
    r"|fused_moe|\bfmoe|\bdot_kernel",
    SOFTMAX: r"soft_?max",
    "pooling": r"pool|upsample",
    OPTIMISER: r"multi_tensor_apply|adam|\bsgd|fused_sgd",
    "random numbers": r"philox|dropout|distribution_|curand|rocrand",
    "sort and scan": r"sort|scan|top_?k|radix|cumsum",
    "reduction": r"reduc|^triton_(red|per)_|nll_loss|argmax",
    "data movement": r"copy|cpy|transpose|permute|gather|scatter|index|embedding|get_rows|nchw2?(To)?nhwc"
    r"|nhwc2?(To)?nchw|concat|memset|fillBuffer|_and_cache|SubTensorOp",
    "elementwise": r"element_?wise|pointwise|^triton_poi_|loop_\w*fusion|gelu|relu|silu|act_and_mul"
    r"|rotary|rope|quant|convert|\bcast|_cast|bcast|axpy|OpTensor",
}
CLASSES = (*_PATTERNS, OTHER)
_COMPILED = {name: re.compile(pattern, re.IGNORECASE) for name, pattern in _PATTERNS.items()}


@functools.lru_cache(maxsize=4096)
def class_of(full_name: str) -> str:
    """The kernel's own name decides. Only where that says nothing do its template arguments count."""
    signature = full_name.removeprefix("void ").replace("(anonymous namespace)::", "")
    own_name = re.split(r"[<(]", signature, maxsplit=1)[0]
    for text in (own_name, signature):
        for name, pattern in _COMPILED.items():
            if pattern.search(text):
                return name
    return OTHER
