"""python -m dhsl_dist.evaluate, alone or under torchrun."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dhsl_dist.cli.command import log
from dhsl_dist.cli.ranks import run_on_ranks
from dhsl_dist.data.config import DataConfig
from dhsl_dist.errors import UserError
from dhsl_dist.evaluation.config import ReportConfig
from dhsl_dist.evaluation.evaluator import Evaluator, load_shard
from dhsl_dist.evaluation.report import Report
from dhsl_dist.evaluation.sets import from_test_file
from dhsl_dist.evaluation.table import format_report
from dhsl_dist.parallel.world import World
from dhsl_dist.preparation import read_pairs
from dhsl_dist.serving.stored import StoredModel
from dhsl_dist.storage.atomic import write_text
from dhsl_dist.training.best import Best
from dhsl_dist.training.checkpoint.store import Checkpoints
from dhsl_dist.training.config import FinishedRun
from dhsl_dist.training.run_folder import RunFolder


@dataclass
class EvaluateConfig:
    run: FinishedRun = field(default_factory=FinishedRun)
    test: str | None = None  # a file of pairs; unset means the run's own held-out pairs
    output: str | None = None  # a JSON file for the report
    evaluation: ReportConfig = field(default_factory=ReportConfig)
    data: DataConfig = field(default_factory=DataConfig)  # how to read `test`


def main(config: EvaluateConfig, world: World) -> None:
    run = RunFolder(Path(config.run.dir).expanduser())
    if config.test is None:
        report = _on_held_out_pairs(config, run, world)
    else:
        report = _on_test_file(config, config.test, run, world)
    log(format_report(report))
    if config.output and world.is_main:
        write_text(Path(config.output), json.dumps(report, indent=2))


def _on_held_out_pairs(config: EvaluateConfig, run: RunFolder, world: World) -> dict[str, Any]:
    """From the last checkpoint's best model, since the exported one has seen those pairs."""
    job, dataset = run.read_config(), Path(config.data.dir or run.dataset())
    world.choose_device()
    world.connect(config.run.timeout)
    data = load_shard(world, dataset, job.model, job.seed)
    run.approve(data.manifest)
    checkpoint = Checkpoints(world, run.checkpoints).newest(log, set_aside=False)
    if checkpoint is None or checkpoint.progress.best_step is None:
        raise UserError(f"{run.path} has no checkpoint with a finished model")
    best = Best(job.model, data)
    checkpoint.fill(best.tensors())
    settings = replace(job.evaluation, metric="auroc", **vars(config.evaluation))
    return Evaluator(settings, job.model, data, job.seed).report(
        best.encoder, best.tables, best.head
    )


def _on_test_file(
    config: EvaluateConfig, file: str, run: RunFolder, world: World
) -> dict[str, Any]:
    model, test = StoredModel.read(run.path), read_pairs(config.data, file, log)
    world.connect(config.run.timeout)
    valid = json.loads(run.metrics.read_bytes())["valid"] if run.metrics.exists() else {}
    report = Report(world, model.head, config.evaluation.ks)
    report.add("test", from_test_file(world, model, test, log), valid.get("threshold"))
    return report.fields


if __name__ == "__main__":
    run_on_ranks("evaluate", EvaluateConfig, main)
