"""Expert classifiers on each of an encoder's last three stages."""

from typing import NamedTuple

from torch import Tensor, nn

from foodtail.encoders.backbone import Backbone
from foodtail.models.fine_grained.attention import compute_activation_map

HIDDEN_WIDTH, WIDTH = 512, 1024


class ExpertOutput(NamedTuple):
    maps: Tensor  # [B, WIDTH, h, w]
    feature: Tensor  # [B, WIDTH]
    logits: Tensor  # [B, C]


class MlpClassifier(nn.Sequential):
    def __init__(self, width: int, class_count: int) -> None:
        hidden = nn.Linear(width, HIDDEN_WIDTH), nn.BatchNorm1d(HIDDEN_WIDTH), nn.ELU()
        super().__init__(nn.BatchNorm1d(width), *hidden, nn.Linear(HIDDEN_WIDTH, class_count))

    def compute_class_weights(self, labels: Tensor) -> Tensor:
        """Return the input weights [B, D] of `labels`, from the linear layers alone."""
        first, last = (layer.weight for layer in self if isinstance(layer, nn.Linear))
        return last[labels] @ first


class Expert(nn.Module):
    def __init__(self, channels: int, class_count: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            *_create_conv_block(channels, HIDDEN_WIDTH, 1),
            *_create_conv_block(HIDDEN_WIDTH, WIDTH, 3),
        )
        self.classifier = MlpClassifier(WIDTH, class_count)

    def forward(self, stage_maps: Tensor) -> ExpertOutput:
        maps = self.convolutions(stage_maps)
        feature = maps.amax((2, 3))
        return ExpertOutput(maps, feature, self.classifier(feature))

    def compute_attention(self, expert_output: ExpertOutput) -> Tensor:
        """Return the class activation map of the expert's top-1 prediction."""
        return compute_activation_map(
            expert_output.maps,
            self.classifier.compute_class_weights(expert_output.logits.argmax(1)),
        )


def create_stage_experts(backbone: Backbone, class_count: int) -> nn.ModuleList:
    """Return one expert for each stage, shallowest first."""
    return nn.ModuleList(Expert(channels, class_count) for channels in backbone.get_stage_widths())


def _create_conv_block(
    in_channels: int, out_channels: int, kernel_size: int
) -> tuple[nn.Module, ...]:
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False
    )
    return convolution, nn.BatchNorm2d(out_channels), nn.ReLU()
