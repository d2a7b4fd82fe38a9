"""BLIP-2's image-text model (Li et al. 2023), the zero-shot baseline of Wang et al.

It outputs one image embedding per learned query, and a text's similarity is the maximum over them.
Trained heads use the mean of the queries.
"""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from foodtail.encoders.int8 import quantize_linear_layers
from foodtail.encoders.preprocess import SquareResize
from foodtail.encoders.runtime import Runtime

MAX_TOKENS = 32


class ImageTower(nn.Module):
    def __init__(self, model: Any, preprocessing: SquareResize, runtime: Runtime) -> None:
        super().__init__()
        self.model, self.preprocessing, self.dtype = model, preprocessing, runtime.dtype
        if runtime.precision == "int8":
            quantize_linear_layers(model.vision_model)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Map uint8 [B, H, W, 3] to unit features [B, D] and unit queries [B, Q, D]."""
        model, batch = self.model, self.preprocessing.normalize_tensor(pixels).to(self.dtype)
        patches = model.vision_model(batch, interpolate_pos_encoding=True).last_hidden_state
        query_tokens = model.query_tokens.expand(batch.shape[0], -1, -1)
        hidden = model.qformer(
            query_embeds=query_tokens, encoder_hidden_states=patches
        ).last_hidden_state
        queries = F.normalize(model.vision_projection(hidden.to(self.dtype)).float(), dim=2)
        return F.normalize(queries.mean(1)), queries


def embed_texts(model: Any, tokenizer: Any, texts: list[str]) -> Tensor:
    tokens = tokenizer(
        texts, padding="max_length", truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
    ).to(model.device)
    embeddings = model.embeddings(input_ids=tokens.input_ids)
    output = model.qformer(
        query_embeds=embeddings, query_length=0, attention_mask=tokens.attention_mask
    )
    class_token = output.last_hidden_state[:, 0].to(model.text_projection.weight.dtype)
    return F.normalize(model.text_projection(class_token).float())


def compute_zero_shot_cosines(queries: Tensor, class_embeddings: Tensor) -> Tensor:
    """Return the maximum cosine [B, C] of queries [B, Q, D] with class embeddings [C, D]."""
    return (queries.float() @ class_embeddings.T).amax(1)
