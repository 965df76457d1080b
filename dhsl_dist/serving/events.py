"""Events that came after training, and what they make of their users."""

from typing import Any

import pyarrow as pa
import torch
import torch.nn.functional as F

from dhsl_dist.data.manifest import behavior_name
from dhsl_dist.data.pairs import Pairs
from dhsl_dist.errors import UserError, require
from dhsl_dist.ranking.head.features import profiles
from dhsl_dist.ranking.inputs import Nodes, Users, degrees
from dhsl_dist.serving.ids import IdIndex, as_text
from dhsl_dist.serving.stored import StoredModel


def read_events(events: Any, users: list[str], items: IdIndex, behaviors: list[str]) -> Pairs:
    """The events of `users`, by each one's place in that list."""
    try:
        table = pa.table(events)
    except (TypeError, ValueError) as error:
        raise UserError(f"events must be a table, DataFrame or dict of columns: {error}") from error
    needed = ["user", "item", "behavior"][: 2 if len(behaviors) == 1 else 3]
    require(set(needed) <= set(table.column_names), f"events need the columns {', '.join(needed)}")
    item = items.require(table["item"])
    bits = torch.ones_like(item)
    if "behavior" in needed:
        names = IdIndex(f"behaviour (the model has {', '.join(behaviors)})", pa.array(behaviors))
        bits <<= names.require(map(behavior_name, as_text(table["behavior"])))
    actors = as_text(table["user"])
    index = IdIndex("user", pa.array(list(dict.fromkeys(actors)), pa.string()))
    return Pairs.merge([Pairs(index.find(actors), item, bits)]).of_users(index.find(users))


def with_events(model: StoredModel, users: Users, new: Pairs) -> Users:
    """Fold in all of a user's events. What training learned beyond that fades as new ones come."""
    nodes, own, merged = users.nodes, users.history, Pairs.merge([users.history, new])
    log_degrees = degrees(merged, merged.user, len(users), len(model.behaviors)).log1p_()
    before, after = (profiles(p, len(users), model.items) @ model.fold_in for p in (own, merged))
    old_share = nodes.log_degrees[:, :1].expm1() / log_degrees[:, :1].expm1().clamp(min=1)
    embeddings = nodes.embeddings * old_share + (after - before * old_share)
    # A regression shrinks its answers, which would tip the head towards popularity.
    typical = model.users.embeddings[:4096].norm(dim=1).mean()
    trained = nodes.embeddings.norm(dim=1, keepdim=True)
    embeddings = F.normalize(embeddings, dim=1) * torch.lerp(typical, trained, old_share)
    folded = Nodes(embeddings, log_degrees)
    return Users(folded, merged, None if folded.has_edges.all() else ~folded.has_edges)
