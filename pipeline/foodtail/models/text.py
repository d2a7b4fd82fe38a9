"""Conversion of class names and captions to a head's input tensors."""

import re
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from foodtail.data.class_names import is_placeholder_name, normalize_class_names
from foodtail.data.readers.class_list import ClassDetails
from foodtail.encoders.captions import Caption
from foodtail.encoders.spec import InputSpec
from foodtail.models.caption_encoder import MAX_WORDS, CaptionEncoderSpec

EmbedTexts = Callable[[Sequence[str]], Tensor]
CaptionCollator = Callable[[Sequence[Caption]], Tensor]
SECONDARY_WEIGHT = 0.3  # of the other names together, and of the description; the first name has 1


def get_class_names(inputs: InputSpec) -> list[str]:
    """Return each class's display name, or else its normalized label."""
    return [
        inputs.details.get(label, ClassDetails()).display_name or normalized_name
        for label, normalized_name in zip(
            inputs.classes, normalize_class_names(inputs.classes), strict=True
        )
    ]


def embed_class_names(inputs: InputSpec, prompts: Sequence[str], embed: EmbedTexts) -> Tensor:
    """Return embeddings [C, D] of each class's prompted names and description.

    A class that has only a placeholder name gets zeros.
    """
    groups = []
    for label, primary_name in zip(inputs.classes, get_class_names(inputs), strict=True):
        details = inputs.details.get(label, ClassDetails())
        all_names = [primary_name, *details.other_names]
        names = [name for name in all_names if not is_placeholder_name(name.lower())]
        weighted_texts = [
            (
                prompt.replace("{}", name),
                (SECONDARY_WEIGHT / (len(names) - 1) if index else 1) / len(prompts),
            )
            for index, name in enumerate(names)
            for prompt in prompts
        ]
        if details.description:
            weighted_texts.append((", ".join([*names[:1], details.description]), SECONDARY_WEIGHT))
        groups.append(weighted_texts or [("", 0)])
    return _embed_weighted_groups(groups, embed)


def embed_captions(captions: Sequence[Caption], embed: EmbedTexts) -> Tensor:
    """Return embeddings for the name-anchored head, weighting title and ingredients equally."""
    return _embed_weighted_groups(
        [[(title, 1), (", ".join(ingredients), 1)] for title, ingredients in captions], embed
    )


def _embed_weighted_groups(
    groups: Sequence[Sequence[tuple[str, float]]], embed: EmbedTexts
) -> Tensor:
    """Return each group's weighted sum of text embeddings, normalized to unit length."""
    texts, weights = zip(*(pair for group in groups for pair in group), strict=True)
    group_embeddings = (embed(texts) * torch.tensor(weights)[:, None]).split([*map(len, groups)])
    return F.normalize(torch.stack([embeddings.sum(0) for embeddings in group_embeddings]))


def list_phrases(captions: Iterable[Caption]) -> list[str]:
    """Return each caption's title and then its ingredients."""
    return [phrase for title, ingredients in captions for phrase in (title, *ingredients)]


def build_vocabulary(captions: Iterable[Caption]) -> list[str]:
    return sorted({word for phrase in set(list_phrases(captions)) for word in _split_words(phrase)})


def create_caption_collator(
    spec: CaptionEncoderSpec, embed_sentences: EmbedTexts | None
) -> CaptionCollator:
    """Return a function that batches captions. It skips out-of-vocabulary words."""
    id_by_word = {word: token_id for token_id, word in enumerate(spec.vocabulary or [], 1)}

    def tokenize_phrases(phrases: Sequence[str]) -> Tensor:
        rows = [
            [id_by_word[word] for word in _split_words(phrase) if word in id_by_word][:MAX_WORDS]
            for phrase in phrases
        ]
        max_length = max(1, *map(len, rows))
        return torch.tensor([row + [0] * (max_length - len(row)) for row in rows])

    def collate_captions(captions: Sequence[Caption]) -> Tensor:
        phrases = (embed_sentences or tokenize_phrases)(list_phrases(captions))
        per_caption = phrases.split([1 + len(caption.ingredients) for caption in captions])
        batch = pad_sequence(list(per_caption), batch_first=True)
        return batch if batch.shape[1] > 1 else F.pad(batch, (0, 0, 0, 1))

    return collate_captions


def _split_words(phrase: str) -> list[str]:
    return re.findall(r"[^\s.,;:!?()\"/-]+", phrase)
