"""One split's images in the form that a classifier takes."""

from collections.abc import Callable
from functools import cached_property

import polars as pl
import torch
from PIL import Image
from torch import Tensor

from foodtail.data.thumbnails import crop_center, decode_thumbnail
from foodtail.encoders.preprocess import stack_pixels
from foodtail.models.encoder_outputs import EncoderOutputs
from foodtail.models.feature_table import (
    as_tensor,
    count_by_domain,
    encode_labels,
    extract_captions,
)
from foodtail.models.heads import NameAnchoredSpec
from foodtail.models.model_config import ModelConfig
from foodtail.models.text import create_caption_collator


class SplitDataset:
    """Loads rows of the feature table for a classifier with the given `config`."""

    def __init__(
        self, table: pl.DataFrame, config: ModelConfig, encoder_outputs: EncoderOutputs
    ) -> None:
        self.table, self.config, self.encoder_outputs = table, config, encoder_outputs
        self.features = as_tensor(table["feature"])  # [N, D], from the pretrained encoder
        self.labels = encode_labels(table, config.inputs.classes)
        self.is_source = as_tensor(table["domain"] == "source")
        self.load_captions = self._create_caption_loader()

    def __len__(self) -> int:
        return len(self.labels)

    def count_classes(self, indices: Tensor | slice = slice(None)) -> Tensor:
        """Return the images per class [2, C] among `indices`, the target domain first."""
        class_count = len(self.config.inputs.classes)
        return count_by_domain(self.labels[indices], self.is_source[indices], class_count)

    def load_inputs(self, indices: Tensor) -> Tensor:
        """Return inference inputs: frozen features, or center crops for a trained backbone."""
        if backbone := self.config.inputs.backbone:
            images = self.load_thumbnails(indices)
            return stack_pixels([crop_center(image, backbone.image_size) for image in images])
        return self.features[indices]

    def load_thumbnails(self, indices: Tensor) -> list[Image.Image]:
        buffer, spans = self.encoder_outputs.thumbnails, self._thumbnail_spans[indices].tolist()
        assert buffer is not None
        return [decode_thumbnail(buffer[start:end].tobytes()) for start, end in spans]

    @cached_property
    def _thumbnail_spans(self) -> Tensor:
        return torch.stack([as_tensor(self.table[column]) for column in ("start", "end")], dim=1)

    def _create_caption_loader(self) -> Callable[[Tensor], Tensor | None]:
        head = self.config.head
        if isinstance(head, NameAnchoredSpec):
            has_captions = self.config.inputs.captioner is not None
            return as_tensor(self.table["caption"]).__getitem__ if has_captions else lambda _: None
        if head.captions is None:
            return lambda _: None
        embed = self.encoder_outputs.embed_sentences if head.captions.sentence_width else None
        collate = create_caption_collator(head.captions, embed)
        captions = extract_captions(self.table)
        return lambda indices: collate([captions[index] for index in indices.tolist()])
