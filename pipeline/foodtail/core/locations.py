"""The directories that neither git nor DVC tracks: the cache, downloads and the user's images.

They are resolved against the project root, not the working directory, because
`dvc exp run --temp` runs in a copy of the project that lacks them.
"""

import os
from pathlib import Path


def get_project_root() -> Path:
    return Path(os.environ.get("DVC_ROOT", ".")).absolute()


def get_cache_directory() -> Path:
    return resolve_path(os.environ.get("FOODTAIL_STORE") or "data/store")


def get_checkpoint_directory() -> Path:
    return get_cache_directory() / "checkpoints"


def get_download_directory() -> Path:
    return get_project_root() / "data/downloads"


def resolve_path(path: str) -> Path:
    """Return the absolute form of a path from params.yaml or from a stage's table."""
    return get_project_root() / os.path.expanduser(path)  # noqa: PTH111 (Path's raises on "~x")
