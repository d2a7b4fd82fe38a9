import shutil
from http.server import BaseHTTPRequestHandler

import pytest
import safetensors.torch
import torch
import transformers
from helpers import (
    create_texture,
    edit_params,
    run_command,
    run_loopback_server,
    run_stages,
    write_params,
)
from PIL import ImageOps
from torch.nn import functional as F

import foodtail
from foodtail.core.errors import FoodtailError
from foodtail.encoders.encoder import open_encoder
from foodtail.encoders.pooling import CellPool, CellSummary
from foodtail.encoders.runtime import select_float_precision
from foodtail.encoders.siglip import read_pool_weights
from foodtail.encoders.spec import find_encoder
from foodtail.models.batch_inference import predict_dataset
from foodtail.stages import feature_files, paths
from foodtail.stages.feature_files import read_split_table

IMAGES = [create_texture(seed, (80, 60)) for seed in range(3)]


def create_encoder(directory, **settings):
    params = write_params({"model": {"encoder": str(directory), "precision": "float32"} | settings})
    return open_encoder(*find_encoder(params.model))


def encode_test_images(encoder):
    return encoder.encode_images([encoder.preprocessing.load_pixels(image) for image in IMAGES])


@pytest.mark.parametrize("image_size", [48, 64])
@torch.no_grad()
def test_image_features_match_transformers(tiny_siglip, image_size):
    processor = transformers.AutoImageProcessor.from_pretrained(tiny_siglip, backend="pil")
    pixels = processor(
        IMAGES, size={"height": image_size, "width": image_size}, return_tensors="pt"
    )
    model = transformers.SiglipModel.from_pretrained(tiny_siglip)
    expected = model.get_image_features(**pixels, interpolate_pos_encoding=True).pooler_output
    encoder = create_encoder(tiny_siglip, image_size=image_size)
    features, cells = encode_test_images(encoder)
    assert torch.allclose(features, F.normalize(expected), atol=1e-5)
    assert torch.allclose(
        CellPool(read_pool_weights(encoder.checkpoint))(cells), features, atol=1e-3
    )


def test_mirror_averages_features_of_image_and_its_flip(tiny_siglip):
    plain, averaging = create_encoder(tiny_siglip), create_encoder(tiny_siglip, mirror=True)
    unflipped, expected_cells = encode_test_images(plain)
    actual, actual_cells = encode_test_images(averaging)
    mirrored = [plain.preprocessing.load_pixels(ImageOps.mirror(image)) for image in IMAGES]
    expected = F.normalize(unflipped + plain.encode_images(mirrored)[0])
    assert torch.allclose(actual, expected, atol=1e-5)
    assert not torch.allclose(actual, unflipped, atol=1e-3)
    assert actual_cells.equal(expected_cells)


def test_mirror_is_rejected_for_trained_encoder():
    with pytest.raises(FoodtailError, match="Set mirror to false"):
        write_params({"model": {"trained": True, "mirror": True}})


def test_mirror_applies_to_cache_key_and_saved_model(tiny_project):
    edit_params({"caption": {"model": None}, "model": {"precision": "float32"}})
    run_stages("download", "split", "caption", "features")
    before = read_split_table("test")["feature"]
    edit_params({"model": {"mirror": True}})
    run_stages("features", "phase1", "phase2")
    model = foodtail.load(paths.FINAL)
    test = feature_files.read_dataset("test", model.classifier.config)
    assert not test.table["feature"].equals(before)
    actual = torch.stack([logits for _, logits in model.iterate_logits(test.table["path"])])
    assert torch.allclose(actual, predict_dataset(model.classifier, test), atol=1e-3)


@torch.no_grad()
def test_swapping_cells_is_cutmix_on_the_patch_grid(tiny_siglip):
    reference_model = transformers.SiglipVisionModel.from_pretrained(tiny_siglip)
    head, read_weight = reference_model.head, reference_model.get_parameter
    patches = 3 * torch.randn(2, 14, 14, 32, generator=torch.Generator().manual_seed(0))
    cells = CellSummary(read_weight, 4, 4)(patches.flatten(1, 2))
    cells[0, :, :2, 2:] = cells[1, :, :2, 2:]
    patches[0, :7, 7:] = patches[1, :7, 7:]
    pooled = CellPool(CellPool.read_weights(read_weight, 1e-6))(cells)
    assert torch.allclose(pooled, F.normalize(head(patches.flatten(1, 2))), atol=1e-5)


@pytest.mark.parametrize("model", ["tiny", pytest.param("real", marks=pytest.mark.pretrained)])
@torch.no_grad()
def test_text_embeddings_match_transformers(tiny_siglip, model):
    encoder = create_encoder(tiny_siglip if model == "tiny" else "google/siglip2-base-patch16-224")
    texts, directory = ["crème brûlée, 2 寿司!", "", "soup " * 100], encoder.checkpoint.directory
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    tokens = tokenizer(
        texts, padding="max_length", truncation=True, max_length=64, return_tensors="pt"
    )
    expected = transformers.SiglipTextModel.from_pretrained(directory)(
        tokens.input_ids
    ).pooler_output
    assert torch.allclose(encoder.encode_texts(texts), F.normalize(expected), atol=1e-5)


def test_text_embedding_is_independent_of_case_and_batch(tiny_siglip):
    encoder = create_encoder(tiny_siglip)
    single = encoder.encode_texts(["pad thai"])[0]
    batched = encoder.encode_texts(["Pad Thai", "soup " * 100])
    assert torch.allclose(batched[0], single, atol=1e-5)
    assert not torch.allclose(batched[1], single, atol=1e-2)


def test_bfloat16_stays_close_to_float32(tiny_siglip):
    full, half = (
        encode_test_images(create_encoder(tiny_siglip, precision=p))[0]
        for p in ("float32", "bfloat16")
    )
    assert not torch.equal(full, half)
    assert F.cosine_similarity(full, half).min() > 0.999


@pytest.mark.parametrize(
    ("capability", "expected"),
    [("avx2", "float32"), ("avx512_bf16", "bfloat16"), ("amx_bf16", "bfloat16")],
)
def test_select_float_precision_requires_cpu_support(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {capability: True})
    assert select_float_precision(torch.device("cpu")) == expected


def test_checkpoint_with_missing_weights_is_rejected(tiny_siglip, tmp_path):
    file = shutil.copytree(tiny_siglip, tmp_path / "model") / "model.safetensors"
    weights = safetensors.torch.load(file.read_bytes())
    safetensors.torch.save_file({k: v for k, v in weights.items() if "probe" not in k}, file)
    with pytest.raises(FoodtailError, match=r"lacks weights.*probe"):
        encode_test_images(create_encoder(file.parent))


def test_download_rejects_unsupported_model(tiny_settings, tiny_siglip, tiny_blip2):
    for settings, message in [
        ({"model": {"encoder": str(tiny_blip2)}}, r"model\.encoder is a blip-2 model"),
        ({"model": {"image_size": 50}}, r"model\.image_size is 50.*multiple of 8"),
        ({"caption": {"model": str(tiny_siglip)}}, r"caption\.model is a SiglipModel"),
    ]:
        write_params(tiny_settings)
        edit_params(settings)
        with pytest.raises(FoodtailError, match=message):
            run_stages("download")


@pytest.mark.parametrize("status", [403, 404])
def test_fetch_failure_prints_one_line_and_sends_no_telemetry(tmp_path, status):
    user_agents = []

    class ErrorHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            user_agents.append(self.headers["User-Agent"])
            self.send_error(status)

    write_params({"model": {"encoder": "nobody/nothing"}})
    with run_loopback_server(ErrorHandler) as url:
        output = run_command(
            "foodtail download", check=False, HF_ENDPOINT=url, HF_HOME=str(tmp_path)
        )
    assert output.startswith("Error: Cannot fetch the model nobody/nothing (")
    assert output.count("\n") == 1
    assert user_agents
    assert not [agent for agent in user_agents if "torch/" in agent]
