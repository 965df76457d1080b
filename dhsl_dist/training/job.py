"""A training job from end to end: claim the folder, prepare, train, report and export."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import torch

from dhsl_dist.data.manifest import TEST, Manifest
from dhsl_dist.evaluation.evaluator import Evaluator, load_shard
from dhsl_dist.evaluation.snapshot import Observed
from dhsl_dist.evaluation.table import format_report
from dhsl_dist.ops import recycling
from dhsl_dist.parallel.world import World
from dhsl_dist.ranking.head.held_out import TrainingShard
from dhsl_dist.storage.atomic import write_text
from dhsl_dist.training.checkpoint.store import Checkpoints
from dhsl_dist.training.config import JobConfig
from dhsl_dist.training.dataset import obtain_dataset
from dhsl_dist.training.export import export, item_sample
from dhsl_dist.training.monitoring.logger import MetricsLogger
from dhsl_dist.training.run_folder import RunFolder, default_run_dir
from dhsl_dist.training.settings import dotted, storable
from dhsl_dist.training.sizing import Estimate, estimate
from dhsl_dist.training.trainer import Trainer

Log = Callable[[str], None]


def train(
    config: JobConfig,
    world: World,
    log: Log,
    on_start: Callable[[Estimate], None] = lambda _: None,
    stop_requested: Callable[[], bool] = lambda: False,
) -> bool:
    """Returns False if it stopped on request. It leaves the rest of the process as it was.

    `log` should print on rank 0 alone. `on_start` is called once the dataset is ready, before it
    is loaded. A world of several ranks must be connected already.
    """
    run = RunFolder(config.run.dir or default_run_dir(dotted(config)))
    stop_files = [Path(f).expanduser() for f in (run.path / "stop", config.run.stop_file) if f]
    with ExitStack() as stack:
        if not world.until_disconnected:  # DeepSpeed needs a process group even for one rank
            world.choose_device()
            world.connect(config.run.timeout)
            stack.callback(world.disconnect)
        stack.callback(recycling.release)
        if world.is_main:
            stack.enter_context(run.claimed(config))
        dataset = run.path / world.main_decides(
            lambda: obtain_dataset(config, world, run, log).name
        )
        on_start(estimate(config, Manifest.read(dataset), world.size))
        data = load_shard(world, dataset, config.model, config.seed)
        evaluator = Evaluator(config.evaluation, config.model, data, config.seed)
        checkpoints = Checkpoints(world, run.checkpoints)
        resumed = checkpoints.newest(log, set_aside=True)
        done, logger = resumed.progress.step if resumed else 0, None
        log(f"{'Resuming after step ' + str(done) if resumed else 'Training'} in {run.path} "
            f"on {world.size} {world.device.type.upper()} rank(s).")  # fmt: skip
        if world.is_main:
            run.begin(config, data.manifest, dataset)
            logger = stack.enter_context(closing(MetricsLogger(run, done, config.train.steps, log)))
        trainer = Trainer(config, data, evaluator, checkpoints, resumed, logger)

        def should_stop() -> bool:
            return stop_requested() or any(map(Path.exists, stop_files))

        with _profiling(config.run.profile, run, world) as after_step:
            finished = trainer.run(should_stop, after_step)
        finished = finished and _finish(config, run, data, trainer, should_stop, log)
        if not finished and world.is_main:
            for file in stop_files:  # this tells whoever made it that the job has more to do
                file.unlink(missing_ok=True)
            log(f"Stopped and saved after step {trainer.progress.step}. The same command resumes.")
        return finished


@contextmanager
def _profiling(wanted: bool, run: RunFolder, world: World) -> Iterator[Callable[[], None]]:
    """Gives the function to call after each step. The third to fifth steps are traced."""
    if not wanted:
        yield lambda: None
        return
    schedule = torch.profiler.schedule(wait=1, warmup=1, active=3, repeat=1)
    write = torch.profiler.tensorboard_trace_handler(str(run.tensorboard), f"rank-{world.rank}")
    with torch.profiler.profile(schedule=schedule, on_trace_ready=write) as profiler:
        yield profiler.step


def _finish(
    config: JobConfig,
    run: RunFolder,
    data: TrainingShard,
    trainer: Trainer,
    should_stop: Callable[[], bool],
    log: Log,
) -> bool:
    """Report, learn from the held-out events too, and export. False if it stopped on request."""
    best, progress, evaluator = trainer.best, trainer.progress, trainer.evaluator
    weights = trainer.weights(best.encoder, best.tables)
    if not trainer.final_steps:
        del trainer.learner  # the optimizer's memory makes room for the graphs that follow
    recycling.release()
    ending = "Validation stopped improving" if trainer.out_of_patience else "Finished"
    log(f"{ending} at step {progress.step}; the best model is from step {progress.best_step}.")
    if progress.step and progress.best_step == 0:
        log("Training made the model clearly worse, so try a lower model.table_lr.")
    with trainer.timed("evaluation"):
        report = evaluator.report(weights, best.head)
        head = evaluator.head_to_export(best.head)
    del weights
    everything = data.history_through(TEST)
    if trainer.final_steps:
        log(f"Training for {trainer.final_steps} more step(s), on the held-out events too.")
        if not trainer.fit_on_everything(data.training_on(everything), should_stop):
            return False
        del trainer.learner
        recycling.release()
    with trainer.timed("export"):
        snapshot = Observed(data, everything, evaluator.key).encode(best.encoder, best.tables)
        export(snapshot, head, run.model)
    sample = item_sample(snapshot)
    if trainer.logger:
        steps = {"steps": progress.step, "best_step": progress.best_step}
        trainer.logger.finish(progress.step, storable(config), report, *sample)
        write_text(run.metrics, json.dumps(report | steps, indent=2))
        log(f"Seconds spent: {trainer.timed}.")
        log(f'The model is in {run.model}: Recommender.load("{run.path}")')
        log(format_report(report))
    return True
