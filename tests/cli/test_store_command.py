import os
import re
import shutil
import time

from helpers import DISHES, run_command, run_stages, write_dish_images

from foodtail.core import cache_maintenance, digests
from foodtail.core.locations import get_cache_directory
from foodtail.data import decode

CACHING_STAGES = ("download", "split", "caption", "features")


def parse_entry_count(kind, listing):
    return int(re.search(rf"(?m)^{kind} +(\d+)", listing)[1])


def test_prune_deletes_only_entries_of_removed_images(image_directory, capsys):
    write_dish_images(image_directory, 5)
    run_stages(*CACHING_STAGES)
    before = run_command("foodtail store")
    assert parse_entry_count("features", before) == 20
    shutil.rmtree(image_directory / DISHES[0])
    run_stages("download")
    size = cache_maintenance.get_cache_size()
    after = run_command("foodtail store --prune")
    assert [parse_entry_count(kind, after) for kind in ("features", "signatures", "digests")] == [
        15
    ] * 3
    assert parse_entry_count("texts", after) == parse_entry_count("texts", before)
    assert cache_maintenance.get_cache_size() < size
    capsys.readouterr()
    run_stages(*CACHING_STAGES)
    assert "Encoded 0 images" in capsys.readouterr().err


def test_prune_of_shared_cache_requires_project_names(image_directory, tmp_path):
    write_dish_images(image_directory, 1)
    run_stages("download")
    shared_cache = str(shutil.move("data/store", tmp_path))
    assert "Name each project" in run_command(
        "foodtail store --prune", check=False, FOODTAIL_STORE=shared_cache
    )
    assert "typo/data/photos.parquet does not exist" in run_command(
        "foodtail store --prune . typo", check=False, FOODTAIL_STORE=shared_cache
    )
    assert (
        parse_entry_count(
            "signatures", run_command("foodtail store --prune .", FOODTAIL_STORE=shared_cache)
        )
        == 4
    )


def test_download_marks_its_caches_as_used_and_reads_no_unchanged_image(
    image_directory, monkeypatch
):
    write_dish_images(image_directory, 3)
    run_stages(*CACHING_STAGES)
    for file in get_cache_directory().glob("*/*"):
        os.utime(file, (time.time() - 9 * 86400,) * 2)
    monkeypatch.setattr(digests, "hash_file", None)
    monkeypatch.setattr(decode, "hashlib", None)
    run_stages("download")
    assert "features" in run_command("foodtail store --unused 10")
    listing = run_command("foodtail store --unused 8")
    assert re.findall(r"(?m)^(\w+) +\d+ ", listing) == ["digests", "faults"]
