"""Selection of the report's images, so that none appears in two sections."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

import polars as pl

from foodtail.evaluation.report import findings

# These bound the page's size.
MAX_FINDINGS_PER_SECTION = 24
MAX_IMAGES_PER_PAIR = 4
# A fault in the data takes precedence over the test error that it causes. The rest come last.
PRIORITY_AUDIT_KEYS = ("two_labels", "wrong_labels", "off_topic")
OTHER_AUDIT_KEYS = ("across_splits", "repeats")

type ImageRecord = dict[str, Any]
type Finding = ImageRecord | list[ImageRecord]  # one image, or a pair of duplicates


class ImageSelection(NamedTuple):
    audit: dict[str, list[Finding]]
    confused_pairs: list[dict[str, Any]]
    other_errors: list[Finding]
    paths: list[str]  # of all these images


def select_images(predictions: pl.DataFrame, audit: Mapping[str, list[Finding]]) -> ImageSelection:
    """Fill each section with its first findings whose images no earlier section has taken."""
    selected_images: list[ImageRecord] = []

    def select_findings(
        candidates: Iterable[Finding], max_count: int = MAX_FINDINGS_PER_SECTION
    ) -> list[Finding]:
        used_keys = _collect_image_keys(selected_images)
        available = (
            finding
            for finding in candidates
            if used_keys.isdisjoint(_collect_image_keys(_list_images(finding)))
        )
        section = list(islice(available, max_count))
        selected_images.extend(image for finding in section for image in _list_images(finding))
        return section

    audit_sections = {key: select_findings(audit.get(key, [])) for key in PRIORITY_AUDIT_KEYS}
    confused_pairs = [
        pair | {"images": select_findings(pair["images"], MAX_IMAGES_PER_PAIR)}
        for pair in findings.find_confused_pairs(predictions)
    ]
    other_errors = select_findings(findings.sort_errors_by_loss(predictions).iter_rows(named=True))
    audit_sections |= {key: select_findings(audit.get(key, [])) for key in OTHER_AUDIT_KEYS}
    paths = [image["path"] for image in selected_images]
    return ImageSelection(audit_sections, confused_pairs, other_errors, paths)


def _list_images(finding: Finding) -> list[ImageRecord]:
    return finding if isinstance(finding, list) else [finding]


def _collect_image_keys(images: Iterable[ImageRecord]) -> set[str]:
    """Return the digests, and also the paths, because an earlier release's audit has only those."""
    return {image[key] for image in images for key in ("digest", "path") if key in image}
