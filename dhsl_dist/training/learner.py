"""One optimizer step of DHSL-Cu, and the state that the next one depends on."""

import math
from collections.abc import Callable

import torch

from dhsl_dist.data.dataset_shard import DatasetShard
from dhsl_dist.data.sides import SIDE_NAMES, Sides
from dhsl_dist.errors import require
from dhsl_dist.model.network import Network
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.training.checkpoint.state import Tensors
from dhsl_dist.training.config import JobConfig
from dhsl_dist.training.engine import MOMENTS, DenseEngine


class Learner:
    def __init__(self, config: JobConfig, data: DatasetShard) -> None:
        self.world, self._steps = data.world, config.train.steps
        dtype = getattr(torch, config.train.precision.value)
        self.network = network = Network(config.model, data, Key(config.seed) / "train", dtype)
        stage = config.deepspeed.zero_stage
        self._engine = DenseEngine(self.world, network.encoder, config.model.dense_lr, stage)
        # The engine would overwrite a rank's table rows with rank 0's, so they have their own Adam.
        self._adam = torch.optim.Adam(network.tables, config.model.table_lr, fused=True)
        for table in network.tables:
            moments = {moment: torch.zeros_like(table) for moment in MOMENTS}
            self._adam.state[table] = {"step": table.new_zeros(()), **moments}

    def step(self, step: int) -> dict[str, float]:
        """Returns the step's metrics, summed over the ranks."""
        network = self.network
        parts = network.objective(self._engine, step, self._steps)
        dense_norm = self._engine.backward(parts["loss"])
        gradients = [table.grad for table in network.tables if table.grad is not None]
        parts["gradient"] = dense_norm + torch.nn.utils.get_total_norm(gradients)
        totals = self.world.sum(torch.stack([part.detach().double() for part in parts.values()]))
        metrics = dict(zip(parts, totals.tolist(), strict=True))
        require(
            math.isfinite(metrics["loss"]) and math.isfinite(metrics.pop("gradient")),
            f"the loss or its gradient is not finite at step {step}, so that step was not taken: "
            "lower model.table_lr or model.dense_lr",
        )
        self._engine.step()
        self._adam.step()
        self._adam.zero_grad()
        network.update_target()
        return metrics

    def tensors(self) -> Tensors:
        """All ranks must call it."""
        return self._own_tensors() | Tensors(whole=self._engine.state()).under("online")

    def restore(self, fill: Callable[[Tensors], None], step: int) -> None:
        """`fill` overwrites the tensors that it is given."""
        dense = self._engine.state()
        fill(self._own_tensors() | Tensors(whole=dense).under("online"))
        self._engine.restore(dense, step)
        for state in self._adam.state.values():
            state["step"].fill_(step)

    def _own_tensors(self) -> Tensors:
        network, shards = self.network, self.network.data.shards
        tensors = Tensors.of_sides(shards, network.tables).under("online")
        for moment in MOMENTS:
            values = Sides(*(self._adam.state[table][moment] for table in network.tables))
            tensors |= Tensors.of_sides(shards, values).under(moment)
        if target := network.target_network:
            dense = Tensors(whole=target.encoder.state_dict())
            tensors |= (dense | Tensors.of_sides(shards, target.tables)).under("target")
            for side, bank in zip(SIDE_NAMES, network.banks, strict=True):
                rows = {
                    "embeddings": (bank.slots, bank.embeddings),
                    "nodes": (bank.slots, bank.nodes),
                }
                tensors |= Tensors(rows).under(f"bank/{side}")
        return tensors
