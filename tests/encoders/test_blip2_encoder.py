from pathlib import Path

import pytest
import tiny_models
import torch
import transformers
from helpers import DISHES, edit_params, read_json, run_stages

import foodtail
from foodtail.core.errors import FoodtailError
from foodtail.encoders.checkpoint import fetch_checkpoint
from foodtail.encoders.preprocess import SquareResize
from foodtail.inference.export import export_onnx
from foodtail.models.feature_table import as_tensor
from foodtail.stages import feature_files, paths


@torch.no_grad()
def test_zero_shot_cosines_match_transformers_and_a_head_trains(tiny_project, tmp_path):
    directory = tiny_models.write_blip2_retrieval(tmp_path / "blip2")
    model = {"encoder": str(directory), "precision": "float32", "name_prompts": ["a {}"]}
    edit_params({"model": model, "caption": {"model": None}})
    with pytest.raises(FoodtailError, match="no grid on which to mix"):
        run_stages("download")
    edit_params({"phase2": {"k": 0}})
    with torch.enable_grad():
        run_stages()
    test = feature_files.read_split_table("test")
    processor = transformers.AutoImageProcessor.from_pretrained(directory, backend="pil")
    # Both sides get the same resized pixels: random weights amplify any resampling difference.
    resize = SquareResize.from_checkpoint(fetch_checkpoint(str(directory)), None)
    images = [resize.load_pixels(Path(path).read_bytes()) for path in test["path"]]
    pixels = processor(images, return_tensors="pt")
    prompts = [f"a {dish}" for dish in DISHES]
    texts = tiny_models.create_byte_tokenizer()(prompts, padding=True, return_tensors="pt")
    reference_model = transformers.Blip2ForImageTextRetrieval.from_pretrained(directory)
    expected = reference_model(**pixels, **texts).logits_per_image
    assert torch.allclose(as_tensor(test["zero_shot"]), expected, atol=0.01)
    is_correct = [
        DISHES[index] == label
        for index, label in zip(expected.argmax(1), test["label"], strict=True)
    ]
    metrics = read_json(paths.METRICS)
    assert metrics["zero_shot"]["top1"] == pytest.approx(sum(is_correct) / 12, abs=1e-5)
    directory.rename(tmp_path / "moved")
    predictions = foodtail.load(paths.FINAL).predict(test["path"])
    is_correct = [prediction.label in prediction.path for prediction in predictions]
    assert metrics["top1"] == pytest.approx(sum(is_correct) / 12, abs=1e-5)
    assert export_onnx(paths.FINAL, Path("model.onnx"), None).max_error < 1e-4
