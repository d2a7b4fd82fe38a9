"""Plots of the class table, and Matplotlib helpers."""

from pathlib import Path

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.ticker import MaxNLocator, PercentFormatter

from foodtail.core.files import write_atomically
from foodtail.evaluation.report.findings import average_by_class_size

GROUP_COLORS = {"head": "#0072b2", "medium": "#009e73", "tail": "#e69f00"}
MODEL_STYLES = {  # legend label, color and line style
    "zero_shot": ("zero-shot", "#888888", ":"),
    "phase1": ("phase I", "#56b4e9", "--"),
    "phase2": ("phase II", "#e69f00", "--"),
    "final": ("final", "#222222", "-"),
}
MAX_TICK_LABELS = 45
MAX_LABEL_LENGTH = 24


def plot_class_distribution(class_table: pl.DataFrame, output_file: Path) -> None:
    axes = create_axes("Training images per class", "class, by rank", "images")
    for (group,), rows in class_table.group_by("group", maintain_order=True):
        legend_label = f"{group} ({len(rows)})"
        axes.bar(rows["rank"], rows["train_photos"], color=GROUP_COLORS[group], label=legend_label)
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    if len(class_table) <= MAX_TICK_LABELS and _has_glyphs("".join(class_table["label"])):
        tick_labels = [sanitize_label(label) for label in class_table["label"]]
        axes.set_xticks(class_table["rank"], tick_labels, rotation=60, ha="right", size=8)
        axes.set_xlabel("")
    write_with_legend(axes, output_file)


def plot_accuracy_by_size(class_table: pl.DataFrame, output_file: Path) -> None:
    """Plot the final model's accuracy per class, and each model's mean per class size bin."""
    axes = create_axes("Accuracy by class size", "training images in the class", "top-1 accuracy")
    tested_classes = class_table.drop_nulls("final")
    sizes, accuracies = tested_classes["train_photos"], tested_classes["final"]
    axes.scatter(sizes, accuracies, 14, "#222222", alpha=0.25, label="one class")
    model_names = [name for name in MODEL_STYLES if name in class_table.columns]
    means = average_by_class_size(class_table, model_names)
    for name in model_names:
        label, color, style = MODEL_STYLES[name]
        axes.plot(means["train_photos"], means[name], f"o{style}", color=color, label=label, ms=4)
    axes.set_xscale("symlog", base=2, linthresh=1, linscale=0.5)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(-0.03, 1.03)
    write_with_legend(axes, output_file)


def sanitize_label(label: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return `label` as literal text: `$` starts mathtext, and `_` hides a legend entry."""
    text = label if _has_glyphs(label) else label.encode("ascii", "replace").decode()
    return text[:max_length].replace("$", r"\$").replace("_", " ")


def create_axes(title: str, x_label: str, y_label: str) -> Axes:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def write_with_legend(axes: Axes, output_file: Path) -> None:
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.legend(loc="outside right upper", frameon=False)
    write_figure(figure, output_file)


def write_figure(figure: Figure, output_file: Path) -> None:
    with write_atomically(output_file) as temporary_file:
        figure.savefig(temporary_file, format=output_file.suffix.removeprefix("."), dpi=130)


def _has_glyphs(text: str) -> bool:
    """Return whether the default font has a glyph for every character of `text`."""
    charmap = get_font(findfont("sans")).get_charmap()
    return all(ord(character) in charmap for character in text)
