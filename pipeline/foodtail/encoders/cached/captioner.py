"""A cache of a captioner's answers."""

import json
from collections.abc import Mapping

import numpy as np

from foodtail.core import distributed
from foodtail.core.cache import DiskCache
from foodtail.core.console import log_message
from foodtail.encoders.cached.batch_runner import cache_image_results
from foodtail.encoders.captioners import Captioner, ImageTextToText
from foodtail.encoders.captions import Caption


def caption_images(captioner: Captioner, path_by_digest: Mapping[str, str]) -> dict[str, Caption]:
    """Return captions by digest on rank 0, and an empty dict on other ranks."""

    def caption_batch(pixels: list[np.ndarray]) -> list[bytes]:
        return [json.dumps(answers).encode() for answers in captioner.generate_answers(pixels)]

    cache = DiskCache(
        "captions",
        **captioner.spec.model_dump(exclude={"name", "image_size", "precision"}),
        **captioner.preprocessing.settings,
        **captioner.runtime.settings,
    )
    batch_size = 8 if captioner.runtime.device.type == "cpu" else 32
    if isinstance(captioner, ImageTextToText):
        batch_size = 1
    new_count = cache_image_results(
        cache, path_by_digest, captioner.preprocessing, caption_batch, batch_size, "Captioning"
    )
    log_message(f"Captioned {new_count} images; {len(path_by_digest) - new_count} were cached.")
    digests = list(path_by_digest) if distributed.is_main_process() else []
    captions = [Caption.parse(*json.loads(answers)) for answers in cache.read(digests)]
    return dict(zip(digests, captions, strict=True))
