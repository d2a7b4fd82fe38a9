"""The request options, and the response schemas of the OpenAPI description."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, field_validator

from foodtail.inference.prior import NAMED_PRIORS
from foodtail.models.provenance import Provenance

IMAGES_FIELD = "images"
_FREQUENCIES = TypeAdapter(dict[str, float])


class PredictOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    top: int = Field(1, ge=1, description="The number of classes per image.")
    prior: str | None = Field(
        None,
        description="`balanced`, `training`, or a JSON object of each class's frequency.",
        json_schema_extra={"pattern": r"^(balanced|training|\{.*\})$"},
    )
    accept_fraction: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="The fraction of images of known classes for which `sure` is true.",
    )

    @field_validator("prior")
    @classmethod
    def validate_prior(cls, prior: str | None) -> str | None:
        parse_prior(prior)
        return prior


def parse_prior(prior: str | None) -> str | dict[str, float] | None:
    """Reject any other string, which the library would open as a CSV file."""
    if prior is None or prior in NAMED_PRIORS:
        return prior
    try:
        return _FREQUENCIES.validate_json(prior)
    except ValidationError:
        raise ValueError(
            "expected balanced, training, or a JSON object of class frequencies"
        ) from None


class RankedClass(BaseModel):
    label: str
    probability: float
    details: dict[str, str] = Field({}, description="The class's columns in classes.csv.")


class PredictionRecord(BaseModel):
    model_config = ConfigDict(extra="forbid")

    path: str | None = Field(description="The upload's file name. Null for a raw body.")
    label: str | None
    probability: float | None
    details: dict[str, str] = {}
    sure: bool | None = Field(
        description="False if the image is out of distribution. Null if the model has no threshold."
    )
    top: list[RankedClass]
    error: str | None = Field(description="Why the image could not be read.")
    model_id: str


class ErrorResponse(BaseModel):
    detail: str
    predictions: list[PredictionRecord] = Field(
        [], description="If an image is unreadable, the results of all the request's images."
    )


class ModelDescription(Provenance):
    classes: dict[str, dict[str, str]] = Field(description="Each class's columns in classes.csv.")
    reload_error: str | None = Field(description="Why the model on disk is not the one served.")


class HealthStatus(BaseModel):
    status: Literal["ok"]


def describe_errors(descriptions: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    return {
        status: {"model": ErrorResponse, "description": description}
        for status, description in descriptions.items()
    }


def describe_predict_body() -> dict[str, Any]:
    """Return the OpenAPI request body, which FastAPI cannot infer because the route streams it."""
    image = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
    fields = {IMAGES_FIELD: {"type": "array", "items": image, "minItems": 1}}
    form = {
        "type": "object",
        "properties": fields | PredictOptions.model_json_schema()["properties"],
        "required": [IMAGES_FIELD],
    }
    content = {
        "multipart/form-data": {"schema": form},
        "application/octet-stream": {"schema": image},
    }
    return {"requestBody": {"required": True, "content": content}}
