"""Simulate labeling a long-tailed pool in the order of `foodtail suggest`, against baselines.

Only training images are used. A long-tailed sample of them is split into the first labeled set and
the pool, and accuracy is measured on the spare ones. A suggested cluster yields one label, that of
its first image.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import mean

import polars as pl
import torch
from common import configure_process, print_row
from embeddings import PROBE_SETTINGS, EmbeddedDataset, create_simulation_parser, load_datasets
from torch import Tensor
from validation_split import (
    DUPLICATE_COSINE,
    MAX_VALIDATION_PER_CLASS,
    RESERVED_PER_CLASS,
    compute_accuracy,
)

from foodtail.evaluation.active_learning.suggestions import rank_unlabeled_images
from foodtail.models.feature_table import as_tensor, encode_labels
from foodtail.training.batches import create_table_batch
from foodtail.training.probe.fit import fit_probe
from foodtail.training.probe.tuning import DEFAULT_LOGIT_SCALES

INITIAL_FRACTION = 0.2  # of the long-tailed sample
ROUND_FRACTION = 0.1  # of the pool, labeled in each round
ROUND_COUNT = 2  # random labeling gets twice as many
RANDOM_DRAW_COUNT = 3


@dataclass(frozen=True)
class Simulation:
    dataset: EmbeddedDataset
    initial: pl.DataFrame
    pool: pl.DataFrame  # in random order
    validation: pl.DataFrame
    knows_all_names: bool  # otherwise a class exists once one of its images is labeled

    @property
    def round_size(self) -> int:
        return round(ROUND_FRACTION * len(self.pool))

    def list_classes(self, labeled: pl.DataFrame) -> list[str]:
        return self.dataset.classes if self.knows_all_names else sorted(set(labeled["label"]))

    def compute_logits(self, labeled: pl.DataFrame, images: pl.DataFrame) -> Tensor:
        """Fit `fast`'s probe, untuned, and return logits for all of the data set's classes."""
        classes = self.list_classes(labeled)
        class_embeddings = self.dataset.select_class_embeddings(classes)
        head = fit_probe(create_table_batch(labeled, classes), class_embeddings, PROBE_SETTINGS)
        weights = head.cpu().requires_grad_(False).compute_affine_weights(*DEFAULT_LOGIT_SCALES)
        logits = torch.full((len(images), len(self.dataset.classes)), -1e4)
        columns = [self.dataset.classes.index(label) for label in classes]
        logits[:, columns] = weights.compute_logits(as_tensor(images["feature"]), None)
        return logits

    def measure_accuracy(self, labeled: pl.DataFrame) -> float:
        labels = encode_labels(self.validation, self.dataset.classes)
        return compute_accuracy(self.compute_logits(labeled, self.validation), labels)

    def suggest_images(self, labeled: pl.DataFrame, pool: pl.DataFrame) -> pl.DataFrame:
        classes = self.list_classes(labeled)
        return rank_unlabeled_images(
            labeled,
            pool.drop("label"),
            classes,
            self.dataset.select_class_embeddings(classes),
            count=self.round_size,
        )

    def select_suggested(self, labeled: pl.DataFrame, pool: pl.DataFrame) -> pl.DataFrame:
        suggestions = self.suggest_images(labeled, pool).unique("rank", keep="first")
        return pool.join(suggestions, on="digest", how="semi", maintain_order="left")

    def select_least_confident(self, labeled: pl.DataFrame, pool: pl.DataFrame) -> pl.DataFrame:
        confidences = self.compute_logits(labeled, pool).softmax(1).amax(1)
        return pool[confidences.argsort()[: self.round_size].numpy()]

    def iterate_rounds(
        self, select_images: Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame]
    ) -> Iterator[pl.DataFrame]:
        """Yield the labeled set after each round."""
        labeled = self.initial
        for _ in range(ROUND_COUNT):
            pool = self.pool.join(labeled, on="digest", how="anti", maintain_order="left")
            labeled = pl.concat([labeled, select_images(labeled, pool)])
            yield labeled

    def measure_random(self, round_count: int) -> float:
        draws = (
            self.pool.sample(round_count * self.round_size, seed=draw)
            for draw in range(RANDOM_DRAW_COUNT)
        )
        return mean(self.measure_accuracy(pl.concat([self.initial, draw])) for draw in draws)


def create_simulation(dataset: EmbeddedDataset, seed: int, *, knows_all_names: bool) -> Simulation:
    images = dataset.images.sample(fraction=1, shuffle=True, seed=seed)
    index_in_class = pl.int_range(pl.len()).over("label")
    reserved_count = (pl.len() // 3).clip(upper_bound=RESERVED_PER_CLASS).over("label")
    sample = dataset.sample_long_tail(images.filter(index_in_class >= reserved_count), seed)
    sample = sample.sample(fraction=1, shuffle=True, seed=seed)
    spare = images.join(sample, on="digest", how="anti", maintain_order="left")
    spare = spare.filter(index_in_class < MAX_VALIDATION_PER_CLASS)
    cosines = as_tensor(spare["feature"]) @ as_tensor(sample["feature"]).T
    validation = spare.filter((cosines.amax(1) < DUPLICATE_COSINE).numpy())
    initial_count = round(INITIAL_FRACTION * len(sample))
    initial, pool = sample[:initial_count], sample[initial_count:]
    return Simulation(dataset, initial, pool, validation, knows_all_names)


def measure_strategies(simulation: Simulation) -> Iterator[tuple[str, float]]:
    """Yield accuracies, each named by its strategy and the percentage of the pool it labels."""

    def format_budget(round_count: int) -> str:
        return f"{round_count * ROUND_FRACTION:.0%}"

    yield "pool", len(simulation.pool)
    yield "start", simulation.measure_accuracy(simulation.initial)
    for round_count in (ROUND_COUNT, 2 * ROUND_COUNT):
        yield f"random, {format_budget(round_count)}", simulation.measure_random(round_count)
    *_, labeled = simulation.iterate_rounds(simulation.select_least_confident)
    yield f"least confident, {format_budget(ROUND_COUNT)}", simulation.measure_accuracy(labeled)
    for index, labeled in enumerate(simulation.iterate_rounds(simulation.select_suggested)):
        yield f"suggest, {format_budget(index + 1)}", simulation.measure_accuracy(labeled)


def describe_clusters(simulation: Simulation) -> pl.DataFrame:
    """Return each first-round cluster's size, and the size and novelty of its main class."""
    suggestions = simulation.suggest_images(simulation.initial, simulation.pool)
    images = suggestions.drop_nulls("cluster").join(simulation.pool, on="digest")
    main_label = pl.col("label").mode().sort().first()
    return images.group_by("cluster").agg(
        size=pl.len(),
        main_count=(pl.col("label") == main_label).sum(),
        is_new=~main_label.is_in(simulation.list_classes(simulation.initial)),
    )


def print_accuracy_table(datasets: list[EmbeddedDataset], seeds: list[int]) -> None:
    for knows_all_names in (False, True):
        results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for dataset in datasets:
            for seed in seeds:
                simulation = create_simulation(dataset, seed, knows_all_names=knows_all_names)
                for column, value in measure_strategies(simulation):
                    results[dataset.name][column].append(value)
        rows = {
            name: {column: mean(values) for column, values in row.items()}
            for name, row in results.items()
        }
        columns = list(rows[datasets[0].name])
        rows["mean"] = {column: mean(row[column] for row in rows.values()) for column in columns}
        title = "every dish is a class" if knows_all_names else "with unknown dishes"
        print_row([title, *columns], is_header=True)
        for name, row in rows.items():
            pool_size, *accuracies = row.values()
            print_row([name, round(pool_size), *(f"{value:.1f}" for value in accuracies)])
        print()


def print_cluster_table(datasets: list[EmbeddedDataset], seeds: list[int]) -> None:
    print_row(["set", "clusters", "images", "purity", "of an unknown dish"], is_header=True)
    for dataset in datasets:
        clusters = pl.concat(
            describe_clusters(create_simulation(dataset, seed, knows_all_names=False))
            for seed in seeds
        )
        size, main_count, new_count = clusters.select("size", "main_count", "is_new").sum().row(0)
        fractions = main_count / max(size, 1), new_count / max(len(clusters), 1)
        print_row([dataset.name, len(clusters), size, *(f"{value:.0%}" for value in fractions)])


def main() -> None:
    arguments = create_simulation_parser(__doc__).parse_args()
    configure_process()
    datasets = load_datasets(arguments)
    print_accuracy_table(datasets, arguments.seeds)
    print_cluster_table(datasets, arguments.seeds)


if __name__ == "__main__":
    main()
