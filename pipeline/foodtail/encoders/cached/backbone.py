"""Cached inputs for fine-tuning: pretrained pooled features and thumbnails."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial

import numpy as np
import polars as pl
import torch

from foodtail.core.cache import DiskCache
from foodtail.core.errors import FoodtailError, is_out_of_memory
from foodtail.data import thumbnails
from foodtail.data.table import map_digests_to_paths
from foodtail.encoders.backbone import Backbone
from foodtail.encoders.cached.batch_runner import (
    cache_image_results,
    deserialize_rows,
    serialize_rows,
    transform_image,
)
from foodtail.encoders.checkpoint import Checkpoint
from foodtail.encoders.preprocess import CenterCrop, stack_pixels
from foodtail.encoders.runtime import Runtime
from foodtail.encoders.spec import BackboneSpec


class CachedBackbone:
    """A cache of a backbone's pooled features under its pretrained weights."""

    def __init__(self, checkpoint: Checkpoint, spec: BackboneSpec, precision: str) -> None:
        self.runtime, self.preprocessing = Runtime.select(precision), CenterCrop(spec.image_size)
        self._create_backbone = partial(Backbone, spec, precision, checkpoint)
        settings = {**self.runtime.settings, **self.preprocessing.settings}
        self._cache = DiskCache("pooled", revision=checkpoint.revision, **settings)

    def encode_images(self, path_by_digest: Mapping[str, str]) -> int:
        """Encode the images that are not cached, and return their count."""

        @torch.no_grad()
        def encode_batch(pixels: list[np.ndarray]) -> list[bytes]:
            backbone = self._backbone
            try:
                return serialize_rows(backbone(stack_pixels(pixels).to(self.runtime.device)))
            except (RuntimeError, ValueError, AssertionError) as error:
                if is_out_of_memory(error):
                    raise  # the caller retries with a smaller batch
                raise FoodtailError(
                    f"model.encoder fails with image_size={self.preprocessing.image_size} "
                    f"({error}). Check model.image_size and model.precision."
                ) from error

        return cache_image_results(
            self._cache, path_by_digest, self.preprocessing, encode_batch, 32, "Encoding images"
        )

    def read_features(self, digests: Sequence[str]) -> tuple[np.ndarray, None]:
        """Return the features that `encode_images` cached, and None, as there are no tokens."""
        return deserialize_rows(self._cache.read(digests)).numpy(), None

    @cached_property
    def _backbone(self) -> Backbone:
        return self._create_backbone().to(self.runtime.device).eval()


def load_thumbnails(images: pl.DataFrame, image_size: int) -> Iterator[bytes]:
    """Return an iterator over each row's encoded thumbnail."""
    path_by_digest = map_digests_to_paths(images)
    rows = images.select("digest", pl.col("split") != "train").rows()
    keys = [f"{digest} {'lossless' if is_lossless else 'jpeg'}" for digest, is_lossless in rows]

    def encode_thumbnail(key: str) -> bytes:
        digest, encoding = key.split()
        thumbnail = transform_image(
            path_by_digest[digest],
            digest,
            lambda data: thumbnails.create_thumbnail(data, image_size),
        )
        return thumbnails.encode_thumbnail(thumbnail, lossless=encoding == "lossless")

    cache = DiskCache("thumbnails", **CenterCrop(image_size).settings)
    return cache.iterate_values(keys, encode_thumbnail, "Creating thumbnails")
