"""Base class and value types for the sections of params.yaml."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Count = Annotated[int, Field(ge=1, le=10**9)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Text = Annotated[str, Field(min_length=1)]
ImageSize = Annotated[int, Field(ge=16, le=1024)]
Precision = Literal["fastest", "auto", "float32", "bfloat16", "float16", "int8"]
GroupRule = Literal["mean", "counts", "thirds"]
Undersampling = Literal["nearest", "icarl", "random", "none"]
Background = Literal["head", "tail"]
PartnerPool = Literal["removed", "kept"]


class Section(BaseModel):
    """Validates strictly. The docstring under each field is its entry in the params reference."""

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )
