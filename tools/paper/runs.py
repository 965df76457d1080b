"""One model on one split with one seed, and the cache that keeps it from running twice."""

import hashlib
import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dhsl_dist.storage.atomic import write_text
from tools.paper.dhsl import DHSL, run_dhsl
from tools.paper.fold import VALID_SHARE, load_fold, prepared
from tools.paper.harness import run_baseline
from tools.paper.judge import judge
from tools.paper.splits import Split

Result = dict[str, Any]


@dataclass(frozen=True)
class Run:
    model: str
    settings: dict[str, Any]  # resolved, so that a changed preset is another run
    split: Split
    seed: int
    overrides: tuple[str, ...] = ()  # that give DHSL-Cu those settings

    @property
    def identity(self) -> dict[str, Any]:
        data = {"split": self.split.name, "digest": self.split.digest, "valid_share": VALID_SHARE}
        return {"model": self.model, "settings": self.settings, "data": data, "seed": self.seed}

    @property
    def name(self) -> str:
        key = hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()
        return f"{self.model}.{self.split.name}.{self.seed}.{key[:12]}"


@dataclass(frozen=True)
class Cache:
    folder: Path

    def path(self, run: Run) -> Path:
        return self.folder / "results" / f"{run.name}.json"

    def holds(self, run: Run) -> bool:
        return self.path(run).exists()

    def read(self, runs: list[Run]) -> list[Result]:
        """All of them or none: a mean over fewer seeds must not pass for the whole."""
        finished = runs if all(map(self.holds, runs)) else []
        return [json.loads(self.path(run).read_text()) for run in finished]

    def perform(self, run: Run) -> str:
        """Train, judge and record. Returns a line of progress."""
        split, seed = run.split, run.seed
        dataset, test = prepared(split, seed, self.folder / "prepared"), split.read("test")
        started = time.process_time()
        if run.model == DHSL:
            valid, scored = run_dhsl(run.overrides, dataset, test, seed)
        else:
            fold = load_fold(split, dataset, seed)
            valid, scored = run_baseline(run.model, run.settings, fold, seed)
        metrics = judge(split.protocol, scored, test.label.to_numpy() == 1, valid, seed)
        seconds = time.process_time() - started
        self.path(run).parent.mkdir(exist_ok=True)
        result = run.identity | metrics | {"cpu_seconds": seconds}
        write_text(self.path(run), json.dumps(result, indent=2))
        return f"{run.name}: validation AUROC {valid['auroc']:.3f} in {seconds:.1f} s"
