"""Jobs that tests watch, signal and kill, and the settings that those tests share."""

import itertools
import os
import pkgutil
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
from support import SMALL, RankDied, on_ranks

from dhsl_dist.cli.command import job_settings
from dhsl_dist.parallel.world import lost_a_rank

# What these tests rely on is set here, whatever the presets hold.
MODEL = (
    *SMALL,
    "model.contrast.beta=0.05",
    "model.contrast.momentum=0.9",
    "model.curriculum.pacing=linear",
    "model.curriculum.full_at=12",
    "model.table_lr=0.01",
    "model.dense_lr=0.003",
)
JOB = (
    *MODEL,
    "train.steps=16",
    "checkpoint.every=6",
    "evaluation.every=8",
    "evaluation.patience=0",
)
ENDLESS = "train.steps=1000000"
PATIENCE_SECONDS = 240


def wait_for(condition, explain=str, every=0.02):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(every)
    return found


def steps_logged(run):
    steps = run / "steps.jsonl"
    return steps.read_text().count("\n") if steps.exists() else 0


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Job:
    """A command in the background. Leaving the block ends whatever is left of it."""

    def __init__(self, line, log, **options):
        self._log, self._seen = log, set()
        with log.open("w") as file:
            self.process = psutil.Popen(line, stdout=file, stderr=subprocess.STDOUT, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in [*self.descendants(), self.process, *self._seen]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def output(self):
        return self._log.read_text()

    def descendants(self):
        with suppress(psutil.NoSuchProcess):
            self._seen.update(found := self.process.children(recursive=True))
            return sorted(found, key=lambda process: process.pid)
        return []

    def until(self, condition):
        def reached():
            running, found = self.process.poll() is None, condition()
            assert found or running, self.output()
            return found

        return wait_for(reached, self.output)

    def until_resumed(self, run, steps):
        """Just after a kill: wait for a step that the killed attempt cannot have logged."""
        beyond = max(steps, steps_logged(run) + 2)
        self.until(lambda: "Resuming after step" in self.output() and steps_logged(run) >= beyond)

    def status(self):
        wait_for(lambda: self.process.poll() is not None, self.output)
        return self.process.returncode


def train_until_killed(dataset, run, *overrides, at, ranks=2):
    """`at` is (a class or module, its function, n): SIGKILL comes just before the nth call."""
    settings = f"data.dir={dataset}", f"run.dir={run}", *overrides
    with pytest.raises(RankDied, match="status -9"):
        on_ranks(ranks, _train_until_killed, settings, *at)


def _train_until_killed(world, settings, owner, name, call):
    from dhsl_dist.training import job

    owner, calls = pkgutil.resolve_name(owner), itertools.count(1)
    original = getattr(owner, name)

    def counted(*arguments, **options):
        if next(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments, **options)

    setattr(owner, name, counted)
    try:
        job.train(job_settings(*settings), world, lambda _: None)
    except RuntimeError as error:
        if not lost_a_rank(error):
            raise
        signal.pause()  # the rank that was killed is the one to report
