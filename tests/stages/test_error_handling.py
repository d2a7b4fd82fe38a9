"""Kills at random points, a full disk and a shared cache lose nothing and change no result."""

import multiprocessing
import os
import random
import resource
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from helpers import edit_params, run_stages

from foodtail.core.errors import FoodtailError
from foodtail.core.locations import get_cache_directory
from foodtail.stages import paths

LONG_STAGES = ("download", "split", "caption", "features", "phase1", "phase2")
# Children are forked from a server that has done the slow imports, and started no thread.
PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
PROCESS_CONTEXT.set_forkserver_preload(
    [
        "helpers",
        "timm",
        "torch._dynamo",
        "transformers.models.blip_2.modeling_blip_2",
        "foodtail.stages.phase2",
        "foodtail.training.loop",
    ]
)


def run_child(directory, stages, kill_after_lines=None, max_file_bytes=None, cache_directory=None):
    """Run the stages. Exit with status 3 on an error that users would get as a plain message."""
    os.chdir(directory)
    os.environ.update({"FOODTAIL_STORE": cache_directory} if cache_directory else {})
    sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
    if max_file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    lines = 0

    def count(frame, event, _):
        nonlocal lines
        if "/foodtail/" not in frame.f_code.co_filename:
            return None
        if (lines := lines + 1) == kill_after_lines:
            os.kill(os.getpid(), signal.SIGKILL)
        return count

    sys.settrace(count if kill_after_lines else None)
    try:
        run_stages(*stages)
    except FoodtailError, OSError:
        sys.exit(3)
    if kill_after_lines:
        Path("lines").write_text(str(lines))


def start_child(*stages, directory=None, **options):
    child = PROCESS_CONTEXT.Process(
        target=run_child, args=(directory or Path.cwd(), stages), kwargs=options
    )
    child.start()
    return child


def run_and_wait(*stages, **options):
    (child := start_child(*stages, **options)).join()
    return child.exitcode


def read_cache_rows():
    rows = set()
    for file in get_cache_directory().glob("v1/*.sqlite"):
        with closing(sqlite3.connect(file)) as db:
            if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'results'").fetchone():
                rows.update(
                    (file.name, *row) for row in db.execute("SELECT rowid, key FROM results")
                )
    return rows


def read_outputs(directory=Path()):
    files = (paths.SPLITS, paths.CAPTIONS, paths.FEATURES, paths.FINAL / "weights.safetensors")
    return [(directory / file).read_bytes() for file in files]


@pytest.fixture
def compute_expected_outputs(tiny_recipe):
    tiny_recipe("he2023", {"phase1": {"epochs": 3}})
    return lambda: run_and_wait(*LONG_STAGES) or read_outputs()


def test_random_kills_lose_no_cache_entry_and_change_no_output(
    compute_expected_outputs, tiny_settings
):
    edit_params({"caption": tiny_settings["caption"], "phase1": {"alignment_weight": 0}})
    edit_params({"phase1": {"fuse_title": False, "fuse_ingredients": False}})
    lines, rng = {}, random.Random(0)
    for stage in LONG_STAGES:
        assert run_and_wait(stage, kill_after_lines=10**9) == 0
        lines[stage] = int(Path("lines").read_text())
    expected = read_outputs()
    shutil.rmtree("data")
    for stage in LONG_STAGES:
        assert (
            run_and_wait(stage, kill_after_lines=rng.randrange(lines[stage] // 3, lines[stage]))
            == -signal.SIGKILL
        )
        finished = read_cache_rows()
        run_and_wait(stage, kill_after_lines=rng.randrange(1, lines[stage] // 2))
        assert run_and_wait(stage) == 0
        assert finished <= read_cache_rows()  # a result that was made again would have a new rowid
    assert read_outputs() == expected


def test_full_disk_gives_a_user_error_and_no_partial_output(tiny_project):
    edit_params({"caption": {"model": None}})
    assert run_and_wait(*LONG_STAGES) == 0
    expected = read_outputs()
    shutil.rmtree("data")
    for stage in LONG_STAGES:
        max_file_bytes = 200
        while code := run_and_wait(stage, max_file_bytes=max_file_bytes):
            assert code == 3, (stage, max_file_bytes)
            assert stage != "features" or not paths.FEATURES.exists()
            assert not (paths.FINAL / "model.json").exists()
            max_file_bytes *= 6
        assert max_file_bytes > 200
    assert read_outputs() == expected


def test_concurrent_runs_share_one_cache(compute_expected_outputs, tmp_path):
    expected, directories = compute_expected_outputs(), [tmp_path / "one", tmp_path / "other"]
    for directory in directories:
        directory.mkdir()
        shutil.copy(paths.PARAMS, directory)
    children = [
        start_child(*LONG_STAGES, directory=f, cache_directory=str(tmp_path / "store"))
        for f in directories
    ]
    for child, directory in zip(children, directories, strict=True):
        child.join()
        assert child.exitcode == 0
        assert read_outputs(directory) == expected


def test_corrupt_cache_files_change_no_output(tiny_project):
    run_stages(*LONG_STAGES)
    expected, rng = read_outputs(), random.Random(0)
    for file in sorted(get_cache_directory().glob("v1/*.sqlite")):
        content = bytearray(file.read_bytes())
        for offset in rng.sample(range(0, len(content), 4096), 2):
            content[offset : offset + 4096] = rng.randbytes(4096)
        file.write_bytes(content)
    run_stages(*LONG_STAGES)
    assert read_outputs() == expected
