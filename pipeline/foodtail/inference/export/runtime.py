"""Running an ONNX graph in ONNX Runtime."""

import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from foodtail.core.console import show_progress

BATCH_SIZE = 3  # not the traced batch size, so that the dynamic batch axis is exercised


def iterate_outputs(
    file: Path, pixels: np.ndarray, progress_description: str
) -> Iterator[dict[str, np.ndarray]]:
    """Yield each batch's outputs by name, for uint8 `pixels` [N, H, W, 3].

    The first batch has one image, as in most applications.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()  # which honors OMP_NUM_THREADS
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    with show_progress(progress_description, len(pixels)) as advance:
        for start, end in pairwise([0, *range(1, len(pixels), BATCH_SIZE), len(pixels)]):
            yield dict(zip(names, session.run(names, {"pixels": pixels[start:end]}), strict=True))
            advance(end - start)
