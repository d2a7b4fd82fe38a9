"""A frozen sentence encoder, such as those of sentence-transformers."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from foodtail.encoders.checkpoint import Checkpoint
from foodtail.encoders.runtime import Runtime, load_tokenizer

MAX_TOKENS = 24


class SentenceEncoder:
    """A sentence encoder that loads its model on first use."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.runtime = checkpoint, Runtime.select("float32")
        pooling_file = checkpoint.directory / "1_Pooling/config.json"
        self._uses_first_token = pooling_file.exists() and json.loads(
            pooling_file.read_bytes()
        ).get("pooling_mode_cls_token")

    @torch.no_grad()
    def encode_texts(self, texts: Sequence[str]) -> Tensor:
        """Return unit embeddings [B, D]."""
        tokens = self._tokenizer(
            list(texts),
            padding="max_length",
            truncation=True,
            max_length=MAX_TOKENS,
            return_tensors="pt",
        ).to(self.runtime.device)
        hidden = self._model(**tokens).last_hidden_state
        summed = (hidden * tokens.attention_mask[..., None]).sum(1)
        return F.normalize(hidden[:, 0] if self._uses_first_token else summed).cpu()

    @cached_property
    def _model(self) -> Any:
        return self.runtime.load_model("AutoModel", self.checkpoint)

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self.checkpoint)
