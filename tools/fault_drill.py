"""Harm real training jobs, and check that each resumes to exactly the unharmed result.

    python tools/fault_drill.py [--kills 30] [--seed 0]

Linux only. The full disk is a small tmpfs, which needs root; without root that part is left out.
"""

import argparse
import ctypes
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from dhsl_dist.data.config import DataConfig
from dhsl_dist.preparation import prepare
from dhsl_dist.preparation.generate import generate_shop

STEPS = 16
SETTINGS = (
    f"train.steps={STEPS}",
    "checkpoint.every=4",
    "evaluation.every=8",
    "evaluation.patience=0",
    "model.encoder.width=16",
    "model.contrast.anchors=32",
    "model.contrast.bank=100",
)
MOMENTS = ("start-up", "a step", "a checkpoint write", "the export")
VICTIMS = ("everything", "torchrun", "one rank")
HANG_SECONDS = 180
PR_SET_CHILD_SUBREAPER = 36


class Failed(Exception):
    pass


def check(condition: object, message: str) -> None:
    if not condition:
        raise Failed(message)


def wait_until(condition: Callable[[], object], what: str, every: float = 0.05) -> None:
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        check(time.monotonic() < deadline, f"hung, waiting for {what}")
        time.sleep(every)


def survivors() -> list[psutil.Process]:
    """Every live process that the drill started. As their subreaper it also sees orphans."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def steps_logged(run: Path) -> int:
    steps = run / "steps.jsonl"
    return steps.read_text().count("\n") if steps.exists() else 0


def result(run: Path) -> dict[Path, bytes]:
    files = [run / "steps.jsonl", run / "metrics.json", *(run / "model").rglob("*.*")]
    return {file.relative_to(run): file.read_bytes() for file in files}


def checkpoints(run: Path) -> list[Path]:
    return sorted(run.glob("checkpoints/step-*[0-9]"))


class Drill:
    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.random = folder, random.Random(seed)
        self.log, self.whole = folder / "output.log", folder / "whole"
        events = generate_shop(folder, users=1100, items=300, events=24_000, format="csv")
        prepare(DataConfig(input=str(events), target="buy"), folder / "data", 0, lambda _: None)
        started, job = time.monotonic(), self.start(self.whole)
        wait_until(lambda: steps_logged(self.whole) or job.poll() is not None, "the first step")
        self.start_up_seconds = time.monotonic() - started
        check(self.end(job) == 0, "the unharmed job failed")
        self.landed: Counter[str] = Counter()

    def start(self, run: Path) -> psutil.Popen:
        torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
        ranks = "--nproc_per_node=2", f"--log-dir={self.folder}/torchrun", "-m", "dhsl_dist.train"
        settings = f"data.dir={self.folder}/data", f"run.dir={run}", *SETTINGS
        with self.log.open("w") as log:
            line = [sys.executable, *torchrun, *ranks, *settings]
            return psutil.Popen(line, stdout=log, stderr=subprocess.STDOUT)

    def end(self, job: psutil.Popen) -> int:
        wait_until(lambda: job.poll() is not None, "the job to end")
        wait_until(lambda: not survivors(), "the job's processes to go")
        return job.returncode

    def resume(self, run: Path, expected: list[Path]) -> str:
        """`expected` ends with the checkpoint that must be used, if there is one."""
        check(self.end(self.start(run)) == 0, "the resume failed")
        said = f"Resuming after step {int(expected[-1].name[5:])}" if expected else "Training"
        check(f"{said} in" in self.log.read_text(), f"it did not say '{said}'")
        check(result(run) == result(self.whole), "the result differs from the unharmed job's")
        check(not list(run.rglob(".*.partial")), "a draft was left behind")
        return f"{said.lower()}, same result"

    def kill_and_resume(self, run: Path, moment: str, victim: str) -> str:
        job = self.start(run)
        processes = self._reach(moment, job, run)
        one_rank = [self.random.choice(processes[1:] or processes)]
        kill({"everything": processes, "torchrun": [job], "one rank": one_rank}[victim])
        self.end(job)
        drafts = [path.name for path in run.rglob(".*.partial") if path.is_dir()]
        self.landed.update("export" if "model" in name else "checkpoint" for name in drafts)
        state = ", ".join([f"{steps_logged(run)} steps logged", *drafts])
        return f"{state}; {self.resume(run, checkpoints(run))}"

    def _reach(self, moment: str, job: psutil.Popen, run: Path) -> list[psutil.Process]:
        """Wait for a random time of that kind. Returns torchrun, then its ranks."""
        if moment == "start-up":
            time.sleep(self.random.uniform(0, self.start_up_seconds))
            return [job, *job.children()]
        wait_until((run / "run.json").exists, "the job to start")
        processes, step = [job, *job.children()], self.random.randrange(1, STEPS)
        saved = f"step-{self.random.randrange(4, STEPS + 1, 4):09d}"
        signs, most_delay = {
            "a step": ([], 0.03),
            "a checkpoint write": (
                [f"checkpoints/.{saved}.*.partial", f"checkpoints/{saved}"],
                0.005,
            ),
            "the export": ([".model.*.partial", "model"], 0.005),
        }[moment]

        def reached() -> bool:
            seen = any(any(run.glob(s)) for s in signs) if signs else steps_logged(run) >= step
            return seen or job.poll() is not None

        wait_until(reached, moment, every=0.001)
        time.sleep(self.random.uniform(0, most_delay))
        return processes

    def damage(self, run: Path, how: str) -> str:
        shutil.copytree(self.whole, run)
        *earlier, newest = checkpoints(run)
        part = self.random.choice(sorted(newest.glob("*.safetensors")))
        content = bytearray(part.read_bytes())
        at = self.random.randrange(len(content))
        if how == "truncated":
            del content[at:]
        else:
            content[at] ^= 1 << self.random.randrange(8)
        part.write_bytes(content)
        outcome = self.resume(run, earlier)
        check(f"{newest}: it is damaged ({part.name}" in self.log.read_text(), "it was not named")
        return f"{part.name} named; {outcome}"

    def full_disk(self, disk: Path, during: str) -> str:
        run, one = disk / "run", sum(f.stat().st_size for f in checkpoints(self.whole)[0].iterdir())
        # The run copies the dataset onto this disk. A file takes whole pages.
        pinned = sum(f.stat().st_size + 4096 for f in (self.folder / "data").rglob("*.*"))
        with tmpfs(disk, pinned + (one * 3 // 2 if during == "a checkpoint write" else one * 8)):
            job = self.start(run)
            if during == "logging":
                wait_until(lambda: checkpoints(run), "the first checkpoint", every=0.001)
                with suppress(OSError):
                    (disk / "filler").write_bytes(bytes(one * 8))
            check(self.end(job) != 0, "the job did not fail")
            errors = [s for s in self.log.read_text().splitlines() if s.startswith("error:")]
            check(len(errors) == 1 and "No space left" in errors[0], "no single, clear error")
            check(saved := checkpoints(run), "no checkpoint is left")
            subprocess.run(["mount", "-o", f"remount,size={one * 32}", disk], check=True)
            return f"{json.dumps(errors[0])}; {self.resume(run, saved)}"


@contextmanager
def tmpfs(folder: Path, size: int) -> Iterator[None]:
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "drill", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def cases(drill: Drill, kills: int) -> Iterator[tuple[str, Callable[[Path], str]]]:
    for number in range(kills):  # 4 moments and 3 victims: every 12 kills have each pairing
        moment, victim = MOMENTS[number % len(MOMENTS)], VICTIMS[number % len(VICTIMS)]
        case = partial(drill.kill_and_resume, moment=moment, victim=victim)
        yield f"SIGKILL to {victim} during {moment}", case
    for how in ("truncated", "bit-flipped"):
        yield f"{how} checkpoint", partial(drill.damage, how=how)
    if os.geteuid() != 0:
        print("Not root, so the full disk is left out.")
        return
    for during in ("a checkpoint write", "logging"):
        yield f"disk full during {during}", partial(drill.full_disk, during=during)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    tally: Counter[str] = Counter()
    with tempfile.TemporaryDirectory(prefix="dhsl-drill-") as folder:
        try:
            drill = Drill(Path(folder), options.seed)
            for number, (name, case) in enumerate(cases(drill, options.kills), 1):
                try:
                    verdict, detail = "passed", case(Path(folder, f"case-{number}"))
                except Failed as failure:
                    verdict, detail = "failed", f"{failure}\n{drill.log.read_text()}"
                    kill(survivors())
                tally[verdict] += 1
                print(f"{number:2} {verdict}: {name}: {detail}", flush=True)
        finally:
            kill(survivors())
    print(f"Kills that left a write half done: {dict(drill.landed)}")
    print(f"{tally['passed']} passed, {tally['failed']} failed")
    return bool(tally["failed"])


if __name__ == "__main__":
    sys.exit(main())
