"""Feature tables sampled around random dish centers."""

import hashlib
import itertools

import polars as pl
import torch
from torch.nn import functional as F

WIDTH, DISH_COUNT = 96, 40


class SyntheticDishes:
    """Dish i has the label `f"{i:02}"`. A project's classes are the first few dishes."""

    def __init__(self, class_count, seed=0):
        self.generator = torch.Generator().manual_seed(seed)
        self.centers, self.offset = self._sample_directions(DISH_COUNT), self._sample_directions(1)
        self.classes = [f"{dish:02}" for dish in range(class_count)]
        self.class_embeddings = F.normalize(
            self.centers[:class_count] + self._sample_directions(class_count)
        )
        self._indices = itertools.count()

    def sample_images(self, dish, count, label=None, split="train", domain="target"):
        """Return rows whose paths start with the true dish, whatever their label."""
        noise = 0.7 * self._sample_directions(count)
        paths = [f"{dish:02}/{next(self._indices)}.jpg" for _ in range(count)]
        digests = [hashlib.sha256(path.encode()).hexdigest() for path in paths]
        table = pl.DataFrame({"path": paths, "digest": digests})
        return table.with_columns(
            feature=F.normalize(self.offset + self.centers[dish] + noise).numpy(),
            label=pl.lit(f"{dish if label is None else label:02}"),
            split=pl.lit(split),
            domain=pl.lit(domain),
            group=pl.lit(None, pl.String),
        )

    def sample_classes(self, sizes, **options):
        return pl.concat(
            self.sample_images(dish, size, **options) for dish, size in enumerate(sizes) if size
        )

    def _sample_directions(self, count):
        return F.normalize(torch.randn(count, WIDTH, generator=self.generator))
