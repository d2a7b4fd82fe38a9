"""Run the pretrained models over the images, class names and captions."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import polars as pl
import safetensors.torch
import torch
from torch import Tensor

from foodtail.config.model_params import ModelParams
from foodtail.config.schema import Params
from foodtail.core import distributed
from foodtail.core.atomic_directory import replace_directory
from foodtail.core.console import log_message
from foodtail.core.files import write_atomically, write_bytes, write_text
from foodtail.data.readers.class_list import CLASS_LIST
from foodtail.data.table import map_digests_to_paths, write_table
from foodtail.encoders import siglip, spec
from foodtail.encoders.blip2_retrieval import compute_zero_shot_cosines
from foodtail.encoders.cached.backbone import CachedBackbone, load_thumbnails
from foodtail.encoders.cached.encoder import CachedEncoder
from foodtail.encoders.cached.sentences import encode_sentences
from foodtail.encoders.checkpoint import Checkpoint
from foodtail.encoders.encoder import open_encoder
from foodtail.models import bundle, text
from foodtail.models.feature_table import extract_captions
from foodtail.models.training_record import write_training_record
from foodtail.stages import feature_files, paths

CHUNK_SIZE = 2048


def run_stage(params: Params) -> None:
    model = params.model
    checkpoint, encoder_spec = spec.find_encoder(model)
    backbone = spec.describe_backbone(checkpoint, model.image_size)
    encoder = (
        CachedEncoder(open_encoder(checkpoint, encoder_spec))
        if spec.is_image_text(checkpoint, is_trained=model.trained)
        else CachedBackbone(checkpoint, backbone, model.precision)
    )
    images = pl.read_parquet(paths.SPLITS)
    path_by_digest = map_digests_to_paths(images)
    new_count = encoder.encode_images(path_by_digest)
    log_message(f"Encoded {new_count} images; {len(path_by_digest) - new_count} were cached.")
    if not distributed.is_main_process():
        return

    details = CLASS_LIST.validate_json(paths.CLASSES.read_bytes())
    classes = sorted({*images["label"].drop_nulls().unique(), *details})
    inputs = spec.InputSpec(classes=classes, details=details, encoder=encoder_spec, captioner=None)
    if captioner := pl.read_parquet_metadata(paths.CAPTIONS).get("captioner"):
        inputs.captioner = spec.CaptionerSpec.model_validate_json(captioner)
        captions = pl.read_parquet(paths.CAPTIONS).drop("path").unique("digest")
        images = images.join(captions, on="digest", how="left", maintain_order="left")

    with (
        write_atomically(paths.FEATURES) as table_file,
        replace_directory(paths.ENCODER) as output_directory,
    ):
        inputs.caption_encoder = _write_caption_encoder(model, inputs, images, output_directory)
        if model.trained:
            inputs.backbone = backbone
            thumbnails = load_thumbnails(images, backbone.image_size)
            offsets = feature_files.write_thumbnails(
                thumbnails, output_directory / feature_files.THUMBNAILS
            )
            images = images.hstack(offsets)
        write_text(
            output_directory / feature_files.INPUT_SPEC, inputs.model_dump_json(indent=2) + "\n"
        )
        bundle.copy_pretrained_models(inputs, checkpoint, output_directory)
        training_images = images.filter(pl.col("split").is_in(["train", "unlabelled"]))
        write_training_record(output_directory, map_digests_to_paths(training_images))
        class_embeddings = None
        if isinstance(encoder, CachedEncoder):
            class_embeddings = text.embed_class_names(
                inputs, model.name_prompts, encoder.encode_texts
            )
            content = safetensors.torch.save({"names": class_embeddings.contiguous()})
            write_bytes(output_directory / feature_files.CLASS_EMBEDDINGS, content)
        if spec.is_siglip(checkpoint):
            content = safetensors.torch.save(siglip.read_pool_weights(checkpoint))
            write_bytes(output_directory / feature_files.POOL_WEIGHTS, content)
        feature_files.write_feature_chunks(
            _iterate_chunks(images, encoder, checkpoint, model, class_embeddings),
            table_file,
            output_directory / feature_files.CELLS,
            train_count=len(images.filter(split="train")),
        )
        paths.FEATURES.unlink(missing_ok=True)  # never pair the old table with the new directory


def _iterate_chunks(
    images: pl.DataFrame,
    encoder: CachedEncoder | CachedBackbone,
    checkpoint: Checkpoint,
    model: ModelParams,
    class_embeddings: Tensor | None,
) -> Iterator[feature_files.FeatureChunk]:
    for rows in images.iter_slices(CHUNK_SIZE):
        features, tokens = encoder.read_features(rows["digest"].to_list())
        rows = rows.with_columns(feature=features)
        if isinstance(encoder, CachedEncoder) and "title" in rows.columns:
            embeddings = text.embed_captions(extract_captions(rows), encoder.encode_texts)
            rows = rows.with_columns(caption=embeddings.numpy())
        if model.trained or class_embeddings is None:
            yield rows, None
        elif spec.is_siglip(checkpoint):
            yield rows, tokens
        else:
            cosines = compute_zero_shot_cosines(torch.as_tensor(tokens), class_embeddings)
            yield rows.with_columns(zero_shot=cosines.numpy()), None


def _write_caption_encoder(
    model: ModelParams, inputs: spec.InputSpec, images: pl.DataFrame, output_directory: Path
) -> spec.PretrainedSpec | None:
    """Write the initial checkpoint, or the sentence embeddings of class names and phrases."""
    if (caption_encoder := spec.find_caption_encoder(model)) is None:
        return None
    checkpoint, pretrained_spec = caption_encoder
    if checkpoint.name.endswith(".safetensors"):
        shutil.copyfile(checkpoint.name, output_directory / feature_files.CAPTION_CHECKPOINT)
        return pretrained_spec
    captions = extract_captions(images) if inputs.captioner else []
    phrases = sorted({*text.list_phrases(captions), *text.get_class_names(inputs)})
    embeddings = encode_sentences(checkpoint, phrases).numpy()
    table = pl.DataFrame({"phrase": phrases, "embedding": embeddings})
    write_table(table, output_directory / feature_files.SENTENCES)
    return pretrained_spec
