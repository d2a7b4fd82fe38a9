"""The public API for writing a training method.

Subclass `Method` in a module of your own, and set `phase1.method` to `module:Class`.
"""

from foodtail.config.method_spec import MethodSpec
from foodtail.models.heads import ClassifierOutput
from foodtail.training.batches import Batch, BatchSpec, MixSpec
from foodtail.training.losses import (
    compute_balanced_softmax_loss,
    compute_cross_entropy,
    compute_distillation_loss,
    compute_log_prior,
)
from foodtail.training.method import Method, StepOutput

__all__ = [
    "Batch",
    "BatchSpec",
    "ClassifierOutput",
    "Method",
    "MethodSpec",
    "MixSpec",
    "StepOutput",
    "compute_balanced_softmax_loss",
    "compute_cross_entropy",
    "compute_distillation_loss",
    "compute_log_prior",
]
