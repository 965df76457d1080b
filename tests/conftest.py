import os
from pathlib import Path

import pytest
from hypothesis import settings

# Most tests start more ranks than a machine has GPUs. system/test_cuda.py undoes this.
os.environ.setdefault("DHSL_TEST_GPUS", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
os.environ["CUDA_VISIBLE_DEVICES"] = ""

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("DHSL_TEST_DATA")):
        pytest.skip("DHSL_TEST_DATA does not name the folder of real data")
    return Path(folder)


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A small prepared shop whose target is `buy`. Its log lies beside it, as events.csv."""
    from support import prepared

    from dhsl_dist.data.config import SplitConfig
    from dhsl_dist.preparation.generate import generate_shop

    folder = tmp_path_factory.mktemp("shop")
    log = generate_shop(folder, users=1100, items=300, events=24_000, format="csv")
    return prepared(log, folder / "data", target="buy", split=SplitConfig(kind="random"))


@pytest.fixture(scope="session")
def finished_run(shop, tmp_path_factory):
    from support import train

    return train(shop, tmp_path_factory.mktemp("finished") / "run", "train.steps=20")
