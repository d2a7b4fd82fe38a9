"""A cache of a sentence encoder's embeddings."""

from collections.abc import Sequence

from torch import Tensor

from foodtail.core.cache import DiskCache
from foodtail.encoders.cached.batch_runner import load_text_embeddings
from foodtail.encoders.checkpoint import Checkpoint
from foodtail.encoders.sentences import SentenceEncoder


def encode_sentences(checkpoint: Checkpoint, phrases: Sequence[str]) -> Tensor:
    encoder = SentenceEncoder(checkpoint)
    cache = DiskCache("sentences", revision=checkpoint.revision, **encoder.runtime.settings)
    return load_text_embeddings(cache, phrases, encoder.encode_texts, 32)
