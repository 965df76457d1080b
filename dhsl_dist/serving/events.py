"""Events that came after training, and what they make of their users."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F

from dhsl_dist.data.normalize import UNKNOWN, IdRows, plain_id
from dhsl_dist.data.pairs import Pairs
from dhsl_dist.errors import UserError, require
from dhsl_dist.ranking.head.features import profiles
from dhsl_dist.ranking.inputs import Nodes, Users, degrees
from dhsl_dist.serving.ids import as_text, as_values
from dhsl_dist.serving.stored import StoredModel


def read_events(events: Any, users: list[str], model: StoredModel) -> Pairs:
    """The events of `users`, by each one's place in that list."""
    columns = _columns(events, model)
    item, bits = columns["item"], _behavior_bits(columns, model)
    kept = np.flatnonzero(bits).tolist()  # as in training, `data.keep` leaves out the others
    actors = as_text([columns["user"][row] for row in kept])

    def identities(names: list[str]) -> list[int | str]:
        rows = model.user_ids.rows(names).tolist()
        return [plain_id(n) if row == UNKNOWN else row for n, row in zip(names, rows, strict=True)]

    numbers: dict[int | str, int] = {}
    user = [numbers.setdefault(actor, len(numbers)) for actor in identities(actors)]
    asked = [numbers.get(name, UNKNOWN) for name in identities(users)]
    rows = model.item_ids.require([item[row] for row in kept])
    found = Pairs(torch.tensor(user, dtype=torch.int32), rows, torch.from_numpy(bits[kept]))
    return Pairs.merge([found]).of_users(torch.tensor(asked, dtype=torch.int32))


def _columns(events: Any, model: StoredModel) -> dict[str, list[Any]]:
    # Arrow would refuse a column with an id past 64 bits, or with both text and numbers.
    if not isinstance(events, Mapping) and not hasattr(events, "columns"):
        try:
            events = pa.table(events)
        except (TypeError, ValueError) as error:
            raise UserError(f"events must be a table, DataFrame or dict: {error}") from error
    present = set(getattr(events, "column_names", getattr(events, "columns", events)))
    needed = ["user", "item"]
    if len(model.behaviors) > 1 or (model.behavior_rules.keep and "behavior" in present):
        needed.append("behavior")
    require(set(needed) <= present, f"events need the columns {', '.join(needed)}")
    columns = {name: as_values(events[name]) for name in needed}
    require(len(set(map(len, columns.values()))) == 1, "the columns of events differ in length")
    return columns


def _behavior_bits(columns: dict[str, list[Any]], model: StoredModel) -> np.ndarray:
    if "behavior" not in columns:
        return np.ones(len(columns["item"]), np.int32)
    known, bits = IdRows(model.behaviors), {}
    for raw in dict.fromkeys(columns["behavior"]):
        name = model.behavior_rules.apply(raw)
        if name is not None and known.row(name) == UNKNOWN:
            raise UserError(
                f"unknown behaviour (the model has {', '.join(model.behaviors)}): {name!r}"
            )
        bits[raw] = 0 if name is None else 1 << known.row(name)
    return np.array([bits[raw] for raw in columns["behavior"]], np.int32)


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
