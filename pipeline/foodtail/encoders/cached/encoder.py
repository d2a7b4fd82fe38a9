"""A cache of a frozen encoder's image and text embeddings."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

from foodtail.core.cache import DiskCache
from foodtail.encoders.cached.batch_runner import cache_image_results, load_text_embeddings
from foodtail.encoders.encoder import Encoder
from foodtail.encoders.spec import GRID_SIZE


class CachedEncoder:
    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        # A few images saturate a CPU, and a small batch wastes little on interruption or padding.
        self.batch_size = 4 if encoder.runtime.device.type == "cpu" else 64
        settings = {**encoder.runtime.settings, **encoder.preprocessing.settings}
        settings |= {"mirror": True} if encoder.mirror else {}
        self._image_cache = DiskCache(
            "features", revision=encoder.checkpoint.revision, **settings, grid=GRID_SIZE
        )

    def encode_images(self, path_by_digest: Mapping[str, str]) -> int:
        """Encode the images that are not cached, and return their count."""

        def encode_batch(pixels: list[np.ndarray]) -> list[bytes]:
            return [
                safetensors.torch.save({"feature": feature, "cells": tokens.contiguous()})
                for feature, tokens in zip(*self.encoder.encode_images(pixels), strict=True)
            ]

        preprocessing = self.encoder.preprocessing
        return cache_image_results(
            self._image_cache,
            path_by_digest,
            preprocessing,
            encode_batch,
            self.batch_size,
            "Encoding images",
        )

    def read_features(self, digests: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the features and tokens that `encode_images` cached."""
        records = [safetensors.numpy.load(value) for value in self._image_cache.read(digests)]
        features = np.stack([record["feature"] for record in records])
        return features, np.stack([record["cells"] for record in records])

    def encode_texts(self, texts: Sequence[str]) -> torch.Tensor:
        return load_text_embeddings(
            self._text_cache, texts, self.encoder.encode_texts, 2 * self.batch_size
        )

    @cached_property
    def _text_cache(self) -> DiskCache:
        revision, runtime = self.encoder.checkpoint.revision, self.encoder.text_runtime
        return DiskCache("texts", revision=revision, **runtime.settings)
