"""A cheap, rounded pass over all items that keeps every one that could be among a user's best."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.ops.kernels import fastest_dtype, kth_smallest, matmul_no_grad
from dhsl_dist.ops.recycling import recycled

# The k-th best of the groups' maxima bounds the k-th best score, and maxima are cheap.
GROUP, GROUPS_FOR_EACH_PLACE = 32, 8
BARRED = -1.0


@dataclass(frozen=True)
class RoundedItems:
    """Scores `queries . embeddings + bias`, moved and scaled to between 0 and 2 for each query."""

    vectors: Tensor  # [items, d + 2]: embedding, centred bias and 1; padded to whole groups
    longest: float  # embedding
    widest: float  # centred bias

    @classmethod
    def of(cls, embeddings: Tensor, bias: Tensor, usable: Tensor) -> "RoundedItems":
        centred = bias - sum(bias.aminmax()) / 2
        vectors = embeddings.new_zeros(
            (len(bias) + -len(bias) % GROUP, embeddings.shape[1] + 2), dtype=fastest_dtype(bias)
        )
        vectors[: len(bias), :-2], vectors[: len(bias), -2] = embeddings, centred
        vectors[:, -1] = torch.where(F.pad(usable, (0, -len(bias) % GROUP)), 1, 2 * BARRED)
        return cls(vectors, float(embeddings.norm(dim=1).max()), float(centred.abs().max()))

    def shortlist(self, queries: Tensor, barred: Pairs, k: int) -> tuple[Tensor, Tensor]:
        """The query and item of each candidate. No rounding can keep one of the best k out."""
        reach = queries.norm(dim=1, keepdim=True).mul_(self.longest).add_(self.widest + 1e-20)
        scaled = F.pad(F.pad(queries, (0, 1), value=1).div_(reach.mul_(1.02)), (0, 1), value=1)
        scores = _rough_dots(scaled.to(self.vectors.dtype), self.vectors)
        scores[barred.user, barred.item] = BARRED
        size = GROUP
        while size > 1 and scores.shape[1] < size * GROUPS_FOR_EACH_PLACE * k:
            size //= 2
        grouped = scores.view(len(scores), size, -1)
        # Positive floats order as their bits do, and integers have the faster maximum.
        bits = grouped.view(torch.int16 if scores.itemsize == 2 else torch.int32)
        maxima, groups = bits.amax(1).view(scores.dtype).float(), grouped.shape[2]
        # Of the two factors and the result, and of the sum in fp32.
        error = 1.5 * torch.finfo(scores.dtype).eps + scaled.shape[1] * 2**-22
        least = kth_smallest(maxima, max(1, groups + 1 - k)).sub_(2 * error).clamp_(min=0)[:, None]
        query, group = (maxima >= least).nonzero(as_tuple=True)
        row, member = (grouped[query, :, group] >= least[query]).nonzero(as_tuple=True)
        return query[row], member.mul_(groups).add_(group[row])


def _rough_dots(queries: Tensor, vectors: Tensor) -> Tensor:
    if vectors.dtype == torch.float32:  # its faster kernel cannot be given the memory
        return matmul_no_grad(queries, vectors)
    return torch.mm(queries, vectors.T, out=recycled(vectors, (len(queries), len(vectors))))
