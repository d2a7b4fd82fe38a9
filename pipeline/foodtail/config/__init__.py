"""Typed settings, recipes, migrations and the project template."""

from pathlib import Path

TEMPLATE_DIRECTORY = Path(__file__).parent / "template"
