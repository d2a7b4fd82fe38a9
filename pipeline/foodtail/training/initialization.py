"""Initialization of phase I's classifier."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from foodtail.config.training_params import Phase1Params
from foodtail.encoders.backbone import Backbone
from foodtail.encoders.checkpoint import fetch_pinned_checkpoint
from foodtail.encoders.spec import InputSpec
from foodtail.models.caption_encoder import CaptionEncoderSpec, read_caption_checkpoint
from foodtail.models.classifier import Classifier
from foodtail.models.encoder_outputs import EncoderOutputs
from foodtail.models.feature_table import extract_captions
from foodtail.models.heads import LearnedHead, LearnedSpec
from foodtail.models.model_config import HeadSpec, ModelConfig
from foodtail.models.text import build_vocabulary

UNIT_FEATURE_SCALE = 10  # brings a frozen encoder's unit features to the norm of a ResNet's


def create_model_config(train: pl.DataFrame, inputs: InputSpec, head: HeadSpec) -> ModelConfig:
    count_by_label = dict(train.filter(domain="target")["label"].value_counts().rows())
    counts = [count_by_label.get(label, 0) for label in inputs.classes]
    return ModelConfig(inputs=inputs, head=head, train_counts=counts, phase2_share=0)


def create_learned_classifier(
    train: pl.DataFrame,
    encoder_outputs: EncoderOutputs,
    params: Phase1Params,
    head_overrides: Mapping[str, Any],
) -> Classifier:
    """Return a randomly initialized head on the pretrained encoder."""
    inputs, fused = encoder_outputs.inputs, (params.fuse_title, params.fuse_ingredients)
    captions, caption_weights = None, None
    if inputs.captioner and (params.alignment_weight or any(fused)):
        captions = CaptionEncoderSpec(vocabulary=None, sentence_width=None, fused=fused)
        if embed_sentences := encoder_outputs.embed_sentences:
            captions.sentence_width = embed_sentences([train["title"][0]]).shape[1]
        elif checkpoint_file := encoder_outputs.caption_checkpoint:
            captions.vocabulary, caption_weights = read_caption_checkpoint(checkpoint_file)
        else:
            captions.vocabulary = build_vocabulary(extract_captions(train))
    spec = LearnedSpec(
        width=len(train["feature"][0]),
        feature_scale=1 if inputs.backbone else UNIT_FEATURE_SCALE,
        projection=params.projection,
        cosine_scale=None,
        captions=captions,
    ).model_copy(update=head_overrides)
    head = LearnedHead(spec, len(inputs.classes))
    if head.caption_encoder and caption_weights is not None:
        head.caption_encoder.load_initial_weights(caption_weights)
    config = create_model_config(train, inputs, spec)
    return Classifier(config, head, load_pretrained_backbone(inputs))


def restore_pretrained_weights(classifier: Classifier) -> None:
    """Give `classifier` the pretrained image encoder and a new head. A caption encoder is kept."""
    config, trained_head = classifier.config, classifier.head
    classifier.backbone = load_pretrained_backbone(config.inputs)
    classifier.head = config.head.build_head(len(config.inputs.classes), 0, classifier.backbone)
    if isinstance(trained_head, LearnedHead) and trained_head.caption_encoder:
        classifier.head.caption_encoder = trained_head.caption_encoder


def load_pretrained_backbone(inputs: InputSpec) -> Backbone | None:
    if inputs.backbone is None:
        return None
    checkpoint = fetch_pinned_checkpoint(inputs.encoder.name, inputs.encoder.revision)
    return Backbone.from_spec(inputs, checkpoint)
