"""python -m dhsl_dist.evaluate, alone or under torchrun."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dhsl_dist.cli.command import log
from dhsl_dist.cli.ranks import run_on_ranks
from dhsl_dist.data.config import DataConfig
from dhsl_dist.errors import UserError, require
from dhsl_dist.evaluation.config import ReportConfig
from dhsl_dist.evaluation.evaluator import Evaluator, load_shard
from dhsl_dist.evaluation.report import Report
from dhsl_dist.evaluation.sets import from_test_file
from dhsl_dist.evaluation.table import format_report
from dhsl_dist.nested import flatten
from dhsl_dist.parallel.world import World
from dhsl_dist.preparation import read_pairs
from dhsl_dist.serving.folder import read_whole
from dhsl_dist.serving.stored import StoredModel
from dhsl_dist.storage.atomic import write_text
from dhsl_dist.storage.formats.run import RUN
from dhsl_dist.storage.paths import local_path, output_file
from dhsl_dist.training.best import Best
from dhsl_dist.training.checkpoint.store import Checkpoints
from dhsl_dist.training.config import FinishedRun
from dhsl_dist.training.run_folder import RunFolder
from dhsl_dist.training.settings import Settings, build

MOST_REPORT_BYTES = 2**22


@dataclass
class EvaluateConfig:
    run: FinishedRun = field(default_factory=FinishedRun)
    test: str | None = None  # a file of pairs; unset means the run's own held-out pairs
    output: str | None = None  # a JSON file for the report
    evaluation: ReportConfig = field(default_factory=ReportConfig)
    data: DataConfig = field(default_factory=DataConfig)  # how to read `test`, where not as the log


def resolve(composed: Settings, given: Settings, world: World) -> EvaluateConfig:
    """What the user leaves out is as it was in training."""
    config = build(EvaluateConfig, composed)
    run, recorded = RunFolder(config.run.dir), {}
    if RUN.is_in(run.path):
        recorded = {k: v for k, v in run.read_settings()[0].items() if k.startswith("evaluation.")}
    if config.test is not None:
        data = {"data": read_whole(run.path, lambda fields: fields["data_settings"])}
        recorded |= flatten(data) | {"data.rename": data["data"].get("rename")}
    asked = [f"{key}." for key in (*given, *flatten(given))]  # data.rename.pv asks for data.rename
    inherited = {
        key: value
        for key, value in recorded.items()
        if key in composed and not any(name.startswith(f"{key}.") for name in asked)
    }
    return build(EvaluateConfig, composed | inherited)


def main(config: EvaluateConfig, world: World) -> None:
    run, output = RunFolder(config.run.dir), None
    if config.output and world.is_main:
        output = _report_file(config.output, [config.test, *run.input_files()])
    if config.test is None:
        report = _on_held_out_pairs(config, run, world)
    else:
        report = _on_test_file(config, config.test, run, world)
    log(format_report(report))
    if output:
        write_text(output, json.dumps(report, indent=2))


def _report_file(output: str, inputs: list[str | None]) -> Path:
    """The only file that a report replaces is an earlier report."""
    path = output_file("output", output, inputs)
    if path.exists() and path.stat().st_size:
        try:
            earlier = path.stat().st_size < MOST_REPORT_BYTES and json.loads(path.read_bytes())
        except ValueError:
            earlier = None
        require(
            isinstance(earlier, dict) and {"test", "rules"} <= earlier.keys(),
            f"output={output} exists and is no earlier report: remove it, or choose another file",
        )
    return path


def _on_held_out_pairs(config: EvaluateConfig, run: RunFolder, world: World) -> dict[str, Any]:
    """From the last checkpoint's best model, since the exported one has seen those pairs."""
    job, dataset = run.read_config(), local_path("data.dir", config.data.dir or run.dataset())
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
        (best.encoder, best.tables, None), best.head
    )


def _on_test_file(
    config: EvaluateConfig, file: str, run: RunFolder, world: World
) -> dict[str, Any]:
    model = StoredModel.read(run.path)
    test = read_pairs(config.data, file, log, model.behaviors)
    world.connect(config.run.timeout)
    model.require_on_all_ranks(world)
    valid = json.loads(run.metrics.read_bytes())["valid"] if run.metrics.exists() else {}
    report = Report(world, model.head, config.evaluation.ks)
    report.add("test", from_test_file(world, model, test, log), valid.get("threshold"))
    return report.fields


if __name__ == "__main__":
    run_on_ranks("evaluate", EvaluateConfig, main, resolve)
