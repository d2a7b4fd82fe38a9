"""Model snapshots in the Hugging Face Hub's cache."""

from pathlib import Path

from huggingface_hub import constants, errors, snapshot_download

from foodtail.core.errors import FoodtailError
from foodtail.core.hub_client import configure_hub_client, describe_hub_error


def find_cached_snapshot(
    repository: str, revision: str | None, patterns: list[str]
) -> tuple[Path | None, bool]:
    """Return the cached snapshot's directory, and whether the client knows that it lacks files.

    The client has a file listing only for snapshots that `snapshot_download` fetched.
    """
    try:
        directory = snapshot_download(
            repository, revision=revision, allow_patterns=patterns, local_files_only=True
        )
    except errors.IncompleteSnapshotError as error:
        return Path(error.snapshot_path), True
    except OSError, ValueError:
        return None, False
    return Path(directory), False


def download_snapshot(repository: str, revision: str | None, patterns: list[str]) -> Path:
    """Download the files that match `patterns` and are not cached. Return their directory."""
    configure_hub_client()
    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=patterns))
    except Exception as error:  # the client's errors have no common base class
        reason = describe_hub_error(error, revision or constants.DEFAULT_REVISION)
        raise FoodtailError(
            f"Cannot fetch the model {repository} ({reason}). "
            "Check the name and the connection, or name a directory that holds the model."
        ) from error
