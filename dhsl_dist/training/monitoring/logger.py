"""Rank 0's record of a run: the terminal, steps.jsonl and TensorBoard."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from torch import Tensor
from tqdm import tqdm

from dhsl_dist.errors import UserError
from dhsl_dist.evaluation.metrics import NOT_METRICS
from dhsl_dist.nested import flatten
from dhsl_dist.storage.atomic import write_text
from dhsl_dist.training.checkpoint.store import list_checkpoints
from dhsl_dist.training.monitoring.board import Board
from dhsl_dist.training.run_folder import RunFolder

SECONDS_BETWEEN_LINES = 30
HYPERPARAMETERS = ("data.dir", "data.input", "deepspeed.", "model.", "seed", "train.")
CHARTS = {
    "loss terms": ["^loss/"],
    "effective rank": ["^effective_rank/"],
    "admitted negatives": ["^curriculum/admitted$"],
    "their difficulty": ["^curriculum/difficulty$"],
    "online-target distance": ["^target/distance$"],
    "gates of users": ["^gate/users/"],
    "gates of items": ["^gate/items/"],
    "seconds in a step": ["^time/"],
}


class MetricsLogger:
    """Starts after step `done`, and forgets what an earlier attempt wrote beyond it."""

    def __init__(self, run: RunFolder, done: int, steps: int, log: Callable[[str], None]) -> None:
        self._log, self._run = log, run
        resumed = bool(list_checkpoints(run.checkpoints))  # perhaps after step 0
        with self._writing():
            earlier = run.steps.read_text() if run.steps.exists() else ""
            write_text(run.steps, "".join(earlier.splitlines(keepends=True)[:done]))
            self._lines = run.steps.open("a", buffering=1)
            self._board = Board(run.tensorboard, done + 1 if resumed else 0)
        self._bar = tqdm(initial=done, total=steps, unit="step", disable=None, leave=False)
        self._first, self._steps = done, steps
        self._loss: float | None = None
        self._started = self._last_line = time.monotonic()

    def step(self, step: int, metrics: dict[str, float]) -> None:
        losses = {
            name.removeprefix("loss/"): v for name, v in metrics.items() if name.startswith("loss")
        }
        with self._writing():
            self._lines.write(json.dumps({"step": step, **losses}) + "\n")
        self.scalars(step, {"loss/total" if k == "loss" else k: v for k, v in metrics.items()})
        self._loss = metrics["loss"]
        self._bar.set_postfix_str(f"loss {self._loss:.4f}", refresh=False)
        self._bar.update()
        if self._bar.disable and time.monotonic() > self._last_line + SECONDS_BETWEEN_LINES:
            self._line(step, "")

    def validation(self, step: int, metric: str, by_ranker: dict[str, dict[str, float]]) -> None:
        """`by_ranker` holds the metrics of "model" and of each baseline."""
        names = [name for name in by_ranker["model"] if name not in NOT_METRICS]
        groups = ["valid" if ranker == "model" else f"valid_{ranker}" for ranker in by_ranker]
        if not step:
            self._lay_out(metric, names, groups)
        for group, metrics in zip(groups, by_ranker.values(), strict=True):
            self.scalars(
                step, {f"{group}/{name}": metrics[name] for name in names if name in metrics}
            )
        shown = (f"{name} {metrics.get(metric, 0):.4f}" for name, metrics in by_ranker.items())
        if self._bar.disable:
            self._line(step, f"  valid {metric}: {', '.join(shown)}")
        else:
            self._bar.set_description_str(f"valid {metric} {by_ranker['model'].get(metric, 0):.4f}")

    def scalars(self, step: int, metrics: dict[str, float]) -> None:
        with self._writing():
            self._board.scalars(step, metrics)

    def finish(
        self,
        step: int,
        settings: dict[str, Any],
        report: dict[str, Any],
        items: Tensor,
        ids: list[str],
    ) -> None:
        # The HParams tab shows the first metrics by name, and "best" sorts before every curve.
        final = flatten({"valid": report["valid"], "test": report["test"]}, "best")
        metrics = {
            name.replace(".", "/"): value
            for name, value in final.items()
            if not name.endswith(NOT_METRICS)
        }
        tuned = {k: v for k, v in settings.items() if k.startswith(HYPERPARAMETERS)}
        with self._writing():
            self._board.results(step, tuned, metrics)
            self._board.projector(items, ids)

    def flush(self) -> None:
        """Before a checkpoint: the steps that it covers are never logged again."""
        with self._writing():
            self._board.sync()
            os.fsync(self._lines.fileno())

    def close(self) -> None:
        self._bar.close()
        for file in (self._board, self._lines):
            with suppress(OSError):  # nothing is pending, unless a write has failed and said so
                file.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(
                f"could not write the logs in {self._run.path}; what was saved before is intact: "
                f"{error}"
            ) from error

    def _lay_out(self, chosen: str, metrics: list[str], groups: list[str]) -> None:
        beside = {name: [f"^{group}/{re.escape(name)}$" for group in groups] for name in metrics}
        overview = {f"valid {chosen}: model and baselines": beside.get(chosen, []), **CHARTS}
        with self._writing():
            self._board.charts({"Overview": overview, "The model beside the baselines": beside})

    def _line(self, step: int, more: str) -> None:
        self._last_line = now = time.monotonic()
        line = f"step {step}/{self._steps}"
        if self._loss is not None:
            left = (now - self._started) / (step - self._first) * (self._steps - step)
            line += f"  loss {self._loss:.4f}  ETA {tqdm.format_interval(left)}"
        self._log(line + more)
