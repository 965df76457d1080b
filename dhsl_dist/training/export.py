"""Write the exported model. Each rank writes its own rows."""

import json
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from dhsl_dist.evaluation.snapshot import Snapshot
from dhsl_dist.ranking.fold_in import fit_fold_in
from dhsl_dist.ranking.head.features import profiles
from dhsl_dist.ranking.head.linear import LinearHead
from dhsl_dist.serving.folder import sha256
from dhsl_dist.serving.stored import encode_items, encode_users, write_description
from dhsl_dist.storage.atomic import sync
from dhsl_dist.training.together import writing_together

PROJECTOR_ITEMS = 2000
FOLD_IN_USERS = 200_000


def export(snapshot: Snapshot, head: LinearHead, folder: Path) -> None:
    data, nodes, fold_in = snapshot.observed.data, snapshot.nodes, _fit_fold_in(snapshot)
    world, name = data.world, f"part-{data.world.rank:05d}.parquet"
    parts = {
        f"users/{name}": encode_users(data.read_ids("users"), nodes.users, snapshot.observed.pairs),
        f"items/{name}": encode_items(data.read_ids("items"), nodes.items, head),
    }
    sums = world.texts(json.dumps({path: sha256(content) for path, content in parts.items()}))
    with writing_together(world, folder) as draft:
        for path, content in parts.items():
            (draft / path).parent.mkdir(exist_ok=True)
            (draft / path).write_bytes(content)
            sync(draft / path)
        if world.is_main:
            files = {path: found for text in sums for path, found in json.loads(text).items()}
            write_description(draft, data.manifest, head, fold_in, files)


def _fit_fold_in(snapshot: Snapshot) -> Tensor:
    shard = snapshot.observed.data.shards.users
    stride = -(-shard.total // FOLD_IN_USERS)  # ids are in hash order, so this is a fair sample
    users = (shard.ids() % stride == 0).nonzero()[:, 0]
    history = snapshot.users(users).history
    items, rows = snapshot.catalogue.fetch(snapshot.nodes.items, history.item)
    profile = profiles(replace(history, item=rows), len(users), items)
    return fit_fold_in(shard.world, profile, snapshot.embeddings.users[users])


def item_sample(snapshot: Snapshot) -> tuple[Tensor, list[str]]:
    """The embeddings and ids of rank 0's most popular items, for TensorBoard's projector."""
    items = snapshot.nodes.items
    rows = torch.topk(items.log_degrees[:, 0], min(PROJECTOR_ITEMS, len(items.embeddings))).indices
    ids = snapshot.observed.data.read_ids("items").take(rows.cpu().numpy())
    return items.embeddings[rows].cpu(), ids.to_pylist()
