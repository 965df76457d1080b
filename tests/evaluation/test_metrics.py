"""Metrics against scikit-learn, and top-k lists against a full sort."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk
from support import local_pairs, normal, random_behaviors

from dhsl_dist.data.pairs import Pairs
from dhsl_dist.evaluation.metrics import link_metrics, ranking_metrics
from dhsl_dist.parallel.keyed import Key
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.head import Head, Nodes
from dhsl_dist.ranking.one_user import OneUserRanker
from dhsl_dist.ranking.top_k import NO_ITEM, ItemBlock, top_k


@given(st.lists(st.tuples(st.integers(-5, 5), st.booleans()), max_size=60))
def test_link_metrics_equal_scikit_learn_with_ties(rows):
    scores, labels = (np.array(column) for column in zip(*rows, (0, True), (1, False), strict=True))
    found = link_metrics(scores.astype(np.float32), labels)
    called = scores >= found["threshold"]
    assert found["auroc"] == pytest.approx(sk.roc_auc_score(labels, scores))
    assert found["auprc"] == pytest.approx(sk.average_precision_score(labels, scores))
    assert found["precision"] == pytest.approx(sk.precision_score(labels, called))
    assert found["recall"] == pytest.approx(sk.recall_score(labels, called))
    best = max(sk.f1_score(labels, scores >= cut) for cut in set(scores))
    assert sk.f1_score(labels, called) == pytest.approx(best)


def test_ranking_metrics_equal_scikit_learn():
    truth = random_behaviors(41, 30, behaviors=1, seed=0, density=0.3)[:-1]
    scores = torch.from_numpy(np.random.default_rng(0).random(truth.shape))
    lists, relevant = scores.topk(10).indices, local_pairs(World(), truth)[1]
    found = ranking_metrics(World(), lists, relevant, truth.sum(1), 30, [2, 10])
    for k in (2, 10):
        listed = torch.zeros_like(truth).scatter_(1, lists[:, :k], 1)
        assert found[f"ndcg@{k}"] == pytest.approx(sk.ndcg_score(truth, scores, k=k))
        assert found[f"recall@{k}"] == pytest.approx(
            sk.recall_score(truth, listed, average="samples")
        )
        assert found[f"hit@{k}"] == pytest.approx(float((truth & listed).any(1).double().mean()))
        assert found[f"coverage@{k}"] == pytest.approx(float(listed.any(0).double().mean()))


@given(
    st.integers(0, 99), st.integers(2, 300), st.integers(1, 40), st.integers(1, 300), st.booleans()
)
def test_top_k_is_a_stable_sort_of_all_scores(seed, items, k, block, exclude):
    random = np.random.default_rng(seed)

    def small_numbers(low, *shape):  # whole, so that ties are exact and many
        return torch.from_numpy(random.integers(low, 3, shape)).float()

    users, catalogue = (Nodes(small_numbers(-2, n, 3), small_numbers(1, n, 3)) for n in (5, items))
    head, bits = Head([0], 1, small_numbers(-2, 4, 10)), random_behaviors(5, items, 2, seed)
    blocks = [ItemBlock.of(ids, catalogue[ids], head) for ids in torch.arange(items).split(block)]
    found = top_k(head, users, local_pairs(World(), bits)[1], blocks, k, exclude=2 * exclude)
    for user in range(5):
        every = Pairs(torch.full((items,), user), torch.arange(items), bits[user])
        scores = head.score(users, catalogue, every).tolist()
        free = [item for item in range(items) if not (exclude and bits[user, item] & 2)]
        expected = sorted(free, key=lambda item: -scores[item])[:k]
        listed = found.items[user] != NO_ITEM
        assert found.items[user, listed].tolist() == expected
        assert found.scores[user, listed].tolist() == [scores[item] for item in expected]


@given(
    st.integers(0, 99),
    st.integers(2, 3000),
    st.integers(1, 40),
    st.sampled_from([0, 1e-4, 1e-2, 1]),
    st.sampled_from([0, 2, 3]),
)
def test_one_users_list_is_their_list_in_a_batch(seed, items, k, spread, exclude):
    width, k = 1 + seed % 30, min(k, items)
    users = Nodes(normal(seed, 3, width).float(), torch.ones(3, 3))
    alike = (normal(1, 1, width) + spread * normal(2, items, width)).float()
    degrees = (1 + spread * normal(3, items, 3).abs().float()) * (normal(4, items, 1) > -1)
    catalogue, head = Nodes(alike, degrees), Head([0], 1, normal(seed, 4, 10).abs().float())
    own = local_pairs(World(), random_behaviors(3, items, 2, seed))[1]
    batch = top_k(
        head, users, own, [ItemBlock.of(torch.arange(items), catalogue, head)], k, exclude
    )
    for user, (scores, listed) in enumerate(zip(*batch, strict=True)):
        known, filled = own[own.user == user], listed != NO_ITEM
        alone = OneUserRanker(head, catalogue).rank(
            users[user : user + 1], known.item.numpy(), known.behaviors.numpy(), k, exclude
        )
        assert alone[0].tolist() == scores[filled].tolist()
        assert alone[1].tolist() == listed[filled].tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("spread", [1e-4, 1e-2, 1])
def test_rounding_keeps_no_best_item_off_the_list(monkeypatch, dtype, spread):
    monkeypatch.setattr("dhsl_dist.ranking.shortlist.fastest_dtype", lambda _: dtype)
    monkeypatch.setattr("dhsl_dist.ranking.top_k.USER_BITS", 3)
    users = Nodes(normal(0, 20, 16).float(), torch.ones(20, 1))
    alike = (normal(1, 1, 16) + spread * normal(2, 3000, 16)).float()
    items = Nodes(alike, 1 + spread * normal(3, 3000, 1).abs().float())
    head, own = Head([], None, torch.ones(2, 6)), Pairs(*torch.zeros(3, 0, dtype=torch.int32))
    found = top_k(head, users, own, [ItemBlock.of(torch.arange(3000), items, head)], 5, 0)
    user, item = torch.cartesian_prod(torch.arange(20), torch.arange(3000)).T
    scores = head.score(users, items, Pairs(user, item, 0 * item)).view(20, -1)
    expected = scores.sort(descending=True, stable=True).indices[:, :5]
    assert found.items.tolist() == expected.tolist()


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2**31 - 1), st.integers(1, 7))))
def test_merged_pairs_are_the_sorted_union(rows):
    union = {}
    for user, item, bits in rows:
        union[user, item] = union.get((user, item), 0) | bits
    parts = (torch.tensor(half, dtype=torch.int32).view(-1, 3) for half in (rows[::2], rows[1::2]))
    merged = Pairs.merge([Pairs(*part.T) for part in parts])
    found = zip(merged.user.tolist(), merged.item.tolist(), merged.behaviors.tolist(), strict=True)
    assert list(found) == sorted((*pair, bits) for pair, bits in union.items())


@given(st.integers(0, 2**32), st.integers(0, 50))
def test_keyed_rows_depend_on_the_id_alone(seed, first):
    ids = torch.arange(60)
    assert torch.equal(Key(seed).rows(ids, 11)[first:], Key(seed).rows(ids[first:], 11))


def test_a_history_pattern_is_the_rarest_behaviour_and_whether_it_is_alone():
    head = Head(signals=[2, 1], target=0, weights=torch.zeros(6, 10))
    assert head.patterns(torch.tensor([0, 4, 2, 6, 1, 7])).tolist() == [0, 1, 3, 4, 5, 5]
