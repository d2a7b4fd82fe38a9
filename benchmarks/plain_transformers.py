"""Baseline for speed.py: encoding, captioning and zero-shot inference with transformers alone."""

import argparse
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import torch
import transformers
from PIL import Image

ENCODER, CAPTIONER = "google/siglip2-base-patch16-224", "Salesforce/blip-vqa-base"
QUESTIONS = ("What is the food in the image?", "What are the food ingredients in the image?")
DEVICE = torch.accelerator.current_accelerator(check_available=True) or "cpu"
BATCH_SIZE = 8


def iterate_batches(directory: Path) -> Iterator[list[Image.Image]]:
    for files in batched(sorted(directory.glob("*/*")), BATCH_SIZE, strict=False):
        yield [Image.open(file).convert("RGB") for file in files]


def compute_features(directory: Path, dtype: torch.dtype) -> None:
    model = transformers.AutoModel.from_pretrained(ENCODER, dtype=dtype).to(DEVICE)
    processor = transformers.AutoProcessor.from_pretrained(ENCODER)
    for images in iterate_batches(directory):
        inputs = processor(images=images, return_tensors="pt").to(DEVICE, dtype)
        model.get_image_features(**inputs).pooler_output.cpu()
    prompts = [f"a photo of {path.name}." for path in directory.iterdir()] * 3
    inputs = processor(text=prompts, padding="max_length", max_length=64, return_tensors="pt")
    model.get_text_features(**inputs.to(DEVICE)).pooler_output.cpu()


def generate_captions(directory: Path, dtype: torch.dtype) -> None:
    model = transformers.BlipForQuestionAnswering.from_pretrained(CAPTIONER, dtype=dtype)
    model.to(DEVICE)
    processor = transformers.AutoProcessor.from_pretrained(CAPTIONER)
    for images in iterate_batches(directory):
        pixels = processor(images=images, size={"height": 224, "width": 224}, return_tensors="pt")
        for question in QUESTIONS:
            inputs = processor(text=[question] * len(images), return_tensors="pt")
            model.generate(
                **pixels.to(DEVICE, dtype),
                **inputs.to(DEVICE),
                interpolate_pos_encoding=True,
                max_new_tokens=30,
            )


def classify_zero_shot(path: Path, dtype: torch.dtype) -> None:
    """Classify one image file, or all images in a directory of class directories."""
    classifier = transformers.pipeline("zero-shot-image-classification", ENCODER, dtype=dtype)
    files = sorted(path.glob("*/*")) or [path]
    classes = [directory.name for directory in files[0].parent.parent.iterdir()]
    classifier(list(map(str, files)), candidate_labels=classes)


TASKS = {
    "features": compute_features,
    "captions": generate_captions,
    "zero-shot": classify_zero_shot,
}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("path", type=Path)
    parser.add_argument("dtype", choices=("float32", "bfloat16", "float16"))
    arguments = parser.parse_args()
    TASKS[arguments.task](arguments.path, getattr(torch, arguments.dtype))


if __name__ == "__main__":
    main()
