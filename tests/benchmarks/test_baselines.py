"""The baselines of benchmarks/accuracy.py. A faulty one would overstate the lead of `fast`."""

import pytest
import torch
import transformers
from baselines import BASELINES
from helpers import edit_params, run_stages
from lift import add_adapters, compile_for_cpu, train_lift
from torch.nn import functional as F

from foodtail.models.feature_table import encode_labels
from foodtail.stages import feature_files
from foodtail.training.batches import create_table_batch
from foodtail.training.probe.folds import Folds


@pytest.fixture(autouse=True)
def _disable_compilation():
    with torch.compiler.set_stance("force_eager"):
        yield


@pytest.fixture
def train_table(tiny_project):
    edit_params({"caption": {"model": None}})
    run_stages("download", "split", "caption", "features")
    return feature_files.read_split_table("train")


def test_add_adapters_keeps_the_output_and_trains_only_adapters(tiny_siglip):
    tower = transformers.SiglipVisionModel.from_pretrained(tiny_siglip)
    pixels = torch.randn(3, 3, 48, 48)
    pretrained_parameters, expected = list(tower.parameters()), tower(pixels).pooler_output
    trainable_parameters = add_adapters(tower)
    compile_for_cpu(tower)
    actual = tower(pixels).pooler_output
    torch.testing.assert_close(actual, expected)
    actual.square().sum().backward()
    assert all(parameter.grad is None for parameter in pretrained_parameters)
    assert all(block.adapter[-1].weight.grad.any() for block in tower.encoder.layers)
    # Each of the two blocks has a layer norm, a down projection, an up projection and a scale.
    expected_count = 2 * (2 * 32 + (32 + 1) * 4 + (4 + 1) * 32 + 1)
    assert sum(map(torch.numel, trainable_parameters)) == expected_count


def test_train_lift_lowers_the_training_loss(train_table):
    labels = encode_labels(train_table, feature_files.read_encoder_outputs().inputs.classes)
    initial_loss, final_loss = (
        F.cross_entropy(train_lift(train_table, 0, epochs)(train_table), labels)
        for epochs in (1, 20)
    )
    assert final_loss < 0.9 * initial_loss


@pytest.mark.parametrize("name", [name for name in BASELINES if name != "zero-shot"])
def test_baseline_learns_features_orthogonal_to_the_class_embeddings(name, train_table):
    batch = create_table_batch(train_table, feature_files.read_encoder_outputs().inputs.classes)
    labels, rng = batch.labels[:, 0], torch.Generator().manual_seed(0)
    class_embeddings, class_means = torch.eye(32)[:4] / 10, torch.eye(32)[4:8]
    noise = 0.05 * torch.randn(2, len(labels), 32, generator=rng)
    train_features, test_features = class_means[labels] + noise
    folds = Folds(train_table, batch._replace(inputs=train_features), 0)
    assert BASELINES[name](folds, class_embeddings)(test_features).argmax(1).equal(labels)
    zero_shot_logits = BASELINES["zero-shot"](folds, class_embeddings)(test_features)
    assert not zero_shot_logits.argmax(1).equal(labels)
