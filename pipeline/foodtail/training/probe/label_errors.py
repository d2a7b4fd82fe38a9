"""Detection of label errors from out-of-fold logits."""

from typing import NamedTuple

from torch import Tensor

MAX_LABEL_PROBABILITY, MIN_PREDICTION_PROBABILITY = 0.01, 0.5


class LabelErrorScores(NamedTuple):
    """Holds the given and the predicted labels [N], and their probabilities [N]."""

    labels: Tensor
    label_probabilities: Tensor
    prediction_probabilities: Tensor
    predictions: Tensor

    @classmethod
    def from_logits(cls, logits: Tensor, labels: Tensor) -> LabelErrorScores:
        probabilities = logits.softmax(1)
        return cls(labels, probabilities.gather(1, labels[:, None])[:, 0], *probabilities.max(1))

    @property
    def is_label_error(self) -> Tensor:
        """Return a mask [N] of probable label errors, excluding classes with zero recall."""
        has_recall = (
            self.labels.bincount((self.predictions == self.labels).float())[self.labels] > 0
        )
        is_unlikely = self.label_probabilities < MAX_LABEL_PROBABILITY
        return (
            is_unlikely & (self.prediction_probabilities > MIN_PREDICTION_PROBABILITY) & has_recall
        )
