from pathlib import Path

import pytest

from foodtail.evaluation.report.redaction import redact_paths, shorten_paths


@pytest.fixture(autouse=True)
def _set_home_directory(monkeypatch):
    monkeypatch.setenv("HOME", "/srv/people/alice smith")


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("data/downloads/12ab/train/pizza/1.jpg", "data/downloads/12ab/train/pizza/1.jpg"),
        ("/srv/people/alice smith/1.jpg", "1.jpg"),
        ("~/Pictures/food/train/pizza/1.jpg", "train/pizza/1.jpg"),
        ("../" * 20 + "srv/people/alice smith/pizza/1.jpg", "pizza/1.jpg"),
        ("/scratch/alice smith/1.jpg", "1.jpg"),
        ("/home/bob/pizza/1.jpg", "pizza/1.jpg"),
        ("/media/bob/USB/1.jpg", "USB/1.jpg"),
        ("/mnt/food/home/pizza/1.jpg", "home/pizza/1.jpg"),
        ("/mnt/food/C:/Users/bob/1.jpg", "1.jpg"),
        ("data/food/C:/Users/bob/1.jpg", "1.jpg"),
        ("/1.jpg", "1.jpg"),
    ],
)
def test_shorten_paths_removes_private_prefix(path, expected):
    assert shorten_paths([path]) == {path: expected}


def test_shorten_paths_extends_ambiguous_suffixes():
    actual = shorten_paths([f"/mnt/food/{name}.jpg" for name in ("x/a/b/1", "y/a/b/1", "y/a/b/2")])
    assert list(actual.values()) == ["x/a/b/1.jpg", "y/a/b/1.jpg", "a/b/2.jpg"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No file '/srv/people/alice smith/a/1.jpg'.", "No file 'a/1.jpg'."),
        ("/srv/people/alice smith is empty.", "~ is empty."),
        ("See PROJECT/data/logs/a.log.", "See data/logs/a.log."),
        ("data.photos=/home/bob/food, k=1", "data.photos=food, k=1"),
        (r"Cannot read C:\Users\bob\1.jpg", "Cannot read 1.jpg"),
        ("(/opt/a/b/c/d.py)", "(b/c/d.py)"),
        ("https://example.com/a/b, timm/resnet50, a / b, 1/2", None),
    ],
)
def test_redact_paths_shortens_only_absolute_paths(text, expected):
    assert redact_paths(text.replace("PROJECT", str(Path.cwd()))) == (expected or text)
