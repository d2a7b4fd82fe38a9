"""Data sets on the Hugging Face Hub, named as hf://datasets/OWNER/NAME[@REVISION][/DIRECTORY]."""

import re
from pathlib import Path

from foodtail.core.errors import FoodtailError
from foodtail.data.readers.workspace import Workspace

# pathlib collapses the two slashes.
HUB_NAME = re.compile(r"hf://?datasets/([\w.-]+/[\w.-]+)(?:@([^/]+))?(?:/(.*))?")


def is_hub_name(source: str) -> bool:
    return source.startswith("hf:/")


def download_dataset(source: str, workspace: Workspace) -> Path:
    """Return the data set's directory in the Hub cache, fetching it unless it is complete."""
    # The client imports slowly.
    from huggingface_hub import constants, snapshot_download

    from foodtail.core.hub_client import configure_hub_client, describe_hub_error

    if not (match := HUB_NAME.fullmatch(source)) or ".." in source.split("/"):
        raise FoodtailError(f"{source} should have the form hf://datasets/OWNER/NAME.")
    repository, revision, subpath = match[1], match[2], (match[3] or "").strip("/")

    def fetch_snapshot(cache_directory: Path | None, *, is_local: bool) -> Path:
        directory = snapshot_download(
            repository,
            repo_type="dataset",
            revision=revision,
            allow_patterns=[subpath, f"{subpath}/*"] if subpath else None,
            cache_dir=cache_directory,
            local_files_only=is_local,
        )
        return Path(directory, subpath)

    configure_hub_client()
    try:
        if (path := fetch_snapshot(None, is_local=True)).exists():
            return path
    except OSError, ValueError:
        pass  # it is not cached, or not completely
    try:
        # A later `download` reuses what a preview fetches.
        is_shared = not workspace.extracts_images
        path = fetch_snapshot(None if is_shared else workspace.temporary_directory, is_local=False)
    except Exception as error:  # the client's errors have no common base class
        reason = describe_hub_error(error, revision or constants.DEFAULT_REVISION)
        raise FoodtailError(
            f"Cannot fetch the data set {repository} ({reason}). "
            "Check the name and the connection, or name a local copy."
        ) from error
    if not path.exists():
        raise FoodtailError(f"The data set {repository} has no {subpath or 'files'}.")
    return path
