"""Subsample the training images to a long-tailed profile.

Selection uses a hash of the seed and the image's content. So different ratios give nested subsets,
and renaming or adding images does not reshuffle the others.
"""

from collections import Counter

import polars as pl

from foodtail.config.data_params import ProfileParams
from foodtail.data.class_names import look_up_by_class
from foodtail.data.splits import profiles
from foodtail.data.splits.seeding import hash_to_uniform


def subsample_classes(
    train: pl.DataFrame, profile: ProfileParams, seed: int, domain: str
) -> pl.DataFrame:
    """Subsample one domain's training images. A class smaller than its quota keeps them all."""
    if train.is_empty():
        return train
    sizes = Counter(train["label"])
    ranked_labels = sorted(sizes, key=lambda label: hash_to_uniform(seed, domain, label))
    if profile.order == "size":
        ranked_labels.sort(key=lambda label: -sizes[label])
    quotas = _compute_quotas(ranked_labels, profile, profile.max_per_class or max(sizes.values()))
    return sample_per_class(train, pl.col("label").replace_strict(ranked_labels, quotas), seed)


def sample_per_class(images: pl.DataFrame, quota: pl.Expr | int, seed: int) -> pl.DataFrame:
    """Return at most `quota` rows of each class."""
    priorities = pl.Series(
        [hash_to_uniform(seed, "train", digest) for digest in images["digest"]], dtype=pl.Float64
    )
    shuffled = images.with_columns(priority=priorities).sort("priority", "path")
    return shuffled.filter(pl.int_range(pl.len()).over("label") < quota).drop("priority")


def _compute_quotas(ranked_labels: list[str], profile: ProfileParams, max_count: int) -> list[int]:
    ratio = profile.imbalance_ratio or 1
    match profile.profile:
        case "pareto":
            return profiles.compute_pareto_counts(
                len(ranked_labels), max_count, ratio, profile.pareto_alpha
            )
        case "exponential":
            return profiles.compute_exponential_counts(len(ranked_labels), max_count, ratio)
        case "consumption":
            assert isinstance(profile.frequencies, dict), "a named table is read first"
            frequencies = look_up_by_class(
                ranked_labels, profile.frequencies, "params.yaml: frequencies"
            )
            return profiles.compute_consumption_counts(frequencies, max_count)
        case "natural":
            return [max_count] * len(ranked_labels)
