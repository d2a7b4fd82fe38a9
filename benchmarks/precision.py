"""Accuracy lost to int8 quantization, by cross-validation. No test image is encoded or evaluated.

Each fold's head is fitted on the features of one precision, and evaluated on those of both.
"""

from collections.abc import Iterator
from statistics import mean

import polars as pl
import torch
from common import (
    configure_process,
    create_argument_parser,
    enter_temporary_project,
    print_row,
    run_stages,
    select_datasets,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from torch import Tensor
from validation_split import compute_accuracy, list_training_images

from foodtail.config.params_file import load_params, update_params_file
from foodtail.data.splits.subsample import sample_per_class
from foodtail.models.feature_table import as_tensor, encode_labels, extract_captions
from foodtail.stages import feature_files, paths
from foodtail.training.batches import create_table_batch
from foodtail.training.probe.fit import fit_probe
from foodtail.training.probe.folds import FOLD_COUNT, Folds
from foodtail.training.probe.objective import ProbeSettings
from foodtail.training.probe.tuning import DEFAULT_LOGIT_SCALES

IMAGES_PER_CLASS = {"food-101": 16, "indian40": 32, "grocery": 14}
PRECISIONS = ("float32", "int8")
FOLD_SEEDS = range(5)
CAPTIONER = {"model": "Salesforce/blip-vqa-base", "image_size": 224}


def write_balanced_split(images_per_class: int) -> None:
    sample_per_class(list_training_images(), images_per_class, 0).write_parquet(paths.SPLITS)


def encode_images(precision: str) -> pl.DataFrame:
    update_params_file(paths.PARAMS, {"model": {"precision": precision}})
    run_stages("caption", "features")
    return feature_files.read_split_table("train")


def predict_out_of_fold(train: pl.DataFrame, feature_sets: list[Tensor], seed: int) -> Tensor:
    """Fit on `train`, and return the out-of-fold logits [len(feature_sets), N, C]."""
    encoder_outputs = feature_files.read_encoder_outputs()
    classes = encoder_outputs.inputs.classes
    settings = ProbeSettings.from_params(load_params(paths.PARAMS).phase1)
    images = create_table_batch(train, classes)
    folds = Folds(train, images, seed, len(train))
    logits = torch.zeros(len(feature_sets), len(train), len(classes))
    for fold_index in range(FOLD_COUNT):
        is_held_out = folds.fold_indices == fold_index
        fold_train = images.select((~is_held_out).nonzero()[:, 0])
        head = fit_probe(fold_train, encoder_outputs.get_class_embeddings(), settings)
        head.requires_grad_(False)
        head.spec.logit_scales = DEFAULT_LOGIT_SCALES
        logits[:, is_held_out] = torch.stack(
            [head(features[is_held_out], None).logits for features in feature_sets]
        )
    return logits


def measure_encoder(images_per_class: int) -> Iterator[tuple[str, float]]:
    write_balanced_split(images_per_class)
    tables = [encode_images(precision) for precision in PRECISIONS]
    feature_sets = [as_tensor(table["feature"]) for table in tables]
    encoder_outputs = feature_files.read_encoder_outputs()
    labels = encode_labels(tables[0], encoder_outputs.inputs.classes)
    yield "images", len(labels)
    cosines = (feature_sets[0] * feature_sets[1]).sum(1)
    yield "cosine to float32, in percent", 100 * cosines.mean().item()
    for precision, table in zip(PRECISIONS, tables, strict=True):
        logits = encoder_outputs.compute_zero_shot_cosines(table)
        yield f"zero-shot in {precision}", compute_accuracy(logits, labels)
    for train_precision, table in zip(PRECISIONS, tables, strict=True):
        runs = [predict_out_of_fold(table, feature_sets, seed) for seed in FOLD_SEEDS]
        for index, precision in enumerate(PRECISIONS):
            accuracy = mean(compute_accuracy(logits[index], labels) for logits in runs)
            yield f"trained in {train_precision}, predicting in {precision}", accuracy


def generate_captions(precision: str) -> list[str]:
    update_params_file(paths.PARAMS, {"caption": CAPTIONER | {"precision": precision}})
    run_stages("caption")
    captions = extract_captions(pl.read_parquet(paths.CAPTIONS))
    return [" ".join([title, *ingredients]) for title, ingredients in captions]


def measure_captioner(images_per_class: int) -> Iterator[tuple[str, float]]:
    """Classify from the captions alone, so that image features cannot mask a loss."""
    write_balanced_split(images_per_class // 3)
    caption_sets = [generate_captions(precision) for precision in PRECISIONS]
    labels = pl.read_parquet(paths.SPLITS)["label"].rank("dense").to_numpy() - 1
    yield "images", len(labels)
    is_equal = [first == second for first, second in zip(*caption_sets, strict=True)]
    yield "identical captions, in percent", 100 * mean(is_equal)
    for precision, captions in zip(PRECISIONS, caption_sets, strict=True):
        features, accuracies = TfidfVectorizer().fit_transform(captions), []
        for seed in FOLD_SEEDS:
            folds = StratifiedKFold(FOLD_COUNT, shuffle=True, random_state=seed)
            model = LogisticRegression(alpha=0.1)
            predictions = cross_val_predict(model, features, labels, cv=folds)
            accuracies.append((predictions == labels).mean())
        yield f"top-1 from captions in {precision}", 100 * mean(accuracies)


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("model", choices=("encoder", "captioner"))
    arguments = parser.parse_args()
    configure_process()
    measure_model = measure_encoder if arguments.model == "encoder" else measure_captioner
    datasets, columns = select_datasets(arguments.root, IMAGES_PER_CLASS), []
    for name, settings in datasets.items():
        with enter_temporary_project(settings):
            columns.append(dict(measure_model(IMAGES_PER_CLASS[name])))
    print_row(["", *datasets, "mean"], is_header=True)
    for row in columns[0]:
        values = [column[row] for column in columns]
        print_row([row, *(f"{round(value, 2):g}" for value in [*values, mean(values)])])


if __name__ == "__main__":
    main()
