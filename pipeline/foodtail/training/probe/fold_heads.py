"""Phase I's cross-validation heads, saved with its model so that phase II can reuse them."""

from collections.abc import Sequence
from pathlib import Path

from torch import nn

from foodtail.core.files import write_bytes
from foodtail.models.classifier import read_weights, serialize_weights
from foodtail.models.heads import NameAnchoredHead

FILE_NAME = "folds.safetensors"


def save_fold_heads(heads: Sequence[NameAnchoredHead], model_directory: Path) -> None:
    write_bytes(model_directory / FILE_NAME, serialize_weights(nn.ModuleList(heads)))


def load_fold_heads(model_directory: Path, template: NameAnchoredHead) -> list[NameAnchoredHead]:
    """Return heads shaped like `template`, or an empty list if phase I was not tuned."""
    weights = read_weights(file) if (file := model_directory / FILE_NAME).exists() else {}
    fold_count = len({name.partition(".")[0] for name in weights})
    heads = [
        NameAnchoredHead(template.spec.model_copy(), template.class_embeddings.clone())
        for _ in range(fold_count)
    ]
    nn.ModuleList(heads).load_state_dict(weights)
    return heads
