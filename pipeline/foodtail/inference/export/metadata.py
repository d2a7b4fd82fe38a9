"""The metadata of an exported file: what an application needs besides the graph."""

from typing import Any

from PIL import Image

from foodtail.data import thumbnails
from foodtail.encoders.preprocess import SquareResize
from foodtail.inference.predictor import Predictor

METADATA_FORMAT_VERSION = 2  # each format only adds to the previous one


def build_metadata(predictor: Predictor, precision: str) -> dict[str, Any]:
    preprocessing = predictor.preprocessing
    if isinstance(preprocessing, SquareResize):
        resample, crop_fraction = preprocessing.resample, None
    else:
        resample, crop_fraction = Image.Resampling.BILINEAR, thumbnails.CENTER_CROP_FRACTION
    return {
        "foodtail_format": METADATA_FORMAT_VERSION,
        "model_id": predictor.provenance.id,
        "precision": precision,
        "labels": predictor.classes,
        "details": [predictor.details[label] for label in predictor.classes],
        "preprocessing": {
            "side": preprocessing.image_size,
            "colours": "upright sRGB, with transparency on white",
            "centre_square": crop_fraction,
            "resize": Image.Resampling(resample).name.lower(),
            "antialias": True,
        },
        "sure_above": predictor.classifier.config.get_confidence_threshold(),
    }
