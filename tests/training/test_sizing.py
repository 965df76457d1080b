"""The memory estimate, and the refusal of a job that cannot fit."""

import re
from dataclasses import replace

import pytest

from dhsl_dist.cli.command import job_settings
from dhsl_dist.data.manifest import Manifest
from dhsl_dist.errors import UserError
from dhsl_dist.parallel.world import World
from dhsl_dist.training.sizing import check_size, estimate


@pytest.fixture
def huge(shop):
    counts = {"view": 8 * 10**10, "buy": 10**9}
    sizes = {"users": 10**9, "items": 10**5, "pairs": counts["view"], "behaviors": counts}
    return replace(Manifest.read(shop), **sizes)


def test_memory_falls_with_the_ranks_and_one_rank_sends_nothing(huge):
    one, eight = (estimate(job_settings(), huge, ranks) for ranks in (1, 8))
    assert eight.memory == pytest.approx(one.memory / 8, rel=0.05)
    assert one.traffic == 0 < eight.traffic


def test_a_job_that_cannot_fit_is_told_the_ranks_that_would(huge, monkeypatch):
    monkeypatch.setattr("dhsl_dist.training.sizing._room_for_a_rank", lambda _: 80 * 2**30)
    said = []
    with pytest.raises(UserError, match=r"has 80\.0: use \d+ ranks") as refusal:
        check_size(job_settings(), huge, World(), said.append)
    ranks = int(re.search(r"use (\d+)", str(refusal.value))[1])
    check_size(job_settings(), huge, World(size=ranks), said.append)
    check_size(job_settings("run.check_memory=false"), huge, World(), said.append)
    assert 78 < float(re.search(r"([\d.]+) GiB", said[1])[1]) <= 80
