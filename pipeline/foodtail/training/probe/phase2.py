"""Phase II for the name-anchored linear probe, and selection of its interpolation weight."""

import copy
import math
from pathlib import Path
from typing import cast

import torch
from torch import Tensor
from torch.optim import Optimizer

from foodtail.config.training_params import Phase1Params, Phase2Params
from foodtail.models.classifier import Classifier
from foodtail.models.dataset import SplitDataset
from foodtail.models.heads import ClassifierOutput, NameAnchoredHead
from foodtail.training.batches import Batch, create_dataset_batch
from foodtail.training.loop import train_without_logging
from foodtail.training.method import Method
from foodtail.training.probe import objective, tuning
from foodtail.training.probe.fit import fit_probe
from foodtail.training.probe.fold_heads import load_fold_heads
from foodtail.training.probe.folds import Folds
from foodtail.training.rebalancing.phase2 import RebalancingMethod

MAX_STEPS_PER_EPOCH = 64  # the learning rate is divided among them, so more gain nothing
CANDIDATE_SHARES = (0.25, 0.5, 0.75, 1.0)
HELD_OUT_LIMIT = 400  # suffices, as the paired difference of the phases has a low variance


class ProbeRebalancingMethod(RebalancingMethod):
    """Minimizes phase I's loss and penalty with small Adam steps."""

    is_resumable = False

    def __init__(
        self,
        teacher: Classifier,
        dataset: SplitDataset,
        phase1: Phase1Params,
        phase2: Phase2Params,
        seed: int,
    ) -> None:
        teacher = copy.deepcopy(teacher)
        spec = cast(NameAnchoredHead, teacher.head).spec
        # Train at the scales of phase I's fit, and restore the calibrated ones afterwards.
        self.logit_scales, spec.logit_scales = spec.logit_scales, (1, 1)
        self.settings = objective.ProbeSettings.from_params(phase1, spec)
        super().__init__(teacher, dataset, phase1, phase2, seed)
        self.head = cast(NameAnchoredHead, self.classifier.head)

    def get_prior_counts(self, counts: Tensor) -> Tensor:
        return counts

    def compute_label_loss(self, outputs: ClassifierOutput, batch: Batch) -> Tensor:
        losses = objective.compute_image_losses(
            outputs.logits, batch, self.domain_class_counts, self.settings
        )
        penalty = objective.compute_penalty(self.head, self.settings)
        return losses.mean() + penalty / len(self.sample_epoch_indices())

    def create_optimizer(self) -> Optimizer:
        # Adam moves a weight by about the learning rate per step, and far from phase I it overfits
        # the oversampled images. Dividing by the step count bounds the distance on a large set.
        batch_count = math.ceil(len(self.sample_epoch_indices()) / self.schedule.batch_size)
        learning_rate = self.schedule.learning_rate / min(MAX_STEPS_PER_EPOCH, batch_count)
        return torch.optim.Adam(self.trainable_modules.parameters(), learning_rate)

    def sample_batches(self, indices: Tensor) -> list[Tensor]:
        """Return at most one pass over the balanced set, without resampling it to a full epoch."""
        return Method.sample_batches(self, indices)[:MAX_STEPS_PER_EPOCH]

    def compute_lr_factor(self, progress: float) -> float:
        """Return the cosine decay factor, held constant within each epoch."""
        epoch = int(progress * self.schedule.epochs + 1e-9)
        return super().compute_lr_factor(epoch / self.schedule.epochs)

    def on_train_end(self) -> None:
        self.head.spec.logit_scales = self.logit_scales

    def select_share(self, phase1_directory: Path) -> float:
        """Return the best cross-validated share, or 0 unless it gains a standard error."""
        table, config, seed = self.dataset.table, self.teacher.config, self.generator.initial_seed()
        encoder_outputs = self.dataset.encoder_outputs
        class_embeddings = encoder_outputs.get_class_embeddings()
        folds = Folds(table, create_dataset_batch(self.dataset), seed)
        if not folds.has_splits:
            return 0

        fold_heads = load_fold_heads(phase1_directory, cast(NameAnchoredHead, self.teacher.head))

        def fit_both_phases(fold_index: int, indices: Tensor) -> list[NameAnchoredHead]:
            head = (
                fold_heads[fold_index]
                if fold_index < len(fold_heads)
                else fit_probe(folds.images.select(indices), class_embeddings, self.settings)
            )
            dataset = SplitDataset(table[indices.cpu().numpy()], config, encoder_outputs)
            if dataset.is_source.all():
                return [head, head]
            method = type(self)(Classifier(config, head), dataset, self.params, self.schedule, seed)
            train_without_logging(method)
            return [head, method.head]

        phase1_logits, phase2_logits = folds.compute_out_of_fold_logits(
            fit_both_phases, HELD_OUT_LIMIT
        )
        baseline = tuning.calibrate_probe(phase1_logits)
        calibrations = {
            share: tuning.calibrate_probe(
                phase1_logits._replace(
                    logit_terms=phase1_logits.logit_terms.lerp(phase2_logits.logit_terms, share)
                )
            )
            for share in CANDIDATE_SHARES
        }
        share = min(calibrations, key=lambda share: calibrations[share].losses.sum().item())
        return share if calibrations[share].is_better_than(baseline, 1) else 0
