"""Signs of a run's health that need every rank: time, memory, balance and collapse."""

import resource
import sys
import time

import torch
from torch import Tensor

from dhsl_dist.evaluation.snapshot import Snapshot
from dhsl_dist.model.network import Network
from dhsl_dist.ops.dense import gram
from dhsl_dist.parallel.world import World

SAMPLED_USERS = 2000


def peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


class StepClock:
    """Times one step on this rank."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._started, self._in_collectives = time.perf_counter(), world.seconds_in_collectives

    def metrics(self, network: Network) -> dict[str, float]:
        world, target = self._world, network.target_network
        own = [
            time.perf_counter() - self._started,
            world.seconds_in_collectives - self._in_collectives,
            peak_bytes(world.device),
            network.step_pairs,
            len(network.data.train),
            float(target.drift) if target else 0,
        ]
        ranks = world.stack(torch.tensor(own, dtype=torch.float64, device=world.device)).cpu()
        seconds, in_collectives, memory, step_edges, edges, drift = ranks.T
        # The rank that comes last to each collective waits for nobody: its time is the transfer's.
        metrics = {
            "speed/edges_per_second": step_edges.sum() / seconds.max(),
            "time/compute": (seconds - in_collectives).mean(),
            "time/communication": in_collectives.min(),
            "time/waiting": in_collectives.mean() - in_collectives.min(),
            "fullest_rank/memory_gib": memory.max() / 2**30,
            "fullest_rank/edges": edges.max(),
        }
        if target:
            metrics |= {"target/drift": drift.max(), "target/distance": target.distance}
        return {name: float(value) for name, value in metrics.items()}


def effective_ranks(snapshot: Snapshot, width: int) -> tuple[float, float]:
    """Of the learned embeddings of some users, and of all items."""
    shard = snapshot.observed.data.shards.users
    users = snapshot.users(shard.spread(SAMPLED_USERS)).nodes
    sides = users.embeddings[:, :width], snapshot.item_embeddings[:, :width]
    return _effective_rank(shard.world, sides[0]), _effective_rank(shard.world, sides[1])


def _effective_rank(world: World, embeddings: Tensor) -> float:
    """The directions that the embeddings really use: 1 for a collapse, the width at best."""
    energy = torch.linalg.eigvalsh(world.sum(gram(embeddings, embeddings).double())).clamp(
        min=1e-30
    )
    return float(torch.special.entr(energy / energy.sum()).sum().exp())
