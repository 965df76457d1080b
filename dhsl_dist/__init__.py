"""Sharded DHSL-Cu: a recommender for multi-behaviour logs."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dhsl_dist.serving.recommender import Recommender

__all__ = ["Recommender"]


def __getattr__(name: str) -> Any:
    # On demand, so that preparation and its Dask workers never import torch.
    if name != "Recommender":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from dhsl_dist.serving.recommender import Recommender

    return Recommender
