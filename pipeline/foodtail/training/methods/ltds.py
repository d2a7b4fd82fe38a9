"""LTDS (Gu et al. 2022): alignment to class name embeddings, and meta-learning across domains."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foodtail.config.method_spec import MethodSpec
from foodtail.models.heads import ClassifierOutput
from foodtail.training.batches import Batch
from foodtail.training.losses import compute_balanced_softmax_loss
from foodtail.training.method import StepOutput
from foodtail.training.methods.balanced_softmax import BalancedSoftmax
from foodtail.training.shared.look_ahead import compute_gradient, forward_with_perturbation
from foodtail.training.shared.running_means import RunningMeans

MARGIN, SCALE, NEIGHBOR_COUNT = 0.1, 30, 5


class Ltds(BalancedSoftmax):
    spec = MethodSpec(
        options={"weight": 0.1, "start": 0.4, "meta_step": 0.2, "meta_weight": 0.3},
        constraints={
            "weight": "non_negative",
            "start": "fraction",
            "meta_step": "non_negative",
            "meta_weight": "non_negative",
        },
        corrects_prior=True,
        needs_two_domains=True,
        needs_class_embeddings="any",
    )

    def setup(self) -> None:
        embeddings = self.dataset.encoder_outputs.get_class_embeddings().to(self.device)
        (class_count, text_width), image_width = embeddings.shape, self.linear.in_features
        self.class_embeddings = embeddings
        self.neighbors = (embeddings @ embeddings.T).topk(min(NEIGHBOR_COUNT, class_count)).indices
        self.image_to_text = nn.Linear(image_width, text_width)
        self.text_to_image = nn.Linear(text_width, image_width)
        self.prototypes = RunningMeans(2 * class_count, image_width)
        self.variances = RunningMeans(class_count, image_width)
        for name in ("image_to_text", "text_to_image", "prototypes", "variances"):
            self.trainable_modules[name] = getattr(self, name)

    def on_epoch_start(self, epoch: int) -> None:
        self.prototypes.decay_history()
        self.variances.decay_history()

    def training_steps(self, batch: Batch) -> Iterator[StepOutput]:
        is_meta_train = batch.is_source == bool(torch.rand((), generator=self.generator) < 0.5)
        if min(is_meta_train.sum().item(), (~is_meta_train).sum().item()) < 2:
            yield from super().training_steps(batch)
            return
        meta_train, meta_test = batch.select(is_meta_train), batch.select(~is_meta_train)
        ratio = len(meta_train.labels) / len(meta_test.labels)  # down-weights the smaller subset
        outputs = self.classifier(meta_train.inputs, meta_train.captions)
        loss = min(1, ratio) * self.compute_loss(outputs, meta_train)
        gradient = compute_gradient(loss, self.classifier, retain_graph=True)
        meta_test_outputs = forward_with_perturbation(
            self.classifier, -self.options["meta_step"], gradient, meta_test
        )
        meta_test_loss = super().compute_classification_loss(meta_test_outputs, meta_test)
        loss = loss + self.options["meta_weight"] * (min(1, 1 / ratio) * meta_test_loss)
        yield StepOutput.from_logits(loss, outputs.logits, meta_train)

    def compute_classification_loss(self, outputs: ClassifierOutput, batch: Batch) -> Tensor:
        features, labels = outputs.fused_embedding, batch.labels[:, 0]
        groups = batch.get_domain_class_indices(len(self.class_embeddings))
        self.prototypes.add_features(features, groups)
        self.variances.add_features((features - self.prototypes.means[groups]).square(), labels)
        auxiliary_loss = compute_contrastive_loss(
            self.image_to_text(features), self.class_embeddings, labels
        )
        auxiliary_loss = auxiliary_loss + self.compute_prototype_loss()
        if batch.progress >= self.options["start"]:
            logits = outputs.logits + self.compute_augmentation_offsets(labels)
            losses = compute_balanced_softmax_loss(logits, batch, self.domain_class_counts)
            auxiliary_loss = auxiliary_loss + losses.mean()
        loss = super().compute_classification_loss(outputs, batch)
        return loss + self.options["weight"] * auxiliary_loss

    def compute_prototype_loss(self) -> Tensor:
        """Return the prototype losses. A class absent from a domain uses its name embedding."""
        prototypes = F.normalize(self.image_to_text(self.prototypes.means))
        prototypes = prototypes.where(
            self.prototypes.is_seen[:, None], self.class_embeddings.repeat(2, 1)
        )
        target, source = prototypes.chunk(2)
        classes = torch.arange(len(self.class_embeddings), device=prototypes.device)
        cross_domain_loss = (
            compute_contrastive_loss(target, source, classes)
            + compute_contrastive_loss(source, target, classes)
        ) / 2
        features, labels = self.text_to_image(prototypes), classes.repeat(2)
        cycle_loss = compute_contrastive_loss(
            self.image_to_text(features), self.class_embeddings, labels
        )
        return cross_domain_loss + cycle_loss + F.cross_entropy(self.linear(features), labels)

    def compute_augmentation_offsets(self, labels: Tensor) -> Tensor:
        """Return the logit offsets ½ Σ (w_c − w_y)² σ² of implicit semantic augmentation.

        They give an upper bound of the expected loss under feature noise (Wang Y. et al. 2019).
        """
        neighbors, weight = self.neighbors[labels], self.linear.weight
        counts = self.variances.weights[neighbors].sum(1, keepdim=True).clamp(min=1e-6)
        variance, label_weight = self.variances.sums[neighbors].sum(1) / counts, weight[labels]
        class_terms = variance @ weight.square().T - 2 * (variance * label_weight) @ weight.T
        return (class_terms + (variance * label_weight.square()).sum(1, keepdim=True)) / 2


def compute_contrastive_loss(embeddings: Tensor, anchors: Tensor, labels: Tensor) -> Tensor:
    cosines = F.normalize(embeddings) @ anchors.T
    return F.cross_entropy(SCALE * (cosines - MARGIN * F.one_hot(labels, len(anchors))), labels)
