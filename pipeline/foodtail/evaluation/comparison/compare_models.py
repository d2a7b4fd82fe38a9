"""Score two saved models on the test images that neither was trained on."""

from collections import Counter

import polars as pl

from foodtail.core.console import format_truncated_list
from foodtail.core.errors import FoodtailError
from foodtail.data.duplicates.search import find_duplicates_within
from foodtail.data.splits.components import find_components
from foodtail.data.table import map_digests_to_paths
from foodtail.evaluation.class_matching import translate_classes
from foodtail.evaluation.comparison.inputs import ComparedModel, EvaluationData
from foodtail.evaluation.comparison.leakage import find_leaked_images
from foodtail.evaluation.comparison.paired_difference import Metric
from foodtail.evaluation.comparison.predictions import predict_images
from foodtail.evaluation.comparison.result import Comparison, ModelSummary
from foodtail.evaluation.comparison.scoring import (
    compare_accuracies,
    list_class_changes,
    list_flips,
)


def compare_models(
    old: ComparedModel, new: ComparedModel, data: EvaluationData, metric: Metric
) -> Comparison:
    """Return the comparison, whose verdict is on the classes that `old` has.

    `old` fails every image of an added class, which would hide a regression on the others.
    """
    old_classes, new_classes = _translate_both_class_lists(old, new, data)
    is_old_class = pl.col("label").is_in(old_classes)
    if data.test_images.filter(is_old_class).is_empty():
        raise FoodtailError(
            f"No test image is of a class that {old.name} has "
            f"({format_truncated_list(old_classes, 3)}). If classes were renamed, list the "
            "previous names in the `other names` column of classes.csv, and run `dvc repro`."
        )
    left_out, warnings = find_leaked_images([old, new], data)
    images = data.test_images.filter(~pl.col("path").is_in(list(left_out)))
    if images.filter(is_old_class).is_empty():
        counts = [f"{count} ({reason})" for reason, count in Counter(left_out.values()).items()]
        raise FoodtailError(
            f"No test image is held out from both {old.name} and {new.name}. "
            f"Left out: {', '.join(counts)}. Add new test images, and run `dvc repro`."
        )

    duplicate_pairs = find_duplicates_within(map_digests_to_paths(images))
    predictions = images.with_columns(cluster=find_components(images, duplicate_pairs))
    for prefix, model, classes in (("old", old, old_classes), ("new", new, new_classes)):
        indices, probabilities = predict_images(model, images, data.encoded_images)
        predictions = predictions.with_columns(
            pl.Series(f"{prefix}_prediction", classes).gather(indices),
            pl.Series(f"{prefix}_probability", probabilities),
        )

    is_same_model = old.provenance.id == new.provenance.id
    deciding_predictions = predictions.filter(is_old_class)
    accuracies = compare_accuracies(deciding_predictions, is_same_model=is_same_model)
    renamed = {
        name: label
        for name, label in zip(old.classifier.config.inputs.classes, old_classes, strict=True)
        if name != label
    }
    fixed, regressed = list_flips(deciding_predictions)
    return Comparison(
        verdict=getattr(accuracies, metric).verdict,
        metric=metric,
        old=_summarize_model(old),
        new=_summarize_model(new),
        old_classes=accuracies,
        all_classes=compare_accuracies(predictions, is_same_model=is_same_model),
        classes=list_class_changes(predictions, old_classes, new_classes, renamed),
        fixed=fixed,
        regressed=regressed,
        left_out=left_out,
        warnings=warnings,
    )


def _translate_both_class_lists(
    old: ComparedModel, new: ComparedModel, data: EvaluationData
) -> tuple[list[str], list[str]]:
    """Return each model's classes under today's labels, or else under the names in `new`."""
    old_inputs, new_inputs = old.classifier.config.inputs, new.classifier.config.inputs
    details = data.label_details
    new_classes = translate_classes(new_inputs.classes, new_inputs.details, data.labels, details)
    labels = data.labels | set(new_classes)
    return translate_classes(old_inputs.classes, old_inputs.details, labels, details), new_classes


def _summarize_model(model: ComparedModel) -> ModelSummary:
    provenance = model.provenance
    return ModelSummary(
        name=model.name,
        commit=model.commit,
        id=provenance.id,
        recipe=provenance.recipe,
        encoder=provenance.encoder.name,
    )
