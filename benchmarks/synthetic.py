"""Synthetic cache entries and stage outputs, for data sets that are too large to encode."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np
import polars as pl
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional as F

from foodtail.core.files import create_parent_directory, write_bytes, write_json, write_text
from foodtail.data.duplicates import signatures
from foodtail.data.duplicates.candidates import MAX_KEYPOINTS
from foodtail.data.duplicates.verification import VIEWS
from foodtail.data.splits.profiles import compute_exponential_counts
from foodtail.data.table import COLUMNS
from foodtail.encoders.spec import GRID_SIZE, EncoderSpec, InputSpec
from foodtail.models.training_record import write_training_record
from foodtail.stages import feature_files, paths

FEATURE_DIMENSION, ATTENTION_HEAD_COUNT = 768, 12
SIGNATURE_BYTES = 32 * (1 + MAX_KEYPOINTS)


def write_manifest(image_count: int, class_count: int) -> None:
    """Write the download stage's outputs: an imbalance ratio of 100, and no given test split."""
    class_sizes = np.array(compute_exponential_counts(class_count, 10**6, 100))
    quantiles = (np.arange(image_count) + 0.5) / image_count
    labels = np.searchsorted(class_sizes.cumsum() / class_sizes.sum(), quantiles)
    digests = [hashlib.sha256(b"%d" % index).hexdigest() for index in range(image_count)]
    rows = (
        (f"photos/dish {label}/{digest[:12]}.jpg", f"dish {label}", "target", None, digest, None)
        for label, digest in zip(labels, digests, strict=True)
    )
    table = pl.DataFrame(rows, dict.fromkeys(COLUMNS, pl.String), orient="row")
    table.write_parquet(create_parent_directory(paths.MANIFEST))
    for file in (paths.LEFT_OUT, paths.FREQUENCIES, paths.CLASSES):
        write_json(file, {})


def cache_random_signatures(digests: Sequence[str], test_digests: Sequence[str]) -> None:
    """Fill the duplicate search's cache with random signatures, so that no two images match."""
    rng, length_prefix = np.random.default_rng(0), SIGNATURE_BYTES.to_bytes(2)

    def create_signature() -> bytes:
        return b"+" + rng.bytes(SIGNATURE_BYTES)

    def create_view_signatures() -> bytes:
        return b"".join(length_prefix + rng.bytes(SIGNATURE_BYTES) for _ in VIEWS[1:])

    for kind, keys, create_value in (
        ("signatures", digests, create_signature),
        ("views", test_digests, create_view_signatures),
    ):
        for batch in batched(keys, 20_000, strict=False):
            signatures.open_duplicate_cache(kind).put({key: create_value() for key in batch})


def write_features() -> None:
    """Write features with about SigLIP 2's variance, and a zero-shot top-1 of about 50%."""
    torch.manual_seed(0)
    images = pl.read_parquet(paths.SPLITS)
    classes = images["label"].unique().sort().to_list()
    spectrum = F.normalize((torch.arange(FEATURE_DIMENSION) + 8.0) ** -0.65, dim=0)

    def sample_noise(row_count: int) -> Tensor:
        return torch.randn(row_count, FEATURE_DIMENSION) * spectrum

    image_mean, text_mean = F.normalize(torch.randn(2, FEATURE_DIMENSION))
    class_centers = sample_noise(len(classes))
    class_embeddings = F.normalize(
        0.9 * text_mean + 0.3 * class_centers + 0.2 * sample_noise(len(classes))
    )

    def iterate_chunks() -> Iterator[feature_files.FeatureChunk]:
        for rows in images.iter_slices(4096):
            centers = class_centers[rows["label"].cast(pl.Enum(classes)).to_physical().to_list()]
            noise = sample_noise(len(rows))
            features = F.normalize(0.8 * image_mean + 0.25 * centers + 0.55 * noise)
            cell = F.pad(features, (0, ATTENTION_HEAD_COUNT)).half()[..., None, None]
            cells = cell.expand(-1, -1, GRID_SIZE, GRID_SIZE).contiguous()
            yield rows.with_columns(feature=features.numpy()), cells.numpy()

    encoder = EncoderSpec(name="synthetic", revision="0", image_size=None, precision="float32")
    inputs = InputSpec(classes=classes, encoder=encoder, captioner=None)
    write_text(paths.ENCODER / feature_files.INPUT_SPEC, inputs.model_dump_json())
    for name, tensors in (
        (feature_files.CLASS_EMBEDDINGS, {"names": class_embeddings}),
        (feature_files.POOL_WEIGHTS, _create_average_pool_weights()),
    ):
        write_bytes(paths.ENCODER / name, safetensors.torch.save(tensors))
    write_training_record(paths.ENCODER, {})
    feature_files.write_feature_chunks(
        iterate_chunks(),
        paths.FEATURES,
        paths.ENCODER / feature_files.CELLS,
        train_count=len(images.filter(split="train")),
    )


def _create_average_pool_weights() -> dict[str, Tensor]:
    width = FEATURE_DIMENSION
    shapes = {
        "out": (width, width),
        "norm": (width,),
        "up": (4 * width, width),
        "down": (width, 4 * width),
    }
    weights = {f"{name}_weight": torch.zeros(shape) for name, shape in shapes.items()}
    biases = {f"{name}_bias": torch.zeros(shape[0]) for name, shape in shapes.items()}
    return weights | biases | {"out_weight": torch.eye(width), "norm_eps": torch.tensor(1e-6)}
