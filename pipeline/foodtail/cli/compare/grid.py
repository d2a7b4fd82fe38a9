"""Expansion of a table, recipes, swept values and seeds into the complete params of each run."""

import copy
import itertools
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from foodtail.config.migrations import migrate_params
from foodtail.config.params_file import flatten_settings, merge_settings, read_yaml, validate_params
from foodtail.config.recipes import RECIPES, TABLES
from foodtail.config.schema import Params
from foodtail.core.errors import FoodtailError
from foodtail.stages import paths

MAX_RUNS = 10_000
SCORED_MODELS = ("zero_shot", "phase1", "phase2")

type Settings = dict[str, Any]  # by dotted key; `recipe` names a recipe, and `scored` a model


class ComparisonFile(BaseModel):
    """Defines named rows of settings. `recipe` and `set` apply to every row."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    recipe: str | None = None
    set: Settings = {}
    rows: dict[str, Settings | None]


@dataclass(frozen=True)
class Run:
    row: str
    params: Params
    scored: str | None = None  # the model in metrics.json to report; None for the final one
    base_settings: Settings = field(default_factory=dict)  # params.yaml, without the seed
    grid_settings: Settings = field(default_factory=dict)  # those that `row` does not show

    @property
    def title(self) -> str:
        return f"{self.row}, seed {self.params.seed}"


@dataclass(frozen=True)
class Grid:
    """Describes the Cartesian product of the rows, the values of each axis, and the seeds."""

    rows: dict[str, Settings]
    axes: dict[str, list[Any]]
    seeds: list[Any]
    epoch_divisor: float
    table_settings: Settings = field(default_factory=dict)  # the table's `recipe` and `set`

    @classmethod
    def parse(
        cls,
        table: str | None,
        recipes: list[str],
        assignments: list[str],
        row_names: list[str],
        seeds: str,
        epoch_divisor: float,
    ) -> Grid:
        """Parse the arguments of `foodtail compare`. An empty `row_names` selects every row."""
        table_settings, rows = _read_rows(table) if table else ({}, {"": {}})
        if unknown_names := set(row_names) - set(rows):
            raise FoodtailError(
                f"There is no row {min(unknown_names)}. The rows are {'; '.join(rows)}."
            )
        axes: dict[str, list[Any]] = {"recipe": list(dict.fromkeys(recipes))} if recipes else {}
        for assignment in assignments:
            key, _, text = assignment.partition("=")
            if key in axes:
                raise FoodtailError(f"{key} is set twice. List its values together: {key}=a,b")
            axes[key] = _parse_values(text, assignment)
        rows = {name: row for name, row in rows.items() if name in row_names or not row_names}
        if any("seed" in keys for keys in (axes, *rows.values())):
            raise FoodtailError("seed cannot be set by --set or by a row. Use --seeds.")
        seed_values = _parse_values(seeds, f"--seeds {seeds}")
        return cls(rows, axes, seed_values, epoch_divisor, table_settings)

    def build_runs(self) -> list[Run]:
        """Return the validated runs, ordered by seed so that a partial grid covers every row."""
        run_count = math.prod(map(len, (self.rows, self.seeds, *self.axes.values())))
        if run_count > MAX_RUNS:
            raise FoodtailError(f"The grid has {run_count} runs, above the limit of {MAX_RUNS}.")
        base_document, runs = migrate_params(read_yaml(paths.PARAMS)), []
        if base_document["compute"]["machines"] == 1:  # the processes each take a run of their own
            base_document["compute"]["processes"] = 1
        base_settings = {
            key: value for key, value in flatten_settings(base_document).items() if key != "seed"
        }
        for seed, name, *values in itertools.product(self.seeds, self.rows, *self.axes.values()):
            point = dict(zip(self.axes, values, strict=True))
            displayed = {key: value for key, value in point.items() if len(self.axes[key]) > 1}
            if not name and not displayed:
                displayed = {"recipe": point["recipe"]} if point.get("recipe") else point
            title = _format_row_title(name, displayed)
            grid_settings = {
                "table": self.table_settings,
                "shorten": float(self.epoch_divisor),
                "axes": sorted(self.axes),
                "fixed": {key: value for key, value in point.items() if key not in displayed},
            }
            try:
                settings = self.rows[name] | point | {"seed": seed}
                if (scored := settings.pop("scored", None)) not in (None, *SCORED_MODELS):
                    raise FoodtailError(
                        f"scored is {scored}, expected one of {', '.join(SCORED_MODELS)}."
                    )
                params = self._build_params(base_document, settings)
            except FoodtailError as error:
                raise FoodtailError(f"{title}: {error}") from error
            runs.append(Run(title, params, scored, base_settings, grid_settings))
        return runs

    def _build_params(self, base_document: Any, settings: Settings) -> Params:
        document = copy.deepcopy(base_document)
        if recipe := settings.pop("recipe", None):
            merge_settings(document, RECIPES.read(recipe))
        for key, value in settings.items():
            for component in reversed(key.split(".")):
                value = {component: copy.deepcopy(value)}
            merge_settings(document, value)
        validate_params(document)
        for phase in (document["phase1"], document["phase2"]):
            phase["epochs"] = max(1, round(phase["epochs"] / self.epoch_divisor))
        return validate_params(document)


def format_setting(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _format_row_title(row_name: str, settings: Settings) -> str:
    texts = {key: format_setting(value) for key, value in settings.items()}
    assignments = (text if key == "recipe" else f"{key}={text}" for key, text in texts.items())
    return ", ".join(filter(None, (row_name, *assignments)))


def _read_rows(name: str) -> tuple[Settings, dict[str, Settings]]:
    """Return the settings that all rows share, and each row's settings, which include them."""
    try:
        table = ComparisonFile.model_validate(
            read_yaml(Path(name)) if Path(name).is_file() else TABLES.read(name)
        )
    except ValidationError as error:
        raise FoodtailError(
            f"{name} is not a comparison file: expected `rows`, which maps names to settings, "
            "and optionally `recipe` and `set`."
        ) from error
    if not table.rows:
        raise FoodtailError(f"{name} has no rows.")
    shared = {"recipe": table.recipe} | table.set
    return shared, {row: shared | (overrides or {}) for row, overrides in table.rows.items()}


def _parse_values(text: str, argument: str) -> list[Any]:
    """Return the distinct YAML values in the comma-separated `text`. Errors quote `argument`."""
    try:
        values = YAML(typ="safe").load(f"[{text}]")
    except YAMLError as error:
        raise FoodtailError(
            f"Cannot parse {argument}: separate values by commas, and quote any that contain "
            "YAML syntax."
        ) from error
    if not values:
        raise FoodtailError(f"{argument} has no value. The syntax is phase2.k=0,1,3")
    return [value for index, value in enumerate(values) if value not in values[:index]]
