"""Batched inference over a whole dataset."""

from typing import Literal

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor

from foodtail.core import distributed
from foodtail.core.device import get_device
from foodtail.core.parallel import map_with_prefetch
from foodtail.encoders.adaptive_batch import AdaptiveBatchRunner
from foodtail.models.classifier import Classifier
from foodtail.models.dataset import SplitDataset

PIXEL_BATCH_SIZE, FEATURE_BATCH_SIZE = 128, 2048


@torch.no_grad()
def predict_dataset(
    classifier: Classifier,
    dataset: SplitDataset,
    output: Literal["logits", "image_embedding", "fused_embedding", "confidence"] = "logits",
) -> Tensor:
    """Return one field of ClassifierOutput, or the confidence score, for each image.

    All processes must call this. The classifier is left on the device, in eval mode.
    """
    device = get_device()
    classifier.to(device).eval()
    needs_captions = classifier.config.predicts_with_captions and output != "image_embedding"

    def load_batch(indices: Tensor) -> list[Tensor]:
        captions = dataset.load_captions(indices) if needs_captions else None
        return [tensor for tensor in (dataset.load_inputs(indices), captions) if tensor is not None]

    def predict_batch(inputs: Tensor, captions: Tensor | None = None) -> Tensor:
        outputs = classifier(*send_to_device((inputs, captions), device))
        if output == "confidence":
            return classifier.compute_confidence(outputs).cpu()
        return getattr(outputs, output).cpu()

    batch_size = PIXEL_BATCH_SIZE if classifier.backbone else FEATURE_BATCH_SIZE
    batches = torch.arange(len(dataset)).split(batch_size)
    runner, results = AdaptiveBatchRunner(predict_batch), {}
    local_batches = batches[distributed.get_rank_slice()]
    for [(indices, batch)] in map_with_prefetch(load_batch, local_batches, 1):
        results[str(indices[0].item())] = torch.stack(runner(*batch)).numpy()
    results = distributed.all_gather_arrays(results)
    return torch.from_numpy(np.concatenate([results[str(batch[0].item())] for batch in batches]))
