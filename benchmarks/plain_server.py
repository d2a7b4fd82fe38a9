"""Baseline for serving.py: a plain FastAPI endpoint around a transformers image model.

The linear head is untrained, because only its cost matters.
"""

import argparse

import torch
import transformers
import uvicorn
from fastapi import FastAPI, UploadFile
from PIL import Image

DEVICE = torch.accelerator.current_accelerator(check_available=True) or "cpu"


def create_app(checkpoint: str, class_count: int, dtype: torch.dtype) -> FastAPI:
    processor = transformers.AutoImageProcessor.from_pretrained(checkpoint)
    model = transformers.SiglipVisionModel.from_pretrained(checkpoint, dtype=dtype).to(DEVICE)
    head = torch.nn.Linear(model.config.hidden_size, class_count, device=DEVICE, dtype=dtype)
    app = FastAPI()

    @app.post("/predict")
    def predict_image(images: UploadFile) -> dict[str, float]:
        inputs = processor(images=Image.open(images.file).convert("RGB"), return_tensors="pt")
        with torch.inference_mode():
            logits = head(model(**inputs.to(DEVICE, dtype)).pooler_output[0])
        probability, index = logits.softmax(0).max(0)
        return {"class": index.item(), "probability": probability.item()}

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("class_count", type=int)
    parser.add_argument("dtype", choices=("float32", "bfloat16", "float16"))
    arguments = parser.parse_args()
    app = create_app(arguments.checkpoint, arguments.class_count, getattr(torch, arguments.dtype))
    uvicorn.run(app, host="127.0.0.1", port=0, access_log=False)


if __name__ == "__main__":
    main()
