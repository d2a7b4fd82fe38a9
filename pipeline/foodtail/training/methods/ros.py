"""Random oversampling: every class is sampled equally often, in epochs of unchanged length."""

from torch import Tensor

from foodtail.config.method_spec import MethodSpec
from foodtail.training.method import Method
from foodtail.training.shared.balanced_sampling import sample_class_balanced


class RandomOversampling(Method):
    spec = MethodSpec()

    def sample_epoch_indices(self) -> Tensor:
        return sample_class_balanced(self, len(self.dataset))

    def get_learned_class_counts(self) -> None:
        """Return None, because the sampled classes are uniform."""
