"""Context-rich minority oversampling (Park et al. 2022): CutMix with class-balanced patches."""

import torch
from torch import Tensor

from foodtail.config.method_spec import MethodSpec
from foodtail.training.batches import BatchSpec, MixSpec
from foodtail.training.method import Method
from foodtail.training.rebalancing.mixing import sample_standard_cutmix_masks
from foodtail.training.shared.balanced_sampling import sample_class_balanced


class Cmo(Method):
    spec = MethodSpec(
        options={"probability": 0.5, "start": 0.03, "end": 0.97},
        constraints={"probability": "fraction", "start": "fraction", "end": "fraction"},
        mixes_images=True,
    )

    def create_batch_spec(self, indices: Tensor, positions: Tensor, progress: float) -> BatchSpec:
        is_active = self.options["start"] <= progress < self.options["end"]
        if not is_active or torch.rand((), generator=self.generator) >= self.options["probability"]:
            return BatchSpec(indices[positions], progress)
        count = len(positions)
        partner_indices = sample_class_balanced(self, count)[:, None]
        masks = sample_standard_cutmix_masks(count, self.batch_loader.image_size, self.generator)
        mix = MixSpec(
            torch.ones(count, dtype=torch.bool), partner_indices, masks, labels_by_area=True
        )
        return BatchSpec(indices[positions], progress, mix)
