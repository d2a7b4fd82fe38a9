"""Ablations of the `fast` recipe, and its robustness to faulty data. No test image is evaluated."""

import contextlib
import io
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import mean
from typing import Any

import polars as pl
import safetensors.torch
import torch
from common import (
    DATASETS,
    SEEDS,
    configure_process,
    create_argument_parser,
    enter_temporary_project,
    print_row,
    run_stages,
    select_datasets,
)
from torch import Tensor
from validation_split import (
    IS_TRAIN,
    IS_VALIDATION,
    compute_accuracy,
    drop_near_duplicates,
    list_training_images,
    predict_validation,
    split_and_encode,
)

from foodtail.config.params_file import update_params_file
from foodtail.models.feature_table import as_tensor
from foodtail.stages import feature_files, paths

type Rows = Iterator[tuple[str, float]]

INPUT_SPEC_FILE = paths.ENCODER / feature_files.INPUT_SPEC
CLASS_EMBEDDINGS_FILE = paths.ENCODER / feature_files.CLASS_EMBEDDINGS
CLASS_DESCRIPTIONS_FILE = Path(__file__).resolve().with_name("indian40_classes.csv")
PHASE1_VARIANTS: dict[str, dict[str, Any]] = {
    "`tune: false`": {"tune": False},
    "`whitening: 0`": {"whitening": 0},
    "`skip_wrong_labels: false`": {"skip_wrong_labels": False},
}
PHASE2_VARIANTS: dict[str, dict[str, Any]] = {
    "phase II alone": {},
    "the same, `learning_rate: 0.003`": {"learning_rate": 0.003},
    "the same, `mixed_labels: area`": {"mixed_labels": "area"},
    "the same, `k: 0`": {"k": 0},
    "the same, `k: 3`": {"k": 3},
    "the same, `partner: random`": {"partner": "random"},
    "the same, `undersampling: icarl`": {"undersampling": "icarl"},
    "the same, `distillation_weight: 0`": {"distillation_weight": 0},
}


def read_classes() -> tuple[list[str], Tensor]:
    """Return the class names and their embeddings [C, D]."""
    outputs = feature_files.read_encoder_outputs()
    return outputs.inputs.classes, outputs.get_class_embeddings().clone()


@contextlib.contextmanager
def override_inputs(
    settings: dict[str, Any] | None = None,
    *,
    classes: list[str] | None = None,
    class_embeddings: Tensor | None = None,
) -> Iterator[None]:
    """Change params.yaml and the features stage's class files for the duration of the block."""
    files = paths.PARAMS, CLASS_EMBEDDINGS_FILE, INPUT_SPEC_FILE
    original_contents = {file: file.read_bytes() for file in files}
    update_params_file(paths.PARAMS, settings or {})
    if classes is not None:
        inputs = feature_files.read_encoder_outputs().inputs
        INPUT_SPEC_FILE.write_text(inputs.model_copy(update={"classes": classes}).model_dump_json())
    if class_embeddings is not None:
        content = safetensors.torch.save({"names": class_embeddings.contiguous()})
        CLASS_EMBEDDINGS_FILE.write_bytes(content)
    yield
    for file, content in original_contents.items():
        file.write_bytes(content)


def run_phase1(table: pl.DataFrame) -> tuple[Tensor, Tensor]:
    """Train on the feature table `table`, and return the validation logits and labels."""
    table.write_parquet(paths.FEATURES)
    run_stages("phase1")
    return predict_validation(paths.PHASE1)


def measure_phase1(table: pl.DataFrame) -> float:
    return compute_accuracy(*run_phase1(table))


def measure_phase2() -> float:
    run_stages("phase2")
    return compute_accuracy(*predict_validation(paths.INTERPOLATED))


def measure_both_phases(table: pl.DataFrame, prefix: str = "") -> Rows:
    yield f"{prefix}phase I", measure_phase1(table)
    yield f"{prefix}final", measure_phase2()


def compute_zero_shot_logits(table: pl.DataFrame, class_embeddings: Tensor) -> Tensor:
    return as_tensor(table.filter(IS_VALIDATION)["feature"]) @ class_embeddings.T


def partition_classes(classes: list[str]) -> tuple[list[str], Tensor]:
    """Hold out every fifth class. Return the other classes, and the held-out mask [C]."""
    is_held_out = torch.arange(len(classes)) % 5 == 2
    return [name for index, name in enumerate(classes) if not is_held_out[index]], is_held_out


def ablate_settings(table: pl.DataFrame) -> Rows:
    yield from measure_both_phases(table)
    _, labels = predict_validation(paths.PHASE1)
    yield "zero-shot", compute_accuracy(compute_zero_shot_logits(table, read_classes()[1]), labels)
    for row, settings in PHASE2_VARIANTS.items():
        with override_inputs({"phase2": settings | {"share": 1}}):
            yield row, measure_phase2()
    for row, settings in PHASE1_VARIANTS.items():
        with override_inputs({"phase1": settings}):
            yield f"phase I, {row}", measure_phase1(table)


def inject_label_faults(table: pl.DataFrame) -> Rows:
    """Corrupt 10% of the training labels, and then the class names."""
    classes, class_embeddings = read_classes()
    rng = random.Random(0)
    noisy_labels = [
        rng.choice([other for other in classes if other != label])
        if split == "train" and rng.random() < 0.1
        else label
        for label, split in table["label", "split"].rows()
    ]
    noisy_table = table.with_columns(label=pl.Series(noisy_labels))
    yield from measure_both_phases(noisy_table, "10% label noise: ")
    with override_inputs({"phase1": {"skip_wrong_labels": False}}):
        yield "the same, phase I with `skip_wrong_labels: false`", measure_phase1(noisy_table)
    with override_inputs(class_embeddings=0 * class_embeddings):
        yield from measure_both_phases(table, "every name like `class_17`: ")
    with override_inputs(class_embeddings=class_embeddings.roll(1, 0)):
        yield from measure_both_phases(table, "permuted names: ")


def hold_out_classes(table: pl.DataFrame) -> Rows:
    """Remove the name, or the training images, from every fifth class."""
    classes, class_embeddings = read_classes()
    known_classes, is_held_out = partition_classes(classes)
    is_known = pl.col("label").is_in(known_classes)

    def measure_held_out(rows: pl.DataFrame) -> float:
        logits, labels = run_phase1(rows)
        return compute_accuracy(logits[is_held_out[labels]], labels[is_held_out[labels]])

    yield "a fifth of the classes, unchanged", measure_held_out(table)
    with override_inputs(class_embeddings=class_embeddings * ~is_held_out[:, None]):
        yield "with names like `class_17`", measure_held_out(table)
    yield "with a name and no image", measure_held_out(table.filter(is_known | IS_VALIDATION))


def add_unlabeled_pool(table: pl.DataFrame) -> Rows:
    """Add up to two unlabeled images per labeled one. A fifth of their classes are unknown."""
    classes, class_embeddings = read_classes()
    known_classes, is_held_out = partition_classes(classes)
    labeled_count = (IS_TRAIN & (pl.col("domain") == "target")).sum().over("label")
    validation_count = IS_VALIDATION.sum().over("label").cast(pl.Int64)
    quota = pl.min_horizontal(2 * labeled_count, validation_count - 8)
    is_moved = IS_VALIDATION & (IS_VALIDATION.cum_sum().over("label") <= quota)
    split = pl.when(is_moved).then(pl.lit("unlabelled")).otherwise("split")
    is_unlabeled = pl.col("split") == "unlabelled"
    table = table.with_columns(split=split)
    table = table.filter(pl.col("label").is_in(known_classes) | is_unlabeled)
    table = drop_near_duplicates(table, ~IS_VALIDATION)
    with override_inputs(classes=known_classes, class_embeddings=class_embeddings[~is_held_out]):
        yield "without unlabeled images", measure_phase1(table.filter(~is_unlabeled))
        table = table.with_columns(label=pl.when(~is_unlabeled).then("label"))
        yield "with unlabeled images", measure_phase1(table)


def sample_few_shot_tasks(table: pl.DataFrame) -> Rows:
    """Evaluate twelve tasks of four classes, with up to five training images per class."""
    classes, class_embeddings = read_classes()
    rng = random.Random(0)
    for _ in range(12):
        indices = sorted(rng.sample(range(len(classes)), 4))
        task_classes = [classes[index] for index in indices]
        task_table = table.filter(pl.col("label").is_in(task_classes))
        task_table = task_table.filter(IS_VALIDATION | (IS_TRAIN.cum_sum().over("label") <= 5))
        with override_inputs(classes=task_classes, class_embeddings=class_embeddings[indices]):
            logits, labels = run_phase1(task_table)
        zero_shot_logits = compute_zero_shot_logits(task_table, class_embeddings[indices])
        yield "four classes: zero-shot", compute_accuracy(zero_shot_logits, labels)
        yield "four classes: phase I", compute_accuracy(logits, labels)


def add_class_descriptions(table: pl.DataFrame) -> Rows:
    """Add indian40's model-written synonyms and descriptions to the class names."""
    yield "names alone", measure_phase1(table)
    with override_inputs({"data": {"classes": str(CLASS_DESCRIPTIONS_FILE)}}):
        run_stages("download", "features")
        yield "with other names and descriptions", measure_phase1(table)
    run_stages("download")


PARTS: dict[str, Callable[[pl.DataFrame], Rows]] = {
    "settings": ablate_settings,
    "faults": inject_label_faults,
    "missing": hold_out_classes,
    "unlabelled": add_unlabeled_pool,
    "tiny": sample_few_shot_tasks,
    "descriptions": add_class_descriptions,
}


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS)[:-1])
    parser.add_argument("--sets", nargs="+", choices=DATASETS, default=list(DATASETS)[:3])
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    arguments = parser.parse_args()
    configure_process()
    datasets = select_datasets(arguments.root, arguments.sets)
    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, settings in datasets.items():
        with enter_temporary_project(settings):
            images = list_training_images()
            for seed in arguments.seeds:
                table = split_and_encode(images, seed)
                for part in arguments.parts:
                    with contextlib.redirect_stderr(io.StringIO()):
                        for row, value in PARTS[part](table):
                            results[row][name].append(value)
    print_row(["", *datasets, "mean"], is_header=True)
    for row, values_by_dataset in results.items():
        means = [mean(values_by_dataset[name] or [float("nan")]) for name in datasets]
        print_row([row, *(f"{value:.1f}" for value in [*means, mean(means)])])


if __name__ == "__main__":
    main()
