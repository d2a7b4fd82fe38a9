"""Train and use food classifiers on long-tailed image datasets."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from foodtail.inference.predictor import Predictor


def load(
    folder: str | os.PathLike[str], captions: str | os.PathLike[str] | None = None
) -> Predictor:
    """Load the saved model in the directory `folder`, such as data/models/final.

    `captions` is a Parquet file of captions to use instead of the model's captioner.
    """
    from foodtail.inference.predictor import Predictor

    return Predictor(Path(folder).expanduser(), Path(captions).expanduser() if captions else None)
