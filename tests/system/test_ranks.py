"""The rank count and the ZeRO stage do not change the model, and no rank holds it all."""

import shutil

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from support import SMALL, losses, metrics, normal, on_ranks, prepared, train
from torch.testing import assert_close

from dhsl_dist import Recommender
from dhsl_dist.cli.command import job_settings
from dhsl_dist.data.manifest import TRAIN
from dhsl_dist.errors import UserError
from dhsl_dist.evaluation.evaluator import load_shard
from dhsl_dist.parallel.world import World

PRESETS = ["default", "paper"]


@pytest.fixture(scope="module", params=PRESETS)
def one_rank(request, shop, tmp_path_factory):
    settings = (f"model={request.param}", "train.steps=20")
    return settings, train(shop, tmp_path_factory.mktemp("one") / "run", *settings)


@pytest.mark.parametrize(("ranks", "stage"), [(2, 0), (2, 1), (3, 2), (1, 2)])
def test_ranks_and_zero_stages_give_one_ranks_model(shop, tmp_path, one_rank, ranks, stage):
    settings, reference = one_rank
    run = train(shop, tmp_path / "run", *settings, f"deepspeed=zero{stage}", ranks=ranks)
    np.testing.assert_allclose(losses(run), losses(reference), rtol=1e-4)
    for split in ("valid", "test"):
        assert metrics(run)[split] == pytest.approx(metrics(reference)[split], abs=0.005)
    ours, theirs = Recommender.load(run), Recommender.load(reference)
    pairs = ours.users[:200], ours.items[:200]
    np.testing.assert_allclose(ours.score(*pairs), theirs.score(*pairs), atol=0.02)


@pytest.mark.parametrize("preset", PRESETS)
def test_amazon_is_the_same_on_2_3_and_8_ranks(real_data, tmp_path, preset):
    data = prepared(real_data / "link/amazon/train.csv", tmp_path / "data")
    one, *many = (
        train(data, tmp_path / str(n), f"model={preset}", "train.steps=20", ranks=n, small=False)
        for n in (1, 2, 3, 8)
    )
    for run in many:
        np.testing.assert_allclose(losses(run), losses(one), rtol=1e-3)
        assert metrics(run)["test"]["auroc"] == pytest.approx(
            metrics(one)["test"]["auroc"], abs=0.002
        )


def edges_by_behavior(world, dataset):
    data = load_shard(world, dataset, job_settings("model=paper").model, 0)
    return [len(data.train.having(1 << bit)) for bit in range(2)]


@pytest.mark.parametrize(("preset", "stage"), [("default", 0), ("paper", 1), ("default", 2)])
def test_a_rank_with_no_edges_and_one_that_never_sees_a_behaviour(tmp_path, preset, stage):
    views = [
        f"{user},{item},view" for user, items in (("a", "pqrst"), ("b", "rstuvw")) for item in items
    ]
    (tmp_path / "log.csv").write_text(
        "\n".join(["user,item,behavior", *views, "a,p,buy", "a,q,buy"])
    )
    data = prepared(tmp_path / "log.csv", tmp_path / "data")
    held = on_ranks(3, edges_by_behavior, data)
    assert [0, 0] in held
    assert any(views and not buys for buys, views in held)
    settings = f"model={preset}", "train.steps=6", "model.recommendation.batch_share=0.5"
    many = train(data, tmp_path / "many", *settings, f"deepspeed=zero{stage}", ranks=3)
    np.testing.assert_allclose(
        losses(many), losses(train(data, tmp_path / "one", *settings)), rtol=1e-3
    )


def check_engine(world, stage):
    from dhsl_dist.training.engine import DenseEngine

    ours, plain = (torch.nn.Linear(5, 3) for _ in range(2))
    for layer in (ours, plain):
        layer.load_state_dict({"weight": normal(0, 3, 5), "bias": normal(1, 3)})
    engine, adam = DenseEngine(world, ours, 0.1, stage), torch.optim.Adam(plain.parameters(), 0.1)
    for step in range(4):
        inputs = 10 * normal(step, world.size, 7, 5).float()
        engine.backward(engine(inputs[world.rank]).square().sum())
        engine.step()
        adam.zero_grad()
        plain(inputs).square().sum().backward()
        adam.step()
    state = engine.state()
    assert_close(state["weight"], plain.weight)
    assert_close(state["weight/exp_avg"], adam.state[plain.weight]["exp_avg"], rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("stage", [0, 1, 2])
def test_the_engine_is_plain_adam_on_the_summed_loss(stage):
    on_ranks(2, check_engine, stage)


def new_learner(world, dataset, *overrides):
    from dhsl_dist.training.learner import Learner

    config = job_settings(*SMALL, *overrides)
    return Learner(config, load_shard(world, dataset, config.model, 0))


def holdings(world, dataset, preset):
    learner = new_learner(world, dataset, f"model={preset}")
    learner.step(1)
    network = learner.network
    rows = {name: len(tensor) for name, (_, tensor) in learner.tensors().rows.items()}
    if preset == "paper":
        entries = sum(len(block.entries.items.columns) for block in network.graphs.blocks)
    else:
        entries = sum(len(to_items.columns) for _, to_items in network._whole.chunks)
    return rows | {"pairs": len(network.data.train), "entries": entries}


@pytest.mark.parametrize("preset", PRESETS)
def test_no_rank_holds_all_edges_rows_moments_or_bank(shop, preset):
    (whole,), parts = (on_ranks(ranks, holdings, shop, preset) for ranks in (1, 3))
    assert {"online/items", "exp_avg/items", "target/items", "bank/users/embeddings"} < set(whole)
    assert ("online/users" in whole) == (preset == "paper")
    for name, total in whole.items():
        assert sum(part[name] for part in parts) == total
        assert max(part[name] for part in parts) < 0.42 * total


def check_target(world, dataset):
    learner = new_learner(world, dataset, "model.contrast.momentum=0.75")
    network, target = learner.network, learner.network.target_network
    target.encoder.users.gate_bias += world.rank - 0.5  # a drift, which the all-reduce must remove
    table = target.tables.items.clone()
    learner.step(1)
    assert_close(target.tables.items, 0.75 * table + 0.25 * network.tables.items)
    assert_close(target.encoder.users.gate_bias, 0.25 * network.encoder.users.gate_bias)
    assert float(target.drift) == pytest.approx(0.375)


def test_the_target_is_an_all_reduced_moving_average(shop):
    on_ranks(2, check_target, shop)


def check_bad_dense_gradient(world, dataset):
    learner = new_learner(world, dataset, "deepspeed=zero2")
    encoder = learner.network.encoder
    before = encoder.users.fusion.detach().clone()
    if world.is_main:
        encoder.register_forward_hook(
            lambda _, __, out: (
                out[0].map(lambda z: z + (0 * encoder.users.gate).sum().sqrt()),
                *out[1:],
            )
        )  # adds 0, whose gradient is NaN for the gate alone
    with pytest.raises(UserError, match="not finite at step 1"):
        learner.step(1)
    assert torch.equal(encoder.users.fusion, before)


def test_one_ranks_bad_dense_gradient_stops_all_ranks(shop):
    on_ranks(2, check_bad_dense_gradient, shop)


def listening_addresses(world):
    links = psutil.Process().net_connections("tcp")
    return {link.laddr.ip for link in links if link.status == psutil.CONN_LISTEN}


def test_ranks_on_one_machine_listen_on_loopback_alone():
    assert on_ranks(2, listening_addresses)[1] == {"127.0.0.1"}  # rank 0 has the launcher's store


@pytest.mark.parametrize("preset", PRESETS)
def test_no_held_out_pair_reaches_training(shop, tmp_path, preset):
    """With every held-out edge moved to another item, each loss stays the same to the last bit."""
    moved = shutil.copytree(shop, tmp_path / "moved")
    for part in moved.glob("edges/*/*.parquet"):
        edges = pq.read_table(part)
        item, held_out = edges["item"].to_numpy(), edges["split"].to_numpy() != TRAIN
        pq.write_table(
            edges.set_column(1, "item", pa.array(np.where(held_out, item // 2, item))), part
        )
    settings = f"model={preset}", "train.steps=8", "evaluation.every=2", "evaluation.patience=0"
    one, other = (
        train(data, tmp_path / f"run-{data.name}", *settings, ranks=2) for data in (shop, moved)
    )
    assert losses(one).tolist() == losses(other).tolist()
    assert metrics(one)["test"]["auroc"] != metrics(other)["test"]["auroc"]


def check_head_edges(world, dataset):
    data = load_shard(world, dataset, job_settings().model, 0)
    assert len(data.head)
    for held_out in (data.head, data.valid, data.test):
        assert not (data.train.behaviors_at(held_out.user, held_out.item) & data.target_bits).any()


def shares_of_head_edges_that_follow_a_view(world, dataset):
    data = load_shard(world, dataset, job_settings().model, 0)
    whole = data.head.having(~data.target_bits)
    assert len(whole.having(data.target_bits)) == len(whole)
    assert not data.train.behaviors_at(whole.user, whole.item).any()
    announced = data.train.behaviors_at(data.head.user, data.head.item).count_nonzero()
    return int(announced) / (int(announced) + len(whole))


def test_a_third_of_the_heads_edges_take_their_views_with_them(shop):
    data = shares_of_head_edges_that_follow_a_view(World(), shop)
    assert data == pytest.approx(2 / 3, abs=0.08)


def test_the_heads_edges_are_not_among_its_features(shop):
    on_ranks(2, check_head_edges, shop)


def test_bf16_stays_close_to_fp32(shop, tmp_path, one_rank):
    settings, reference = one_rank
    run = train(shop, tmp_path / "run", *settings, "train.precision=bf16", ranks=2)
    assert losses(run).tolist() != losses(reference).tolist()
    np.testing.assert_allclose(losses(run), losses(reference), rtol=0.03)
