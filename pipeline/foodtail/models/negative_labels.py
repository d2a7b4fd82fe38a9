"""An out-of-distribution score that compares the predicted class with the names of other foods."""

import torch
from pydantic import BaseModel
from torch import Tensor, nn


class NegativeLabelSpec(BaseModel):
    label_count: int
    weight: float  # logits per unit of cosine similarity


class NegativeLabelScorer(nn.Module):
    """Subtracts from the maximum logit the lead of the best negative label over the class's name.

        max logit − weight · (max_j (embeddings_j·x − margins_cj) − class_embeddings_c·x)

    The class c is the softmax-weighted mean over the classes, so the score is continuous in x.
    """

    embeddings: Tensor  # [V, D], of the negative labels
    margins: Tensor  # [C, V], the lead that each negative label may have in images of each class

    def __init__(self, spec: NegativeLabelSpec, class_count: int, embedding_width: int) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("embeddings", torch.zeros(spec.label_count, embedding_width))
        self.register_buffer("margins", torch.zeros(class_count, spec.label_count))

    def forward(self, logits: Tensor, features: Tensor, class_embeddings: Tensor) -> Tensor:
        """Map logits [B, C] and unit image embeddings [B, D] to confidence scores [B]."""
        probabilities = logits.softmax(1)
        class_cosines = (probabilities @ class_embeddings * features).sum(1)
        negative_cosines = features @ self.embeddings.T - probabilities @ self.margins
        return logits.amax(1) - self.spec.weight * (negative_cosines.amax(1) - class_cosines)
