"""The activations, both for autograd and for the fusion, which works out its own gradients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dhsl_dist.model.config import Activation


class Elementwise(NamedTuple):
    function: Callable[[Tensor], Tensor]
    apply: Callable[[Tensor, Tensor], object]  # from the first into the second
    backward: Callable[[Tensor, Tensor], Tensor]  # from the output's gradient and the output


def _tanh_into(x: Tensor, out: Tensor) -> object:
    """On a CPU, NumPy's is up to ten times faster than torch's."""
    if x.is_cpu and x.dtype != torch.bfloat16:
        return np.tanh(x.numpy(), out=out.numpy())
    return torch.tanh(x, out=out)


ACTIVATIONS = {
    Activation.tanh: Elementwise(torch.tanh, _tanh_into, torch.ops.aten.tanh_backward),
    Activation.relu: Elementwise(
        torch.relu,
        lambda x, out: torch.clamp(x, min=0, out=out),
        lambda gradient, y: gradient * (y > 0),
    ),
}
