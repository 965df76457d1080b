"""What a job will need, from the manifest alone, and the refusal of one that cannot fit."""

import math
from collections.abc import Callable
from typing import NamedTuple

import psutil
import torch

from dhsl_dist.data.manifest import Manifest
from dhsl_dist.errors import UserError
from dhsl_dist.graph.hypergraph import fused_relations, relations_of
from dhsl_dist.graph.propagation import products
from dhsl_dist.parallel.world import World
from dhsl_dist.training.config import JobConfig

GIB = 2**30
IDLE_RANK = 0.5 * GIB  # the libraries, or a CUDA context
MARGIN = 1.25  # the estimate's own error: only a job beyond it clearly cannot fit
MOST_RANKS = 4096
PAIR_BYTES, ENTRY_BYTES, EVENT_BYTES, BATCH_PAIR_BYTES = 40, 30, 120, 150
WORKING_BYTES = 0.15 * GIB  # for chunks and evaluation, whatever the size of the log


class Estimate(NamedTuple):
    memory: float  # peak bytes on a rank, above an idle one's
    traffic: float  # bytes that a rank sends in a step


def estimate(config: JobConfig, manifest: Manifest, ranks: int) -> Estimate:
    of_network = _with_user_table if config.model.encoder.user_table else _without_user_table
    memory, traffic = of_network(config, manifest, ranks)
    attributes = manifest.users * manifest.user_attributes
    attributes += manifest.items * manifest.item_attributes
    events = (manifest.rows_read - manifest.rows_skipped) * (manifest.timeline is not None)
    data = (PAIR_BYTES * manifest.pairs + EVENT_BYTES * events + 4 * attributes) / ranks
    return Estimate(memory + data + WORKING_BYTES, traffic * (1 - 1 / ranks))


def _touched(manifest: Manifest, edges: float) -> float:
    """The items that some edges touch: at most, since popularity is uneven."""
    return -manifest.items * math.expm1(-edges / manifest.items)


def _without_user_table(config: JobConfig, manifest: Manifest, ranks: int) -> Estimate:
    width, history = config.model.encoder.width, config.model.history
    timed = manifest.timeline is not None
    relations, row = len(relations_of(len(manifest.behaviors))), 4 * width
    fraction = history.batch_fraction(manifest.users, timed)
    pairs, queries = fraction * manifest.pairs / ranks, fraction * manifest.users / ranks
    touched = _touched(manifest, pairs) * (ranks > 1)

    # Online, best and target tables, two Adam moments, the cache, the gradient, and seven states.
    items = (14 * manifest.items / ranks + 4 * touched) * row
    states = (5 * relations + 4 + 6 * len(history.decays) * timed) * queries * row
    # The export holds each user's vector until its file is written.
    export = manifest.users / ranks * (row + 4 * history.spectral_width * timed)
    graph = ENTRY_BYTES * manifest.pairs / ranks + BATCH_PAIR_BYTES * pairs
    # Forward and back: the features out, their sums home, the states and the embeddings out. With
    # a cache, the batch's own part of it is worked out too.
    rows = (8 + 2 * (fraction < 1)) * touched
    sent = width * getattr(torch, config.train.precision.value).itemsize
    return Estimate(items + max(states, export) + graph, rows * sent)


def _with_user_table(config: JobConfig, manifest: Manifest, ranks: int) -> Estimate:
    model, encoder = config.model, config.model.encoder
    relations = len(relations_of(len(manifest.behaviors)))
    nodes = (manifest.users + manifest.items) / ranks
    edges = [manifest.pairs, *manifest.behaviors.values()][:relations]
    touched = [_touched(manifest, n / ranks) for n in edges]
    row = encoder.width * getattr(torch, config.train.precision.value).itemsize
    fused = min(relations, fused_relations(math.ceil(nodes), encoder.width))

    # Online and best tables, two Adam moments, the output, two gradients, and the target.
    tables = (7 + bool(model.contrast.beta)) * nodes * encoder.width * 4
    states = ((3 + encoder.layers) * fused - 1) * nodes * row  # fitted to measured peaks
    messages = 3 * sum(touched[:fused]) * row * (ranks > 1)
    graph = ENTRY_BYTES * sum(edges) / ranks

    passes = 2 + bool(model.contrast.beta) + (fused < relations)
    rows = passes * encoder.layers * products(encoder.hops) * sum(touched) + 2 * touched[0]
    return Estimate(tables + states + messages + graph, rows * row)


def check_size(
    config: JobConfig, manifest: Manifest, world: World, log: Callable[[str], None]
) -> None:
    def needed(ranks: int) -> float:
        return estimate(config, manifest, ranks).memory + IDLE_RANK

    traffic = estimate(config, manifest, world.size).traffic
    sent = f", and {traffic / 1e6:,.0f} MB sent in each step" if traffic else ""
    log(f"Estimate for each rank: {needed(world.size) / GIB:.1f} GiB of memory{sent}.")
    room = _room_for_a_rank(world)
    if not config.run.check_memory or needed(world.size) <= MARGIN * room:
        return
    enough = next((n for n in range(world.size, MOST_RANKS) if needed(n) <= room), None)
    advice = f"use {enough} ranks with as much memory each" if enough else "give each rank more"
    raise UserError(
        f"a rank needs about {needed(world.size) / GIB:.1f} GiB of memory and has "
        f"{room / GIB:.1f}: {advice}, or lower model.encoder.width "
        "(run.check_memory=false tries anyway)"
    )


def _room_for_a_rank(world: World) -> float:
    if world.device.type == "cuda":
        return torch.cuda.get_device_properties(world.device).total_memory
    return psutil.virtual_memory().total / world.local_size
