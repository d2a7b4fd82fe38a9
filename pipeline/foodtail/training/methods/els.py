"""ELS (Zhang et al. 2023): SDAT with label smoothing on the domain targets."""

from foodtail.config.method_spec import MethodSpec
from foodtail.training.methods.sdat import Sdat


class Els(Sdat):
    spec = MethodSpec(
        options={"weight": 1, "encoder_pace": 0.1, "rho": 0.05, "temperature": 2, "smoothing": 0.1},
        constraints={
            "weight": "non_negative",
            "encoder_pace": "non_negative",
            "rho": "non_negative",
            "temperature": "positive",
            "smoothing": "fraction",
        },
        needs_two_domains=True,
    )

    def get_domain_smoothing(self) -> float:
        return self.options["smoothing"]
