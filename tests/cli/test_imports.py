"""Commands import slow libraries only if they need them."""

import re

import pytest
from helpers import edit_params, run_command, run_stages


@pytest.mark.parametrize(
    ("command", "unused"),
    [("--help", "torch"), ("download", "torch"), ("predict {photos}/test", "transformers")],
)
def test_command_does_not_import_unused_library(command, unused, tiny_project):
    photos = edit_params({"caption": {"model": None}}).data.photos
    run_stages()
    output = run_command(f"foodtail {command.format(photos=photos)}", PYTHONPROFILEIMPORTTIME="1")
    imported = re.findall(r"(?m)^import time:.*\| +(\S+)$", output)
    assert "typer" in imported
    assert unused not in imported
