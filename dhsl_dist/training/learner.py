"""One optimizer step of DHSL-Cu, and the state that the next one depends on."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from dhsl_dist.data.sides import SIDE_NAMES, Sides
from dhsl_dist.errors import require
from dhsl_dist.model.build import new_encoder, new_network
from dhsl_dist.model.network import AnyEncoder, Network
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.ranking.head.held_out import TrainingShard
from dhsl_dist.training.best import Best
from dhsl_dist.training.checkpoint.state import Tensors
from dhsl_dist.training.config import JobConfig
from dhsl_dist.training.engine import MOMENTS, DenseEngine


class Learner:
    def __init__(self, config: JobConfig, data: TrainingShard) -> None:
        self.world, self._config, model = data.world, config, config.model
        self.network = network = self._network(data, new_encoder(model, data), None, "train")
        stage = config.deepspeed.zero_stage
        self._engine = DenseEngine(self.world, network.encoder, model.dense_lr, stage)
        # The engine would overwrite a rank's table rows with rank 0's, so they have their own Adam.
        self._adam = torch.optim.Adam(network.tables, config.model.table_lr, fused=True)
        for table in network.tables:
            moments = {moment: torch.zeros_like(table) for moment in MOMENTS}
            self._adam.state[table] = {"step": table.new_zeros(()), **moments}

    def _network(
        self, data: TrainingShard, encoder: AnyEncoder, tables: Sides[Tensor] | None, purpose: str
    ) -> Network:
        config = self._config
        key, dtype = Key(config.seed) / purpose, getattr(torch, config.train.precision.value)
        return new_network(config.model, data, data.training, encoder, tables, key, dtype)

    @torch.no_grad()
    def restart(self, data: TrainingShard, best: Best, step: int) -> None:
        """Go on from the best model's weights, on other data. Adam keeps its state."""
        encoder, tables = self.network.encoder, self.network.tables
        del self.network  # its graph makes room for the next
        self._engine.restore(self._engine.state() | best.encoder.state_dict(), step)
        tables.map(Tensor.copy_, best.tables)
        self.network = self._network(data, encoder, tables, "final")

    def step(self, step: int) -> dict[str, float]:
        """Returns the step's metrics, summed over the ranks."""
        network = self.network
        parts = network.objective(self._engine, step, self._config.train.steps)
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
        caches = {name: (shards.items, rows) for name, rows in network.caches.items()}
        tensors |= Tensors(caches).under("cache")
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
