"""Rank 0's record of a run: the terminal, steps.jsonl and TensorBoard."""

import json
import os
import shutil
import time
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from dhsl_dist.atomic import write_text
from dhsl_dist.nested import flatten
from dhsl_dist.training.run_folder import RunFolder

SECONDS_BETWEEN_LINES = 30


class Journal:
    """Starts after step `done`, and forgets what an earlier attempt wrote beyond it."""

    def __init__(self, run: RunFolder, done: int, steps: int, say: Callable[[str], None]) -> None:
        self._say = say
        kept = run.steps.read_text().splitlines(keepends=True)[:done] if run.steps.exists() else []
        write_text(run.steps, "".join(kept))
        self._lines = run.steps.open("a", buffering=1)
        if not done:
            shutil.rmtree(run.tensorboard, ignore_errors=True)
        self._board = SummaryWriter(
            run.tensorboard, purge_step=done + 1 if done else None, flush_secs=10
        )
        self._bar = tqdm(initial=done, total=steps, unit="step", disable=None, leave=False)
        self._run, self._first, self._steps = run, done, steps
        self._started = self._last_line = time.monotonic()

    def step(self, step: int, figures: dict[str, float]) -> None:
        losses = {
            name.removeprefix("loss/"): v for name, v in figures.items() if name.startswith("loss")
        }
        self._lines.write(json.dumps({"step": step, **losses}) + "\n")
        self.scalars(step, {"loss/total" if k == "loss" else k: v for k, v in figures.items()})
        self._loss = figures["loss"]
        self._bar.set_postfix_str(f"loss {self._loss:.4f}", refresh=False)
        self._bar.update()
        if self._bar.disable and time.monotonic() > self._last_line + SECONDS_BETWEEN_LINES:
            self._line(step, "")

    def validation(self, step: int, metric: str, by_ranker: dict[str, dict[str, float]]) -> None:
        """`by_ranker` holds the metrics of "model" and of each simple rule."""
        names = [name for name in by_ranker["model"] if name not in ("users", "threshold")]
        groups = ["valid" if ranker == "model" else f"valid_{ranker}" for ranker in by_ranker]
        if not step:
            charts = {name: ["Multiline", [f"^{g}/{name}$" for g in groups]] for name in names}
            self._board.add_custom_scalars({"The model beside the simple rules": charts})
        for group, metrics in zip(groups, by_ranker.values(), strict=True):
            self.scalars(
                step, {f"{group}/{name}": metrics[name] for name in names if name in metrics}
            )
        shown = (f"{name} {metrics.get(metric, 0):.4f}" for name, metrics in by_ranker.items())
        if self._bar.disable:
            self._line(step, f"  valid {metric}: {', '.join(shown)}")
        else:
            self._bar.set_description_str(f"valid {metric} {by_ranker['model'].get(metric, 0):.4f}")

    def scalars(self, step: int, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            self._board.add_scalar(name, value, step)

    def finish(
        self,
        step: int,
        settings: dict[str, Any],
        report: dict[str, Any],
        items: Tensor,
        ids: list[str],
    ) -> None:
        final = flatten({"valid": report["valid"], "test": report["test"]})
        simple = {k: v if isinstance(v, int | float | str) else str(v) for k, v in settings.items()}
        metrics = {f"final/{name}": value for name, value in final.items()}
        self._board.add_hparams(simple, metrics, run_name=".", global_step=step)
        # The projector's labels are a TSV with no quoting.
        labels = [json.dumps(label, ensure_ascii=False)[1:-1] for label in ids]
        shutil.rmtree(self._run.tensorboard / "00000", ignore_errors=True)
        self._board.add_embedding(items, labels, tag="items")

    def flush(self) -> None:
        """Before a checkpoint: the steps that it covers are never logged again."""
        self._board.flush()
        os.fsync(self._lines.fileno())

    def close(self) -> None:
        self._bar.close()
        self._board.close()
        self._lines.close()

    def _line(self, step: int, more: str) -> None:
        self._last_line = now = time.monotonic()
        line = f"step {step}/{self._steps}"
        if step > self._first:
            left = (now - self._started) / (step - self._first) * (self._steps - step)
            line += f"  loss {self._loss:.4f}  ETA {tqdm.format_interval(left)}"
        self._say(line + more)
