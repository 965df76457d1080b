"""The batch scripts, on a real slurmctld with two slurmd."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from jobs import ENDLESS, JOB, Job, steps_logged, wait_for
from omegaconf import OmegaConf
from support import losses, metrics, train

LAUNCHERS = Path(__file__).parents[2] / "launchers"
PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "nsenter")
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL")

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif(
        not os.environ.get("CI") and (os.geteuid() != 0 or not all(map(shutil.which, PROGRAMS))),
        reason="needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2",
    ),
]


class Slurm:
    def __init__(self, daemons, folder):
        self.daemons, self.folder = daemons, folder
        self._settings = {"SLURM_CONF": str(folder / "slurm.conf"), "DHSL_PYTHON": sys.executable}

    def run(self, *line, cwd=None, check=True, **variables):
        done = subprocess.run(
            ["nsenter", f"--net=/proc/{self.daemons.process.pid}/ns/net", *map(str, line)],
            env=os.environ | self._settings | variables,
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert not check or done.returncode == 0, done.stderr
        return done.stdout.strip()

    def submit(self, *line, cwd, **variables):
        output = f"--output={self.folder}/job-%j.out"
        return self.run("sbatch", "--parsable", output, *line, cwd=cwd, **variables)

    def field(self, job, name):
        return re.search(rf"\b{name}=(\S*)", self.run("scontrol", "show", "job", job))[1]

    def output(self, job):
        file = self.folder / f"job-{self.field(job, 'JobId')}.out"
        return file.read_text() if file.exists() else ""

    def until(self, job, condition):
        def reached():
            ended, found = self.field(job, "JobState") in ENDED, condition()
            assert found or not ended, self.output(job)
            return found

        return wait_for(reached, lambda: self.output(job), every=0.2)

    def ends(self, job, expected="COMPLETED"):
        self.until(job, lambda: self.field(job, "JobState") in ENDED)
        assert self.field(job, "JobState") == expected, self.output(job)

    def is_requeued(self, job):
        def waiting():
            return self.field(job, "Restarts") == "1" and self.field(job, "JobState") == "PENDING"

        self.until(job, waiting)

    def hurry(self, job):
        """It would wait for two minutes. Within the second, its credential is still revoked."""
        self.run("scontrol", "update", f"jobid={job}", "StartTime=now+5")

    def warn(self, job):
        """The signal that comes before the time limit."""
        self.run("scancel", "--batch", "--signal=USR1", job)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    # The PID namespace ends every daemon and job with the script.
    apart = "unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"
    script = Path(__file__).with_name("slurm_cluster.sh")
    with Job([*apart, "bash", script, folder], folder / "daemons.log") as daemons:
        slurm = Slurm(daemons, folder)
        daemons.until((folder / "munge.socket").exists)
        states = "sinfo", "--noheader", "--Node", "--partition=usual", "--format=%t"
        daemons.until(lambda: slurm.run(*states, check=False).split() == ["idle", "idle"])
        yield slurm


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster.run("scancel", "--user=root")
    wait_for(lambda: not cluster.run("squeue", "--noheader"), every=0.2)


def is_rank(process):
    with suppress(psutil.NoSuchProcess):
        return process.cmdline()[1:4] == ["-u", "-m", "dhsl_dist.train"]
    return False


def test_training_on_two_nodes_is_signalled_saves_and_requeues(slurm, shop, tmp_path):
    run, settings = tmp_path / "a run", (*JOB, "train.steps=32")
    line = "--nodes=2", "launchers/train.sbatch", f"data.dir={shop}", f"run.dir={run}", *settings
    variables = {"DHSL_RANKS_PER_NODE": "2", "DHSL_STOP_DIR": str(tmp_path)}
    job = slurm.submit(*line, cwd=LAUNCHERS.parent, **variables)

    # One rank is held while the signal travels, so that the run cannot finish first.
    slurm.until(job, (run / "run.json").exists)
    rank = next(filter(is_rank, slurm.daemons.descendants()))
    wait_for(lambda: steps_logged(run), lambda: slurm.output(job))
    rank.suspend()
    slurm.warn(job)
    slurm.until(job, lambda: list(tmp_path.glob(".dhsl-stop-*")))
    rank.resume()

    slurm.is_requeued(job)
    saved = steps_logged(run)
    assert f"Stopped and saved after step {saved}." in slurm.output(job)
    slurm.hurry(job)
    slurm.ends(job)
    assert f"Resuming after step {saved} in {run} on 4 CPU rank(s)." in slurm.output(job)
    assert not list(tmp_path.glob(".dhsl-stop-*"))
    whole = train(shop, tmp_path / "whole", *settings, ranks=4)
    assert losses(run).tolist() == losses(whole).tolist()
    assert metrics(run) == metrics(whole)


def endless(slurm, shop, folder, *options, **variables):
    settings = f"data.dir={shop}", "run.dir=run", *JOB, ENDLESS, "checkpoint.every=1000000"
    job = slurm.submit(*options, LAUNCHERS / "train.sbatch", *settings, cwd=folder, **variables)
    slurm.until(job, lambda: steps_logged(folder / "run"))
    return job


def saved_last_step(run):
    return (run / f"checkpoints/step-{steps_logged(run):09d}").is_dir()


def test_a_preempted_job_saves_and_requeues(slurm, shop, tmp_path):
    job = endless(slurm, shop, tmp_path)
    slurm.submit("--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true", cwd=tmp_path)
    slurm.is_requeued(job)
    assert saved_last_step(tmp_path / "run"), slurm.output(job)


def test_a_cancelled_job_stays_cancelled(slurm, shop, tmp_path):
    job = endless(slurm, shop, tmp_path)
    slurm.run("scancel", job)
    slurm.ends(job, "CANCELLED")
    assert "Requeueing" not in slurm.output(job)
    assert slurm.field(job, "Restarts") == "0"


def test_requeues_are_limited(slurm, shop, tmp_path):
    job = endless(slurm, shop, tmp_path, DHSL_MAX_REQUEUES="0")
    slurm.warn(job)
    slurm.ends(job, "FAILED")
    assert "submit it again to resume" in slurm.output(job)
    assert saved_last_step(tmp_path / "run")


def test_a_failed_job_is_reported_and_not_requeued(slurm, tmp_path):
    job = slurm.submit("--nodes=2", LAUNCHERS / "train.sbatch", "train.stpes=1", cwd=tmp_path)
    slurm.ends(job, "FAILED")
    assert slurm.field(job, "Restarts") == "0"
    assert "error: there is no setting train.stpes" in slurm.output(job)


def test_preparation_gets_globs_and_spaces_intact(slurm, shop, tmp_path):
    (tmp_path / "my logs").mkdir()
    for name in ("a.csv", "b.csv"):
        shutil.copy(shop.parent / "events.csv", tmp_path / "my logs" / name)
    script = shutil.copytree(LAUNCHERS, tmp_path / "my launchers") / "prepare.sbatch"
    settings = "data.input=my logs/*.csv", "data.dir=my data"
    job = slurm.submit(script.relative_to(tmp_path), *settings, cwd=tmp_path)
    slurm.ends(job)
    assert json.loads((tmp_path / "my data/manifest.json").read_text())["rows_read"] == 48_000


def test_a_sweep_runs_each_line_and_requeues_one_task_alone(slurm, shop, tmp_path):
    trials = f"# seeds\nseed=1 train.steps=2\n\nseed=2 'evaluation.ks=[5, 20]' {ENDLESS}\n"
    (tmp_path / "trials.txt").write_text(trials)
    line = LAUNCHERS / "sweep.sbatch", "trials.txt", f"data.dir={shop}", "run.dir='a, b'", *JOB
    array = slurm.submit("--array=1-2", *line, cwd=tmp_path)
    first, second = tmp_path / "a, b/trial-1", tmp_path / "a, b/trial-2"
    slurm.until(f"{array}_2", lambda: steps_logged(second))
    slurm.ends(f"{array}_1")
    slurm.warn(f"{array}_2")
    slurm.is_requeued(f"{array}_2")
    assert saved_last_step(second)
    assert slurm.field(f"{array}_1", "JobState") == "COMPLETED"
    assert metrics(first)["steps"] == 2
    settings = [OmegaConf.load(run / "config.yaml") for run in (first, second)]
    assert [trial.seed for trial in settings] == [1, 2]
    assert settings[1].evaluation.ks == [5, 20]
