"""Loading the tensors that a BatchSpec describes, with prefetching on threads."""

import random
from collections.abc import Iterable, Iterator
from functools import cached_property

import torch
from torch import Tensor

from foodtail.core import distributed
from foodtail.core.device import get_device
from foodtail.core.parallel import map_with_prefetch
from foodtail.data.thumbnails import crop_random
from foodtail.encoders.pooling import CellPool
from foodtail.encoders.preprocess import stack_pixels
from foodtail.encoders.spec import GRID_SIZE
from foodtail.models.dataset import SplitDataset
from foodtail.training.batches import Batch, BatchSpec
from foodtail.training.rebalancing import mixing


class BatchLoader:
    image_size: int  # of the images or cell grids that are mixed

    def __init__(self, dataset: SplitDataset) -> None:
        self.dataset = dataset

    def load_batches(
        self, specs: Iterable[BatchSpec], generator: torch.Generator
    ) -> Iterator[Batch]:
        raise NotImplementedError

    def _create_batch(self, spec: BatchSpec, inputs: Tensor) -> Batch:
        """Add labels to `inputs`. A mixed image keeps the base image's caption and domain."""
        dataset, indices = self.dataset, spec.indices
        labels, label_weights = spec.compute_labels(dataset.labels)
        captions, is_source = dataset.load_captions(indices), dataset.is_source[indices]
        return Batch(
            inputs,
            captions,
            is_source,
            labels,
            label_weights,
            spec.progress,
            spec.distillation_mask,
        )


class FeatureBatchLoader(BatchLoader):
    """Loads a frozen encoder's features. A mix combines its cells, and pools them again."""

    def __init__(self, dataset: SplitDataset) -> None:
        super().__init__(dataset)
        self.cell_indices = dataset.table["row_index"].to_numpy()
        self.image_size = GRID_SIZE

    @cached_property
    def pool(self) -> torch.nn.Module:
        weights = self.dataset.encoder_outputs.pool_weights
        assert weights is not None
        return CellPool(weights).to(get_device())

    def load_batches(
        self, specs: Iterable[BatchSpec], generator: torch.Generator
    ) -> Iterator[Batch]:
        for spec in specs:
            inputs = self.dataset.features[spec.indices]
            if mix := spec.mix:
                member_indices = torch.cat(
                    [spec.indices[mix.is_mixed, None], mix.partner_indices], dim=1
                )
                read_cells = self.dataset.encoder_outputs.read_cells
                assert read_cells is not None
                cells = read_cells(self.cell_indices[member_indices.numpy()])
                inputs[mix.is_mixed] = self.pool(mixing.apply_masks(cells, mix.source_masks)).cpu()
            yield self._create_batch(spec, inputs)


class PixelBatchLoader(BatchLoader):
    """Loads randomly cropped and flipped images, and mixes of them, for a trained encoder."""

    def __init__(self, dataset: SplitDataset, image_size: int, min_crop: float) -> None:
        super().__init__(dataset)
        self.image_size, self.min_crop = image_size, min_crop

    def load_batches(
        self, specs: Iterable[BatchSpec], generator: torch.Generator
    ) -> Iterator[Batch]:
        jobs = ((spec, int(torch.randint(2**62, (), generator=generator))) for spec in specs)
        results = map_with_prefetch(lambda job: self._load_batch(*job), jobs, 1)
        return (batch for [(_, batch)] in results)

    def _load_batch(self, spec: BatchSpec, seed: int) -> Batch:
        crop_rng = random.Random(seed + distributed.get_rank())

        def load_crops(indices: Tensor) -> Tensor:
            images = self.dataset.load_thumbnails(indices.flatten())
            pixels = stack_pixels(
                [crop_random(image, self.image_size, self.min_crop, crop_rng) for image in images]
            )
            return pixels.unflatten(0, indices.shape)

        inputs = load_crops(spec.indices)
        if mix := spec.mix:
            members = torch.cat(
                [inputs[mix.is_mixed, None], load_crops(mix.partner_indices)], dim=1
            )
            inputs[mix.is_mixed] = mixing.apply_masks(members, mix.source_masks)
        return self._create_batch(spec, inputs)


def create_batch_loader(dataset: SplitDataset, min_crop: float) -> BatchLoader:
    if backbone := dataset.config.inputs.backbone:
        return PixelBatchLoader(dataset, backbone.image_size, min_crop)
    return FeatureBatchLoader(dataset)
