"""The dense weights in a DeepSpeed engine. No other module imports DeepSpeed."""

import logging
from typing import Any

import torch
from torch import Tensor, nn

from dhsl_dist.parallel.environment import environment_defaults
from dhsl_dist.parallel.world import World

# Naming the accelerator skips a probe that warns, and that could disagree with our device.
# DeepSpeed would set the second variable for good.
ACCELERATOR = "cuda" if torch.cuda.is_available() else "cpu"
with environment_defaults(DS_ACCELERATOR=ACCELERATOR, PYTORCH_NVML_BASED_CUDA_CHECK="1"):
    import deepspeed
    from deepspeed import utils as zero

# On a CPU it would compile this op at start, though training never calls it.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
logging.getLogger("DeepSpeed").setLevel(logging.ERROR)

MOMENTS = ("exp_avg", "exp_avg_sq")


class DenseEngine:
    """Adam over a module whose ranks each give a part of the loss: their gradients add up."""

    def __init__(self, world: World, module: nn.Module, rate: float, zero_stage: int) -> None:
        self._weights, self._partitioned = dict(module.named_parameters()), zero_stage > 0
        self._ranks = world.size
        self._norms: list[Tensor] = []
        for weight in self._weights.values():
            weight.register_hook(self._on_gradient)
        self._adam = torch.optim.Adam(module.parameters(), rate, fused=True)
        bucket = sum(weight.numel() for weight in self._weights.values()) + 1024
        settings = {
            "train_micro_batch_size_per_gpu": 1,
            # Its default of 1.0 would clip the dense weights and leave the tables alone.
            "gradient_clipping": 0.0,
            "zero_optimization": {"stage": zero_stage, "reduce_bucket_size": bucket},
            "steps_per_print": 2**62,
        }
        self._engine = deepspeed.initialize(model=module, optimizer=self._adam, config=settings)[0]
        if world.until_disconnected:  # DeepSpeed would hand a later job its dead copy of the group
            world.until_disconnected.callback(setattr, zero.groups, "_WORLD_GROUP", None)
        self._create_moments()

    def __call__(self, *inputs: Any) -> Any:
        return self._engine(*inputs)

    def backward(self, loss: Tensor) -> Tensor:
        """Returns the norm of this rank's part of the gradient, which ZeRO would hide."""
        self._norms = []
        self._engine.backward(loss)
        return torch.stack(self._norms).norm()

    def step(self) -> None:
        self._engine.step()

    def state(self) -> dict[str, Tensor]:
        """Whole weights and Adam moments, whatever the ZeRO stage. All ranks must call it."""
        state = {name: weight.detach().clone() for name, weight in self._weights.items()}
        for name, weight in self._weights.items():
            for moment in MOMENTS:
                if self._partitioned:
                    state[f"{name}/{moment}"] = zero.safe_get_full_optimizer_state(weight, moment)
                else:
                    state[f"{name}/{moment}"] = self._adam.state[weight][moment]
        return state

    def restore(self, state: dict[str, Tensor], step: int) -> None:
        for name, weight in self._weights.items():
            weight.data.copy_(state[name])
            zero.safe_set_full_fp32_param(weight, state[name])
            for moment in MOMENTS:
                if self._partitioned:
                    zero.safe_set_full_optimizer_state(weight, state[f"{name}/{moment}"], moment)
                else:
                    self._adam.state[weight][moment].copy_(state[f"{name}/{moment}"])
        self._count_from(step)

    def _on_gradient(self, gradient: Tensor) -> Tensor:
        self._norms.append(gradient.norm())
        return gradient * self._ranks  # DeepSpeed averages

    def _create_moments(self) -> None:
        """ZeRO makes Adam's state in its first step. With zero gradients that moves no weight."""
        self.backward(torch.stack([weight.sum() for weight in self._weights.values()]).sum() * 0)
        self.step()
        self._count_from(0)

    def _count_from(self, step: int) -> None:
        for state in self._adam.state.values():
            state["step"].fill_(step)
