"""Formatting of a comparison as text tables, Markdown or JSON."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from rich.cells import cell_len

from foodtail.core.console import strip_control_characters
from foodtail.evaluation.comparison.result import (
    AccuracyDifference,
    ClassChange,
    Comparison,
    FlippedImage,
    SubsetComparison,
)
from foodtail.evaluation.report.redaction import redact_paths, shorten_paths

type OutputFormat = Literal["table", "json", "markdown"]
type QuoteText = Callable[[str], str]  # makes a user's text inert in the output format

METRIC_TITLES = {"balanced": "mean per-class top-1", "top1": "top-1"}
VERDICT_TITLES = {
    "better": "better",
    "worse": "worse",
    "inconclusive": "too few images to tell",
    "identical": "the same model",
}


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def format_comparison(comparison: Comparison, output_format: OutputFormat, max_rows: int) -> str:
    """JSON is complete. In the other formats, each list has at most `max_rows` rows."""
    if output_format == "json":
        return json.dumps(comparison.model_dump(), indent=2) + "\n"
    if output_format == "markdown":
        comparison = _redact_comparison(comparison)
        quote, format_table = _format_code_span, _format_markdown_table
    else:
        quote, format_table = strip_control_characters, _format_text_table
    blocks = _iterate_blocks(comparison, quote, max_rows)
    return "\n\n".join(b if isinstance(b, str) else format_table(b) for b in blocks) + "\n"


def format_points(fraction: float) -> str:
    return f"{100 * fraction:+.1f}"


def _iterate_blocks(
    comparison: Comparison, quote: QuoteText, max_rows: int
) -> Iterator[str | Table]:
    yield _format_verdict(comparison)
    yield from (f"Warning: {quote(warning)}" for warning in comparison.warnings)
    yield _build_model_table(comparison, quote)
    yield from _iterate_accuracy_blocks(comparison)
    classes = comparison.classes
    renamed_rows = [[quote(name), quote(label)] for name, label in classes.renamed.items()]
    tables = {
        "Classes added": _build_class_table(classes.added, quote),
        "Classes removed": _build_class_table(classes.removed, quote),
        "Classes renamed": Table(["old name", "today's name"], renamed_rows),
        "Classes that gained": _build_class_table(classes.gained, quote),
        "Classes that lost": _build_class_table(classes.lost, quote),
        "Images fixed": _build_flip_table(comparison.fixed, quote),
        "Images regressed": _build_flip_table(comparison.regressed, quote),
    }
    for title, (header, rows) in tables.items():
        if rows:
            note = f" (the first {max_rows} shown)" if 0 < max_rows < len(rows) else ""
            yield f"{title}: {len(rows)}{note}"
        if rows[:max_rows]:
            yield Table(header, rows[:max_rows])


def _format_verdict(comparison: Comparison) -> str:
    verdict = f"Verdict: {VERDICT_TITLES[comparison.verdict]}."
    if comparison.verdict == "identical":
        return verdict
    result = comparison.get_deciding_difference()
    has_other_classes = comparison.all_classes != comparison.old_classes
    return (
        f"{verdict} {METRIC_TITLES[comparison.metric].capitalize()}"
        + " on the old model's classes" * has_other_classes
        + f" changed by {format_points(result.difference)} points "
        f"(95% interval {_format_interval(result)})."
    )


def _build_model_table(comparison: Comparison, quote: QuoteText) -> Table:
    rows = []
    for role, model in (("old", comparison.old), ("new", comparison.new)):
        name = quote(model.name) + (f" ({model.commit[:7]})" if model.commit else "")
        recipe = quote(model.recipe) if model.recipe else "unknown"
        rows.append([role, name, model.id, recipe, quote(model.encoder)])
    return Table(["model", "source", "id", "recipe", "encoder"], rows)


def _iterate_accuracy_blocks(comparison: Comparison) -> Iterator[str | Table]:
    subsets = {"Scored": comparison.all_classes}
    if comparison.all_classes != comparison.old_classes:
        subsets = {
            "On the old model's classes": comparison.old_classes,
            "On all classes, where a model fails those that it lacks": comparison.all_classes,
        }
    for title, subset in subsets.items():
        clusters = f", in {subset.cluster_count} independent clusters"
        yield (
            f"{title}: {subset.image_count} test images of {subset.class_count} classes"
            f"{clusters * (subset.cluster_count < subset.image_count)}."
        )
        yield _build_accuracy_table(subset)
    if reasons := Counter(comparison.left_out.values()).most_common():
        yield f"Left out: {', '.join(f'{count} ({reason})' for reason, count in reasons)}."


def _build_accuracy_table(subset: SubsetComparison) -> Table:
    rows = [
        [
            title,
            f"{result.old:.1%}",
            f"{result.new:.1%}",
            format_points(result.difference),
            _format_interval(result),
            VERDICT_TITLES[result.verdict],
        ]
        for metric, title in METRIC_TITLES.items()
        for result in [getattr(subset, metric)]
    ]
    return Table(["metric", "old", "new", "change", "95% interval", "verdict"], rows)


def _build_class_table(changes: list[ClassChange], quote: QuoteText) -> Table:
    rows = [
        [quote(c.label), *map(str, (c.image_count, c.old_correct_count, c.new_correct_count))]
        for c in changes
    ]
    return Table(["class", "images", "old correct", "new correct"], rows)


def _build_flip_table(flips: list[FlippedImage], quote: QuoteText) -> Table:
    rows = [
        [
            f"{quote(flip.old_prediction)} {flip.old_probability:.0%}",
            f"{quote(flip.new_prediction)} {flip.new_probability:.0%}",
            quote(flip.path),
        ]
        for flip in flips
    ]
    return Table(["old prediction", "new prediction", "image"], rows)


def _format_interval(result: AccuracyDifference) -> str:
    return f"{format_points(result.low)} to {format_points(result.high)}"


def _format_text_table(table: Table) -> str:
    lines = [table.header, *table.rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "".join(
            f"  {cell}{' ' * (width - cell_len(cell))}"
            for cell, width in zip(line, widths, strict=True)
        ).rstrip()
        for line in lines
    )


def _format_markdown_table(table: Table) -> str:
    lines = [table.header, ["---"] * len(table.header), *table.rows]
    return "\n".join(
        f"| {' | '.join(cell.replace('|', r'\|') for cell in line)} |" for line in lines
    )


def _format_code_span(text: str) -> str:
    """Quote `text` so that Markdown renders no markup, link or mention in it."""
    text = strip_control_characters(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * ("`" in text)
    return f"{fence}{padding}{text}{padding}{fence}"


def _redact_comparison(comparison: Comparison) -> Comparison:
    """Return a copy without absolute paths, because Markdown is posted where others read it."""
    result = comparison.model_copy(deep=True)
    flips = [*result.fixed, *result.regressed]
    short_paths = shorten_paths(flip.path for flip in flips)
    for flip in flips:
        flip.path = short_paths[flip.path]
    for model in (result.old, result.new):
        model.name = redact_paths(model.name)
    result.warnings = list(map(redact_paths, result.warnings))
    return result
