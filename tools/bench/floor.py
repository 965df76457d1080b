"""The least time that a `model=paper` step's arithmetic and memory traffic could take here."""

from functools import partial
from pathlib import Path

import torch

from dhsl_dist.graph.propagation import products
from dhsl_dist.ops.dense import matmul_no_grad
from tools.bench.contestant import Ours, ranking_dataset
from tools.bench.timing import seconds

FLOAT = 4


def rates() -> tuple[float, float, float]:
    """fp32 flops, and bytes from memory and from the cache, in a second."""

    def best(work: partial) -> float:
        return min(seconds(work) for _ in range(10))

    square, large, small = torch.rand(2048, 2048), torch.rand(2**27), torch.rand(2**21)
    flops = 2 * len(square) ** 3 / best(partial(matmul_no_grad, square, square))
    return flops, *(x.nbytes / best(partial(torch.dot, x, x)) for x in (large, small))


def work(ours: Ours) -> tuple[float, float, float]:
    """A step's flops in dense products, bytes of node states, and bytes gathered along edges."""
    model, network = ours.config.model, ours.learner.network
    width, hops, loss = model.encoder.width, products(model.encoder.hops), model.recommendation
    nodes = sum(map(len, network.tables))
    relations = sum(block.relations for block in network.graphs.blocks)
    edges = sum(int((~block.entries.users.is_added_edge).sum()) for block in network.graphs.blocks)
    # The online pass forward and back, and the target's forward.
    passes = 2 * (1 - loss.batch_share * model.views.hide_batch) + 1
    gathered = (hops * passes * edges + 4 * loss.batch_share * len(ours.shard.train)) * width
    # A hop reads one side's states and writes the other's. Adam moves 7 tables, and the EMA 3.
    streamed = (3 * hops * relations + 10) * nodes * width
    dense = 2 * relations * nodes * width + 2 * model.contrast.anchors * model.contrast.bank
    return 3 * 2 * dense * width, FLOAT * streamed, FLOAT * gathered


def floor(data: Path, scratch: Path, turns: int) -> None:
    machine = rates()
    print("The floor, at {:.0f} GFLOP/s, {:.0f} GB/s from memory and {:.0f} from the cache".format(
        *(rate / 1e9 for rate in machine)))  # fmt: skip
    ours = Ours(ranking_dataset(data, "taobao", scratch), "model=paper")
    ours.start()
    step = sorted(seconds(ours.step) for _ in range(2 * turns + 1))[turns]
    flops, streamed, gathered = amounts = work(ours)
    least = sum(amount / rate for amount, rate in zip(amounts, machine, strict=True))
    print(
        f"  paper on taobao: {flops / 1e9:.1f} GFLOP, {streamed / 1e9:.2f} GB streamed, "
        f"{gathered / 1e9:.2f} GB gathered; floor {least:.3f} s, step {step:.3f} s "
        f"({step / least:.1f}x)"
    )
