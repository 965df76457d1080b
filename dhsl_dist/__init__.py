"""Sharded DHSL-Cu: a recommender for multi-behaviour logs."""

from typing import TYPE_CHECKING, Any

from dhsl_dist.errors import UserError

if TYPE_CHECKING:
    from dhsl_dist.serving.recommender import Recommender

__all__ = ["Recommender", "UserError"]


def __getattr__(name: str) -> Any:
    # On demand, so that preparation and its Dask workers never import torch.
    if name != "Recommender":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from dhsl_dist.serving.recommender import Recommender

    return Recommender
