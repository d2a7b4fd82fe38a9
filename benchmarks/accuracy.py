"""Test accuracy of a recipe and of baselines, on the same splits and the same encoder."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import mean, stdev

import torch
from baselines import BASELINES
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
from lift import train_lift
from torch import Tensor

from foodtail.config.params_file import update_params_file
from foodtail.data.splits.class_groups import assign_groups
from foodtail.evaluation.metrics import ClassificationResult
from foodtail.models.batch_inference import predict_dataset
from foodtail.models.classifier import Classifier
from foodtail.models.model_config import ModelConfig
from foodtail.stages import feature_files, paths
from foodtail.training.batches import create_dataset_batch
from foodtail.training.probe.folds import Folds

type Metrics = dict[str, float]

COLUMNS = ("set", "method", "all", "head", "tail", "calibration error", "seconds")


def run_methods(recipe: str, seed: int, lift_epochs: int) -> Iterator[tuple[str, Tensor, float]]:
    """Yield each method's name, test logits, and CPU seconds of tuning and training."""
    update_params_file(paths.PARAMS, {"seed": seed})
    run_stages("download", "split", "caption", "features")
    start = time.process_time()
    run_stages("phase1", "phase2")
    recipe_seconds = time.process_time() - start
    run_stages("package")
    model = Classifier.load(paths.FINAL)
    train, test = (feature_files.read_dataset(split, model.config) for split in ("train", "test"))
    class_embeddings = feature_files.read_encoder_outputs().get_class_embeddings()
    for name, fit_baseline in BASELINES.items():
        start = time.process_time()
        folds = Folds(train.table, create_dataset_batch(train), seed)
        predict_logits = fit_baseline(folds, class_embeddings)
        yield name, predict_logits(test.features), time.process_time() - start
    if lift_epochs:
        start = time.process_time()
        predict_table = train_lift(train.table, seed, lift_epochs)
        lift_seconds = time.process_time() - start
        yield "LIFT", predict_table(test.table), lift_seconds
    yield f"`{recipe}`", predict_dataset(model, test), recipe_seconds


def estimate_calibration_floor(result: ClassificationResult) -> float:
    """Return the calibration error that sampling noise gives a perfectly calibrated model."""
    rng, errors = torch.Generator().manual_seed(0), []
    for _ in range(200):
        is_correct = torch.bernoulli(result.confidence, generator=rng).bool()
        simulated = replace(result, top_indices=result.labels.where(is_correct, -1)[:, None])
        errors.append(simulated.calibration_error.item())
    return mean(errors)


def compute_test_metrics(logits: Tensor) -> Metrics:
    config = ModelConfig.read(paths.FINAL)
    labels = feature_files.read_dataset("test", config).labels
    result = ClassificationResult.from_logits(logits, labels)
    metrics = result.compute_metrics(assign_groups(config.train_counts, "mean"))
    return metrics | {"calibration_floor": estimate_calibration_floor(result)}


def format_metrics(runs: list[Metrics]) -> list[str]:
    """Return the cells for COLUMNS[2:], averaged over the seeds."""
    means = {key: mean(run[key] for run in runs) for key in runs[0]}
    deviation = f" ± {100 * stdev(run['balanced'] for run in runs):.1f}" if len(runs) > 1 else ""
    return [
        f"{100 * means['balanced']:.1f}{deviation}",
        f"{100 * means['head']:.1f}",
        f"{100 * means['tail']:.1f}",
        f"{means['calibration_error']:.3f} ({means['calibration_floor']:.3f})",
        f"{means['seconds']:.1f}",
    ]


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--recipe", default="fast")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--sets", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument(
        "--lift", nargs="*", choices=DATASETS, default=[], help="sets to run LIFT on, with one seed"
    )
    parser.add_argument("--lift-epochs", type=int, default=10)
    arguments = parser.parse_args()
    configure_process()
    datasets = select_datasets(arguments.root, arguments.sets)
    print_row(COLUMNS, is_header=True)
    for name, settings in datasets.items():
        runs_by_method = defaultdict(list)
        with enter_temporary_project(settings, arguments.recipe):
            for seed in arguments.seeds:
                has_lift = name in arguments.lift and seed == arguments.seeds[0]
                lift_epochs = arguments.lift_epochs if has_lift else 0
                for method, logits, seconds in run_methods(arguments.recipe, seed, lift_epochs):
                    metrics = compute_test_metrics(logits)
                    runs_by_method[method].append(metrics | {"seconds": seconds})
        for method, runs in runs_by_method.items():
            print_row([name, method, *format_metrics(runs)])


if __name__ == "__main__":
    main()
