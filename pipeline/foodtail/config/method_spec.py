"""The record that registers a training method."""

from collections.abc import Callable, Mapping
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

type Constraint = Literal["non_negative", "positive", "fraction"]

CONSTRAINTS: dict[Constraint, tuple[str, Callable[[float], bool]]] = {
    "non_negative": ("at least 0", lambda value: value >= 0),
    "positive": ("above 0", lambda value: value > 0),
    "fraction": ("at least 0 and at most 1", lambda value: 0 <= value <= 1),
}


class MethodSpec(BaseModel):
    """A method's options and requirements, assigned to `spec` in its class body.

    The arguments must be literals: params.yaml is validated without importing the method.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    options: dict[str, float] = {}
    """The default value of each key of `phase1.options`."""
    constraints: dict[str, Constraint] = {}
    """The valid range of an option: `non_negative`, `positive` or `fraction`."""
    corrects_prior: bool = False
    """Whether the logits assume balanced classes. Phase II then uses balanced softmax."""
    needs_two_domains: bool = False
    """Whether `data.web` is required."""
    needs_feature_maps: bool = False
    """Whether a trained timm encoder is required, with captions off."""
    needs_class_embeddings: Literal["image_text", "any"] | None = None
    """Which encoder must embed the class names: the image-text one, or that or a sentence one."""
    mixes_images: bool = False
    """Whether batches are mixed, which on a frozen encoder requires SigLIP."""
    uses_projection: bool = True
    """Whether `phase1.projection` has an effect."""

    @model_validator(mode="after")
    def _check_constraint_names(self) -> Self:
        if unknown_names := self.constraints.keys() - self.options.keys():
            raise ValueError(f"constraints has {min(unknown_names)}, which is not in options")
        return self

    def check_options(self, method: str, options: Mapping[str, float]) -> None:
        """Raise ValueError for an unknown option or a value outside its range."""
        for name, value in options.items():
            if name not in self.options:
                valid_names = ", ".join(self.options) or "none"
                raise ValueError(f"options has {name}, but {method} takes {valid_names}")
            if name in self.constraints:
                description, is_valid = CONSTRAINTS[self.constraints[name]]
                if not is_valid(value):
                    raise ValueError(f"options.{name} is {value:g}, but it should be {description}")
