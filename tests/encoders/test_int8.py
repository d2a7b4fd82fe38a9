import pytest
import tiny_models
import torch
from helpers import (
    REAL_IMAGES,
    create_texture,
    edit_params,
    needs_real_images,
    run_stages,
    write_default_params,
)
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from foodtail.core.errors import FoodtailError, is_out_of_memory
from foodtail.encoders import int8
from foodtail.encoders.adaptive_batch import AdaptiveBatchRunner
from foodtail.encoders.captioners import open_captioner
from foodtail.encoders.encoder import open_encoder
from foodtail.encoders.runtime import Runtime
from foodtail.encoders.spec import find_captioner, find_encoder
from foodtail.models.feature_table import as_tensor
from foodtail.stages import feature_files


@given(st.integers(1, 70), st.sampled_from([7, 24, 64, 256]), st.integers(0, 99))
def test_int8_linear_matches_float_for_any_batch_and_kernel(row_count, width, seed):
    torch.manual_seed(seed)
    tokens, weight, bias = torch.randn(row_count, width), torch.randn(33, width), torch.randn(33)
    tokens[:, 0] *= 30
    actual, expected = int8.Int8Linear(weight, bias)(tokens), F.linear(tokens, weight, bias)
    assert (actual - expected).norm() < 0.03 * expected.norm()
    single_row = int8.Int8Linear(weight, bias)(tokens[-1:])
    assert (single_row - actual[-1]).norm() < 2e-3 * expected[-1].norm()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(int8, "has_kernel", lambda _: False)
        assert torch.allclose(int8.Int8Linear(weight, bias)(tokens), actual, atol=1e-3)


def test_int8_linear_does_not_overflow_and_maps_zeros_to_bias():
    inputs = torch.zeros(2, 64)
    inputs[0, ::16] = 1  # after the rotation, every channel has the maximum value
    actual = int8.Int8Linear(inputs, torch.ones(2))(inputs)
    assert actual.flatten().tolist() == pytest.approx([5, 1, 1, 1])


def test_runtime_selects_int8_only_with_model_and_kernel_support(monkeypatch):
    monkeypatch.setattr(int8, "has_kernel", lambda _: True)
    assert Runtime.select("fastest", supports_int8=True).precision == "int8"
    float_runtime = Runtime.select("auto", supports_int8=True)
    assert Runtime.select("fastest") == float_runtime != Runtime.select("int8")
    monkeypatch.setattr(int8, "has_kernel", lambda _: False)
    assert Runtime.select("fastest", supports_int8=True) == float_runtime
    with pytest.raises(FoodtailError, match="a trained encoder cannot use int8"):
        write_default_params({"model": {"trained": True, "precision": "int8"}})


def test_cache_key_includes_precision(tiny_project, capsys):
    features = []
    for precision in ("float32", "int8"):
        edit_params({"model": {"precision": precision}, "caption": {"precision": precision}})
        run_stages("download", "split", "caption", "features")
        assert capsys.readouterr().err.count("; 0 were cached") == 2
        features.append(as_tensor(feature_files.read_split_table("test")["feature"]))
    assert not torch.equal(*features)
    assert F.cosine_similarity(*features).min() > 0.99


@needs_real_images
@pytest.mark.pretrained
def test_pretrained_encoder_in_int8_is_close_to_float32():
    files, features = sorted(REAL_IMAGES.glob("grocery/web/*/*"))[::30], []
    for precision in ("float32", "int8"):
        params = write_default_params({"data": {"photos": "a"}, "model": {"precision": precision}})
        encoder = open_encoder(*find_encoder(params.model))
        pixels = [encoder.preprocessing.load_pixels(file.read_bytes()) for file in files]
        features.append(encoder.encode_images(pixels)[0])
    assert F.cosine_similarity(*features).min() > 0.99


@pytest.mark.parametrize("use_kernel", [True, False])
def test_int8_layer_exposes_the_attributes_of_a_linear_layer(monkeypatch, use_kernel):
    if not use_kernel:
        monkeypatch.setattr(int8, "has_kernel", lambda _: False)
    torch.manual_seed(0)
    weight, tokens = torch.randn(5, 48), torch.randn(3, 48)
    layer = int8.Int8Linear(weight, None)
    assert (layer.in_features, layer.out_features) == (48, 5)
    assert (layer.weight.shape, layer.weight.dtype) == (weight.shape, torch.float32)
    assert layer.weight.device == weight.device
    assert "dequantized_weight" not in vars(layer)
    expected = tokens @ weight.T
    for actual in (F.linear(tokens, layer.weight), tokens @ layer.weight.data.float().T):
        assert (actual - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("language_model", ["opt", "t5"])
def test_blip2_captions_in_int8(tmp_path, language_model):
    model = tiny_models.write_blip2(tmp_path / "blip2", language_model)
    caption = {"model": str(model), "precision": "int8", "image_size": None, "max_tokens": 4}
    params = write_default_params({"data": {"photos": "a"}, "caption": caption})
    captioner = open_captioner(*find_captioner(params.caption))
    pixels = captioner.preprocessing.load_pixels(create_texture(0))
    assert len(captioner.generate_answers([pixels] * 2)) == 2
    layers = [layer for layer in captioner._model.modules() if isinstance(layer, int8.Int8Linear)]
    assert layers
    assert not any("dequantized_weight" in vars(layer) for layer in layers)


def test_allocation_failure_is_out_of_memory_and_shape_error_is_not():
    with pytest.raises(RuntimeError) as allocation:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(allocation.value)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        AdaptiveBatchRunner(lambda rows: rows @ torch.ones(3, 3))(torch.ones(4, 2))


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        MemoryError(),
        RuntimeError("MPS backend out of memory (MPS allocated: 17.9 GB)"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes"),
    ],
)
def test_adaptive_batch_runner_halves_batch_size_on_out_of_memory(error):
    batch_sizes = []

    def run_batch(items, max_batch_size=3):
        batch_sizes.append(len(items))
        if len(items) > max_batch_size:
            raise error
        return [-item for item in items]

    runner = AdaptiveBatchRunner(run_batch)
    assert runner(list(range(9))) + runner([9, 10, 11]) == list(range(0, -12, -1))
    assert batch_sizes == [9, 4, 2, 2, 2, 2, 1, 2, 1]
    with pytest.raises(FoodtailError, match="Out of memory at batch_size=1"):
        AdaptiveBatchRunner(lambda items: run_batch(items, 0))([1, 2])
