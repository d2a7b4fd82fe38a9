"""The base class of training methods, which override its hooks.

By itself it is empirical risk minimization with SGD and cosine decay. If the classifier has a
caption encoder, Wang et al.'s alignment loss is added.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self, cast

import polars as pl
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from foodtail.config.method_spec import MethodSpec
from foodtail.config.training_params import Phase1Params, Phase2Params
from foodtail.core.device import get_device
from foodtail.models.classifier import Classifier
from foodtail.models.dataset import SplitDataset
from foodtail.models.encoder_outputs import EncoderOutputs
from foodtail.models.heads import ClassifierOutput, LearnedHead
from foodtail.training.alignment import compute_alignment_loss, create_frozen_targets
from foodtail.training.batch_loaders import create_batch_loader
from foodtail.training.batches import Batch, BatchSpec, resample_indices, sample_batch_indices
from foodtail.training.initialization import create_learned_classifier
from foodtail.training.losses import compute_cross_entropy


class StepOutput(NamedTuple):
    """Holds the loss for one optimizer step, and the batch's top-1 accuracy."""

    loss: Tensor
    top1: Tensor

    @classmethod
    def from_logits(cls, loss: Tensor, logits: Tensor, batch: Batch) -> Self:
        return cls(loss, (logits.argmax(1) == batch.labels[:, 0]).float().mean())


class Method:
    spec: MethodSpec = MethodSpec()
    is_resumable: ClassVar[bool] = True

    def __init__(
        self, classifier: Classifier, dataset: SplitDataset, params: Phase1Params, seed: int
    ) -> None:
        self.classifier, self.dataset, self.params = classifier, dataset, params
        self.schedule: Phase1Params | Phase2Params = params  # epochs, batch size, learning rate
        self.options = self.spec.options | (params.options or {})
        self.device = get_device()
        self.generator = torch.Generator().manual_seed(seed)
        self.batch_loader = create_batch_loader(dataset, params.min_crop)
        self.trainable_modules = nn.ModuleDict({"classifier": classifier})  # also checkpointed
        counts = dataset.count_classes()
        self.domain_class_counts = self.get_prior_counts(counts).to(self.device)  # [2, C]
        self.class_sizes = counts.sum(0).clamp(min=1).float().to(self.device)  # [C]
        self.label_mass = torch.zeros(counts.shape[1], dtype=torch.float64)  # [C], trained so far
        self.loss_terms: dict[str, Tensor] = {}  # of the current batch, by curve column
        self.setup()

    @classmethod
    def create_classifier(
        cls, train: pl.DataFrame, encoder_outputs: EncoderOutputs, params: Phase1Params
    ) -> Classifier:
        """Return the untrained classifier, which must be one that foodtail can save and load."""
        overrides = cls.get_head_overrides(params, cls.spec.options | (params.options or {}))
        return create_learned_classifier(train, encoder_outputs, params, overrides)

    @staticmethod
    def get_head_overrides(params: Phase1Params, options: Mapping[str, float]) -> dict[str, Any]:
        """Return changes to the head's `projection`, `is_bottleneck` or `cosine_scale`."""
        return {}

    @property
    def linear(self) -> nn.Linear:
        """Return the last layer of the head."""
        return cast(LearnedHead, self.classifier.head).linear

    def setup(self) -> None:
        """Create any state. Modules added to `trainable_modules` are trained and checkpointed."""

    def on_epoch_start(self, epoch: int) -> None:
        """Run before each epoch, with `trainable_modules` on the device."""

    def on_train_end(self) -> None:
        """Run after the last epoch, before the classifier is saved."""

    def sample_epoch_indices(self) -> Tensor:
        """Return the dataset indices of the next epoch, which may contain duplicates."""
        return torch.arange(len(self.dataset))

    def sample_batches(self, indices: Tensor) -> list[Tensor]:
        """Return an epoch's batches, each as positions in `indices`."""
        batch_sizes = self.schedule.batch_size, self.params.web_batch_size
        return sample_batch_indices(self.dataset.is_source[indices], *batch_sizes, self.generator)

    def sample_full_epoch(self, indices: Tensor) -> list[Tensor]:
        """Return batches of positions in `indices`, with as many images as the dataset has.

        Rebalancing then leaves the number of steps unchanged. Web images are not resampled.
        """
        is_source = self.dataset.is_source[indices]
        source, target = is_source.nonzero().flatten(), (~is_source).nonzero().flatten()
        target = resample_indices(target, int((~self.dataset.is_source).sum()), self.generator)
        positions = torch.cat([target, source])
        return [positions[batch] for batch in Method.sample_batches(self, indices[positions])]

    def create_batch_spec(self, indices: Tensor, positions: Tensor, progress: float) -> BatchSpec:
        """Describe the batch `indices[positions]`, and any mixing of its images."""
        return BatchSpec(indices[positions], progress)

    def training_steps(self, batch: Batch) -> Iterator[StepOutput]:
        """Yield a batch's losses. The optimizer steps on each before the next is computed."""
        outputs = self.classifier(batch.inputs, batch.captions)
        yield StepOutput.from_logits(self.compute_loss(outputs, batch), outputs.logits, batch)

    def compute_classification_loss(self, outputs: ClassifierOutput, batch: Batch) -> Tensor:
        """Return the scalar loss on the labels."""
        return compute_cross_entropy(outputs.logits, batch).mean()

    def compute_loss(self, outputs: ClassifierOutput, batch: Batch) -> Tensor:
        """Return the classification loss plus any alignment loss."""
        loss = self.compute_classification_loss(outputs, batch)
        weight, margin = self.params.alignment_weight, self.params.alignment_margin
        if outputs.caption_embedding is None or batch.captions is None or not weight:
            return loss
        images, targets = outputs.image_embedding, outputs.caption_embedding
        if self.params.alignment_target == "frozen":
            targets = create_frozen_targets(batch.captions, images.shape[1])
        alignment_loss = weight * compute_alignment_loss(images, targets, batch.captions, margin)
        self.loss_terms["alignment_loss"] = alignment_loss.detach()
        return loss + alignment_loss

    def get_prior_counts(self, counts: Tensor) -> Tensor:
        """Return `domain_class_counts`. An empty class counts 1, so that its logit is trained."""
        return counts.where(counts.any(0), 1)

    def get_learned_class_counts(self) -> Tensor | None:
        """Return the class frequencies [C] that the trained logits contain, or None if uniform."""
        return None if self.spec.corrects_prior else self.label_mass / self.schedule.epochs

    def get_parameter_groups(self) -> list[dict[str, Any]]:
        """Return the optimizer's groups. A group's `lr_multiplier` scales its learning rate."""
        backbone = self.classifier.backbone
        if backbone is None or "encoder_pace" not in self.options:
            return [{"params": self.trainable_modules.parameters()}]
        backbone_weights = set(backbone.parameters())
        other_weights = [
            weight
            for weight in self.trainable_modules.parameters()
            if weight not in backbone_weights
        ]
        return [
            {"params": other_weights},
            {"params": backbone.parameters(), "lr_multiplier": self.options["encoder_pace"]},
        ]

    def create_optimizer(self) -> Optimizer:
        """Return the optimizer of `trainable_modules`."""
        return torch.optim.SGD(
            self.get_parameter_groups(),
            self.schedule.learning_rate,
            self.params.momentum,
            weight_decay=self.params.weight_decay,
            foreach=True,
        )

    def compute_lr_factor(self, progress: float) -> float:
        """Return the learning rate's factor at `progress`, which runs from 0 to 1."""
        return (1 + math.cos(math.pi * progress)) / 2

    def iterate_batches(self, epoch: int) -> Iterator[Batch]:
        """Yield an epoch's batches. Every process samples the same ones, and loads its shard."""
        batches = self.sample_batches(indices := self.sample_epoch_indices())
        specs = (
            self.create_batch_spec(
                indices, positions, (epoch + step / len(batches)) / self.schedule.epochs
            ).shard_by_rank()
            for step, positions in enumerate(batches)
        )
        return self.batch_loader.load_batches(specs, self.generator)
