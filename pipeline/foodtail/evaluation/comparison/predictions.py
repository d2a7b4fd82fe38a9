"""A saved model's predictions on a project's images, from stored encoder outputs where possible."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from foodtail.core.cache import DiskCache
from foodtail.core.console import format_truncated_list, log_message
from foodtail.core.digests import compute_file_digests
from foodtail.core.errors import FoodtailError
from foodtail.data.table import map_digests_to_paths
from foodtail.encoders.cached.backbone import load_thumbnails
from foodtail.encoders.cached.captioner import caption_images
from foodtail.encoders.cached.encoder import CachedEncoder
from foodtail.encoders.cached.sentences import encode_sentences
from foodtail.encoders.caption_file import read_caption_file
from foodtail.encoders.captioners import open_captioner
from foodtail.encoders.captions import Caption
from foodtail.encoders.encoder import open_encoder
from foodtail.encoders.preprocess import CenterCrop
from foodtail.encoders.runtime import Runtime
from foodtail.encoders.spec import CaptionerSpec, InputSpec
from foodtail.evaluation.comparison.inputs import ComparedModel, EncodedImages
from foodtail.models.batch_inference import predict_dataset
from foodtail.models.bundle import open_pretrained_checkpoint
from foodtail.models.dataset import SplitDataset
from foodtail.models.encoder_outputs import EncoderOutputs
from foodtail.models.heads import NameAnchoredSpec
from foodtail.models.model_config import ModelConfig
from foodtail.models.text import embed_captions

CHUNK_SIZE = 2048


def predict_images(
    model: ComparedModel, images: pl.DataFrame, encoded_images: EncodedImages | None
) -> tuple[list[int], list[float]]:
    """Return the top-1 class index and its probability for each row (path, digest) of `images`."""
    config = model.classifier.config
    path_by_digest = map_digests_to_paths(images)
    if encoded_images and not _has_same_inputs(config, encoded_images.encoder_outputs.inputs):
        encoded_images = None

    def predict_chunks(digests: list[str]) -> Iterator[dict[str, bytes]]:
        for start in range(0, len(digests), CHUNK_SIZE):
            chunk = {key: path_by_digest[key] for key in digests[start : start + CHUNK_SIZE]}
            dataset = _load_dataset(model, chunk, encoded_images)
            probabilities, indices = predict_dataset(model.classifier, dataset).softmax(1).max(1)
            rows = zip(chunk, indices.tolist(), probabilities.tolist(), strict=True)
            yield {digest: json.dumps(result).encode() for digest, *result in rows}

    digests = list(path_by_digest)
    captioner = config.inputs.captioner if config.predicts_with_captions else None
    # A fine-tuned encoder has no embeddings to reuse. A caption file can change under one model id.
    if (backbone := config.inputs.backbone) and not (captioner and captioner.is_file):
        cache = DiskCache(
            "predictions",
            model=model.provenance.id,
            **Runtime.select(config.inputs.encoder.precision).settings,
            **CenterCrop(backbone.image_size).settings,
        )
        values = cache.load_values(digests, predict_chunks, None)
    else:
        values = [value for chunk in predict_chunks(digests) for value in chunk.values()]
    result_by_digest = dict(zip(digests, map(json.loads, values), strict=True))
    results = [result_by_digest[digest] for digest in images["digest"]]
    return [index for index, _ in results], [probability for _, probability in results]


def _has_same_inputs(config: ModelConfig, inputs: InputSpec) -> bool:
    """Return whether a feature table made with `inputs` holds what the model of `config` reads."""
    # A pretrained model's name may be a local path; its revision identifies it.
    names = ["encoder", *["captioner", "caption_encoder"] * config.predicts_with_captions]
    actual, expected = (
        spec.model_dump(include={"backbone", *names}, exclude={name: {"name"} for name in names})
        for spec in (inputs, config.inputs)
    )
    return actual == expected


def _load_dataset(
    model: ComparedModel, path_by_digest: dict[str, str], encoded_images: EncodedImages | None
) -> SplitDataset:
    images = pl.DataFrame({"digest": list(path_by_digest), "path": list(path_by_digest.values())})
    if encoded_images is None or not set(path_by_digest) <= set(encoded_images.table["digest"]):
        encoded_images = _encode_images(model, images)
    table = images.select("digest").join(
        encoded_images.table.unique("digest"), on="digest", maintain_order="left"
    )
    config = model.classifier.config
    # SplitDataset requires these columns, but inference does not read them.
    table = table.with_columns(label=pl.lit(config.inputs.classes[0]), domain=pl.lit("target"))
    if not config.predicts_with_captions:
        table = table.with_columns(title=None, ingredients=None)
    return SplitDataset(table.rechunk(), config, encoded_images.encoder_outputs)


def _encode_images(model: ComparedModel, images: pl.DataFrame) -> EncodedImages:
    """Build the model's own feature table, computing only what the cache lacks."""
    config = model.classifier.config
    inputs, path_by_digest = config.inputs, map_digests_to_paths(images)
    open_checkpoint = partial(open_pretrained_checkpoint, model.directory)
    thumbnails = embed_sentences = None
    if inputs.backbone:
        rows = images.with_columns(split=pl.lit("test"))
        contents = list(load_thumbnails(rows, inputs.backbone.image_size))
        thumbnails = np.frombuffer(b"".join(contents), np.uint8)
        sizes = pl.Series(list(map(len, contents)))
        images = images.with_columns(start=sizes.cum_sum() - sizes, end=sizes.cum_sum(), feature=0)
    else:
        encoder = CachedEncoder(open_encoder(open_checkpoint(inputs.encoder), inputs.encoder))
        if new_count := encoder.encode_images(path_by_digest):
            log_message(f"Encoded {new_count} images for {model.name}.")
        images = images.with_columns(feature=encoder.read_features(list(path_by_digest))[0])
    if inputs.captioner and config.predicts_with_captions:
        captions = _load_captions(model, inputs.captioner, path_by_digest)
        schema = {"title": pl.String(), "ingredients": pl.List(pl.String)}
        images = images.hstack(pl.DataFrame(list(map(tuple, captions)), schema, orient="row"))
        if isinstance(config.head, NameAnchoredSpec):
            embeddings = embed_captions(captions, encoder.encode_texts)
            images = images.with_columns(caption=embeddings.numpy())
        elif (
            inputs.caption_encoder and config.head.captions and config.head.captions.sentence_width
        ):
            embed_sentences = partial(encode_sentences, open_checkpoint(inputs.caption_encoder))
    outputs = EncoderOutputs(inputs, embed_sentences=embed_sentences, thumbnails=thumbnails)
    return EncodedImages(images, outputs)


def _load_captions(
    model: ComparedModel, spec: CaptionerSpec, path_by_digest: dict[str, str]
) -> list[Caption]:
    if not spec.is_file:
        captioner = open_captioner(open_pretrained_checkpoint(model.directory, spec), spec)
        return list(caption_images(captioner, path_by_digest).values())
    file = Path(spec.name)
    captions = read_caption_file(file, compute_file_digests) if file.is_file() else {}
    if missing := [path for digest, path in path_by_digest.items() if digest not in captions]:
        raise FoodtailError(
            f"{model.name} reads captions from {file}, which is missing or has no caption for "
            f"{format_truncated_list(missing, 3)}."
        )
    return [captions[digest] for digest in path_by_digest]
