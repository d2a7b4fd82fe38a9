"""The base class of methods whose logits are cosines times their `scale` option."""

from collections.abc import Mapping
from typing import Any

from foodtail.config.training_params import Phase1Params
from foodtail.training.method import Method


class CosineMethod(Method):
    @staticmethod
    def get_head_overrides(params: Phase1Params, options: Mapping[str, float]) -> dict[str, Any]:
        return {"cosine_scale": options["scale"]}
