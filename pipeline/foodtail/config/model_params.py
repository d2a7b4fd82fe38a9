"""Schema of the `caption` and `model` sections of params.yaml."""

from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from foodtail.config.section import ImageSize, Precision, Section, Text


class CaptionParams(Section):
    model: Text | None
    """Captioner: an image-text-to-text model, a `.parquet` file of captions, or null for none."""
    image_size: ImageSize | None
    """Input size of the captioner, in pixels. Null uses the model's default."""
    precision: Precision
    """Numeric precision of the captioner. `fastest` equals `auto` here: int8 quantization is faster
    on a CPU but changes some captions, so it has to be named."""
    title_question: Text
    """Prompt that asks for the name of the dish."""
    ingredients_question: Text
    """Prompt that asks for the ingredient list."""
    max_tokens: Annotated[int, Field(ge=1, le=256)]
    """Maximum number of tokens generated for each answer."""

    @property
    def uses_captioner(self) -> bool:
        """Return whether `model` names a captioner, rather than a Parquet file or null."""
        return self.model is not None and not self.model.endswith(".parquet")


class ModelParams(Section):
    encoder: Text
    """Pretrained image encoder: a Hugging Face Hub name, `name@revision`, or a directory."""
    trained: bool
    """Fine-tune the encoder, which may then be any timm or transformers image model. If false, it
    is frozen, and must be a fixed-resolution SigLIP 2 or BLIP-2's image-text model."""
    image_size: ImageSize | None
    """Input size of the encoder, in pixels. Null uses the model's default."""
    mirror: bool
    """Test-time augmentation, also applied in training: average the embeddings of each image and
    its horizontal flip. It doubles the encoding time, and requires a frozen encoder."""
    precision: Precision
    """Numeric precision of the encoder. `auto` selects the device's fastest float format. `fastest`
    also selects int8 quantization for a frozen SigLIP 2 on an x86 CPU. A fine-tuned encoder uses
    this setting for mixed precision, and rejects `int8`."""
    name_prompts: Annotated[list[str], Field(min_length=1)]
    """Zero-shot prompt templates, each with `{}` for the class name. Their text embeddings are
    averaged."""
    caption_encoder: Text
    """Initialization of the trained caption encoder: `scratch`, a sentence encoder, or a
    `.safetensors` file. Not used by `name_anchored`."""

    @field_validator("name_prompts")
    @classmethod
    def _check_placeholders(cls, prompts: list[str]) -> list[str]:
        if not all("{}" in prompt for prompt in prompts):
            raise ValueError("each prompt needs {} as a placeholder for the class name")
        return prompts

    @model_validator(mode="after")
    def _check_fine_tuning_settings(self) -> Self:
        if self.trained and self.precision == "int8":
            raise ValueError("a trained encoder cannot use int8. Set precision to auto")
        if self.trained and self.mirror:
            raise ValueError(
                "mirror requires a frozen encoder, because fine-tuning already uses random flips. "
                "Set mirror to false"
            )
        return self

    @property
    def has_sentence_encoder(self) -> bool:
        name = self.caption_encoder
        return name != "scratch" and not name.endswith(".safetensors")
