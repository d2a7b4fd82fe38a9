"""Named settings: recipes, published benchmarks, and the rows of the papers' tables.

A recipe sets the method and leaves the data settings alone. A benchmark does the opposite.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foodtail.config import TEMPLATE_DIRECTORY
from foodtail.config.params_file import merge_settings, read_yaml, update_params_file
from foodtail.core.errors import FoodtailError


@dataclass(frozen=True)
class PresetDirectory:
    """A directory of YAML presets in this package."""

    kind: str
    directory: str
    sections: tuple[str, ...] = ()  # of the default params, which each preset overrides

    @property
    def files(self) -> dict[str, Path]:
        files = (Path(__file__).parent / self.directory).glob("*.yaml")
        return {
            file.stem: file for file in sorted(files, key=lambda file: (file.stem != "fast", file))
        }

    def get_summaries(self) -> dict[str, str]:
        """Return each preset's first comment line."""
        return {
            name: file.read_text("utf-8").splitlines()[0][2:] for name, file in self.files.items()
        }

    def read(self, name: str) -> dict[str, Any]:
        """Return a preset's settings, merged over those of the preset that it `extends`."""
        if name not in self.files:
            raise FoodtailError(
                f"There is no {self.kind} {name}. The {self.kind}s are {', '.join(self.files)}."
            )
        overrides = read_yaml(self.files[name])
        settings = (
            self.read(overrides.pop("extends")) if "extends" in overrides else self._read_defaults()
        )
        merge_settings(settings, overrides)
        return settings

    def _read_defaults(self) -> dict[str, Any]:
        defaults = read_yaml(TEMPLATE_DIRECTORY / "params.yaml")
        return {section: defaults[section] for section in self.sections}


RECIPES = PresetDirectory("recipe", ".", ("caption", "model", "phase1", "phase2"))
BENCHMARKS = PresetDirectory("benchmark", "benchmarks")
TABLES = PresetDirectory("table", "tables")


def apply_recipe(name: str, file: Path) -> None:
    update_params_file(file, RECIPES.read(name))
