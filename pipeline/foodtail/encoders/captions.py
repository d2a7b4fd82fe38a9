"""An image's caption: a title and a list of ingredients."""

import re
from collections.abc import Iterable
from typing import NamedTuple

MAX_INGREDIENTS = 20


class Caption(NamedTuple):
    title: str
    ingredients: list[str]

    @classmethod
    def normalize(cls, title: str, ingredients: str | Iterable[str]) -> Caption:
        """Lowercase the texts, and split `ingredients` into unique items if it is a string."""
        if isinstance(ingredients, str):
            ingredients = re.split(r"[,;&\n]|\band\b", ingredients.lower())
        title, *items = (text.strip().strip(" .").lower() for text in (title, *ingredients))
        return cls(title, list(dict.fromkeys(filter(None, items)))[:MAX_INGREDIENTS])

    @classmethod
    def parse(cls, title: str, ingredients: str) -> Caption:
        """Build a caption from the first line of each answer: a model may generate more."""
        return cls.normalize(
            *(answer.strip().partition("\n")[0] for answer in (title, ingredients))
        )
