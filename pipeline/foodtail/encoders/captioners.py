"""Generate a title and an ingredient list for each image (Wang et al., section 3.2).

A BLIP's vision tower runs once for both questions. Each question is then a batch of identical
prompts, so none is padded: BLIP VQA would attend to the padding and answer differently.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from foodtail.encoders.checkpoint import Checkpoint
from foodtail.encoders.preprocess import AspectResize, ImageTransform, SquareResize
from foodtail.encoders.runtime import Runtime, import_transformers, load_tokenizer
from foodtail.encoders.spec import BLIP2, BLIP_VQA, CaptionerSpec

DEFAULT_CHAT_IMAGE_SIZE = 768


class Captioner:
    """The base class of captioners, which load their model on first use."""

    preprocessing: ImageTransform

    def __init__(self, checkpoint: Checkpoint, spec: CaptionerSpec) -> None:
        self.checkpoint = checkpoint
        self.spec = spec
        self.runtime = Runtime.select(spec.precision)

    def generate_answers(self, pixels: Sequence[np.ndarray]) -> list[tuple[str, str]]:
        """Return each image's raw answers to the title question and the ingredients question."""
        raise NotImplementedError

    @property
    def _generation_options(self) -> dict[str, Any]:
        return {"max_new_tokens": self.spec.max_tokens, "do_sample": False, "num_beams": 1}


class Blip(Captioner):
    preprocessing: SquareResize

    def __init__(self, checkpoint: Checkpoint, spec: CaptionerSpec) -> None:
        super().__init__(checkpoint, spec)
        self.preprocessing = SquareResize.from_checkpoint(checkpoint, spec.image_size)

    @torch.no_grad()
    def generate_answers(self, pixels: Sequence[np.ndarray]) -> list[tuple[str, str]]:
        image_features = self._encode_images(
            self.preprocessing.normalize_batch(pixels, self.runtime)
        )
        titles, ingredients = (
            self._tokenizer.batch_decode(
                self._generate_tokens(image_features, question), skip_special_tokens=True
            )
            for question in (self.spec.title_question, self.spec.ingredients_question)
        )
        return list(zip(titles, ingredients, strict=True))

    def _encode_images(self, batch: Tensor) -> Tensor:
        raise NotImplementedError

    def _generate_tokens(self, image_features: Tensor, question: str) -> Tensor:
        raise NotImplementedError

    def _tokenize_prompt(self, prompt: str, batch_size: int) -> Tensor:
        tokens = self._tokenizer(prompt, return_tensors="pt").input_ids
        return tokens.to(self.runtime.device).expand(batch_size, -1)

    def _load_model(self) -> Any:
        return self.runtime.load_model(self.checkpoint.architecture, self.checkpoint)

    @cached_property
    def _model(self) -> Any:
        return self._load_model()

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self.checkpoint)


class Blip2(Blip):
    def _encode_images(self, batch: Tensor) -> Tensor:
        return self._model.get_image_features(batch, interpolate_pos_encoding=True).pooler_output

    def _generate_tokens(self, image_features: Tensor, question: str) -> Tensor:
        tokens = self._tokenize_prompt(f"Question: {question} Answer:", len(image_features))
        prompt = self._model.get_input_embeddings()(tokens)
        embeddings = torch.cat([image_features.to(prompt.dtype), prompt], dim=1)
        return self._model.language_model.generate(
            inputs_embeds=embeddings,
            attention_mask=tokens.new_ones(embeddings.shape[:2]),
            **self._generation_options,
        )


class BlipVqa(Blip):
    """BLIP VQA, which was trained without BLIP-2's "Question: ... Answer:" template."""

    def _encode_images(self, batch: Tensor) -> Tensor:
        return self._model.vision_model(batch, interpolate_pos_encoding=True).last_hidden_state

    def _generate_tokens(self, image_features: Tensor, question: str) -> Tensor:
        tokens = self._tokenize_prompt(question, len(image_features))
        question_features = self._model.text_encoder(
            tokens, encoder_hidden_states=image_features
        ).last_hidden_state
        config = self._model.config.text_config
        return self._model.text_decoder.generate(
            input_ids=tokens.new_full((len(image_features), 1), config.bos_token_id),
            encoder_hidden_states=question_features,
            eos_token_id=config.sep_token_id,
            pad_token_id=config.pad_token_id,
            **self._generation_options,
        )[:, 1:]

    def _load_model(self) -> Any:
        model = super()._load_model()
        for layer in model.text_encoder.encoder.layer:  # both questions attend to the same image
            attention = layer.crossattention.self
            attention.key, attention.value = (
                _MemoizedLayer(attention.key),
                _MemoizedLayer(attention.value),
            )
        return model


class _MemoizedLayer(nn.Module):
    """A layer that reuses its output when it is called twice in a row with the same tensor."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer
        self.last_call: tuple[Tensor, Tensor] | None = None

    def forward(self, tokens: Tensor) -> Tensor:
        last_call, self.last_call = self.last_call, None
        if last_call and last_call[0] is tokens:
            return last_call[1]
        self.last_call = tokens, self.layer(tokens)
        return self.last_call[1]


class ImageTextToText(Captioner):
    """Any other transformers image-text-to-text model, such as LLaVA, with its own processor."""

    def __init__(self, checkpoint: Checkpoint, spec: CaptionerSpec) -> None:
        super().__init__(checkpoint, spec)
        self.preprocessing = AspectResize(spec.image_size or DEFAULT_CHAT_IMAGE_SIZE)

    @torch.no_grad()
    def generate_answers(self, pixels: Sequence[np.ndarray]) -> list[tuple[str, str]]:
        # The batch size is 1. Prompt length depends on an image's shape, and padding would make a
        # caption depend on the rest of its batch.
        return [
            (
                self._generate_answer(image, self.spec.title_question),
                self._generate_answer(image, self.spec.ingredients_question),
            )
            for image in map(Image.fromarray, pixels)
        ]

    def _generate_answer(self, image: Image.Image, question: str) -> str:
        processor = self._processor
        if processor.chat_template:
            content = [{"type": "image", "image": image}, {"type": "text", "text": question}]
            inputs = processor.apply_chat_template(
                [{"role": "user", "content": content}],
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
            )
        else:
            prompt = f"{getattr(processor, 'image_token', '')}{question}"
            inputs = processor(images=image, text=prompt, return_tensors="pt")
        inputs = inputs.to(self.runtime.device, self.runtime.dtype)
        tokens = self._model.generate(**inputs, **self._generation_options)[0]
        prompt_tokens = inputs.input_ids[0]
        is_echoed = tokens[: len(prompt_tokens)].equal(prompt_tokens)
        return processor.decode(tokens[len(prompt_tokens) * is_echoed :], skip_special_tokens=True)

    @cached_property
    def _model(self) -> Any:
        return self.runtime.load_model("AutoModelForImageTextToText", self.checkpoint)

    @cached_property
    def _processor(self) -> Any:
        processor = import_transformers().AutoProcessor.from_pretrained(self.checkpoint.directory)
        if getattr(processor.image_processor, "do_image_splitting", False):
            processor.image_processor.do_image_splitting = False  # 17 tiles, useful only for OCR
        return processor


def open_captioner(checkpoint: Checkpoint, spec: CaptionerSpec) -> Captioner:
    captioner_class = {BLIP2: Blip2, BLIP_VQA: BlipVqa}.get(
        checkpoint.architecture, ImageTextToText
    )
    return captioner_class(checkpoint, spec)
