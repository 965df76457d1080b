"""A torch that has renamed everything private still imports the package and gives its answers."""

import json
import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import torch

STORED = Path(__file__).parents[1] / "system/releases/0.1.0"


def hide_private_names(owner):
    """From this package alone, since torch needs its own."""

    class Hiding(type(owner)):
        def __getattribute__(self, name):
            return super().__getattribute__(refuse_private(name))

        def __getattr__(self, name):
            return super().__getattr__(refuse_private(name))

    owner.__class__ = Hiding


def refuse_private(name):
    caller = sys._getframe(2).f_globals.get("__name__", "")
    if name.startswith("_") and not name.endswith("__") and caller.startswith("dhsl_dist"):
        hidden.add(name)
        raise AttributeError(name)
    return name


hidden = set()


def use_the_package():
    for owner in (torch, torch.cpu, torch.backends.mkldnn, torch.ops.aten, torch.ops.mkldnn):
        hide_private_names(owner)
    for package in ("ops", "graph", "model", "ranking", "serving"):
        folder = import_module(f"dhsl_dist.{package}").__path__
        for module in pkgutil.walk_packages(folder, f"dhsl_dist.{package}."):
            import_module(module.name)

    from dhsl_dist import Recommender
    from dhsl_dist.ops import dense

    model = Recommender.load(STORED / "default")
    for line in (STORED / "default-answers.jsonl").read_text().splitlines():
        call = json.loads(line)
        found, expected = getattr(model, call["method"])(**call["arguments"]), call["answer"]
        found = {"score": found} if call["method"] == "score" else found.to_pydict()
        np.testing.assert_allclose(found.pop("score"), expected.pop("score"), atol=1e-5)
        assert found == expected

    dense.PREFER_ONEDNN, ones = True, torch.ones(256, 256)
    assert torch.equal(dense.matmul_no_grad(ones, ones), 256 * ones)
    assert {"_linear_pointwise", "_embedding_bag_per_sample_weights_backward"} <= hidden


def test_no_private_torch_name_is_needed_to_import_or_to_recommend():
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    use_the_package()
