from pathlib import Path

import pytest
from helpers import REAL_IMAGES, make_dvc_project, needs_real_images, read_json, run_command

# Apples and pears that their names alone do not tell apart, so that learning has to show.
CLASSES = ("Anjou", "Conference", "Kaiser", "Pink-Lady", "Red-Delicious", "Royal-Gala")


@needs_real_images
@pytest.mark.pretrained
def test_fast_recipe_beats_zero_shot_on_real_images(tmp_path):
    for part in ("store/train", "store/test", "web"):
        (tmp_path / part).mkdir(parents=True)
        for name in CLASSES:
            (tmp_path / part / name).symlink_to(REAL_IMAGES / "grocery" / part / name)
    data = {"dataset": "folders", "photos": "../store", "web": "../web"}
    make_dvc_project(Path(), {"data": data, "split": {"imbalance_ratio": 4, "max_per_class": 8}})
    run_command("foodtail recipe fast")
    run_command("dvc repro")
    metrics = read_json("reports/metrics.json")
    assert metrics["zero_shot"]["balanced"] > 0.3  # chance is a sixth
    assert metrics["balanced"] > metrics["zero_shot"]["balanced"] + 0.05
