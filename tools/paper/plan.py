"""Which runs make up each experiment."""

from dataclasses import dataclass
from statistics import mean

from tools.paper.dhsl import DHSL, resolved
from tools.paper.harness import trials
from tools.paper.runs import Cache, Run
from tools.paper.splits import Split

SWEEP_SEEDS, TUNING_SEEDS = 3, 2
PRESETS = {f"{DHSL}, `model={name}`": name for name in ("paper", "default")}
ABLATION = {name: f"ablation_{name.lower()}" for name in ("Init", "H", "M", "Both")}
SWEEPS: dict[str, tuple[str, list[str | float]]] = {
    "Scoring": ("model.curriculum.scoring", ["cosine", "dot", "mahalanobis"]),
    "Pacing": ("model.curriculum.pacing", ["none", "log", "root", "linear", "quadratic"]),
    "Beta": ("model.contrast.beta", [0, 0.1, 0.5, 1]),
    "Momentum": ("model.contrast.momentum", [0.5, 0.9, 0.99]),
}
RATE_FACTORS = (0.3, 1, 3)

# A table's rows: for each label and split, one run for each seed.
Experiment = dict[str, dict[Split, list[Run]]]


def runs_of(experiment: Experiment) -> list[Run]:
    return [run for row in experiment.values() for runs in row.values() for run in runs]


@dataclass(frozen=True)
class Plan:
    splits: list[Split]
    seeds: int
    overrides: tuple[str, ...]  # for every run of DHSL-Cu
    cache: Cache

    def tuning(self, names: list[str]) -> list[Run]:
        grids = (self._trials(name, split) for split in self.splits for name in names)
        return [run for grid in grids for trial in grid for run in trial]

    def baselines(self, names: list[str]) -> Experiment:
        """Each with its best trial. One whose tuning is not in the cache has no runs yet."""
        return {name: {split: self._tuned(name, split) for split in self.splits} for name in names}

    def presets(self, presets: dict[str, str]) -> Experiment:
        return {
            label: {split: self._dhsl(split, self.seeds, name) for split in self.splits}
            for label, name in presets.items()
        }

    def sweeps(self) -> dict[str, Experiment]:
        """One setting of `model=paper` at a time, without the leaking protocol."""
        changes = {
            title: {str(value): [f"{key}={value}"] for value in values}
            for title, (key, values) in SWEEPS.items()
        }
        paper = resolved("model=paper", *self.overrides)
        changes["Learning rates"] = {
            f"x{factor}": [
                f"{key}={paper[key] * factor:g}" for key in ("model.table_lr", "model.dense_lr")
            ]
            for factor in RATE_FACTORS
        }
        splits = [split for split in self.splits if split.protocol == "pairs"]
        seeds = min(self.seeds, SWEEP_SEEDS)
        return {
            title: {
                label: {split: self._dhsl(split, seeds, "paper", *change) for split in splits}
                for label, change in values.items()
            }
            for title, values in changes.items()
        }

    def _dhsl(self, split: Split, seeds: int, preset: str, *changes: str) -> list[Run]:
        overrides = (f"model={preset}", *self.overrides, *changes)
        return [Run(DHSL, resolved(*overrides), split, seed, overrides) for seed in range(seeds)]

    def _trials(self, name: str, split: Split) -> list[list[Run]]:
        seeds = range(min(self.seeds, TUNING_SEEDS))
        return [[Run(name, settings, split, seed) for seed in seeds] for settings in trials(name)]

    def _tuned(self, name: str, split: Split) -> list[Run]:
        scored = []
        for trial in self._trials(name, split):
            if not (results := self.cache.read(trial)):
                return []
            scored.append((mean(result["valid"]["auroc"] for result in results), trial[0].settings))
        best = max(scored, key=lambda pair: pair[0])[1]
        return [Run(name, best, split, seed) for seed in range(self.seeds)]
