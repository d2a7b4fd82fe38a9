"""ProCo (Du et al. 2024): the expected supervised contrastive loss, in closed form.

It models each class's unit features as a von Mises-Fisher distribution.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foodtail.config.method_spec import MethodSpec
from foodtail.models.heads import ClassifierOutput
from foodtail.training.batches import Batch, BatchSpec
from foodtail.training.losses import compute_balanced_softmax_loss
from foodtail.training.shared.cosine_head import CosineMethod
from foodtail.training.shared.running_means import RunningMeans

PROJECTION_WIDTH, VIEW_COUNT = 1024, 3
MAX_CONCENTRATION = 1e5  # that of a class with one feature so far would be infinite


class Proco(CosineMethod):
    spec = MethodSpec(
        options={"scale": 30, "temperature": 0.07},
        constraints={"scale": "non_negative", "temperature": "positive"},
        corrects_prior=True,
    )

    def setup(self) -> None:
        width = self.linear.in_features
        layers = (
            nn.Linear(width, width),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Linear(width, PROJECTION_WIDTH),
        )
        self.projector = self.trainable_modules["projector"] = nn.Sequential(*layers)
        class_means = RunningMeans(len(self.class_sizes), PROJECTION_WIDTH)
        self.class_means = self.trainable_modules["class_means"] = class_means

    def on_epoch_start(self, epoch: int) -> None:
        self.class_means.decay_history()

    def create_batch_spec(self, indices: Tensor, positions: Tensor, progress: float) -> BatchSpec:
        return BatchSpec(indices[positions].repeat(VIEW_COUNT), progress)  # cropped independently

    def compute_classification_loss(self, outputs: ClassifierOutput, batch: Batch) -> Tensor:
        """Return the head's loss on the first view, plus the contrastive loss on the others."""
        view_size = len(batch.labels) // VIEW_COUNT or 1
        projections = F.normalize(self.projector(outputs.fused_embedding))
        self.class_means.add_features(projections[view_size:], batch.labels[view_size:, 0])
        logits = compute_contrastive_logits(
            projections / self.options["temperature"], self.class_means.means
        )
        head_losses = compute_balanced_softmax_loss(outputs.logits, batch, self.domain_class_counts)
        contrastive_losses = compute_balanced_softmax_loss(logits, batch, self.domain_class_counts)
        return head_losses[:view_size].mean() + contrastive_losses[view_size:].mean()


def compute_contrastive_logits(features: Tensor, means: Tensor) -> Tensor:
    """Return G(‖κμ + f‖) − G(κ) for each image and class, with G(k) = log I_v(k) − v log k.

    At the order v = d/2 − 1, Debye's expansion gives G(k) = s − v log(v + s) − ½ log s plus a
    constant, with s = √(v² + k²). Working with the difference in s avoids float32 cancellation.
    """
    order, mean_norms = means.shape[1] / 2 - 1, means.norm(dim=1)
    kappa = means.shape[1] * mean_norms / (1 - mean_norms**2).clamp(min=1e-9)
    kappa = kappa.clamp(max=MAX_CONCENTRATION)
    squared_norms = features.square().sum(1, keepdim=True)
    delta_squared = 2 * kappa * (features @ F.normalize(means).T) + squared_norms
    s = (order**2 + kappa**2).sqrt()
    delta_s = delta_squared / (s + (s**2 + delta_squared).sqrt())
    return delta_s - order * torch.log1p(delta_s / (order + s)) - torch.log1p(delta_s / s) / 2
