"""Run a model in batches on the inputs that are missing from a cache."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from foodtail.core import distributed
from foodtail.core.cache import DiskCache
from foodtail.core.errors import FoodtailError
from foodtail.core.parallel import map_with_prefetch
from foodtail.data.decode import DecoderMemoryError, UnreadableImageError, read_image_bytes
from foodtail.encoders.adaptive_batch import AdaptiveBatchRunner
from foodtail.encoders.preprocess import ImageTransform

type Results = dict[str, bytes]


def transform_image[Result](path: str, digest: str, transform: Callable[[bytes], Result]) -> Result:
    """Apply `transform` to an image's bytes. Add the path and a remedy to a decoding error."""
    try:
        return transform(read_image_bytes(path, digest))
    except UnreadableImageError as error:
        remedy = (
            "Make more memory available, or downscale or remove the file"
            if isinstance(error, DecoderMemoryError)
            else "Replace or remove the file"
        )
        raise FoodtailError(
            f"Cannot decode {path}: {error}. {remedy}, then run `dvc repro`."
        ) from error


def cache_image_results(
    cache: DiskCache,
    path_by_digest: Mapping[str, str],
    preprocessing: ImageTransform,
    run_batch: Callable[[list[np.ndarray]], Sequence[bytes]],
    batch_size: int,
    description: str,
) -> int:
    """Cache the result of `run_batch` for each image that has none, and return their count.

    Every rank must call this. The images are sharded across ranks, and rank 0 writes the cache.
    """

    def load_input(digest: str) -> np.ndarray:
        return transform_image(path_by_digest[digest], digest, preprocessing.load_pixels)

    missing = cache.find_missing_keys(path_by_digest) if distributed.is_main_process() else []
    missing = json.loads(distributed.all_gather_bytes(json.dumps(missing).encode())[0])
    local_digests = missing[distributed.get_rank_slice()]
    local_batches = _run_in_batches(local_digests, load_input, run_batch, batch_size)
    step_count = math.ceil(len(missing) / (batch_size * distributed.get_world_size()))
    batches = (_gather_results(next(local_batches, {})) for _ in range(step_count))
    cache.write_batches(batches, len(missing), description)
    return len(missing)


def load_text_embeddings(
    cache: DiskCache, texts: Sequence[str], embed: Callable[[list[str]], Tensor], batch_size: int
) -> Tensor:
    """Return embeddings [N, D] of `texts`, computing only those that are not cached."""

    def embed_missing(missing: list[str]) -> Iterator[Results]:
        return _run_in_batches(missing, str, lambda batch: serialize_rows(embed(batch)), batch_size)

    return deserialize_rows(cache.load_values(texts, embed_missing, "Encoding texts"))


def serialize_rows(vectors: Tensor) -> list[bytes]:
    return [row.tobytes() for row in vectors.cpu().numpy()]


def deserialize_rows(rows: Sequence[bytes]) -> Tensor:
    return torch.from_numpy(np.stack([np.frombuffer(row, np.float32) for row in rows]))


def _run_in_batches[Input](
    keys: Sequence[str],
    load_input: Callable[[str], Input],
    run_batch: Callable[[list[Input]], Sequence[bytes]],
    batch_size: int,
) -> Iterator[Results]:
    """Yield each batch's results, while threads load the next inputs.

    The last batch is padded to `batch_size`. Kernel rounding depends on tensor shape, and a result
    must not depend on the number of cache misses.
    """
    runner = AdaptiveBatchRunner(run_batch)
    for batch in map_with_prefetch(load_input, keys, batch_size):
        inputs = [value for _, value in batch]
        results = runner(inputs + inputs[-1:] * (batch_size - len(inputs)))
        yield {key: result for (key, _), result in zip(batch, results, strict=False)}


def _gather_results(local_results: Results) -> Results:
    """Return all ranks' results on rank 0, and an empty dict on other ranks."""
    arrays = distributed.all_gather_arrays(
        {key: np.frombuffer(value, np.uint8) for key, value in local_results.items()}
    )
    return {key: array.tobytes() for key, array in arrays.items() if distributed.is_main_process()}
