from pathlib import Path

import pytest

from foodtail.core import atomic_directory
from foodtail.core.atomic_directory import replace_directory

MODEL = Path("models/final")


def write_version(name, error=None):
    with replace_directory(MODEL) as directory:
        (directory / name).touch()
        if error:
            raise error


@pytest.mark.parametrize("supports_exchange", [True, False])
def test_replace_directory_commits_only_on_success(supports_exchange, monkeypatch):
    if not supports_exchange:
        monkeypatch.setattr(atomic_directory, "_exchange_paths", lambda *_: False)
    write_version("first")
    with pytest.raises(KeyboardInterrupt):
        write_version("interrupted", KeyboardInterrupt())
    assert sorted(MODEL.parent.rglob("*")) == [MODEL, MODEL / "first"]
    write_version("second")
    assert sorted(MODEL.parent.rglob("*")) == [MODEL, MODEL / "second"]
