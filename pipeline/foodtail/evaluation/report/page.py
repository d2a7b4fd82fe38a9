"""The HTML report: a single file with inline styles, script and thumbnails."""

import base64
import hashlib
import json
import math
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import polars as pl

from foodtail.data.previews import load_previews
from foodtail.data.readers.class_list import ClassDetails, ClassList
from foodtail.evaluation.report import findings
from foodtail.evaluation.report.image_selection import select_images
from foodtail.evaluation.report.redaction import redact_paths, shorten_paths
from foodtail.models.provenance import Provenance

MAX_EXCLUDED_FILES = 100
TEMPLATE_FILE = Path(__file__).with_suffix(".html")


def render_page(
    predictions: pl.DataFrame,
    class_table: pl.DataFrame,
    class_details: ClassList,
    *,
    provenance: Provenance,
    test_digest: str,
    split_summary: dict[str, Any],
    excluded_files: dict[str, str],
    audit: dict[str, list[Any]],
    all_paths: Iterable[str] = (),
) -> bytes:
    """Render the report from the tables of `build_prediction_table` and `build_class_table`.

    Each path is shown as a suffix that is unique among `all_paths`.
    """
    class_table = findings.add_top_confusion(class_table, predictions)
    model_names = [name for name in ("zero_shot", "final") if name in class_table.columns]
    min_size, max_size = min(class_table["train_photos"]), max(class_table["train_photos"])
    x_min, x_range = math.log1p(min_size), math.log1p(max_size) - math.log1p(min_size) or 1
    selection = select_images(predictions, audit)
    thumbnails = load_previews(selection.paths)
    short_paths = shorten_paths([*all_paths, *selection.paths, *excluded_files])
    script = TEMPLATE_FILE.with_suffix(".js").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "format_percent": lambda fraction: f"{100 * fraction:.1f}",
        "format_gain": lambda fraction: f"{round(100 * fraction, 1) + 0:+.1f}".replace("-", "−"),
        "format_label": lambda label: _format_label(label, class_details),
        "format_json": partial(json.dumps, ensure_ascii=False),
        "shorten_path": short_paths.__getitem__,
        "redact_paths": redact_paths,
        "encode_thumbnail": lambda path: _encode_base64(thumbnails.get(path, b"")),
        "scale_x": lambda size: round(2 + 96 * (math.log1p(size) - x_min) / x_range, 2),
        "scale_y": lambda accuracy: round(100 * (1 - accuracy), 2),
    }
    page = environment.from_string(TEMPLATE_FILE.read_text("utf-8")).render(
        selection=selection,
        provenance=provenance,
        test_digest=test_digest,
        audit_counts={key: len(items) for key, items in audit.items()},
        split_summary=split_summary,
        excluded_files=list(excluded_files.items()),
        max_excluded_files=MAX_EXCLUDED_FILES,
        accuracy_rows=findings.summarize_accuracy(predictions, class_table),
        sure_rows=findings.summarize_sure_predictions(predictions),
        classes=class_table.to_dicts(),
        priority_classes=findings.find_priority_classes(class_table),
        model_names=model_names,
        size_bins=findings.average_by_class_size(class_table, model_names).to_dicts(),
        size_ticks=findings.compute_size_ticks(min_size, max_size),
        stylesheet=TEMPLATE_FILE.with_suffix(".css").read_text("utf-8"),
        script=script,
        script_hash=_encode_base64(hashlib.sha256(script.encode()).digest()),
    )
    return page.encode(errors="replace")


def _format_label(label: str, class_details: ClassList) -> str:
    """Return the class's display name, or else its label with spaces, at which it can wrap."""
    display_name = class_details.get(label, ClassDetails()).display_name
    return display_name or label.replace("_", " ").strip() or label


def _encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
