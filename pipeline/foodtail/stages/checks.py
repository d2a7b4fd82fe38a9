"""Checks of params.yaml against the benchmarks, the encoder and the defaults."""

import json
from collections.abc import Iterator

from foodtail.config.methods import PROBE
from foodtail.config.params_file import flatten_settings
from foodtail.config.recipes import BENCHMARKS, RECIPES
from foodtail.config.schema import Params
from foodtail.core.errors import FoodtailError
from foodtail.encoders.checkpoint import Checkpoint
from foodtail.encoders.spec import is_image_text, is_siglip

PROBE_KEYS = ["name_scale", "photo_scale", "caption_weight", "weight_penalty", "bias_penalty"]
PROBE_KEYS += ["tune", "whitening", "skip_wrong_labels"]
SGD_KEYS = ["batch_size", "learning_rate", "momentum", "weight_decay", "projection"]
CAPTION_KEYS = ["alignment_weight", "alignment_margin", "alignment_target"]
CAPTION_KEYS += ["fuse_title", "fuse_ingredients"]


def check_benchmark(params: Params) -> None:
    """Refuse a benchmark's name with any split other than its published one."""
    name = params.data.dataset
    if name not in BENCHMARKS.files:
        return
    actual = flatten_settings(params.model_dump())
    for key, value in flatten_settings(BENCHMARKS.read(name)).items():
        if not key.startswith("evaluate.") and actual[key] != value:
            raise FoodtailError(
                f"params.yaml: {name} has {key}: {json.dumps(value)}, "
                f"not {json.dumps(actual[key])}. "
                f"`foodtail dataset {name}` writes its split. To vary the split, set data.dataset "
                f"to {name.removesuffix('_lt')}."
            )


def check_encoder(params: Params, encoder: Checkpoint) -> None:
    """Refuse an encoder that lacks what the method needs, before any image is encoded."""
    method, spec, model = params.phase1.method, params.phase1.spec, params.model
    embeds_text = is_image_text(encoder, is_trained=model.trained)
    mixes_images = spec.mixes_images or (
        params.phase2.enabled and params.phase2.oversampling and params.phase2.k
    )
    if spec.needs_feature_maps and not encoder.is_timm:
        problem = f"{method} needs a timm encoder, such as timm/resnet50.tv_in1k"
    elif spec.needs_class_embeddings == "image_text" and not embeds_text:
        problem = f"{method} needs an image-text encoder, such as google/siglip2-base-patch16-224"
    elif spec.needs_class_embeddings and not (embeds_text or model.has_sentence_encoder):
        problem = (
            f"{method} embeds the class names. Set model.caption_encoder to a sentence encoder, "
            "such as sentence-transformers/all-MiniLM-L6-v2, or model.encoder to an image-text one"
        )
    elif mixes_images and not model.trained and not is_siglip(encoder):
        problem = (
            "a frozen BLIP-2 has no grid on which to mix images. "
            "Set phase2.k to 0 or phase2.enabled to false, with a method other than cmo"
        )
    else:
        return
    raise FoodtailError(f"params.yaml: {problem}.")


def find_unused_settings(params: Params) -> Iterator[str]:
    """Yield a warning for each setting that differs from its default but has no effect."""
    method = params.phase1.method
    caption_keys = ["model.caption_encoder", *(f"phase1.{key}" for key in CAPTION_KEYS)]
    reason_by_key: dict[str, str] = {}
    if params.caption.model is None:
        reason_by_key |= dict.fromkeys(
            [*caption_keys, "phase1.caption_weight"], "without a caption.model"
        )
    if not params.model.trained:
        reason_by_key["phase1.min_crop"] = "on a frozen encoder"
    if not params.data.has_web:
        reason_by_key["phase1.web_batch_size"] = "without data.web"
    if not params.phase1.tune:
        reason_by_key["phase1.skip_wrong_labels"] = "without phase1.tune"
    if method == PROBE:
        keys = [*caption_keys, "phase2.features", *(f"phase1.{key}" for key in SGD_KEYS)]
    else:
        keys = [f"phase1.{key}" for key in PROBE_KEYS]
    reason_by_key |= dict.fromkeys(keys, f"under {method}")
    if params.phase1.spec.needs_class_embeddings == "any":
        reason_by_key.pop("model.caption_encoder", None)
    if not params.phase1.spec.uses_projection:
        reason_by_key["phase1.projection"] = f"under {method}"
    actual, defaults = flatten_settings(params.model_dump()), flatten_settings(RECIPES.read("fast"))
    return (
        f"{key} has no effect {reason}."
        for key, reason in reason_by_key.items()
        if actual[key] != defaults[key]
    )
