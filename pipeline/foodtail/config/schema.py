"""Schema of params.yaml, and the checks that span its sections.

No key has a default here. The file contains every setting that affects a result, so that
`dvc params diff` is complete.
"""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from foodtail.config.data_params import DataParams, SplitParams
from foodtail.config.model_params import CaptionParams, ModelParams
from foodtail.config.section import GroupRule, Section, Text
from foodtail.config.training_params import Phase1Params, Phase2Params


class EvaluateParams(Section):
    groups: GroupRule
    """Rule that assigns classes to head, medium and tail by their number of training images."""


class ComputeParams(Section):
    processes: Annotated[int, Field(ge=1, le=64)]
    """Number of processes on each machine, with one GPU each if the machine has GPUs.
    `foodtail compare` runs this many rows side by side."""
    machines: Annotated[int, Field(ge=1, le=1024)]
    """Number of machines. All but the first run `foodtail join`."""
    address: Text | None
    """With several machines, the `host:port` of the one that runs `dvc repro`. Otherwise null."""

    @property
    def world_size(self) -> int:
        return self.processes * self.machines

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        if self.machines == 1 and self.address:
            raise ValueError("address does nothing on one machine. Set it to null")
        port_match = re.fullmatch(r"[\w.-]+:(\d{1,5})", self.address or "")
        if self.machines > 1 and not (port_match and 0 < int(port_match[1]) < 2**16):
            raise ValueError("several machines need an address, such as 10.0.0.1:29500")
        return self


class Params(Section):
    format: Literal[7]
    """Format version of this file. `foodtail upgrade` migrates an older one."""
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    """Random seed of the split and of training."""
    data: DataParams
    """Locations of the images and their annotations."""
    split: SplitParams
    """Test set and long-tailed profile of the training set."""
    caption: CaptionParams
    """Generation of a title and an ingredient list for each image."""
    model: ModelParams
    """Pretrained encoders."""
    phase1: Phase1Params
    """Phase I, which trains on every training image."""
    phase2: Phase2Params
    """Phase II, which continues training on a class-balanced set."""
    evaluate: EvaluateParams
    """Metrics and report."""
    compute: ComputeParams
    """Distributed execution of caption, features, phase1 and phase2. A change reruns no stage."""

    @model_validator(mode="after")
    def _check_probe_encoder(self) -> Self:
        if self.model.trained and self.phase1.method == "name_anchored":
            raise ValueError(
                "phase1.method name_anchored needs a frozen encoder. Set model.trained to false, "
                "or start from `foodtail recipe he2023`"
            )
        return self

    @model_validator(mode="after")
    def _check_method_requirements(self) -> Self:
        method = self.phase1.method
        if self.phase1.spec.needs_two_domains and not self.data.has_web:
            raise ValueError(
                f"phase1.method {method} needs two domains. Set data.web to your web images"
            )
        if self.phase1.spec.needs_feature_maps and (self.caption.model or not self.model.trained):
            raise ValueError(
                f"phase1.method {method} trains its encoder, and reads no captions. "
                "Set model.trained to true and caption.model to null"
            )
        return self

    @model_validator(mode="after")
    def _check_alignment_target(self) -> Self:
        is_frozen = self.caption.model and self.phase1.alignment_target == "frozen"
        if is_frozen and self.phase1.alignment_weight and not self.model.has_sentence_encoder:
            raise ValueError(
                "phase1.alignment_target frozen needs a sentence encoder as model.caption_encoder, "
                "such as sentence-transformers/all-MiniLM-L6-v2. Or set the target to learned"
            )
        return self

    @model_validator(mode="after")
    def _check_phase2_initialization(self) -> Self:
        restarts = self.phase2.enabled and self.phase2.initialization == "pretrained"
        if restarts and not (self.model.trained and self.phase2.share == 1):
            raise ValueError(
                "phase2.initialization pretrained needs model.trained true and phase2.share 1"
            )
        return self

    @model_validator(mode="after")
    def _check_unlabeled_images(self) -> Self:
        if self.data.unlabelled and self.phase1.method != "name_anchored":
            raise ValueError(
                f"data.unlabelled does nothing under {self.phase1.method}. "
                "Set it to null, or phase1.method to name_anchored"
            )
        return self

    @model_validator(mode="after")
    def _check_web_profile(self) -> Self:
        is_subsampled = self.split.web.profile != "natural" or self.split.web.max_per_class
        if is_subsampled and not self.data.has_web:
            raise ValueError(
                "split.web does nothing without data.web. "
                "Set data.web, or split.web.profile to natural and its max_per_class to null"
            )
        return self
