"""A saved classifier together with its pretrained models: from decoded images to outputs."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from accelerate.utils import send_to_device
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from foodtail.config.section import Precision
from foodtail.core.device import get_device
from foodtail.core.digests import hash_file
from foodtail.core.errors import FoodtailError
from foodtail.data.decode import UnreadableImageError
from foodtail.encoders.caption_file import read_caption_file
from foodtail.encoders.captioners import Captioner, open_captioner
from foodtail.encoders.captions import Caption
from foodtail.encoders.encoder import Encoder, open_encoder
from foodtail.encoders.preprocess import CenterCrop, SquareResize, stack_pixels
from foodtail.encoders.sentences import SentenceEncoder
from foodtail.encoders.spec import CaptionerSpec
from foodtail.models.bundle import open_pretrained_checkpoint
from foodtail.models.classifier import Classifier
from foodtail.models.heads import ClassifierOutput, NameAnchoredSpec
from foodtail.models.text import CaptionCollator, create_caption_collator, embed_captions

WARM_UP_CAPTION = Caption("pizza", ["cheese"])


class PreprocessedImage(NamedTuple):
    pixels: np.ndarray
    caption_input: np.ndarray | Caption | None  # the captioner's pixels, or a caption from a file


class ImageOutput(NamedTuple):
    logits: Tensor  # [C]
    embedding: Tensor  # [D], of unit length
    confidence: float  # low for an out-of-distribution image


class InferenceNetwork:
    """Runs every model that a prediction needs. The pretrained ones load on their first use."""

    def __init__(
        self, model_directory: Path, caption_file: Path | None, precision: Precision | None
    ) -> None:
        self.model_directory, self._device = model_directory.absolute(), get_device()
        self.classifier = Classifier.load(model_directory, precision).to(self._device)
        inputs = self.classifier.config.inputs
        self.encoder: Encoder | None = None
        self.preprocessing: CenterCrop | SquareResize
        if inputs.backbone:
            self.preprocessing = CenterCrop(inputs.backbone.image_size)
        else:
            checkpoint = open_pretrained_checkpoint(self.model_directory, inputs.encoder)
            self.encoder = open_encoder(checkpoint, inputs.encoder)
            self.preprocessing = self.encoder.preprocessing
        self._caption_source: Captioner | dict[str, Caption] | None = None
        if inputs.captioner and self.classifier.config.predicts_with_captions:
            self._caption_source = _open_caption_source(
                self.model_directory, inputs.captioner, caption_file
            )
            self._collate_captions = self._create_caption_collator()
        elif caption_file:
            raise FoodtailError(
                f"captions is {caption_file}, but the model in {model_directory} "
                "predicts without captions."
            )

    def preprocess_image(self, source: bytes | Image.Image) -> PreprocessedImage:
        """Return the inputs for one image, or raise UnreadableImageError. It is thread-safe."""
        pixels = self.preprocessing.load_pixels(source)
        if self._caption_source is None:
            return PreprocessedImage(pixels, None)
        if isinstance(self._caption_source, Captioner):
            return PreprocessedImage(pixels, self._caption_source.preprocessing.load_pixels(source))
        digest = hashlib.sha256(source).hexdigest() if isinstance(source, bytes) else ""
        if caption := self._caption_source.get(digest):
            return PreprocessedImage(pixels, caption)
        raise UnreadableImageError("the caption file has no entry for this image")

    @torch.no_grad()
    def compute_outputs(self, images: Sequence[PreprocessedImage]) -> list[ImageOutput]:
        pixels, captions = zip(*images, strict=True)
        if isinstance(self._caption_source, Captioner):
            captions = tuple(
                Caption.parse(*answers)
                for answers in self._caption_source.generate_answers(captions)
            )
        outputs = self._run_classifier(
            pixels, None if self._caption_source is None else self._collate_captions(captions)
        )
        confidences = self.classifier.compute_confidence(outputs).tolist()
        embeddings = F.normalize(outputs.image_embedding).cpu()
        return list(map(ImageOutput, outputs.logits.cpu(), embeddings, confidences, strict=True))

    @torch.no_grad()
    def compute_embeddings(self, pixels: Sequence[np.ndarray]) -> Tensor:
        """Return unit embeddings [B, D]. They do not depend on captions, so none is generated."""
        return F.normalize(self._run_classifier(pixels, None).image_embedding).cpu()

    def warm_up(self) -> None:
        """Load every pretrained model, and check that a synthetic image has finite logits."""
        image = Image.linear_gradient("L")
        if isinstance(self._caption_source, dict):
            inputs = PreprocessedImage(self.preprocessing.load_pixels(image), WARM_UP_CAPTION)
        else:
            inputs = self.preprocess_image(image)
        if self._caption_source is not None:
            self._collate_captions([WARM_UP_CAPTION])  # the generated caption may be empty
        if not self.compute_outputs([inputs])[0].logits.isfinite().all():
            raise FoodtailError(
                f"The model in {self.model_directory} is damaged: its logits are NaN or infinite."
            )

    def _run_classifier(
        self, pixels: Sequence[np.ndarray], captions: Tensor | None
    ) -> ClassifierOutput:
        inputs = self.encoder.encode_images(pixels)[0] if self.encoder else stack_pixels(pixels)
        return self.classifier(*send_to_device((inputs, captions), self._device))

    def _create_caption_collator(self) -> CaptionCollator:
        head = self.classifier.config.head
        if isinstance(head, NameAnchoredSpec):
            assert self.encoder
            return partial(embed_captions, embed=self.encoder.encode_texts)
        assert head.captions
        encoder_spec = self.classifier.config.inputs.caption_encoder
        if encoder_spec and head.captions.sentence_width:
            sentence_encoder = SentenceEncoder(
                open_pretrained_checkpoint(self.model_directory, encoder_spec)
            )
            return create_caption_collator(head.captions, sentence_encoder.encode_texts)
        return create_caption_collator(head.captions, None)


def _open_caption_source(
    model_directory: Path, spec: CaptionerSpec, caption_file: Path | None
) -> Captioner | dict[str, Caption]:
    """Return the model's captioner, or a caption file's entries by image digest."""
    if caption_file is None and not spec.is_file:
        return open_captioner(open_pretrained_checkpoint(model_directory, spec), spec)
    caption_file = caption_file or Path(spec.name)
    if not caption_file.is_file():
        raise FoodtailError(
            f"This model reads captions from a file, and {caption_file} does not exist. "
            "Pass a caption file for the input images with --captions."
        )
    return read_caption_file(caption_file, lambda files: [hash_file(file).hex() for file in files])
