"""A GPU trains the model that the CPU does."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support import SMALL, command, losses


@pytest.fixture(scope="module")
def with_gpu():
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": os.environ["DHSL_TEST_GPUS"]}
    probe = "import torch; raise SystemExit(not torch.cuda.is_available())"
    if subprocess.run([sys.executable, "-c", probe], env=environment).returncode:
        pytest.skip("there is no GPU")
    return environment


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.03)])
def test_cuda_gives_the_cpus_losses(with_gpu, shop, finished_run, tmp_path, precision, tolerance):
    settings = f"data.dir={shop}", f"run.dir={tmp_path}", f"train.precision={precision}"
    done = command("train", *settings, "train.steps=20", *SMALL, env=with_gpu)
    assert "1 CUDA rank" in done.stdout, done.stderr
    np.testing.assert_allclose(losses(tmp_path), losses(finished_run), rtol=tolerance)
