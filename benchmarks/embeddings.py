"""The embeddings of each data set's training images, for simulations that encode nothing."""

import argparse
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import polars as pl
from common import (
    DATASETS,
    NATURAL_PROFILE,
    REPOSITORY,
    SEEDS,
    create_argument_parser,
    run_stages,
    select_datasets,
    write_project,
)
from torch import Tensor

from foodtail.config import TEMPLATE_DIRECTORY
from foodtail.config.data_params import ProfileParams
from foodtail.config.params_file import read_yaml
from foodtail.config.training_params import Phase1Params
from foodtail.data.splits.subsample import subsample_classes
from foodtail.stages import feature_files, paths
from foodtail.training.probe.objective import ProbeSettings

DATASET_NAMES = ("food-101", "indian40", "grocery")
PROBE_SETTINGS = ProbeSettings.from_params(
    Phase1Params.model_validate(read_yaml(TEMPLATE_DIRECTORY / "params.yaml")["phase1"])
)


class EmbeddedDataset(NamedTuple):
    name: str
    images: pl.DataFrame  # a feature table of distinct training images
    classes: list[str]
    class_embeddings: Tensor

    def select_class_embeddings(self, classes: list[str]) -> Tensor:
        return self.class_embeddings[[self.classes.index(label) for label in classes]]

    def sample_long_tail(self, images: pl.DataFrame, seed: int) -> pl.DataFrame:
        """Subsample `images` to the data set's standard Pareto profile."""
        settings = DATASETS[self.name].create_params(Path())["split"]
        profile = ProfileParams(pareto_alpha=6, frequencies=None, order="shuffled", **settings)
        return subsample_classes(images, profile, seed, "target")


def create_simulation_parser(description: str | None) -> argparse.ArgumentParser:
    parser = create_argument_parser(description)
    parser.add_argument("--sets", nargs="+", choices=DATASET_NAMES, default=DATASET_NAMES)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument(
        "--projects",
        type=Path,
        default=REPOSITORY / "data/benchmarks/embeddings",
        help="the directory that keeps one encoded project per data set between runs",
    )
    return parser


def load_datasets(arguments: argparse.Namespace) -> list[EmbeddedDataset]:
    """Return each selected data set, and encode those that have no project yet."""
    datasets = []
    for name, settings in select_datasets(arguments.root, arguments.sets).items():
        (directory := arguments.projects / name).mkdir(parents=True, exist_ok=True)
        with chdir(directory):
            if not paths.PARAMS.exists():
                write_project(Path(), settings | {"split": NATURAL_PROFILE})
            if not paths.FEATURES.exists():
                run_stages("download", "split", "caption", "features")
            images = feature_files.read_split_table("train").drop("row_index")
            outputs = feature_files.read_encoder_outputs()
        images = images.unique("digest", keep="first").sort("digest")
        datasets.append(
            EmbeddedDataset(name, images, outputs.inputs.classes, outputs.get_class_embeddings())
        )
    return datasets
