import io
import itertools
import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path

import fork_server
import numpy as np
import polars as pl
import pytest
from PIL import Image

from foodtail.cli.commands import STAGES
from foodtail.config import TEMPLATE_DIRECTORY
from foodtail.config.params_file import load_params, update_params_file
from foodtail.data.readers.demo import draw_image
from foodtail.stages.launcher import run_stage

REPO = Path(__file__).parent.parent
REAL_IMAGES = Path(os.environ.get("FOODTAIL_TEST_PHOTOS", REPO.parent / "shared/photos"))
DISHES = ("pizza", "salad", "sushi", "waffle")
_seeds = itertools.count()

needs_real_images = pytest.mark.skipif(
    not REAL_IMAGES.is_dir(),
    reason="needs real photos, which cannot be redistributed: set FOODTAIL_TEST_PHOTOS",
)


def write_params(settings=None, directory=Path()):
    """Write the format 1 sample of params.yaml, updated with `settings`."""
    shutil.copy(REPO / "tests/formats/params-1.yaml", directory / "params.yaml")
    return edit_params(settings or {}, directory)


def write_default_params(settings):
    """Write a new project's params.yaml, updated with `settings`."""
    shutil.copy(TEMPLATE_DIRECTORY / "params.yaml", "params.yaml")
    return edit_params(settings)


def edit_params(settings, directory=Path()):
    update_params_file(directory / "params.yaml", settings)
    return load_params(directory / "params.yaml")


def run_stages(*names):
    """Run the stages in this process, which is much faster than through DVC."""
    for name in names or STAGES:
        run_stage(name)


def read_json(path):
    return json.loads(Path(path).read_text())


def write_dish_images(directory, count):
    for dish in DISHES:
        for number in range(count):
            style = "web" if directory.name == "web" else directory.name
            save_image(
                draw_image(dish, style, number).reduce(2), directory / dish / f"{number}.jpg"
            )


def write_random_images(root, *directories, count=1):
    """Write `count` distinct images into each directory, and return their paths."""
    return [
        save_image(create_texture(next(_seeds)), root / directory / f"{number}.jpg")
        for directory in directories
        for number in range(count)
    ]


def run_split():
    run_stages("download", "split")
    return pl.read_parquet("data/splits.parquet")


def create_texture(seed, size=(240, 180)):
    """Return an image with detail at several scales, unlike that of any other seed."""
    rng = np.random.default_rng(seed)
    layers = [
        Image.fromarray(rng.integers(0, 256, (n, n, 3), np.uint8)).resize(size, Image.BICUBIC)
        for n in (5, 14, 40)
    ]
    return Image.fromarray(np.mean(layers, axis=0).astype(np.uint8))


def save_image(image, file, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    image.save(file, **options)
    return file


def encode_image(image, image_format, **options):
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def get_environment(**extra):
    """Return the environment variables of the activated virtual environment."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path, "DVC_NO_ANALYTICS": "1"} | extra


def run_command(command, directory=".", check=True, **extra):
    """Return a command's output. With check=False, assert that it fails."""
    environment = get_environment(**extra)
    if command.startswith(("dvc repro", "dvc exp run", "foodtail compare")):
        environment.setdefault("PYTHONPATH", fork_server.start_server().name)
    result = subprocess.run(
        command.split(), cwd=directory, env=environment, capture_output=True, text=True
    )
    assert (result.returncode == 0) == check, result.stdout + result.stderr
    return result.stdout + result.stderr


def make_dvc_project(directory, settings):
    """Create a git repository with the checkout's dvc.yaml and the given settings."""
    for name in ("dvc.yaml", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore"):
        (directory / name).parent.mkdir(exist_ok=True)
        shutil.copy(REPO / name, directory / name)
    write_params(settings, directory)
    run_command("git init -q -b main", directory)
    run_command("git config user.name test", directory)
    run_command("git config user.email test@example.com", directory)


def commit_all(directory):
    run_command("git add -A", directory)
    run_command("git commit -qm results", directory)


@contextmanager
def run_loopback_server(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
