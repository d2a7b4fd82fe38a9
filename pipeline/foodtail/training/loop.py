"""The SGD loop that every method and phase II run on."""

from collections.abc import Callable

import torch
from accelerate.utils import send_to_device
from torch import Tensor

from foodtail.core.console import log_message, show_progress
from foodtail.models.dataset import SplitDataset
from foodtail.training import gradient_sync
from foodtail.training.batches import Batch, sum_label_mass
from foodtail.training.checkpoints import CheckpointFile, TrainingState
from foodtail.training.curve import AUXILIARY_LOSSES, Curve, check_finite, compute_val_metrics
from foodtail.training.method import Method

LOSS_CHECK_INTERVAL = 32  # in steps; reading the loss makes the host wait for the device


def train_classifier(
    method: Method, val: SplitDataset, checkpoint: CheckpointFile, task: str
) -> Curve:
    """Train `method.classifier` in place, resuming from `checkpoint` if it exists."""
    state, epoch_count = TrainingState.create(method), method.schedule.epochs
    if method.is_resumable:
        checkpoint.restore(state)
    if curve := state.curve:
        log_message(f"{task}: resuming after epoch {len(curve)}.")
    with show_progress(task, epoch_count) as advance:
        advance(len(curve))
        for epoch in range(len(curve), epoch_count):
            row = _train_epoch(state, epoch, advance)
            check_finite(row, method.trainable_modules, task)
            curve.append(row | compute_val_metrics(method.classifier, val))
            if method.is_resumable:
                checkpoint.save(state)
            if method.classifier.backbone:
                log_message(f"{task}, epoch {epoch + 1} of {epoch_count}: loss {row['loss']:.3f}.")
    method.on_train_end()
    counts = method.get_learned_class_counts()
    log_prior = torch.zeros(1) if counts is None else counts.clamp(min=0.5).log()
    method.classifier.config.learned_log_prior = log_prior.tolist()
    method.trainable_modules.cpu().eval()
    return curve


def train_without_logging(method: Method) -> None:
    """Train with no progress bar, validation or checkpoint, as on a cross-validation fold."""
    state = TrainingState.create(method)
    for epoch in range(method.schedule.epochs):
        _train_epoch(state, epoch, lambda _: None)
    method.on_train_end()


def _train_epoch(
    state: TrainingState, epoch: int, advance: Callable[[float], None]
) -> dict[str, float]:
    """Return the epoch's row of the curve. A loss that is not finite ends the epoch early."""
    method, optimizer = state.method, state.optimizer
    gradient_sync.seed_dropout(method.generator.initial_seed(), epoch)
    method.on_epoch_start(epoch)
    method.trainable_modules.train()
    totals = torch.zeros(3 + len(AUXILIARY_LOSSES), device=method.device)
    label_mass, reported_epochs = torch.zeros_like(method.label_mass), float(epoch)
    step = state.curve[-1]["step"] if state.curve else 0
    for batch in method.iterate_batches(epoch):
        learning_rate = optimizer.defaults["lr"] * method.compute_lr_factor(batch.progress)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate * group.get("lr_multiplier", 1)
        label_mass += sum_label_mass(batch.labels, batch.label_weights, len(label_mass)).cpu()
        totals += _train_batch(state, send_to_device(batch, method.device, non_blocking=True))
        step += 1
        if step % LOSS_CHECK_INTERVAL == 0 and not _sum_over_ranks(totals).isfinite().all():
            break
        advance(batch.progress * method.schedule.epochs - reported_epochs)
        reported_epochs = batch.progress * method.schedule.epochs
    advance(epoch + 1 - reported_epochs + 1e-9)
    gradient_sync.average_buffers(method.trainable_modules)
    method.label_mass += _sum_over_ranks(label_mass)
    image_count, *sums = _sum_over_ranks(totals).tolist()
    names = "loss", "train_top1", *AUXILIARY_LOSSES
    means = {name: total / image_count for name, total in zip(names, sums, strict=True)}
    return {"epoch": epoch + 1, "step": step, "learning_rate": learning_rate, **means}


def _train_batch(state: TrainingState, batch: Batch) -> Tensor:
    """Return the image count times 1, the loss, the top-1 accuracy and each auxiliary loss.

    The values are those of the batch's last optimizer step, and stay on the device.
    """
    count, loss_terms = len(batch.labels), state.method.loss_terms
    loss_terms.clear()
    for step in state.method.training_steps(batch):
        state.optimizer.zero_grad()
        state.scaler.scale(step.loss).backward()
        gradient_sync.average_gradients(state.method.trainable_modules, count)
        state.scaler.step(state.optimizer)
        state.scaler.update()
    zero = torch.zeros((), device=state.method.device)
    terms = (loss_terms.get(name, zero) for name in AUXILIARY_LOSSES)
    values = zero + 1, step.loss, step.top1, *terms
    return count * torch.stack([value.detach().to(zero).squeeze() for value in values])


def _sum_over_ranks(values: Tensor) -> Tensor:
    return gradient_sync.all_reduce_values(values.tolist())
