"""The confidence score, its negative labels and its stored thresholds."""

import json

import pytest
import safetensors.torch
import torch
from helpers import edit_params, run_stages
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from foodtail.core.errors import FoodtailError
from foodtail.encoders.spec import EncoderSpec, InputSpec
from foodtail.models.classifier import Classifier
from foodtail.models.heads import NameAnchoredHead, NameAnchoredSpec
from foodtail.models.model_config import ModelConfig
from foodtail.models.negative_labels import NegativeLabelScorer, NegativeLabelSpec
from foodtail.stages import feature_files, paths
from foodtail.training.batches import Batch
from foodtail.training.probe import confidence, negative_vocabulary

HEAD_SPEC = NameAnchoredSpec(kind="name_anchored", name_scale=100, photo_scale=1, caption_weight=0)


def create_config(**fields):
    encoder = EncoderSpec(name="encoder", revision="0", image_size=None, precision="float32")
    inputs = InputSpec(classes=["a", "b"], encoder=encoder, captioner=None)
    return ModelConfig(inputs=inputs, head=HEAD_SPEC, train_counts=[1, 1], phase2_share=0, **fields)


def create_batch(features, labels):
    labels = torch.tensor(labels)[:, None]
    return Batch(features, None, torch.zeros(len(labels)).bool(), labels, torch.ones(labels.shape))


def test_scorer_matches_hand_computed_score():
    scorer = NegativeLabelScorer(NegativeLabelSpec(label_count=2, weight=10), 2, 3)
    scorer.embeddings = torch.tensor([[0.0, 0, 1], [1, 0, 0]])
    scorer.margins = torch.tensor([[0.1, 0.5], [0.3, 0.5]])
    actual = scorer(torch.tensor([[4.0, 4]]), torch.tensor([[0.6, 0, 0.8]]), torch.eye(3)[:2])
    # Both classes have probability 0.5: the name's cosine is 0.3, and the margins are 0.2 and 0.5.
    assert actual.tolist() == pytest.approx([4 - 10 * (0.8 - 0.2 - 0.3)])


def test_negative_label_rejects_image_that_maximum_logit_accepts():
    names, negatives = torch.eye(4)[:2], torch.eye(4)[2:3]
    head = NameAnchoredHead(HEAD_SPEC, names)
    known, unknown = torch.tensor([[0.6, 0, 0, 0.8]]), torch.tensor([[0.6, 0, 0.8, 0]])
    scorer = confidence.fit_scorer(head, create_batch(known, [0]), negatives)
    known_logits, unknown_logits = (head(features, None).logits for features in (known, unknown))
    assert known_logits.equal(unknown_logits)
    assert scorer(unknown_logits, unknown, names) < scorer(known_logits, known, names) - 10


@pytest.mark.parametrize(
    "negative", [[1.0, 0, 0, 0], [0, 0, 1.0, 0]], ids=["same name", "synonym with higher cosine"]
)
def test_negative_label_that_denotes_a_class_does_not_count_against_it(negative):
    names, features = torch.eye(4)[:2], torch.tensor([[0.6, 0, 0.8, 0]])
    head = NameAnchoredHead(HEAD_SPEC, names)
    scorer = confidence.fit_scorer(head, create_batch(features, [0]), torch.tensor([negative]))
    logits = head(features, None).logits
    assert scorer(logits, features, names) > logits.max()
    assert scorer.margins.isfinite().all()  # class 1 has no image


def test_percentiles_weight_classes_equally():
    scores = torch.cat([torch.arange(90.0), 100 + torch.arange(10.0)])
    actual = confidence.compute_balanced_percentiles(scores, (scores >= 100).long())
    assert (actual[0], actual[5], actual[50], actual[75], actual[100]) == (0, 8, 89, 104, 109)


@given(st.lists(st.tuples(st.integers(-999, 999), st.integers(0, 4)), min_size=1, max_size=80))
def test_percentile_rejects_at_most_its_fraction(pairs):
    scores, labels = map(torch.tensor, zip(*pairs, strict=True))
    percentiles = confidence.compute_balanced_percentiles(scores.float(), labels)
    weights = 1 / labels.bincount()[labels]
    assert list(percentiles) == sorted(percentiles)
    for percent, threshold in enumerate(percentiles):
        assert weights[scores < threshold].sum() / weights.sum() <= percent / 100 + 1e-6


@pytest.mark.parametrize(("accept_fraction", "expected"), [(None, -1), (0.75, 1), (0.25, 6)])
def test_threshold_interpolates_stored_quantiles(accept_fraction, expected):
    config = create_config(confidence_threshold=-1, confidence_quantiles=[0, 2, 10])
    assert config.get_confidence_threshold(accept_fraction) == pytest.approx(expected)


@pytest.mark.parametrize("accept_fraction", [0, 1, -0.5, 95, float("nan")])
def test_threshold_rejects_invalid_fraction(accept_fraction):
    with pytest.raises(FoodtailError, match="above 0 and below 1"):
        create_config(confidence_quantiles=[0, 1]).get_confidence_threshold(accept_fraction)


def test_threshold_by_fraction_requires_stored_quantiles():
    assert create_config().get_confidence_threshold() is None
    with pytest.raises(FoodtailError, match="stores no held-out confidence scores"):
        create_config(confidence_threshold=3).get_confidence_threshold(0.9)


def test_packaged_embeddings_match_vocabulary():
    prompts = list(negative_vocabulary.list_negative_prompts().values())
    encoders = set()
    for file in negative_vocabulary.EMBEDDINGS_DIRECTORY.iterdir():
        with safetensors.safe_open(file, "pt") as content:
            source = json.loads(content.metadata()["source"])
        assert source["prompts"] == prompts
        assert len(negative_vocabulary.load_negative_embeddings(file.stem)) == len(prompts)
        encoders.add(source["encoder"])
    assert "google/siglip2-base-patch16-224" in encoders


def test_final_model_keeps_phase1_scorer_and_threshold(tiny_project, tmp_path, monkeypatch):
    edit_params({"caption": {"model": None}, "phase1": {"tune": True}, "phase2": {"share": 0.5}})
    run_stages("download", "split", "caption", "features", "phase1")
    baseline = Classifier.load(paths.PHASE1)
    assert baseline.scorer is None  # the package has no embeddings for this encoder

    monkeypatch.setattr(negative_vocabulary, "EMBEDDINGS_DIRECTORY", tmp_path)
    width = baseline.head.weight.shape[1]
    negatives = F.normalize(torch.randn(7, width, generator=torch.Generator().manual_seed(0)))
    file = negative_vocabulary.get_embeddings_file(baseline.config.inputs.encoder.revision)
    safetensors.torch.save_file({"embeddings": negatives}, file)
    run_stages("phase1", "phase2")
    phase1, final = Classifier.load(paths.PHASE1), Classifier.load(paths.FINAL)
    torch.testing.assert_close(final.scorer.embeddings, negatives)
    torch.testing.assert_close(final.scorer.margins, phase1.scorer.margins)
    threshold = final.config.get_confidence_threshold()
    assert threshold == pytest.approx(final.config.get_confidence_threshold(0.95))
    assert threshold != pytest.approx(baseline.config.get_confidence_threshold())
    outputs = final(feature_files.read_dataset("test", final.config).features, None)
    assert not final.compute_confidence(outputs).allclose(outputs.logits.amax(1))

    edit_params({"phase1": {"name_scale": 0}})
    run_stages("phase1")
    assert Classifier.load(paths.PHASE1).scorer is None
