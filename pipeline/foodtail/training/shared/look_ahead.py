"""Forward passes at weights perturbed along a gradient, which leave the classifier unchanged."""

import torch
from torch import Tensor

from foodtail.models.classifier import Classifier
from foodtail.models.heads import ClassifierOutput
from foodtail.training.batches import Batch

Gradient = dict[str, Tensor]
FLOAT16_LOSS_SCALES = (2**12, 2**6, 1)  # the largest that does not overflow prevents underflow


def compute_gradient(
    loss: Tensor, classifier: Classifier, *, retain_graph: bool = False
) -> Gradient:
    names, weights = zip(*classifier.named_parameters(), strict=True)
    is_float16 = bool(classifier.backbone and classifier.backbone.runtime.dtype == torch.float16)
    for scale in FLOAT16_LOSS_SCALES if is_float16 else (1,):
        gradients = torch.autograd.grad(
            scale * loss, weights, retain_graph=retain_graph or scale > 1, materialize_grads=True
        )
        if scale == 1 or torch.nn.utils.get_total_norm(gradients).isfinite():
            break
    return {name: gradient / scale for name, gradient in zip(names, gradients, strict=True)}


def forward_with_perturbation(
    classifier: Classifier, step_size: Tensor | float, gradient: Gradient, batch: Batch
) -> ClassifierOutput:
    """Return the outputs at weights + step_size · gradient, discarding batch statistics.

    The gradient of a loss on these outputs is evaluated at the perturbed weights.
    """
    state = {
        name: weight + step_size * gradient[name] for name, weight in classifier.named_parameters()
    }
    state |= {name: buffer.clone() for name, buffer in classifier.named_buffers()}
    return torch.func.functional_call(classifier, state, (batch.inputs, batch.captions))
