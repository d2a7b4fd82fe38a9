"""Random undersampling: head classes are reduced to the mean class size before training."""

from torch import Tensor

from foodtail.config.method_spec import MethodSpec
from foodtail.training.method import Method
from foodtail.training.rebalancing.balanced_set import build_balanced_set


class RandomUndersampling(Method):
    spec = MethodSpec()

    def setup(self) -> None:
        dataset = self.dataset
        self.balanced_set = build_balanced_set(
            dataset.features,
            dataset.labels,
            dataset.is_source,
            self.generator,
            undersampling="random",
            oversampling=False,
        )

    def sample_epoch_indices(self) -> Tensor:
        return self.balanced_set.indices

    def sample_batches(self, indices: Tensor) -> list[Tensor]:
        return self.sample_full_epoch(indices)
