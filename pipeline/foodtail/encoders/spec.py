"""Specifications that identify and validate the pretrained models behind a result.

This module does not import torch: the download stage calls it on every `dvc repro`.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from foodtail.config.model_params import CaptionParams, ModelParams
from foodtail.config.section import Precision
from foodtail.core.errors import FoodtailError
from foodtail.data.readers.class_list import ClassList
from foodtail.encoders.checkpoint import Checkpoint, fetch_checkpoint, fetch_file
from foodtail.encoders.image_config import find_image_size, read_image_size, read_normalization

GRID_SIZE = 4  # cells per axis of the CutMix grid: 28 kB per image for a base encoder
BLIP2, BLIP_VQA = "Blip2ForConditionalGeneration", "BlipForQuestionAnswering"
BLIP2_RETRIEVAL = "Blip2ForImageTextRetrieval"
# For a config.json that omits patch_size. SigLIP's and BLIP VQA's default is 16.
DEFAULT_PATCH_SIZES = {BLIP2: 14, BLIP2_RETRIEVAL: 14}
NAFLEX_MODEL_TYPES = ("siglip2", "siglip2_vision_model")
LABEL_CONFIG_KEYS = ("id2label", "label2id", "label_names", "label_descriptions")


class PretrainedSpec(BaseModel):
    name: str
    revision: str
    image_size: int | None
    precision: Precision


class EncoderSpec(PretrainedSpec):
    mirror: bool = False


class CaptionerSpec(PretrainedSpec):
    title_question: str
    ingredients_question: str
    max_tokens: int

    @property
    def is_file(self) -> bool:
        """Whether this is a user's table of captions instead of a model."""
        return self.name.endswith(".parquet")


class BackboneSpec(BaseModel):
    """The configuration that rebuilds a fine-tuned encoder without its pretrained checkpoint."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    config: dict[str, Any]  # timm's or transformers'
    image_size: int = Field(alias="side")  # the stored key
    mean: list[float]
    std: list[float]


class InputSpec(BaseModel):
    """The classes, and the pretrained models that convert an image to a classifier's input."""

    classes: list[str]
    details: ClassList = {}  # from classes.csv
    encoder: EncoderSpec
    backbone: BackboneSpec | None = None  # None where the encoder stays frozen
    captioner: CaptionerSpec | None
    caption_encoder: PretrainedSpec | None = None  # None if it is trained from scratch


def is_siglip(checkpoint: Checkpoint) -> bool:
    return checkpoint.config.get("model_type") == "siglip"


def is_image_text(checkpoint: Checkpoint, *, is_trained: bool) -> bool:
    """Return whether images and class names share an embedding space."""
    return is_siglip(checkpoint) or (checkpoint.architecture == BLIP2_RETRIEVAL and not is_trained)


def find_encoder(params: ModelParams) -> tuple[Checkpoint, EncoderSpec]:
    checkpoint = fetch_checkpoint(params.encoder)
    if checkpoint.config.get("model_type") in NAFLEX_MODEL_TYPES:
        raise FoodtailError(
            f"params.yaml: model.encoder, {params.encoder}, is a SigLIP 2 NaFlex model, whose "
            "variable-resolution input is not supported. Use a SigLIP 2 of fixed resolution, "
            "such as google/siglip2-base-patch16-224."
        )
    if is_image_text(checkpoint, is_trained=params.trained):
        _check_image_size("model.image_size", params.image_size, checkpoint)
    elif not checkpoint.accepts_images:
        raise FoodtailError(f"params.yaml: model.encoder, {params.encoder}, is not an image model.")
    elif not params.trained:
        model_type = checkpoint.config.get("model_type", "timm")
        raise FoodtailError(
            f"params.yaml: model.encoder is a {model_type} model, but a frozen encoder must be "
            "a SigLIP 2 of fixed resolution, such as google/siglip2-base-patch16-224, "
            "or BLIP-2's image-text model, such as Salesforce/blip2-itm-vit-g. "
            "To fine-tune this one, start from `foodtail recipe he2023`."
        )
    describe_backbone(checkpoint, params.image_size)  # validates the preprocessor config
    return checkpoint, EncoderSpec(**checkpoint.identity, **params.model_dump())


def describe_backbone(checkpoint: Checkpoint, image_size: int | None) -> BackboneSpec:
    config = {
        key: value for key, value in checkpoint.config.items() if key not in LABEL_CONFIG_KEYS
    }
    size = image_size or read_image_size(checkpoint, "model.image_size", keys=("crop_size", "size"))
    mean, std = read_normalization(checkpoint)
    return BackboneSpec(config=config, side=size, mean=mean, std=std)


def find_captioner(params: CaptionParams) -> tuple[Checkpoint, CaptionerSpec] | None:
    if params.model is None:
        return None
    if not params.uses_captioner:
        checkpoint = fetch_file("caption.model", params.model)
    elif (checkpoint := fetch_checkpoint(params.model)).architecture in (BLIP2, BLIP_VQA):
        _check_image_size("caption.image_size", params.image_size, checkpoint)
        read_normalization(checkpoint)  # validates the preprocessor config
    elif not (
        checkpoint.accepts_images
        and checkpoint.architecture.endswith(("ForConditionalGeneration", "ForCausalLM"))
    ):
        raise FoodtailError(
            f"params.yaml: caption.model is a {checkpoint.architecture}, but it should be "
            "BLIP-2 (Salesforce/blip2-opt-2.7b), BLIP VQA (Salesforce/blip-vqa-base), "
            "another image-text-to-text model, a .parquet file of captions, or null."
        )
    return checkpoint, CaptionerSpec(**checkpoint.identity, **params.model_dump())


def find_caption_encoder(params: ModelParams) -> tuple[Checkpoint, PretrainedSpec] | None:
    name = params.caption_encoder
    if name == "scratch":
        return None
    if name.endswith(".safetensors"):
        checkpoint = fetch_file("model.caption_encoder", name)
    elif (checkpoint := fetch_checkpoint(name)).accepts_images:
        raise FoodtailError(
            f"params.yaml: model.caption_encoder is {name}, but it should be a sentence encoder "
            "such as sentence-transformers/all-MiniLM-L6-v2, a .safetensors file, or scratch."
        )
    return checkpoint, PretrainedSpec(**checkpoint.identity, image_size=None, precision="float32")


def _check_image_size(key: str, size: int | None, checkpoint: Checkpoint) -> None:
    if size is None:
        read_image_size(checkpoint, key)  # validates the preprocessor config
        return
    if size == find_image_size(checkpoint):
        return
    default_patch_size = DEFAULT_PATCH_SIZES.get(checkpoint.architecture, 16)
    patch_size = checkpoint.config.get("vision_config", {}).get("patch_size", default_patch_size)
    if size % patch_size or size < GRID_SIZE * patch_size:
        raise FoodtailError(
            f"params.yaml: {key} is {size}, but for {checkpoint.name} it should be null or "
            f"a multiple of {patch_size} from {GRID_SIZE * patch_size} up."
        )
