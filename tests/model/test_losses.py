"""The sharded losses, bank and curriculum against plain one-process versions."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import local_pairs, local_rows, normal, on_ranks, random_behaviors
from torch.testing import assert_close

from dhsl_dist.data.sides import Sides
from dhsl_dist.model.bank import Bank
from dhsl_dist.model.curriculum import COVARIANCE_RIDGE, Pacing, Scoring, pace
from dhsl_dist.model.losses.contrast import info_nce
from dhsl_dist.model.losses.positives import Positives
from dhsl_dist.model.losses.recommendation import Loss, RecommendationConfig
from dhsl_dist.model.losses.softmax import draw_negatives, group_sizes, softmax_loss
from dhsl_dist.model.losses.two_ended import two_ended_loss
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.shard import Route, Sample, Shard


def sorted_info_nce(anchor, positive, node, entries, nodes, scoring, admitted, temperature):
    if scoring is Scoring.mahalanobis:
        covariance = entries.T.cov(correction=0)
        covariance += COVARIANCE_RIDGE * covariance.diag().mean() * torch.eye(len(covariance))
        hardness = -(((entries - anchor) @ covariance.inverse()) * (entries - anchor)).sum(1)
    else:
        hardness = (
            torch.cosine_similarity(entries, anchor)
            if scoring is Scoring.cosine
            else entries @ anchor
        )
    easiest = [slot for slot in hardness.argsort().tolist() if nodes[slot] != node][:admitted]
    logits = torch.cat([positive[None], entries[easiest]]) @ anchor / temperature
    return -logits.log_softmax(0)[0], len(easiest)


def check_contrast(world, scoring, size):
    shard, bank, queue = Shard(world, 12), Bank(world, size, 4), []
    for step, admitted in enumerate([1, 2, None, size // 2, size, 1], 1):
        ids = (Key(0) / step).choose(12, min(5, size))
        online, target = (normal(step + n, len(ids), 4).float() for n in (0, 100))
        queue = [*queue, *zip(ids, target, strict=True)][-size:]
        assert bank.push(step, ids, target) == len(queue)
        nodes, entries = (torch.stack(column) for column in zip(*queue, strict=True))
        plain = [
            sorted_info_nce(*row, entries, nodes, scoring, admitted, 0.5)
            for row in zip(online.requires_grad_(), target, ids, strict=True)
        ]
        expected = torch.stack([loss for loss, _ in plain])
        expected.sum().backward()

        mine = (ids >= shard.start) & (ids < shard.stop)
        anchors = online.detach()[mine].requires_grad_()
        found = info_nce(Sample(shard, ids), anchors, target[mine], bank, 0.5, scoring, admitted)
        found.losses.sum().backward()
        assert_close(found.losses, expected[mine], atol=1e-5, rtol=1e-5)
        assert_close(anchors.grad, online.grad[mine], atol=1e-5, rtol=1e-4)
        assert world.sum(found.admitted) == sum(count for _, count in plain)


@pytest.mark.parametrize(("ranks", "size"), [(1, 17), (3, 17), (3, 2)])
@pytest.mark.parametrize("scoring", Scoring)
def test_curriculum_and_info_nce_equal_a_sorted_queue(scoring, ranks, size):
    on_ranks(ranks, check_contrast, scoring, size)


def test_pacing_follows_the_formulas():
    assert pace(Pacing.log, 25, 100) == pytest.approx(1 + 0.1 * math.log(0.25 + math.exp(-10)))
    quarter = [pace(Pacing[name], 25, 100) for name in ("root", "linear", "quadratic", "none")]
    assert quarter == [0.5, 0.25, 0.0625, 1]


@given(st.sampled_from(Pacing), st.integers(1, 500), st.integers(1, 500))
def test_pacing_never_falls_and_is_full_from_full_at(pacing, step, full_at):
    assert 0 <= pace(pacing, step, full_at) <= pace(pacing, step + 1, full_at) <= 1
    assert pace(pacing, full_at + step - 1, full_at) == 1


def plain_softmax(z, user, item, degrees, config, key):
    bias = torch.where(degrees > 0, config.popularity * degrees.log1p(), -torch.inf)
    logits, terms = z.users @ z.items.T / config.temperature + bias, []
    for u, i in zip(user.tolist(), item.tolist(), strict=True):
        drawn = (key / (2 * u // len(z.users))).choose(len(z.items), config.negatives)
        negatives = logits[u, drawn] + math.log(len(z.items) / config.negatives)
        terms.append(-torch.cat([logits[u, i, None], negatives]).log_softmax(0)[0])
    return torch.stack(terms)


def plain_two_ended(z, user, item, edge_hash, config, key):
    likely, w = (z.users @ z.items.T).sigmoid(), config.positive_weight

    def drawn(side, n, total):
        return (((key / side / n).redraw(edge_hash).double() / 2**32 + 0.5) * total).long()

    rejected = sum(
        (1 - likely[user, drawn("items", n, len(z.items))]).log()
        + (1 - likely[drawn("users", n, len(z.users)), item]).log()
        for n in range(config.negatives)
    )
    return -(w * likely[user, item].log() + (1 - w) * rejected)


def check_recommendation(world, loss):
    bits, key = random_behaviors(1100, 30, behaviors=1, seed=0, density=0.02), Key(3)
    config = RecommendationConfig(
        loss=loss, batch_share=1.0, negatives=5, positive_weight=0.3, popularity=0.6
    )
    z = Sides(*(F.normalize(normal(n, n, 8)).requires_grad_() for n in bits.shape))
    user, item = bits.nonzero().T
    weights, edge_hash = normal(1, len(user)).abs(), key.hash32(user * 30 + item)
    degrees = bits.sum(0).double()
    if loss is Loss.softmax:
        expected = weights @ plain_softmax(z, user, item, degrees, config, key)
    else:
        expected = weights @ plain_two_ended(z, user, item, edge_hash, config, key)
    expected.backward()

    shards, pairs = local_pairs(world, bits)
    mine = shards.map(local_rows, z).map(lambda x: x.detach().requires_grad_())
    edges = (user >= shards.users.start) & (user < shards.users.stop)
    table = Route(shards.items, torch.arange(30)).fetch(mine.items)
    batch = Positives(pairs.user, pairs.item, table, degrees, weights[edges])
    if loss is Loss.softmax:
        sizes, own = group_sizes(len(bits), shards.users.ids()), local_rows(shards.items, degrees)
        negatives = draw_negatives(shards.items, mine.items, own, len(sizes), 5, key)
        found = softmax_loss(mine.users, sizes, batch, negatives, config)
    else:
        found = two_ended_loss(mine, shards, batch, edge_hash[edges], config, key)
    found.backward()
    assert_close(world.sum(found.detach()), expected)
    assert_close(mine.map(lambda x: x.grad), shards.map(lambda s, x: local_rows(s, x.grad), z))


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("loss", Loss)
def test_recommendation_losses_and_gradients_equal_plain_ones(loss, ranks):
    on_ranks(ranks, check_recommendation, loss)
