"""Frozen image-text encoders. Towers load lazily, so a fully cached run loads none."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import tokenizers
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foodtail.core.errors import FoodtailError
from foodtail.encoders import blip2_retrieval, siglip
from foodtail.encoders.checkpoint import Checkpoint
from foodtail.encoders.preprocess import SquareResize
from foodtail.encoders.runtime import Runtime, load_tokenizer
from foodtail.encoders.spec import EncoderSpec, is_siglip


class FlipAveraged(nn.Module):
    """Test-time augmentation: the normalized mean feature of an image and its horizontal flip.

    The tokens are those of the unflipped image.
    """

    def __init__(self, tower: nn.Module) -> None:
        super().__init__()
        self.tower = tower

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features, tokens = self.tower(pixels)
        return F.normalize(features + self.tower(pixels.flip(2))[0]), tokens


class Encoder:
    def __init__(self, checkpoint: Checkpoint, spec: EncoderSpec) -> None:
        self.checkpoint, self.mirror = checkpoint, spec.mirror
        self.preprocessing = SquareResize.from_checkpoint(checkpoint, spec.image_size)
        self.runtime = Runtime.select(spec.precision, supports_int8=is_siglip(checkpoint))
        # Texts are never quantized: an error in a class embedding would affect every image.
        self.text_runtime = self.runtime.float_runtime

    @cached_property
    def tower(self) -> nn.Module:
        """The module that maps uint8 pixels [B, H, W, 3] to the outputs of `encode_images`."""
        raise NotImplementedError

    @property
    def image_model(self) -> nn.Module:
        return FlipAveraged(self.tower) if self.mirror else self.tower

    @torch.no_grad()
    def encode_images(self, pixels: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
        """Return unit features [B, D], and the tokens that they were pooled from."""
        batch = torch.from_numpy(np.stack(pixels)).to(self.runtime.device)
        features, tokens = self.image_model(batch)
        return self._require_finite(features), tokens.half().cpu()

    @torch.no_grad()
    def encode_texts(self, texts: Sequence[str]) -> Tensor:
        """Return unit embeddings [B, D]."""
        return self._require_finite(self._embed_texts([text.lower() for text in texts]))

    def _embed_texts(self, texts: list[str]) -> Tensor:
        raise NotImplementedError

    def _require_finite(self, features: Tensor) -> Tensor:
        if not features.isfinite().all():
            raise FoodtailError(
                f"{self.checkpoint.name} outputs NaN or infinity in {self.runtime.precision}. "
                "Set model.precision to float32, or check the model's files."
            )
        return features.cpu()


class SiglipEncoder(Encoder):
    """A SigLIP encoder. Its tokens are the cells of the CutMix grid."""

    @cached_property
    def tower(self) -> siglip.ImageTower:
        builder = siglip.LayerBuilder(self.checkpoint, "vision", self.runtime)
        return siglip.ImageTower(builder, self.preprocessing).to(self.runtime.device)

    def _embed_texts(self, texts: list[str]) -> Tensor:
        tokens = [encoding.ids for encoding in self._tokenizer.encode_batch(texts)]
        return self._text_tower(torch.tensor(tokens, device=self.runtime.device))

    @cached_property
    def _text_tower(self) -> siglip.TextTower:
        return siglip.TextTower(siglip.LayerBuilder(self.checkpoint, "text", self.text_runtime))

    @cached_property
    def _tokenizer(self) -> tokenizers.Tokenizer:
        """A tokenizer that pads to the maximum length, as in SigLIP's training.

        SigLIP expects that, lower case and no attention mask. Otherwise accuracy drops silently.
        """
        file = self.checkpoint.require_file("tokenizer.json")
        tokenizer = tokenizers.Tokenizer.from_file(str(file))
        pad_token, max_length = self.checkpoint.pad_token, len(self._text_tower.positions)
        tokenizer.enable_truncation(max_length)
        tokenizer.enable_padding(pad_id=tokenizer.token_to_id(pad_token), length=max_length)
        return tokenizer


class Blip2Encoder(Encoder):
    """A BLIP-2 encoder. Its tokens are the embeddings of its learned queries."""

    @cached_property
    def tower(self) -> blip2_retrieval.ImageTower:
        model = self.text_runtime.load_model(self.checkpoint.architecture, self.checkpoint)
        return blip2_retrieval.ImageTower(model, self.preprocessing, self.runtime)

    def _embed_texts(self, texts: list[str]) -> Tensor:
        return blip2_retrieval.embed_texts(self.tower.model, self._tokenizer, texts)

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self.checkpoint)


def open_encoder(checkpoint: Checkpoint, spec: EncoderSpec) -> Encoder:
    return (SiglipEncoder if is_siglip(checkpoint) else Blip2Encoder)(checkpoint, spec)
