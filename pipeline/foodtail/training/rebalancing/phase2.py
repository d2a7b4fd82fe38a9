"""Phase II (He et al. 2023): herding, distillation and visual-aware CutMix.

The phase I model is the teacher, and by default the student's initialization.
"""

import copy
import math
from pathlib import Path

import torch
from torch import Tensor

from foodtail.config.training_params import Phase1Params, Phase2Params
from foodtail.models.batch_inference import predict_dataset
from foodtail.models.classifier import Classifier
from foodtail.models.dataset import SplitDataset
from foodtail.models.heads import ClassifierOutput
from foodtail.training.batches import Batch, BatchSpec, MixSpec, resample_indices, sum_label_mass
from foodtail.training.initialization import restore_pretrained_weights
from foodtail.training.losses import compute_balanced_softmax_loss, compute_distillation_loss
from foodtail.training.method import Method
from foodtail.training.rebalancing import mixing
from foodtail.training.rebalancing.balanced_set import build_balanced_set

DEFAULT_SHARE = 0.5  # for `auto`, because cross-validation would repeat the whole training
PRIOR_SAMPLE_COUNT = 16384  # of mixes, from which the label mass of area labels is estimated


class RebalancingMethod(Method):
    """Trains on the balanced set, and mixes the oversampled tail images again in each epoch."""

    schedule: Phase2Params

    def __init__(
        self,
        teacher: Classifier,
        dataset: SplitDataset,
        phase1: Phase1Params,
        phase2: Phase2Params,
        seed: int,
    ) -> None:
        torch.manual_seed(seed)
        self.spec = phase1.spec  # phase I's options and prior correction carry over
        student = copy.deepcopy(teacher)
        if phase2.initialization == "pretrained":
            restore_pretrained_weights(student)
        super().__init__(student, dataset, phase1, seed)
        self.classifier.config.phase2_share = 1
        self.schedule, self.teacher = phase2, teacher.to(self.device).eval()
        needs_features = phase2.undersampling in ("nearest", "icarl") or (
            phase2.oversampling and phase2.k and phase2.partner == "similar"
        )
        self.features = dataset.features  # for herding and partner selection
        if phase2.features == "phase1" and needs_features:
            self.features = predict_dataset(teacher, dataset, "image_embedding")
        self.balanced_set = build_balanced_set(
            self.features,
            dataset.labels,
            dataset.is_source,
            self.generator,
            undersampling=phase2.undersampling,
            oversampling=phase2.oversampling,
        )
        # The prior is the rebalanced set's. Phase I's would correct for the imbalance twice.
        counts = dataset.count_classes(self.sample_epoch_indices())
        if phase2.mixed_labels == "area":
            counts = counts.float()
            counts[0] += self._estimate_label_mass_shift()
        self.domain_class_counts = self.get_prior_counts(counts).to(self.device)

    def _estimate_label_mass_shift(self) -> Tensor:
        """Return the label mass [C] that each class gains per epoch from area labels."""
        added, labels = self.balanced_set.added_indices, self.dataset.labels
        shift = torch.zeros(len(self.class_sizes))
        if not len(added):
            return shift
        repeat_count = math.ceil(PRIOR_SAMPLE_COUNT / len(added))
        samples = resample_indices(added, repeat_count * len(added), self.generator)
        for indices in samples.split(self.schedule.batch_size):
            mix = self._sample_mix(indices, torch.ones(len(indices), dtype=torch.bool))
            shift += sum_label_mass(*BatchSpec(indices, 0, mix).compute_labels(labels), len(shift))
        return shift / repeat_count - labels[added].bincount(minlength=len(shift))

    def sample_epoch_indices(self) -> Tensor:
        return self.balanced_set.indices

    def sample_batches(self, indices: Tensor) -> list[Tensor]:
        return self.sample_full_epoch(indices)

    def create_batch_spec(self, indices: Tensor, positions: Tensor, progress: float) -> BatchSpec:
        is_added = positions >= len(indices) - len(self.balanced_set.added_indices)
        mix = self._sample_mix(indices[positions], is_added)
        distillation_mask = positions < len(self.balanced_set.kept_head_indices)
        return BatchSpec(indices[positions], progress, mix, distillation_mask)

    def _sample_mix(self, indices: Tensor, is_added: Tensor) -> MixSpec | None:
        params, is_mixed = self.schedule, is_added
        if params.mix_probability < 1:
            draws = torch.rand(len(indices), generator=self.generator)
            is_mixed = is_added & (draws < params.mix_probability)
        if not params.k or not is_mixed.any():
            return None
        partner_indices = self.select_partners(indices[is_mixed], params.k)
        masks = mixing.sample_cutmix_masks(
            len(partner_indices),
            params.k,
            self.batch_loader.image_size,
            self.generator,
            params.min_box,
            params.background,
        )
        return MixSpec(is_mixed, partner_indices, masks, params.mixed_labels == "area")

    def select_partners(self, tail_indices: Tensor, k: int) -> Tensor:
        """Return the dataset indices [B, k] of head images to mix with `tail_indices` [B]."""
        candidates = self.balanced_set.get_partner_indices(self.schedule.partner_pool)
        if self.schedule.partner == "random":
            shape = len(tail_indices), k
            return candidates[torch.randint(len(candidates), shape, generator=self.generator)]
        order = torch.randperm(len(candidates), generator=self.generator)
        candidates = candidates[order[: self.schedule.partner_batch]]
        queries = self.features[tail_indices]
        return candidates[mixing.find_most_similar(queries, self.features[candidates], k)]

    def select_share(self, phase1_directory: Path) -> float:
        """Return phase II's share of the final model under `phase2.share: auto`."""
        return DEFAULT_SHARE

    def compute_label_loss(self, outputs: ClassifierOutput, batch: Batch) -> Tensor:
        if self.spec.corrects_prior:
            losses = compute_balanced_softmax_loss(outputs.logits, batch, self.domain_class_counts)
            return losses.mean()
        return super().compute_classification_loss(outputs, batch)

    def compute_classification_loss(self, outputs: ClassifierOutput, batch: Batch) -> Tensor:
        loss = self.compute_label_loss(outputs, batch)
        mask, weight = batch.distillation_mask, self.schedule.distillation_weight
        if not weight or mask is None or not len(indices := mask.nonzero().flatten()):
            return loss
        with torch.no_grad():
            captions = None if batch.captions is None else batch.captions[indices]
            teacher_logits = self.teacher(batch.inputs[indices], captions).logits
        distillation_loss = compute_distillation_loss(
            outputs.logits[indices], teacher_logits, self.schedule.temperature
        )
        distillation_loss = weight * distillation_loss / len(mask)
        self.loss_terms["distillation_loss"] = distillation_loss.detach()
        return loss + distillation_loss
