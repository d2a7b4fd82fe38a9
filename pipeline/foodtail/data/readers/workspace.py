"""The directory that receives whatever reading must write: archive members and embedded images."""

import hashlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from foodtail.core.digests import compute_file_digests
from foodtail.core.locations import get_download_directory


@dataclass(frozen=True)
class Workspace:
    temporary_directory: Path | None = None  # None: the project's data/downloads
    extracts_images: bool = True  # if False, only the layout can be read

    def derive_directory(
        self, source: Path, build: Callable[[Path], None], variant: str = ""
    ) -> Path:
        """Return the directory that `build` fills from `source`, once for each content."""
        if self.temporary_directory:  # the digest cache belongs to a project
            parent, key = self.temporary_directory, _hash_text(f"{source} {variant}")
        else:
            parent, key = get_download_directory(), compute_file_digests([str(source)])[0]
            key = _hash_text(f"{key} {variant}") if variant else key
        if variant and not self.extracts_images:
            return parent / key[:16]
        return build_directory_once(parent / key[:16], build)


PROJECT_WORKSPACE = Workspace()


def build_directory_once(directory: Path, build: Callable[[Path], None]) -> Path:
    """Create `directory` atomically by calling `build` on a temporary one, unless it exists."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{directory}.lock"):
        if not directory.exists():
            temporary_directory = Path(f"{directory}.draft")
            shutil.rmtree(temporary_directory, ignore_errors=True)
            temporary_directory.mkdir()
            try:
                build(temporary_directory)
                temporary_directory.rename(directory)
            finally:
                shutil.rmtree(temporary_directory, ignore_errors=True)
    return directory


def _hash_text(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()
