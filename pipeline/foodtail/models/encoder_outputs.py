"""The pretrained encoders' outputs, other than the feature table."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from torch import Tensor

from foodtail.core.errors import FoodtailError
from foodtail.encoders.spec import InputSpec
from foodtail.models.feature_table import as_tensor
from foodtail.models.text import EmbedTexts, get_class_names


@dataclass(frozen=True)
class EncoderOutputs:
    """Each optional field is None unless the configured models produce it."""

    inputs: InputSpec
    class_embeddings: Tensor | None = None  # [C, D], from an image-text encoder
    embed_sentences: EmbedTexts | None = None  # covers the class names and the captions' phrases
    caption_checkpoint: Path | None = None  # the caption encoder's initial weights
    pool_weights: dict[str, Tensor] | None = None  # of a frozen SigLIP's CellPool
    read_cells: Callable[[np.ndarray], Tensor] | None = None  # by `row_index` in the train split
    thumbnails: np.ndarray | None = None  # uint8; the table's `start` and `end` are offsets into it

    def get_class_embeddings(self) -> Tensor:
        """Return the image-text encoder's class name embeddings, or else the sentence encoder's."""
        if self.class_embeddings is not None:
            return self.class_embeddings
        if self.embed_sentences is None:
            raise FoodtailError(
                "Neither model.encoder nor model.caption_encoder embeds the class names."
            )
        return self.embed_sentences(get_class_names(self.inputs))

    def compute_zero_shot_cosines(self, table: pl.DataFrame) -> Tensor:
        """Return the similarity [N, C] of each row of the feature table to each class name."""
        if "zero_shot" in table.columns:
            return as_tensor(table["zero_shot"])
        return as_tensor(table["feature"]) @ self.get_class_embeddings().T
