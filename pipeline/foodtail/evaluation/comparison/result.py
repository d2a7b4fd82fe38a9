"""The result of a comparison. The field names are the keys of `foodtail diff --format json`."""

from pydantic import BaseModel

from foodtail.evaluation.comparison.paired_difference import Metric, Verdict


class ModelSummary(BaseModel):
    name: str
    commit: str | None
    id: str
    recipe: str | None
    encoder: str


class AccuracyDifference(BaseModel):
    old: float
    new: float
    difference: float
    low: float
    high: float
    verdict: Verdict


class SubsetComparison(BaseModel):
    """Holds both metrics on one subset of the test images."""

    image_count: int
    class_count: int
    cluster_count: int  # a group, or a set of near duplicates, counts once
    balanced: AccuracyDifference
    top1: AccuracyDifference


class ClassChange(BaseModel):
    label: str
    image_count: int
    old_correct_count: int
    new_correct_count: int


class ClassChanges(BaseModel):
    added: list[ClassChange]
    removed: list[ClassChange]
    gained: list[ClassChange]
    lost: list[ClassChange]
    renamed: dict[str, str]  # from the old model's name to today's


class FlippedImage(BaseModel):
    path: str
    digest: str
    label: str
    old_prediction: str
    old_probability: float
    new_prediction: str
    new_probability: float


class Comparison(BaseModel):
    verdict: Verdict
    metric: Metric
    old: ModelSummary
    new: ModelSummary
    old_classes: SubsetComparison  # the images of the old model's classes, which decide `verdict`
    all_classes: SubsetComparison
    classes: ClassChanges
    fixed: list[FlippedImage]
    regressed: list[FlippedImage]
    left_out: dict[str, str]
    warnings: list[str]

    def get_deciding_difference(self) -> AccuracyDifference:
        return getattr(self.old_classes, self.metric)
