"""The training loop of every model."""

import logging
import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch.utils.data import Dataset
from tqdm import tqdm

from pyg_skeleton.errors import InputError
from pyg_skeleton.recipes.settings import DEFAULT_STEPS, Schedule
from pyg_skeleton.training import distributed
from pyg_skeleton.training.callbacks import Callback, TrainingState
from pyg_skeleton.training.history import DIVERGENCE_REMEDY, MetricHistory, Row
from pyg_skeleton.training.loading import BatchLoader, BatchSource, CollatedBatches
from pyg_skeleton.training.objective import Objective
from pyg_skeleton.training.reproducibility import derive_seed, enable_determinism, fork_seeded_rng
from pyg_skeleton.training.run import RunDirectory
from pyg_skeleton.training.step import TrainingStep
from pyg_skeleton.training.tracking import check_logger, open_trackers

log = logging.getLogger(__name__)

_CHECKPOINT_INTERVAL_SECONDS = 5
_MAX_VALIDATIONS = 20
# Steps between reads of the metrics. A read drains a GPU's queue, and is free on a CPU.
_GPU_READ_INTERVAL = 100
_CPU_READ_INTERVAL = 1


@distributed.isolate_accelerator_state()
def fit(
    objective: Objective,
    dataset: BatchSource | Dataset,
    schedule: Schedule,
    run: RunDirectory,
    seed: int,
    validate: Callable[[], Mapping[str, float]] | None = None,
    callbacks: Sequence[Callback] = (),
    logger: str | None = None,
) -> None:
    """Trains ``objective`` in place, resuming from the checkpoint in ``run`` if there is one.

    Args:
        objective: The model, its loss and its batch sampler.
        dataset: A batch source, or a dataset whose samples are tuples of tensors.
        schedule: The length of the run, and the optimizer's settings.
        run: Receives ``log.csv`` and the checkpoint.
        seed: Determines the batches, the augmentation and dropout.
        validate: Returns validation metrics. It is called after the last epoch, and after up to
            20 evenly spaced ones. (default: ``None``)
        callbacks: Notified at the start, after each epoch and at the end. (default: ``()``)
        logger: ``"tensorboard"``, ``"wandb"`` or ``"mlflow"``. (default: ``None``)
    """
    check_logger(logger)
    accelerator = Accelerator(
        cpu=distributed.use_cpu_backend(),
        # Some parameters, such as a frozen graph, get no gradient.
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
        log_with=logger,
        project_dir=run.tracking_directory,
    )
    on_cpu = accelerator.device.type == "cpu"
    objective.to(accelerator.device)
    source = dataset if isinstance(dataset, BatchSource) else CollatedBatches(dataset)
    source.prepare(accelerator.device)
    loader = BatchLoader(source, schedule.workers)

    steps_per_epoch = _count_steps_per_epoch(objective, schedule.batch_size, seed)
    num_epochs = schedule.epochs or math.ceil((schedule.steps or DEFAULT_STEPS) / steps_per_epoch)
    num_steps = num_epochs * steps_per_epoch
    validation_interval = math.ceil(num_epochs / _MAX_VALIDATIONS)

    checkpoint = distributed.run_on_main_process(run.load_checkpoint)
    rows = checkpoint["history"] if checkpoint else []
    step = len(rows) * steps_per_epoch
    train_step = TrainingStep(
        objective, schedule, accelerator, source.assemble, num_steps, source.capturable
    )
    if checkpoint:
        with run.report_checkpoint_errors():
            objective.load_state_dict(checkpoint["model"])
            train_step.load_state_dict(checkpoint["optimizer"])
        log.info("Resuming %s after epoch %d of %d", run.path, len(rows), num_epochs)

    def report_metrics(row: Row) -> None:
        metrics = {name: value for name, value in row.items() if name != "step"}
        accelerator.log(metrics, step=int(row["step"]))
        shown = {name: value for name, value in metrics.items() if name not in ("epoch", "lr")}
        progress_bar.set_postfix(shown, refresh=False)

    read_interval = _CPU_READ_INTERVAL if on_cpu else _GPU_READ_INTERVAL
    history = MetricHistory(rows, steps_per_epoch, read_interval, report_metrics)
    state = TrainingState(objective, run, len(rows), num_epochs, history)
    last_save_time = -math.inf

    with (
        open_trackers(accelerator, run, schedule, step),
        fork_seeded_rng(seed),
        enable_determinism(schedule.deterministic and not on_cpu),
        _create_progress_bar(step, num_steps) as progress_bar,
    ):
        for callback in callbacks:
            callback.on_train_start(state)

        for epoch in range(state.epoch, num_epochs):
            objective.train()
            objective.start_epoch(epoch, num_epochs)
            train_step.start_epoch()
            # Each epoch has its own seeds, so a resumed run equals an uninterrupted one.
            # All processes sample the same batches, and augment their shards independently.
            torch.default_generator.manual_seed(derive_seed(seed, epoch))
            batches = objective.draw_batches(schedule.batch_size)
            torch.manual_seed(derive_seed(seed, epoch, distributed.get_rank()))
            for inputs, fraction in loader.iterate_epoch(batches):
                lr = compute_learning_rate(schedule, step, num_steps)
                metrics = train_step(inputs, lr, fraction)
                history.record_step(metrics, lr, fraction)
                step += 1
                progress_bar.update()
            distributed.broadcast_buffers(objective)
            state.epoch = epoch + 1

            is_last = state.epoch == num_epochs
            should_validate = validate and (is_last or state.epoch % validation_interval == 0)
            should_save = (
                is_last or time.monotonic() - last_save_time > _CHECKPOINT_INTERVAL_SECONDS
            )
            # Reading is a collective operation, so it cannot depend on each process's clock.
            if should_validate or should_save or distributed.get_world_size() > 1:
                history.read_rows()
                _check_finite_weights(objective, step)
            if validate and should_validate:
                validation = {f"val_{name}": value for name, value in validate().items()}
                rows[-1].update(validation)
                report_metrics({"step": step, **validation})
            if should_save and distributed.is_main_process():
                run.write_log(rows)
                run.save_checkpoint(objective.state_dict(), train_step.state_dict(), rows)
                last_save_time = time.monotonic()
            for callback in callbacks:
                callback.on_epoch_end(state)

        progress_bar.close()
        objective.eval()
        for callback in callbacks:
            callback.on_train_end(state)


def compute_learning_rate(schedule: Schedule, step: int, num_steps: int) -> float:
    """Linear warm-up, then cosine decay, or step decay by a factor of 10 at each of ``lr_drops``."""
    warmup_steps = int(schedule.warmup * num_steps)
    if step < warmup_steps:
        return schedule.lr * (step + 1) / warmup_steps
    if schedule.lr_drops:
        return schedule.lr * 0.1 ** sum(step >= drop * num_steps for drop in schedule.lr_drops)
    angle = math.pi * (step - warmup_steps) / (num_steps - warmup_steps)
    return schedule.lr * (1 + math.cos(angle)) / 2


def _count_steps_per_epoch(objective: Objective, batch_size: int, seed: int) -> int:
    with fork_seeded_rng(seed):
        batches = objective.draw_batches(batch_size)
    world_size = distributed.get_world_size()
    if len(batches[0]) < world_size:
        raise InputError(
            f"batch_size must be at least the number of processes, {world_size}, "
            f"got batches of {len(batches[0])}"
        )
    return len(batches)


def _check_finite_weights(objective: Objective, step: int) -> None:
    """The loss does not yet reflect the latest update. This reads one value from the device."""
    weights = torch.cat([weight.detach().flatten() for weight in objective.parameters()])
    if not weights.isfinite().all():
        raise InputError(f"the weights are not finite after step {step}; {DIVERGENCE_REMEDY}")


def _create_progress_bar(step: int, num_steps: int) -> tqdm:
    interval = 0.5 if sys.stderr.isatty() else 20  # A log file retains every redraw.
    return tqdm(
        desc="Training",
        unit="step",
        initial=step,
        total=num_steps,
        mininterval=interval,
        maxinterval=interval,
        # An explicit `disable=False` would override TQDM_DISABLE.
        **({} if distributed.is_main_process() else {"disable": True}),
    )
