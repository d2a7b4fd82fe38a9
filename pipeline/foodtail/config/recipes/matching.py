"""Identification of the recipe behind params.yaml, which stores a recipe's values and no name."""

from collections.abc import Mapping
from typing import Any

from foodtail.config.params_file import flatten_settings
from foodtail.config.recipes import RECIPES


def find_nearest_recipe(settings: Mapping[str, Any]) -> tuple[str, list[str]]:
    """Return the recipe with the fewest differences from `settings`, and the keys that differ.

    `settings` has every key of the recipes' sections, in dotted form.
    """
    differing_keys = {
        name: [
            key
            for key, value in flatten_settings(RECIPES.read(name)).items()
            if settings[key] != value
        ]
        for name in RECIPES.files
    }
    return min(differing_keys.items(), key=lambda item: len(item[1]))
