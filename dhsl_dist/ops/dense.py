"""Dense products without gradients, on the fastest kernel that torch has."""

import torch
import torch.nn.functional as F
from torch import Tensor

# For fp32 torch calls MKL, which is up to three times slower than oneDNN on AMD's AVX-512.
PREFER_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
ONEDNN_LEAST_PRODUCTS = 2**22


def refuse_gradients(*inputs: Tensor | None) -> None:
    """For an operation that autograd cannot see through, and that would drop the gradient."""
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs):
        raise RuntimeError("this operation has no gradient: detach its inputs, or use no_grad")


def fastest_dtype(like: Tensor) -> torch.dtype:
    """For products that may be rounded. Without its own instructions, bf16 is the slower."""
    has_bf16 = like.is_cpu and PREFER_ONEDNN and torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.bfloat16 if has_bf16 else torch.float32


def chunk_rows(like: Tensor, width: int) -> int:
    """Rows of this width to work on at once: cache-sized on a CPU, large on a GPU."""
    return max(1, (2**19 if like.is_cpu else 2**26) // max(1, width))


def matmul_no_grad(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left [n, d] @ right [m, d].T + bias [m]"""
    refuse_gradients(left, right, bias)
    large = left.numel() * len(right) > ONEDNN_LEAST_PRODUCTS
    suits = PREFER_ONEDNN and large and left.is_cpu and left.dtype == torch.float32
    # The name is private, so another torch may lack it.
    if suits and (linear := getattr(torch.ops.mkldnn, "_linear_pointwise", None)):
        return linear(left, right, bias, "none", [], "")
    return F.linear(left, right, bias)


def gram(left: Tensor, right: Tensor) -> Tensor:
    """left [n, a].T @ right [n, b] in at least fp32, for a tall n."""
    refuse_gradients(left, right)
    precision = torch.promote_types(left.dtype, torch.float32)
    total = left.new_zeros((left.shape[1], right.shape[1]), dtype=precision)
    if total.numel() <= 2**12 and left.dtype == precision:
        return left.T @ right  # oneDNN would not divide so small a result among threads
    step = chunk_rows(left, 2 * left.shape[1])
    for left_rows, right_rows in zip(left.split(step), right.split(step), strict=True):
        total += matmul_no_grad(left_rows.T, right_rows.T)
    return total
