"""Plant off-topic images and label errors, and compare the audit with cleanlab on finding them.

Only training images are used. cleanlab gets the same embeddings, and the calibrated out-of-fold
probabilities of `fast`'s probe, which knows the class names. The best of its scores is selected
afterwards for each row. A flagged image that was not planted is a false positive, even if the data
set's own label is wrong.
"""

import random
import warnings
from collections.abc import Iterator

import numpy as np
import polars as pl
from cleanlab.filter import find_label_issues as find_cleanlab_issues
from cleanlab.outlier import OutOfDistribution
from cleanlab.rank import get_label_quality_scores
from common import configure_process, print_row
from embeddings import PROBE_SETTINGS, EmbeddedDataset, create_simulation_parser, load_datasets
from sklearn.metrics import precision_recall_curve
from torch import Tensor

from foodtail.evaluation.audit.label_issues import MIN_ISSUE_SCORE, score_labels
from foodtail.training.batches import create_table_batch
from foodtail.training.probe.folds import Folds
from foodtail.training.probe.tuning import calibrate_probe, cross_validate

PLANTED_FRACTION = 0.05  # of the clean images
HELD_OUT_FRACTION = 1 / 8  # of the classes, which supply the unknown dishes
COPY_COUNTS = (3, 1, 1, 1)  # half of the planted images come as three of one dish under one label
TARGET_PRECISION = 0.8
LABEL_QUALITY_METHODS = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
# Each fault, and whether it belongs in `off_topic`.
FAULTS = {"unknown dish": True, "other data set": True, "wrong label": False}


def plant_images(
    clean: pl.DataFrame, source: pl.DataFrame, rng: random.Random
) -> Iterator[pl.DataFrame]:
    """Yield images of `source`, each under the different label of a random image of `clean`."""
    by_label = {label: rows for (label,), rows in source.group_by("label")}
    labels, planted_count, index = clean["label"].to_list(), 0, 0
    while planted_count < PLANTED_FRACTION * len(clean):
        count = COPY_COUNTS[index % len(COPY_COUNTS)]
        dish = rng.choice(sorted(name for name, rows in by_label.items() if len(rows) >= count))
        label = rng.choice([label for label in labels if label != dish])
        yield by_label[dish][:count].with_columns(label=pl.lit(label), is_planted=True)
        by_label[dish] = by_label[dish][count:]
        planted_count, index = planted_count + count, index + 1


def create_faulty_table(
    dataset: EmbeddedDataset, other_dataset: EmbeddedDataset, fault: str, seed: int
) -> pl.DataFrame:
    rng = random.Random(seed)
    held_out = rng.sample(dataset.classes, int(HELD_OUT_FRACTION * len(dataset.classes)))
    is_held_out = pl.col("label").is_in(held_out)
    clean = dataset.sample_long_tail(dataset.images.filter(~is_held_out), seed)
    spare = dataset.images.join(clean, on="digest", how="anti", maintain_order="left")
    source = {
        "unknown dish": spare.filter(is_held_out),
        "other data set": other_dataset.images.filter(~pl.col("label").is_in(dataset.classes)),
        "wrong label": spare.filter(~is_held_out),
    }[fault].sample(fraction=1, shuffle=True, seed=seed)
    planted = plant_images(clean, source, rng)
    return pl.concat([clean.with_columns(is_planted=False), *planted])


def run_cleanlab(
    images: pl.DataFrame, classes: list[str], class_embeddings: Tensor
) -> pl.DataFrame:
    """Return cleanlab's default flags, and its scores, where higher is more suspicious."""
    batch = create_table_batch(images, classes)
    folds = Folds(images, batch, 0, len(images))
    out_of_fold = cross_validate(folds, class_embeddings, PROBE_SETTINGS)
    logits = calibrate_probe(out_of_fold).compute_logits(out_of_fold.logit_terms)
    probabilities = logits[out_of_fold.indices.argsort()].double().softmax(1).numpy()
    labels, features = batch.labels[:, 0].cpu().numpy(), images["feature"].to_numpy()
    qualities = {
        method: get_label_quality_scores(labels, probabilities, method=method)
        for method in LABEL_QUALITY_METHODS
    }
    qualities["feature outliers"] = OutOfDistribution().fit_score(features=features, verbose=False)
    qualities["prediction outliers"] = OutOfDistribution().fit_score(
        pred_probs=probabilities, labels=labels, verbose=False
    )
    qualities["self_confidence × feature outliers"] = (
        qualities["self_confidence"] * qualities["feature outliers"]
    )
    return pl.DataFrame(
        {f"cleanlab {name}": -quality for name, quality in qualities.items()}
    ).with_columns(is_flagged_by_cleanlab=find_cleanlab_issues(labels, probabilities, n_jobs=1))


def score_images(dataset: EmbeddedDataset, images: pl.DataFrame) -> pl.DataFrame:
    classes = sorted(set(images["label"]))
    class_embeddings = dataset.select_class_embeddings(classes)
    scores = score_labels(images, classes, class_embeddings).select(
        "digest", "score", "is_off_topic"
    )
    cleanlab_scores = run_cleanlab(images, classes, class_embeddings)
    return images.select("digest", "is_planted").hstack(cleanlab_scores).join(scores, on="digest")


def compute_recall_at(results: pl.DataFrame, column: str, min_precision: float) -> float:
    """Return the highest recall at any threshold on `column` that gives `min_precision`."""
    precisions, recalls, _ = precision_recall_curve(results["is_planted"], results[column])
    return float(np.max(recalls[precisions >= min_precision - 1e-9]))


def summarize_results(results: pl.DataFrame, *, is_off_topic: bool) -> dict[str, object]:
    """Return a row of the table, from the results of all seeds pooled."""

    def measure_flags(is_flagged: pl.Expr) -> tuple[float, float]:
        flagged = results.filter(is_flagged)["is_planted"]
        return flagged.sum() / max(len(flagged), 1), flagged.sum() / results["is_planted"].sum()

    def find_best_cleanlab_recall(min_precision: float) -> float:
        columns = results.select("^cleanlab .*$").columns
        return max(compute_recall_at(results, column, min_precision) for column in columns)

    is_flagged = pl.col("score") > MIN_ISSUE_SCORE
    precision, recall = measure_flags(is_flagged)
    found = results.filter(is_flagged, "is_planted")
    percentages = {
        "precision / recall": (precision, recall),
        "cleanlab's recall at that precision": (find_best_cleanlab_recall(precision),),
        "cleanlab's default precision / recall": measure_flags(pl.col("is_flagged_by_cleanlab")),
        f"recall at {TARGET_PRECISION:.0%} precision: audit / cleanlab": (
            compute_recall_at(results, "score", TARGET_PRECISION),
            find_best_cleanlab_recall(TARGET_PRECISION),
        ),
        "found in the expected list": ((found["is_off_topic"] == is_off_topic).mean(),),
    }
    return {"planted": results["is_planted"].sum()} | {
        title: " / ".join(f"{100 * value:.0f}" for value in values)
        for title, values in percentages.items()
    }


def main() -> None:
    arguments = create_simulation_parser(__doc__).parse_args()
    configure_process()
    warnings.filterwarnings("ignore", "May not flag all")  # cleanlab, for each one-image class
    datasets = load_datasets(arguments)
    rows = []
    for fault, is_off_topic in FAULTS.items():
        for index, dataset in enumerate(datasets):
            if fault == "other data set" and len(datasets) == 1:
                continue
            results = pl.concat(
                score_images(
                    dataset, create_faulty_table(dataset, datasets[index - 1], fault, seed)
                )
                for seed in arguments.seeds
            )
            summary = summarize_results(results, is_off_topic=is_off_topic)
            rows.append({"fault": fault, "set": dataset.name} | summary)
    print_row(list(rows[0]), is_header=True)
    for row in rows:
        print_row(list(row.values()))


if __name__ == "__main__":
    main()
