"""The hierarchical caption encoder of Wang et al., after Salvador et al. 2021.

One transformer encodes the title's words, another each ingredient's words, and a third the list of
ingredients. A frozen sentence encoder can replace the two word-level transformers.

A batch of captions is [B, 1 + ingredients, X]: the title and then each ingredient, as token IDs or
as a sentence embedding. Zeros are padding. The attribute names are the keys of a user's checkpoint.
"""

from pathlib import Path

import safetensors
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from foodtail.core.errors import FoodtailError
from foodtail.encoders.captions import MAX_INGREDIENTS

WIDTH, LAYER_COUNT, HEAD_COUNT = 512, 2, 4
MAX_WORDS = 15


class CaptionEncoderSpec(BaseModel):
    vocabulary: list[str] | None  # from token ID 1, as 0 is padding
    sentence_width: int | None  # set instead of `vocabulary` with a sentence encoder
    fused: tuple[bool, bool]  # whether the title and the ingredients are fused with the image


class SequenceEncoder(nn.Module):
    """Encodes a sequence with learned positions, a transformer and masked mean pooling."""

    def __init__(self, max_length: int) -> None:
        super().__init__()
        self.positions = nn.Embedding(max_length, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, HEAD_COUNT, batch_first=True)
            for _ in range(LAYER_COUNT)
        )

    def forward(self, embeddings: Tensor, is_present: Tensor) -> Tensor:
        """Map [B, L, WIDTH] and a mask [B, L] to [B, WIDTH]. An empty sequence gives zeros."""
        padding_mask = ~is_present
        padding_mask[:, 0] &= is_present.any(1)  # a fully masked row gives NaN
        hidden = embeddings + self.positions.weight[: embeddings.shape[1]]
        for layer in self.layers:
            hidden = layer(hidden, src_key_padding_mask=padding_mask)
        lengths = is_present.sum(1, keepdim=True).clamp(min=1)
        return (hidden * is_present[..., None]).sum(1) / lengths


class CaptionEncoder(nn.Module):
    def __init__(self, spec: CaptionEncoderSpec, width: int) -> None:
        super().__init__()
        self.spec = spec
        self.title: nn.Module
        self.ingredient: nn.Module
        if spec.sentence_width:
            self.title = nn.Linear(spec.sentence_width, WIDTH)
            self.ingredient = nn.Linear(spec.sentence_width, WIDTH)
        else:
            self.words = nn.Embedding(1 + len(spec.vocabulary or []), WIDTH, padding_idx=0)
            self.title, self.ingredient = SequenceEncoder(MAX_WORDS), SequenceEncoder(MAX_WORDS)
        self.ingredients = SequenceEncoder(MAX_INGREDIENTS)
        self.merge = nn.Linear(2 * WIDTH, width)

    def forward(self, captions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the embeddings [B, width] of the whole caption and of its fused fields only."""
        ingredients, is_present = captions[:, 1:], captions[:, 1:].any(2)
        ingredient_embeddings = self.merge.weight.new_zeros(*is_present.shape, WIDTH)
        if is_present.any():
            ingredient_embeddings[is_present] = self._encode_phrases(
                self.ingredient, ingredients[is_present]
            )
        fields = [
            self._encode_phrases(self.title, captions[:, 0]),
            self.ingredients(ingredient_embeddings, is_present),
        ]
        caption_embedding = self.merge(torch.cat(fields, 1)).tanh()
        if not any(self.spec.fused):
            return caption_embedding, torch.zeros_like(caption_embedding)
        fused_fields = [
            field * is_fused for field, is_fused in zip(fields, self.spec.fused, strict=True)
        ]
        return caption_embedding, self.merge(torch.cat(fused_fields, 1)).tanh()

    def _encode_phrases(self, encoder: nn.Module, phrases: Tensor) -> Tensor:
        if self.spec.sentence_width:  # scaled from unit length to unit variance, as words have
            return encoder(phrases * self.spec.sentence_width**0.5)
        return encoder(self.words(phrases), phrases != 0)

    def load_initial_weights(self, weights: dict[str, Tensor]) -> None:
        """Load `weights`. The `merge` layer is optional, as it depends on the image width."""
        state = self.state_dict()
        for name, weight in state.items():
            if name in weights and weights[name].shape == weight.shape:
                weight.copy_(weights[name])
            elif name in weights or not name.startswith("merge."):
                raise FoodtailError(
                    f"model.caption_encoder needs a tensor {name} of shape {list(weight.shape)}."
                )


def read_caption_checkpoint(file: Path) -> tuple[list[str], dict[str, Tensor]]:
    """Return the vocabulary and the weights of a caption encoder checkpoint."""
    try:
        with safetensors.safe_open(file, "pt") as checkpoint:
            vocabulary = (checkpoint.metadata() or {})["vocabulary"].split()
            return vocabulary, {name: checkpoint.get_tensor(name) for name in checkpoint.keys()}  # noqa: SIM118
    except (KeyError, safetensors.SafetensorError) as error:
        raise FoodtailError(
            f"model.caption_encoder should be a safetensors file with a vocabulary in its "
            f"metadata ({error})."
        ) from error
