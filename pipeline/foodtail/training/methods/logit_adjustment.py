"""Post-hoc logit adjustment (Menon et al. 2021): ERM, and then the log prior is subtracted."""

from foodtail.config.method_spec import MethodSpec
from foodtail.training.method import Method


class LogitAdjustment(Method):
    spec = MethodSpec(options={"tau": 1}, constraints={"tau": "non_negative"}, corrects_prior=True)

    def on_train_end(self) -> None:
        log_prior = (self.class_sizes / self.class_sizes.sum()).log()
        self.linear.bias.data -= self.options["tau"] * log_prior
