"""Plots of the papers' figures: CutMix samples, t-SNE, and accuracy by group in each domain."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from sklearn.manifold import TSNE

from foodtail.data.splits.class_groups import GROUPS
from foodtail.evaluation.report.figures import sanitize_label, write_figure

MARKERS = "o^s"


def plot_cutmix_gallery(
    labels: Sequence[str], images_by_k: Mapping[int, np.ndarray], output_file: Path
) -> None:
    """Plot one row per tail image and one column per k. Each k's images are [N, H, W, 3]."""
    row_count, column_count = len(labels), len(images_by_k)
    figure = Figure(figsize=(1.8 * column_count, 1.8 * row_count + 0.4), layout="constrained")
    grid = figure.subplots(
        row_count, column_count, squeeze=False, subplot_kw={"xticks": [], "yticks": []}
    )
    for column, (k, images) in zip(grid.T, images_by_k.items(), strict=True):
        column[0].set_title(f"k = {k}")
        for axes, image in zip(column, images, strict=True):
            axes.imshow(image)
    for axes, label in zip(grid[:, 0], labels, strict=True):
        axes.set_ylabel(sanitize_label(label), size=8)
    write_figure(figure, output_file)


def plot_tsne(
    feature_spaces: Mapping[str, np.ndarray],
    labels: Sequence[str],
    categories: Sequence[str],
    title: str,
    output_file: Path,
) -> None:
    """Plot one panel per feature space, with a color per label and a marker per category."""
    label_colors = {label: f"C{index}" for index, label in enumerate(dict.fromkeys(labels))}
    category_markers = dict(zip(sorted(set(categories)), MARKERS, strict=False))
    point_colors = np.array([label_colors[label] for label in labels])
    figure = Figure(figsize=(4.2 * len(feature_spaces) + 2, 4.6), layout="constrained")
    for index, (name, features) in enumerate(feature_spaces.items(), 1):
        axes = figure.add_subplot(1, len(feature_spaces), index, title=name, xticks=[], yticks=[])
        perplexity = min(30, (len(features) - 1) / 3)
        points = TSNE(
            perplexity=perplexity, metric="cosine", init="random", random_state=0
        ).fit_transform(features)
        for category, marker in category_markers.items():
            mask = np.array(categories) == category
            x, y = points[mask].T
            axes.scatter(x, y, 18, point_colors[mask].tolist(), marker=marker, alpha=0.8)
    legend_handles = [
        Line2D([], [], color=color, lw=6, label=sanitize_label(label))
        for label, color in label_colors.items()
    ]
    legend_handles += [
        Line2D([], [], color="#555555", marker=marker, ls="", label=category)
        for category, marker in category_markers.items()
    ]
    figure.legend(handles=legend_handles, loc="outside right center", frameon=False)
    figure.suptitle(title)
    write_figure(figure, output_file)


def plot_group_grid(class_table: pl.DataFrame, output_file: Path) -> None:
    """Plot the mean `accuracy` of the classes in each pair of `source` and `target` groups."""
    source_groups, target_groups = (
        [group for group in (*GROUPS, "none") if group in class_table[domain]]
        for domain in ("source", "target")
    )
    figure = Figure(figsize=(5.5, 4.6), layout="constrained")
    axes = figure.add_subplot(
        title="Mean per-class top-1",
        xlabel="group in the target domain",
        ylabel="group in the source (web) domain",
    )
    means = np.full((len(source_groups), len(target_groups)), np.nan)
    for (source, target), rows in class_table.group_by("source", "target"):
        y, x = source_groups.index(source), target_groups.index(target)
        means[y, x] = mean = rows["accuracy"].to_numpy().mean()
        color = "white" if mean > 0.6 else "black"
        axes.text(x, y, f"{mean:.1%}\nclasses: {len(rows)}", ha="center", va="center", color=color)
    axes.imshow(means, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axes.set_xticks(range(len(target_groups)), target_groups)
    axes.set_yticks(range(len(source_groups)), source_groups)
    write_figure(figure, output_file)
