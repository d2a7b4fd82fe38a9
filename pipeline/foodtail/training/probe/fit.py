"""Full-batch L-BFGS fitting of the name-anchored linear probe."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from foodtail.core import distributed
from foodtail.models.feature_table import count_by_domain
from foodtail.models.heads import AffineWeights, NameAnchoredHead
from foodtail.training.batches import Batch
from foodtail.training.probe.objective import (
    ProbeSettings,
    compute_image_losses,
    compute_penalty,
    initialize_head,
)

TOLERANCE = 1e-5  # the fraction of the loss by which an iteration must lower it
FOLD_ITERATIONS = 40
CHUNK_SIZE = 2048  # images per forward pass, so that memory does not grow with images × classes


class ObjectiveValue(NamedTuple):
    loss: Tensor  # summed over the images, with the penalty
    top1: Tensor
    gradients: tuple[Tensor, ...]


def fit_probe(images: Batch, class_embeddings: Tensor, settings: ProbeSettings) -> NameAnchoredHead:
    """Return a new head after at most FOLD_ITERATIONS iterations."""
    head = initialize_head(images, class_embeddings, settings)
    for _ in iterate_lbfgs(head, images, settings, max_iterations=FOLD_ITERATIONS):
        pass
    return head


def iterate_lbfgs(
    head: NameAnchoredHead, images: Batch, settings: ProbeSettings, *, max_iterations: int
) -> Iterator[ObjectiveValue]:
    """Update `head` in place until convergence. After each iteration, yield its starting value."""
    weights = list(head.parameters())
    optimizer = torch.optim.LBFGS(
        weights, max_iter=1, max_eval=26, history_size=10, line_search_fn="strong_wolfe"
    )
    last_point = parameters_to_vector(weights).detach()
    value = compute_objective(head, images, settings)

    def compute_loss() -> Tensor:
        """Reuse the last evaluation: each iteration starts where the previous one ended."""
        nonlocal last_point, value
        if not (point := parameters_to_vector(weights).detach()).equal(last_point):
            last_point, value = point, compute_objective(head, images, settings)
        for weight, gradient in zip(weights, value.gradients, strict=True):
            weight.grad = gradient.clone()
        return value.loss

    for _ in range(max_iterations):
        initial_value, initial_loss = value, value.loss.item()
        optimizer.step(compute_loss)
        has_converged = initial_loss - compute_loss().item() <= TOLERANCE * initial_loss
        yield initial_value
        if has_converged:
            return


@torch.enable_grad()
def compute_objective(
    head: NameAnchoredHead, images: Batch, settings: ProbeSettings
) -> ObjectiveValue:
    """Return the objective and its gradients. Each process evaluates its shard of `images`."""
    # A class with no image leaves the softmax, and so keeps its zero-shot logit.
    counts = count_by_domain(images.labels[:, 0], images.is_source, len(head.class_embeddings))
    affine, local_images = (
        head.compute_affine_weights(1, 1),
        images.select(distributed.get_rank_slice()),
    )
    detached_affine = AffineWeights(*(tensor.detach().requires_grad_() for tensor in affine))
    totals = affine.bias.new_zeros(2)
    for start in range(0, len(local_images.labels), CHUNK_SIZE):
        chunk = local_images.select(slice(start, start + CHUNK_SIZE))
        logits = detached_affine.compute_logits(chunk.inputs, chunk.captions)
        loss = compute_image_losses(logits, chunk, counts, settings).sum()
        loss.backward()
        totals += torch.stack([loss.detach(), (logits.argmax(1) == chunk.labels[:, 0]).sum()])
    loss, correct_count = distributed.all_reduce_sum(totals)
    affine_gradients = [
        distributed.all_reduce_sum(torch.zeros_like(tensor) if tensor.grad is None else tensor.grad)
        for tensor in detached_affine
    ]
    penalty = compute_penalty(head, settings)
    gradients = torch.autograd.grad(
        [*affine, penalty], list(head.parameters()), [*affine_gradients, torch.ones_like(penalty)]
    )
    return ObjectiveValue((loss + penalty).detach(), correct_count / len(images.labels), gradients)
