"""Fitting the weights that turn similarities into log likelihood ratios.

A class's logit is log p(image | class) − log p(image | no class). No example of "no class" is
needed: with its own class masked out, every labeled image is one.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

# For the terms of `PrototypeClassifier`. They dominate where there are few images.
DEFAULT_WEIGHTS = torch.tensor([4.0, 2.0, -6.5, 9.0])
PRIOR_DEVIATIONS = torch.tensor([1.5, 0.7, 2.0, 4.0])
NOISE_RATE = 0.03  # bounds the loss of a mislabeled image


@torch.enable_grad()
def fit_term_weights(terms: Tensor, labels: Tensor, prior_weights: Tensor) -> Tensor:
    """Return the MAP weights [K] for out-of-sample `terms` [N, C, K], near `prior_weights`."""
    class_count = terms.shape[1]
    is_label = F.one_hot(labels, class_count).bool()
    log_prior = F.normalize(is_label.sum(0) + 1.0, p=1, dim=0).log()
    log_noise_rate = torch.tensor(NOISE_RATE).log()
    offsets = torch.zeros_like(prior_weights, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [offsets], max_iter=30, tolerance_change=1e-4, line_search_fn="strong_wolfe"
    )

    def evaluate_objective() -> Tensor:
        optimizer.zero_grad()
        logits = terms @ (prior_weights + PRIOR_DEVIATIONS * offsets) + log_prior
        masked_partition = F.pad(logits.masked_fill(is_label, -math.inf), (0, 1)).logsumexp(1)
        label_likelihoods = F.logsigmoid(logits[is_label] - masked_partition)
        likelihoods = torch.logaddexp(label_likelihoods, log_noise_rate - math.log(class_count))
        likelihoods = likelihoods + torch.logaddexp(-masked_partition, log_noise_rate)
        loss = (offsets.square().sum() / 2 - likelihoods.sum()) / len(labels) ** 0.5
        loss.backward()
        return loss.detach()

    optimizer.step(evaluate_objective)
    return prior_weights + PRIOR_DEVIATIONS * offsets.detach()


def compute_mismatch_scores(logits: Tensor, labels: Tensor) -> Tensor:
    """Return log likelihood ratios [N, 2] against the label: of another class, and of no class."""
    label_logits = logits.gather(1, labels[:, None])
    other_logits = logits.scatter(1, labels[:, None], -math.inf).logsumexp(1, keepdim=True)
    return F.pad(other_logits - math.log(logits.shape[1]), (0, 1)) - label_logits
