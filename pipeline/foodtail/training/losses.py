"""The losses that several methods share."""

from torch import Tensor
from torch.nn import functional as F

from foodtail.training.batches import Batch

# Replaces a count of zero. This nearly masks the class out of the softmax, so that images of other
# classes do not push its logit down.
MIN_CLASS_COUNT = 1e-3


def compute_cross_entropy(logits: Tensor, batch: Batch) -> Tensor:
    """Return each image's loss [B]. A mixed image's labels are weighted by `label_weights`."""
    return -(logits.log_softmax(1).gather(1, batch.labels) * batch.label_weights).sum(1)


def compute_log_prior(batch: Batch, counts: Tensor) -> Tensor:
    """Return the log class counts [B, C] of each image's domain, from `counts` [2, C]."""
    return counts.to(batch.label_weights).clamp(min=MIN_CLASS_COUNT).log()[batch.is_source.long()]


def compute_balanced_softmax_loss(logits: Tensor, batch: Batch, counts: Tensor) -> Tensor:
    """Return each image's loss [B], CE(logits + log counts), after Ren et al. 2020."""
    return compute_cross_entropy(logits + compute_log_prior(batch, counts), batch)


def compute_distillation_loss(logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
    """Return the loss of He et al.'s equations 1 and 2, summed over the images."""
    targets = (teacher_logits / temperature).softmax(1)
    return F.cross_entropy(logits / temperature, targets, reduction="sum")
