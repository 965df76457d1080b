"""Training as a library call."""

import subprocess
import sys

from support import losses

from dhsl_dist.preparation.generate import generate_shop

# In a new interpreter, since imports can have effects too, and in a thread, as in a web server.
PROGRAM = """
import logging, os, signal, sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np, torch, torch._dynamo

def state():
    return {
        **os.environ,
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "process group": torch.distributed.is_initialized(),
        "hooks": (sys.excepthook, sys.stdout, sys.stderr, *logging.getLogger().handlers),
        "numpy": (np.random.get_state()[1].tolist(), np.random.get_state()[2]),
        "torch": (torch.get_rng_state().tolist(), torch.get_num_threads(), torch.is_grad_enabled()),
    }

def train(run):
    from dhsl_dist.parallel.world import World
    from dhsl_dist.training import job
    from dhsl_dist.training.resolution import job_config

    settings = {"data.input": "events.csv", "data.dir": "data", "run.dir": run, "train.steps": 2}
    assert job.train(job_config(settings), World(), lambda _: None)

before = state()
train("first")
ThreadPoolExecutor().submit(train, "second").result()
after = state()
assert after == before, [key for key in before | after if before.get(key) != after.get(key)]
assert "dhsl_dist.cli" not in sys.modules and "hydra" not in sys.modules
"""


def test_a_program_trains_twice_and_its_process_stays_as_it_was(tmp_path):
    generate_shop(tmp_path, users=200, items=100, events=3000, format="csv")
    line = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stdout + done.stderr) == (0, ""), done.stderr
    assert losses(tmp_path / "first").tolist() == losses(tmp_path / "second").tolist()
