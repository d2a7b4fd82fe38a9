"""The classifier, and its serialization as model.json and weights.safetensors."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import safetensors.torch
import torch
from torch import Tensor, nn

from foodtail.config.section import Precision
from foodtail.core.files import write_bytes, write_text
from foodtail.encoders.backbone import Backbone
from foodtail.models.heads import ClassifierOutput, Head, NameAnchoredSpec
from foodtail.models.model_config import MODEL_FORMAT, ModelConfig, convert_load_errors
from foodtail.models.negative_labels import NegativeLabelScorer

# A head's attributes whose keys in a saved file differ from their names.
STORED_WEIGHT_KEYS = {
    "class_embeddings": "names",
    "feature_mean": "centre",
    "zero_shot_bias": "head_start",
    "caption_encoder": "captions",
    "joint_classifier": "joint",
    "primary_classifier": "of_primary",
    "auxiliary_classifier": "of_auxiliary",
    "region_classifier": "of_region",
    "query_key_projections": "queries_and_keys",
    **{f"experts.{depth}.classifier": f"experts.{depth}.scorer" for depth in range(3)},
}


class Classifier(nn.Module):
    """Applies a head to a frozen encoder's features, or to a trained `backbone`'s output.

    If the training loss included a class prior, the logits exclude it.
    """

    def __init__(self, config: ModelConfig, head: Head, backbone: Backbone | None = None) -> None:
        super().__init__()
        self.config = config
        self.head = head
        self.backbone = backbone
        self.scorer: NegativeLabelScorer | None = None

    @classmethod
    def from_config(
        cls, config: ModelConfig, backbone: Backbone | None, *, embedding_width: int = 0
    ) -> Self:
        """Create a classifier with an untrained head."""
        shape = len(config.inputs.classes), embedding_width
        classifier = cls(config, config.head.build_head(*shape, backbone), backbone)
        if config.negative_labels:
            classifier.scorer = NegativeLabelScorer(config.negative_labels, *shape)
        return classifier

    def forward(self, inputs: Tensor, captions: Tensor | None) -> ClassifierOutput:
        return self.head.classify(self.backbone, inputs, captions)

    def compute_confidence(self, outputs: ClassifierOutput) -> Tensor:
        """Return scores [B] that are low for out-of-distribution images.

        Compare them with `config.get_confidence_threshold()`. `outputs` must have no prior added.
        """
        if self.scorer is None:
            return outputs.logits.amax(1)
        return self.scorer(outputs.logits, outputs.image_embedding, self.head.class_embeddings)

    def interpolate_weights(self, phase2: Classifier, share: float) -> Classifier:
        """Return a copy of this phase I model, moved by the fraction `share` toward `phase2`."""
        result = copy.deepcopy(self)
        result.config.phase2_share = share
        start, end = (torch.tensor(model.config.learned_log_prior) for model in (self, phase2))
        result.config.learned_log_prior = start.lerp(end, share).tolist()
        for weight, target in zip(
            result.state_dict().values(), phase2.state_dict().values(), strict=True
        ):
            weight.copy_(weight.lerp(target, share) if weight.is_floating_point() else target)
        return result

    def save(self, model_directory: Path) -> None:
        write_bytes(model_directory / "weights.safetensors", serialize_weights(self))
        config = self.config.model_copy(update={"format": MODEL_FORMAT})
        write_text(model_directory / "model.json", config.model_dump_json(indent=2) + "\n")

    @classmethod
    def load(cls, model_directory: Path, precision: Precision | None = None) -> Self:
        config = ModelConfig.read(model_directory)
        with convert_load_errors(model_directory):
            weights = read_weights(model_directory / "weights.safetensors")
            if ModelConfig.read(model_directory).model_dump_json() != config.model_dump_json():
                return cls.load(model_directory, precision)  # replaced between the two reads
            if isinstance(config.head, NameAnchoredSpec) and config.format < 3:
                weights["head.zero_shot_bias"] = torch.zeros_like(weights["head.bias"])
            config.inputs.encoder.precision = precision or config.inputs.encoder.precision
            width = weights.get("head.class_embeddings", torch.empty(0)).shape[-1]
            backbone = Backbone.from_spec(config.inputs)
            classifier = cls.from_config(config, backbone, embedding_width=width)
            classifier.load_state_dict(weights)
        return classifier.eval()


def serialize_weights(module: nn.Module) -> bytes:
    """Return the safetensors content, under the stored keys, of a module that contains heads."""
    weights = {key: value.contiguous() for key, value in module.state_dict().items()}
    return safetensors.torch.save(_rename_keys(weights, STORED_WEIGHT_KEYS))


def read_weights(file: Path) -> dict[str, Tensor]:
    """Return the state dict of a file that holds the output of `serialize_weights`."""
    attribute_names = {key: name for name, key in STORED_WEIGHT_KEYS.items()}
    return _rename_keys(safetensors.torch.load_file(file), attribute_names)


def _rename_keys(weights: Mapping[str, Tensor], renames: Mapping[str, str]) -> dict[str, Tensor]:
    """Apply `renames` to the attribute path that follows each key's first component."""

    def rename_key(key: str) -> str:
        parent, _, path = key.partition(".")
        for old, new in renames.items():
            if path == old or path.startswith(f"{old}."):
                return f"{parent}.{new}{path.removeprefix(old)}"
        return key

    return {rename_key(key): value for key, value in weights.items()}
