"""The `data` and `split` sections of params.yaml."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from foodtail.config.section import Count, Positive, Section, Text

LAYOUT_DEFAULTS: dict[str, object] = {
    "annotations": "auto",
    "path_column": "auto",
    "label_column": "auto",
    "split_column": "auto",
    "label_pattern": None,
    "exclude": [],
}


class DataParams(Section):
    dataset: Literal[
        "demo", "folders", "food101", "food101_lt", "vfn", "vfn_lt", "upmc_eth", "upmc_eth_lt"
    ]
    """Selects the data set. `folders` reads your own images in any supported layout, `demo`
    generates synthetic ones, and the others are public data sets and their benchmarks."""
    photos: Text | None
    """Locates the target-domain images: a directory, an archive, an annotation file or
    `hf://datasets/OWNER/NAME`. For a public data set, null downloads it."""
    web: Text | None
    """Locates the source-domain images, in the same forms as `photos`. They are only trained on."""
    unlabelled: Text | None
    """Locates a directory or archive of unlabeled images, which `name_anchored` pseudo-labels."""
    classes: Text | None
    """Locates a file of class names and details. `auto` finds a classes.csv in the project or
    with the images, or else a file that names numeric labels; null reads none."""
    group: Text | None
    """Names the annotation column whose images stay in one split together. `auto` finds a column
    named group, user or meal, and null disables grouping."""
    annotations: list[Text] | Literal["auto"] | None
    """Lists glob patterns of the annotation files to read, whose rows then take precedence.
    `auto` reads every file that names images, and null reads none."""
    path_column: Text
    """Names the annotation column that identifies the image. `auto` detects it."""
    label_column: Text
    """Names the annotation column that holds the class. `auto` detects it."""
    split_column: Text | None
    """Names the annotation column that holds train, val or test. `auto` detects it, and null
    takes the splits from the paths only."""
    class_level: int | Literal["auto"]
    """Selects the directory level that names the class, not counting wrapper and split
    directories: 1 is the outermost and -1 the innermost. `auto` stops if that is ambiguous."""
    label_pattern: Text | None
    """Gives a regular expression whose first group extracts the class from each file name.
    With null, file names carry no labels."""
    exclude: list[Text]
    """Lists glob patterns of files and directories to leave out, relative to `photos` and `web`.
    A pattern without a slash matches a name at any depth."""

    @property
    def has_web(self) -> bool:
        return bool(self.web) or self.dataset == "demo"

    @property
    def is_food101(self) -> bool:
        """Return whether the target domain is ETH Food-101."""
        return self.dataset.startswith(("food101", "upmc_eth"))

    @field_validator("class_level")
    @classmethod
    def _validate_class_level(cls, level: int | str) -> int | str:
        if level == 0:
            raise ValueError("0 is not a level. The outermost is 1 and the innermost is -1")
        return level

    @field_validator("label_pattern")
    @classmethod
    def _validate_label_pattern(cls, pattern: str | None) -> str | None:
        try:
            if pattern and not re.compile(pattern).groups:
                raise ValueError(f"{pattern} needs a group in parentheses that captures the class")
        except re.PatternError as error:
            raise ValueError(f"{pattern} is not a regular expression: {error}") from error
        return pattern

    @model_validator(mode="after")
    def _validate_sources(self) -> Self:
        if self.dataset == "demo" and (self.photos or self.web or self.unlabelled):
            raise ValueError(
                "the demo generates its own images. Set data.dataset to folders (or food101), "
                "or data.photos, data.web and data.unlabelled to null"
            )
        if self.dataset == "folders" and not self.photos:
            raise ValueError("data.dataset is folders, so set data.photos to your images")
        if self.dataset.startswith("upmc") and not self.web:
            raise ValueError(
                "UPMC Food-101 cannot be downloaded without an account. Get the archive from "
                "https://www.kaggle.com/datasets/gianmarco96/upmcfood101 and set data.web to it"
            )
        return self

    @model_validator(mode="after")
    def _validate_layout_settings(self) -> Self:
        if self.dataset != "folders" and not self.web:
            for key, default in LAYOUT_DEFAULTS.items():
                if getattr(self, key) != default:
                    raise ValueError(
                        f"{key} does nothing with data.dataset {self.dataset}, whose layout is "
                        f"fixed. Set it to {'null' if default is None else default}"
                    )
        return self


class ProfileParams(Section):
    profile: Literal["natural", "pareto", "exponential", "consumption"]
    """Selects the class-size distribution to which the training images are subsampled.
    `natural` keeps them as collected."""
    imbalance_ratio: Annotated[float, Field(ge=1)] | None
    """Sets the size of the largest class divided by that of the smallest. It is required under
    `pareto` and `exponential`, and null otherwise."""
    max_per_class: Count | None
    """Limits the training images per class. With null, the limit is the largest class's size."""
    pareto_alpha: Annotated[float, Field(ge=0.1, le=100)]
    """Sets the shape parameter of the `pareto` profile."""
    frequencies: dict[str, Positive] | Text | None
    """Gives each class's relative frequency under `consumption`: a CSV file, a mapping, or
    `nhanes` for US adults. It is null under other profiles."""
    order: Literal["size", "shuffled"]
    """Ranks the classes for `pareto` and `exponential`, by their size or at random by the seed."""

    @model_validator(mode="after")
    def _validate_profile_settings(self) -> Self:
        profiles_by_key = {
            "imbalance_ratio": ("pareto", "exponential"),
            "frequencies": ("consumption",),
        }
        for key, profiles in profiles_by_key.items():
            if self.profile in profiles and not getattr(self, key):
                raise ValueError(f"the {self.profile} profile needs a value for {key}")
            if self.profile not in profiles and getattr(self, key) is not None:
                raise ValueError(
                    f"{key} does nothing under the {self.profile} profile. "
                    f"Set it to null, or set profile to {' or '.join(profiles)}"
                )
        if self.order != "size" and self.profile not in profiles_by_key["imbalance_ratio"]:
            raise ValueError(f"order does nothing under the {self.profile} profile. Set it to size")
        return self


class SplitParams(ProfileParams):
    test_fraction: Annotated[float, Field(gt=0, lt=1)]
    """Sets the fraction of each class that is held out when the data has no test or val split."""
    test_per_class: Count | None
    """Limits the test images per class. With null, all are kept."""
    web: ProfileParams
    """Subsamples the source-domain images, with the same keys as the target domain."""
