"""Detection of held-out classes by several confidence scores, and the probe's calibration.

Each fifth of the classes is held out in turn. The probe is trained on the other classes, and is
evaluated on the images of all. Every figure weights the classes equally.
"""

import contextlib
import copy
import io
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import mean

import polars as pl
import torch
from accuracy import estimate_calibration_floor
from common import (
    DATASETS,
    configure_process,
    create_argument_parser,
    enter_temporary_project,
    print_row,
    run_stages,
    select_datasets,
)
from torch import Tensor
from torch.nn import functional as F
from validation_split import IS_TRAIN, IS_VALIDATION, list_training_images, split_and_encode

from foodtail.config.params_file import load_params, update_params_file
from foodtail.config.training_params import Phase1Params
from foodtail.data.splits.class_groups import assign_groups
from foodtail.evaluation.metrics import ClassificationResult
from foodtail.models.classifier import Classifier
from foodtail.models.encoder_outputs import EncoderOutputs
from foodtail.models.feature_table import as_tensor, encode_labels
from foodtail.models.heads import NameAnchoredHead
from foodtail.models.text import get_class_names
from foodtail.stages import feature_files, paths
from foodtail.training.probe.confidence import REJECTED_PERCENT, compute_balanced_percentiles
from foodtail.training.probe.negative_vocabulary import list_negative_prompts
from foodtail.training.probe.phase1 import train_probe

ROTATION_COUNT = 5
SYNONYM_COSINE = 0.95
CLASS_MEAN_WEIGHT = 3  # in the combined score, times the factor on the learned logits
MODEL_SCORE = "negative labels (the model's score)"


def find_unrelated_labels(classifier: Classifier, names: list[str], embeddings: Tensor) -> Tensor:
    """Return a mask [V] of the negative labels that match none of the classes `names`.

    A label matches if it has all of a name's words, only such words, or a similar embedding.
    """

    def split_words(name: str) -> set[str]:
        return {word.rstrip("s") for word in name.lower().split()}

    assert classifier.scorer
    name_words = list(map(split_words, names))
    has_same_words = [
        any(label_words <= words or words <= label_words for words in name_words)
        for label_words in map(split_words, list_negative_prompts())
    ]
    is_synonym = (classifier.scorer.embeddings @ embeddings.T).amax(1) >= SYNONYM_COSINE
    return ~torch.tensor(has_same_words) & ~is_synonym


def compute_baseline_scores(
    classifier: Classifier, train: pl.DataFrame, features: Tensor
) -> dict[str, Tensor]:
    """Return other scores [N]. Distances are in the probe's whitened space, to the top-1 class."""
    head, outputs = classifier.head, classifier(features, None)
    assert isinstance(head, NameAnchoredHead)
    assert head.whitening is not None
    predictions = outputs.logits.argmax(1)
    queries, references = (
        (rows - head.feature_mean) @ head.whitening
        for rows in (features, as_tensor(train["feature"]))
    )
    memberships = F.one_hot(encode_labels(train, classifier.config.inputs.classes), len(head.bias))
    sizes = memberships.sum(0).clamp(min=1)[predictions]
    means = (memberships.T.float() @ references)[predictions] / sizes[:, None]
    cosines = F.cosine_similarity(queries, means)
    cosine_weight = CLASS_MEAN_WEIGHT * head.spec.logit_scales[1]
    return {
        "maximum probability": outputs.logits.softmax(1).amax(1),
        "nearest neighbor": (F.normalize(queries) @ F.normalize(references).T).amax(1),
        "relative Mahalanobis distance": (queries.square() - (queries - means).square()).sum(1),
        "cosine to the class mean": cosines,
        "the same, normalized by class size": cosines * (1 + 1 / sizes).sqrt(),
        "maximum logit": outputs.logits.amax(1),
        "negative labels and class mean": (
            classifier.compute_confidence(outputs) + cosine_weight * cosines
        ),
    }


def compute_balanced_percent(is_counted: Tensor, labels: Tensor) -> float:
    sizes = labels.bincount()
    return 100 * (labels.bincount(is_counted.double()) / sizes)[sizes > 0].mean().item()


def train_without_classes(
    train: pl.DataFrame, outputs: EncoderOutputs, params: Phase1Params, is_known: Tensor, seed: int
) -> tuple[Classifier, pl.DataFrame]:
    """Return a probe of the classes in the mask `is_known` [C], and its training rows."""
    classes = pl.Series(outputs.inputs.classes).filter(is_known.numpy()).to_list()
    known_outputs = replace(
        outputs,
        inputs=outputs.inputs.model_copy(update={"classes": classes}),
        class_embeddings=outputs.get_class_embeddings()[is_known],
    )
    train = train.filter(pl.col("label").is_in(classes))
    empty = train.clear()
    result = train_probe(known_outputs, params, train=train, val=empty, unlabelled=empty, seed=seed)
    return result.classifier.requires_grad_(False), train


def measure_rotation(
    table: pl.DataFrame, outputs: EncoderOutputs, params: Phase1Params, rotation: int, seed: int
) -> Iterator[tuple[str, float]]:
    """Yield the table's rows, in percent, with every fifth class from `rotation` held out."""
    is_known_class = torch.arange(len(outputs.inputs.classes)) % ROTATION_COUNT != rotation
    classifier, train = train_without_classes(
        table.filter(IS_TRAIN), outputs, params, is_known_class, seed
    )
    rows = table.filter(IS_VALIDATION)
    features, labels = as_tensor(rows["feature"]), encode_labels(rows, outputs.inputs.classes)
    is_known, predictions = is_known_class[labels], classifier(features, None)
    known_labels = (is_known_class.cumsum(0) - 1)[labels[is_known]]

    def find_rejected(scores: Tensor) -> Tensor:
        percentiles = compute_balanced_percentiles(scores[is_known], known_labels)
        return scores.double().round(decimals=4) <= percentiles[REJECTED_PERCENT]

    scores = compute_baseline_scores(classifier, train, features)
    scores[MODEL_SCORE] = classifier.compute_confidence(predictions)
    if classifier.scorer:
        names = pl.Series(get_class_names(outputs.inputs)).filter(~is_known_class.numpy())
        embeddings = outputs.get_class_embeddings()[~is_known_class]
        reduced = copy.deepcopy(classifier)
        assert reduced.scorer
        is_kept = find_unrelated_labels(classifier, names.to_list(), embeddings)
        reduced.scorer.embeddings = reduced.scorer.embeddings[is_kept]
        reduced.scorer.margins = reduced.scorer.margins[:, is_kept]
        scores["the same, without the held-out names"] = reduced.compute_confidence(predictions)
    for name, values in scores.items():
        yield name, compute_balanced_percent(find_rejected(values)[~is_known], labels[~is_known])

    is_rejected = find_rejected(scores[MODEL_SCORE])[is_known]
    groups = assign_groups(classifier.config.train_counts, "mean")
    is_head = torch.tensor([group == "head" for group in groups])[known_labels]
    for group, mask in (("head", is_head), ("tail", ~is_head)):
        percent = compute_balanced_percent(is_rejected[mask], known_labels[mask])
        yield f"{group} classes rejected", percent
    threshold = classifier.config.get_confidence_threshold()
    assert threshold is not None
    is_rejected = scores[MODEL_SCORE] < threshold
    for group, mask in (("held-out", ~is_known), ("known", is_known)):
        percent = compute_balanced_percent(is_rejected[mask], labels[mask])
        yield f"stored threshold: {group} classes rejected", percent
    result = ClassificationResult.from_logits(predictions.logits[is_known], known_labels)
    yield "calibration error", 100 * result.calibration_error.item()
    yield "the same, from sampling noise alone", 100 * estimate_calibration_floor(result)


def build_feature_table(split: str, seed: int) -> pl.DataFrame:
    """Return long-tailed training rows, and the evaluated rows under the split name `test`."""
    if split == "validation":
        return split_and_encode(list_training_images(), seed)
    update_params_file(paths.PARAMS, {"seed": seed})
    run_stages("download", "split", "caption", "features")
    return pl.read_parquet(paths.FEATURES)


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=DATASETS, default=list(DATASETS)[:3])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument(
        "--split",
        choices=["test", "validation"],
        default="test",
        help="validation evaluates on unused training images: use it to select a score",
    )
    arguments = parser.parse_args()
    configure_process()
    datasets = select_datasets(arguments.root, arguments.sets)
    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, settings in datasets.items():
        with enter_temporary_project(settings):
            for seed in arguments.seeds:
                table = build_feature_table(arguments.split, seed)
                outputs, params = feature_files.read_encoder_outputs(), load_params(paths.PARAMS)
                for rotation in range(min(ROTATION_COUNT, len(outputs.inputs.classes))):
                    with contextlib.redirect_stderr(io.StringIO()):
                        rows = list(measure_rotation(table, outputs, params.phase1, rotation, seed))
                    for row, value in rows:
                        results[row][name].append(value)
    print_row(["percent", *datasets, "mean"], is_header=True)
    for row, values_by_dataset in results.items():
        means = [mean(values_by_dataset[name]) for name in datasets]
        print_row([row, *(f"{value:.1f}" for value in [*means, mean(means)])])


if __name__ == "__main__":
    main()
