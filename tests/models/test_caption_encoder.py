"""Wang et al.'s hierarchical caption encoder, its alignment loss, and the ablations of Table 4."""

import polars as pl
import pytest
import safetensors.torch
import torch
import transformers
from helpers import edit_params, read_json, run_stages

import foodtail
from foodtail.cli.compare.grid import Grid
from foodtail.config.params_file import load_params
from foodtail.core.errors import FoodtailError
from foodtail.encoders.captions import Caption
from foodtail.encoders.checkpoint import fetch_checkpoint
from foodtail.encoders.sentences import SentenceEncoder
from foodtail.models.caption_encoder import CaptionEncoder, CaptionEncoderSpec
from foodtail.models.classifier import Classifier
from foodtail.models.text import build_vocabulary, create_caption_collator
from foodtail.stages import feature_files, paths
from foodtail.training.alignment import compute_alignment_loss, create_frozen_targets
from foodtail.training.method_loader import create_method

CAPTIONS = [
    Caption("chicken rice", ["chicken", "white rice"]),
    Caption("chicken rice", ["cucumber"]),
    Caption("soup", ["cucumber"]),
    Caption("", []),
    Caption("word " * 40, [f"item {index}" for index in range(20)]),
]
PREPARATION_STAGES = ("download", "split", "caption", "features")


def create_configured_method():
    """Return the method of params.yaml, on the features stage's outputs."""
    train, params = feature_files.read_split_table("train"), load_params(paths.PARAMS)
    return create_method(train, feature_files.read_encoder_outputs(), params.phase1, seed=0)


def create_caption_encoder(fused=(True, True)):
    torch.manual_seed(0)
    spec = CaptionEncoderSpec(
        vocabulary=build_vocabulary(CAPTIONS), sentence_width=None, fused=fused
    )
    return CaptionEncoder(spec, 16).eval(), create_caption_collator(spec, None)


@pytest.mark.parametrize("with_gradients", [False, True])  # torch has a path for each
def test_caption_embedding_is_finite_and_independent_of_batch(with_gradients):
    model, collate = create_caption_encoder()
    with torch.set_grad_enabled(with_gradients):
        actual, _ = model(collate(CAPTIONS))
        expected = torch.cat([model(collate([caption]))[0] for caption in CAPTIONS])
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    assert len(actual.unique(dim=0)) == len(CAPTIONS)
    assert torch.equal(collate([Caption("tasty soup", ["cucumber"])]), collate(CAPTIONS[2:3]))


def test_fusion_flags_affect_fusion_but_not_alignment():
    model, collate = create_caption_encoder()
    batch = collate(CAPTIONS[:3])
    caption_embedding, fused = model(batch)
    assert torch.equal(caption_embedding, fused)
    for fusion_flags, same_index, different_index in (((True, False), 0, 2), ((False, True), 2, 0)):
        aligned, fused = create_caption_encoder(fusion_flags)[0](batch)
        assert torch.equal(aligned, caption_embedding)
        assert torch.allclose(fused[1], fused[same_index], atol=1e-5)
        assert not torch.allclose(fused[1], fused[different_index], atol=1e-2)
    assert not create_caption_encoder((False, False))[0](batch)[1].any()


def test_alignment_loss_matches_triplet_formula():
    images, texts = torch.tensor([[2.0, 0], [0, 1]]), torch.tensor([[0.6, 0.8], [0, 3]])
    # Cosines: [[0.6, 0], [0.8, 1]]. Image 1 to caption 0 costs 0.8 − 1 + 0.3, and caption 0 to
    # image 1 costs 0.8 − 0.6 + 0.3. The other two are past the margin.
    actual = compute_alignment_loss(images, texts, torch.tensor([[[1]], [[2]]]), 0.3)
    assert actual.item() == pytest.approx(0.6 / 2)
    assert compute_alignment_loss(images, texts, torch.tensor([[[1]], [[1]]]), 0.3) == 0


def test_frozen_targets_preserve_cosines_and_ignore_padding():
    title, other_title, ingredient = torch.eye(3)
    padding = torch.zeros(3)
    captions = [[title, ingredient, ingredient], [other_title, ingredient, padding]]
    targets = create_frozen_targets(torch.stack([torch.stack(row) for row in captions]), 16)
    assert torch.allclose(targets @ targets.T, torch.tensor([[2.0, 1], [1, 2]]), atol=1e-5)


def test_curves_log_each_loss_term_and_frozen_target_trains_no_caption_weight(tiny_recipe):
    phase1 = {"alignment_target": "frozen", "fuse_title": False, "fuse_ingredients": False}
    tiny_recipe("combined", {"phase1": phase1})
    run_stages(*PREPARATION_STAGES, "phase1", "phase2")
    terms = ["classification_loss", "alignment_loss", "distillation_loss"]
    for file, term_count in ((paths.PHASE1_CURVE, 2), (paths.PHASE2_CURVE, 3)):
        curve = pl.read_csv(file)
        assert (curve.select(terms).to_numpy() > 0).sum(1).tolist() == [term_count] * 2
        actual = curve.select(terms).sum_horizontal().to_list()
        assert actual == pytest.approx(curve["loss"].to_list(), rel=2e-3)
    method = create_configured_method()
    next(method.training_steps(next(method.iterate_batches(0)))).loss.backward()
    caption_encoder = method.classifier.head.caption_encoder
    assert all(weight.grad is None for weight in caption_encoder.parameters())


def test_frozen_target_requires_sentence_encoder(tiny_recipe):
    settings = {"phase1": {"alignment_target": "frozen"}, "model": {"caption_encoder": "scratch"}}
    with pytest.raises(FoodtailError, match="frozen needs a sentence encoder"):
        tiny_recipe("wang2025", settings)


def test_wang2025_step_has_both_domains_and_sums_alignment_and_calibration(tiny_recipe):
    tiny_recipe("wang2025")
    run_stages(*PREPARATION_STAGES)
    method = create_configured_method()
    batches = list(method.iterate_batches(0))
    assert [batch.is_source.sum() for batch in batches] == [2, 2]
    batch = batches[0]
    outputs = method.classifier(batch.inputs, batch.captions)
    assert torch.equal(
        outputs.logits,
        method.classifier.head.linear(outputs.image_embedding + outputs.caption_embedding),
    )
    sizes = torch.tensor([method.classifier.config.train_counts, [1] * 4])[batch.is_source.long()]
    calibration_loss = torch.nn.functional.cross_entropy(
        outputs.logits + sizes.log(), batch.labels[:, 0]
    )
    alignment_loss = compute_alignment_loss(
        outputs.image_embedding, outputs.caption_embedding, batch.captions, 0.3
    )
    assert alignment_loss > 0
    assert method.compute_loss(outputs, batch).item() == pytest.approx(
        (alignment_loss + calibration_loss).item()
    )


def test_table4_rows_differ_and_first_three_predict_without_captions(tiny_recipe):
    tiny_recipe("wang2025", {"phase1": {"epochs": 1}})
    run_stages(*PREPARATION_STAGES)
    ablated_keys = {"method", "alignment_weight", "fuse_title", "fuse_ingredients"}
    losses, uses_captions = set(), []
    for run in Grid.parse("wang-table4", [], [], [], "0", 1).build_runs():
        edit_params({"phase1": run.params.phase1.model_dump(include=ablated_keys)})
        run_stages("phase1", "phase2", "evaluate")
        losses.add(read_json(paths.METRICS)["log_loss"])
        uses_captions.append(foodtail.load(paths.FINAL).network._caption_source is not None)
    assert len(losses) == 5
    assert uses_captions == [False, False, False, True, True]


def test_caption_encoder_loads_initial_checkpoint(tiny_recipe):
    source, _ = create_caption_encoder()
    weights = {
        name: weight
        for name, weight in source.state_dict().items()
        if not name.startswith("merge.")
    }
    metadata = {"vocabulary": " ".join(source.spec.vocabulary)}
    safetensors.torch.save_file(weights, "recipes.safetensors", metadata)
    tiny_recipe("wang2025", {"model": {"caption_encoder": "recipes.safetensors"}})
    run_stages(*PREPARATION_STAGES)
    actual = create_configured_method().classifier.head.caption_encoder
    assert actual.spec.vocabulary == source.spec.vocabulary
    assert all(torch.equal(actual.state_dict()[name], weight) for name, weight in weights.items())

    safetensors.torch.save_file({"words.weight": torch.zeros(1)}, "recipes.safetensors", metadata)
    with pytest.raises(FoodtailError, match=r"needs a tensor words\.weight of shape \[\d+, 512\]"):
        run_stages("features", "phase1")


def test_sentence_encoder_mean_pools_tokens(tiny_sentences):
    texts = ["rice", "green beans"]
    model = transformers.AutoModel.from_pretrained(tiny_sentences)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_sentences)
    means = [
        model(**tokenizer(text, return_tensors="pt")).last_hidden_state.mean(1) for text in texts
    ]
    actual = SentenceEncoder(fetch_checkpoint(str(tiny_sentences))).encode_texts(texts)
    torch.testing.assert_close(actual, torch.nn.functional.normalize(torch.cat(means)))


def test_caption_encoder_learns_captions_that_contain_label(tiny_recipe):
    tiny_recipe("wang2025", {"caption": {"model": None}, "model": {"caption_encoder": "scratch"}})
    run_stages("download", "split")
    images = pl.read_parquet(paths.SPLITS)
    images.select("path", title="label", ingredients="label").write_parquet("captions.parquet")
    edit_params({"caption": {"model": "captions.parquet"}, "phase1": {"epochs": 3}})
    run_stages()
    assert read_json(paths.METRICS)["balanced"] == 1
    vocabulary = Classifier.load(paths.FINAL).config.head.captions.vocabulary
    assert vocabulary == sorted(set(images["label"]))
