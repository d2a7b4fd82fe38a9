"""The domain discriminator and gradient reversal of adversarial domain adaptation."""

import math

from torch import Tensor, nn
from torch.nn import functional as F

from foodtail.training.batches import Batch

HIDDEN_WIDTH = 1024


def compute_ramp_weight(progress: float) -> float:
    """Return a weight that rises from 0 to nearly 1, mostly in the first third of training."""
    return 2 / (1 + math.exp(-10 * progress)) - 1


def reverse_gradient(features: Tensor, strength: float) -> Tensor:
    return features.detach() - strength * (features - features.detach())


class Discriminator(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(
            *_create_hidden_block(width),
            *_create_hidden_block(HIDDEN_WIDTH),
            nn.Linear(HIDDEN_WIDTH, 1),
        )

    def compute_loss(self, features: Tensor, batch: Batch, smoothing: float = 0) -> Tensor:
        """Return the domain classification loss, with both domains weighted equally."""
        logits = self(reverse_gradient(features, compute_ramp_weight(batch.progress)))[:, 0]
        domains = batch.is_source.long()
        targets = smoothing + (1 - 2 * smoothing) * domains.float()
        weights = 0.5 / domains.bincount()[domains]
        return F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")


def _create_hidden_block(input_width: int) -> tuple[nn.Module, ...]:
    return nn.Linear(input_width, HIDDEN_WIDTH), nn.BatchNorm1d(HIDDEN_WIDTH), nn.ReLU()
