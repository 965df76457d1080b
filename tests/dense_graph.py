"""A small graph, and the dense formulas that graph/ and model/ are tested against."""

import torch
from support import local_rows, normal, random_behaviors

from dhsl_dist.data.sides import Sides
from dhsl_dist.graph.hypergraph import relations_of

USERS, ITEMS, WIDTH = 23, 17, 6
BITS = random_behaviors(USERS, ITEMS, behaviors=2, seed=1)
INCIDENCES = [(BITS & bits != 0).double() for bits in relations_of(2)]
PUBLISHED = Sides([0, 1], [0, 1])
EXACT = {"rtol": 1e-9, "atol": 1e-10}


def inverse(degrees, power=1.0):
    return torch.diag(degrees.clamp(min=1) ** -power)


def dense_hypergraph(h, x, power):
    d, b = h.sum(1), h.sum(0)
    return inverse(d, power) @ h @ inverse(b) @ h.T @ inverse(d, 1 - power) @ x


def whole_features():
    return Sides(normal(2, USERS, WIDTH).requires_grad_(), normal(3, ITEMS, WIDTH).requires_grad_())


def own(shards, tables):
    return shards.map(local_rows, tables).map(lambda x: x.detach().clone().requires_grad_())


def hop_sum(a, hops):
    return sum(weight * a.matrix_power(k) for k, weight in enumerate(hops, 1))


def both_ways(h, power):
    a = torch.block_diag(h, h.T).roll(USERS, 1)
    return inverse(a.sum(1), power) @ a @ inverse(a.sum(1), 1 - power)
