"""The base class of methods that train a head of models/fine_grained."""

from typing import Any, ClassVar, Literal, cast

import polars as pl
from torch import Tensor

from foodtail.config.training_params import Phase1Params
from foodtail.encoders.backbone import Backbone
from foodtail.models.classifier import Classifier
from foodtail.models.encoder_outputs import EncoderOutputs
from foodtail.models.fine_grained.networks import FineGrainedSpec
from foodtail.training.batches import Batch
from foodtail.training.initialization import create_model_config, load_pretrained_backbone
from foodtail.training.losses import compute_cross_entropy
from foodtail.training.method import Method, StepOutput


class FineGrainedMethod(Method):
    head_kind: ClassVar[Literal["cmal", "prenet", "parnet"]]

    @classmethod
    def create_classifier(
        cls, train: pl.DataFrame, encoder_outputs: EncoderOutputs, params: Phase1Params
    ) -> Classifier:
        inputs, spec = encoder_outputs.inputs, FineGrainedSpec(kind=cls.head_kind)
        return Classifier.from_config(
            create_model_config(train, inputs, spec), load_pretrained_backbone(inputs)
        )

    def setup(self) -> None:
        self.backbone = cast(Backbone, self.classifier.backbone)
        self.head: Any = self.classifier.head

    def compute_expert_step(self, depth: int, pixels: Tensor, batch: Batch) -> StepOutput:
        maps = self.backbone.extract_feature_maps(pixels)[depth]
        return compute_cross_entropy_step(self.head.experts[depth](maps).logits, batch)


def compute_cross_entropy_step(logits: Tensor, batch: Batch) -> StepOutput:
    return StepOutput.from_logits(compute_cross_entropy(logits, batch).mean(), logits, batch)
