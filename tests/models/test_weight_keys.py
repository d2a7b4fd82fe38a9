"""The keys in weights.safetensors, which must not change when an attribute is renamed."""

import pytest
import safetensors.torch
import torch
from torch import nn

from foodtail.encoders.backbone import Backbone
from foodtail.encoders.checkpoint import fetch_checkpoint
from foodtail.encoders.spec import EncoderSpec, InputSpec, describe_backbone
from foodtail.models.caption_encoder import CaptionEncoderSpec
from foodtail.models.classifier import Classifier, serialize_weights
from foodtail.models.fine_grained.networks import FineGrainedSpec
from foodtail.models.heads import LearnedSpec, NameAnchoredSpec
from foodtail.models.model_config import ModelConfig

PROBE_SPEC = NameAnchoredSpec(
    kind="name_anchored", name_scale=1, photo_scale=1, caption_weight=0, is_whitened=True
)
PROBE_KEYS = ["names", "centre", "whitening", "head_start", "weight", "bias"]
EXPERT_KEYS = [f"experts.{i}.{name}" for i in range(3) for name in ("convolutions", "scorer")]
LEARNED_KEYS = ["projection", "linear", "captions.merge", "captions.title", "captions.ingredient"]
LEARNED_KEYS += ["captions.ingredients.positions", "captions.ingredients.layers"]
PARNET_KEYS = ["auxiliary.network", "region.network", "of_primary", "of_auxiliary", "of_region"]


def create_learned_spec(vocabulary, sentence_width):
    captions = CaptionEncoderSpec(
        vocabulary=vocabulary, sentence_width=sentence_width, fused=(True, True)
    )
    return LearnedSpec(width=8, feature_scale=1, projection=4, cosine_scale=None, captions=captions)


@pytest.mark.parametrize(
    ("head_spec", "expected_prefixes"),
    [
        (PROBE_SPEC, PROBE_KEYS),
        (create_learned_spec(None, 8), LEARNED_KEYS),
        (create_learned_spec(["rice"], None), [*LEARNED_KEYS, "captions.words"]),
        (FineGrainedSpec(kind="cmal"), [*EXPERT_KEYS, "joint"]),
        (FineGrainedSpec(kind="prenet"), [*EXPERT_KEYS, "queries_and_keys", "joint"]),
        (FineGrainedSpec(kind="parnet"), [*PARNET_KEYS, "joint"]),
    ],
    ids=["probe", "sentences", "words", "cmal", "prenet", "parnet"],
)
def test_classifier_saves_and_loads_stored_keys(
    head_spec, expected_prefixes, tiny_resnet, tmp_path
):
    encoder = EncoderSpec(name="resnet", revision="0", image_size=32, precision="float32")
    inputs = InputSpec(classes=["a", "b"], encoder=encoder, captioner=None)
    if isinstance(head_spec, FineGrainedSpec):
        inputs.backbone = describe_backbone(fetch_checkpoint(str(tiny_resnet)), 32)
    config = ModelConfig(inputs=inputs, head=head_spec, train_counts=[1, 1], phase2_share=0)
    classifier = Classifier.from_config(config, Backbone.from_spec(inputs), embedding_width=8)
    classifier.save(tmp_path)

    prefixes = [f"head.{prefix}." for prefix in expected_prefixes]
    prefixes += ["backbone.network."] if inputs.backbone else []
    actual = {  # a key that has no expected prefix appears in full
        next(filter(f"{key}.".startswith, prefixes), key)
        for key in safetensors.torch.load_file(tmp_path / "weights.safetensors")
    }
    assert actual == set(prefixes)
    loaded = Classifier.load(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), classifier.state_dict(), atol=0, rtol=0)


def test_serialize_weights_uses_stored_keys_for_fold_heads():
    heads = nn.ModuleList([PROBE_SPEC.build_head(2, 8, None)])
    actual = safetensors.torch.load(serialize_weights(heads))
    assert actual.keys() == {f"0.{key}" for key in PROBE_KEYS}
