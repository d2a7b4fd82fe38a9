"""Resumable downloads that are verified before they are read."""

import math
from dataclasses import dataclass
from pathlib import Path

from foodtail.core.console import show_progress
from foodtail.core.digests import hash_file
from foodtail.core.errors import FoodtailError
from foodtail.core.locations import get_download_directory
from foodtail.data.readers.archives import MAX_EXTRACTED_BYTES, extract_archive
from foodtail.data.readers.workspace import build_directory_once

TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class RemoteFile:
    url: str
    size: int | None = None  # None if the publisher does not state it
    sha256: str | None = None

    def download_and_extract(self, name: str) -> Path:
        """Return data/downloads/`name`, to which this archive is downloaded and extracted once."""

        def build_directory(output_directory: Path) -> None:
            file = get_download_directory() / self.url.rpartition("/")[2]
            self._download_file(file)
            try:
                extract_archive(file, output_directory)
            except FoodtailError:
                file.unlink()  # or later runs would treat it as complete
                raise
            file.unlink()

        return build_directory_once(get_download_directory() / name, build_directory)

    def _download_file(self, file: Path) -> None:
        """Complete `file`, retrying a broken connection for as long as that makes progress."""
        import requests  # it imports slowly, and most runs download nothing

        file.touch()
        while (offset := file.stat().st_size) < (self.size or math.inf):
            reason = "the server's file is too short"
            try:
                self._resume_download(file, offset)
                if self.size is None:
                    break
            except requests.HTTPError as error:
                reason = str(error)
            except requests.RequestException as error:
                reason = type(error).__name__
            if file.stat().st_size <= offset:
                raise FoodtailError(
                    f"Cannot download {self.url} ({reason}). Run again to resume, "
                    "or get the file another way and set data.photos to it."
                )
        if self.sha256 and hash_file(file).hex() != self.sha256:
            file.unlink()
            raise FoodtailError(
                f"{self.url} does not match its published checksum. The download was deleted."
            )

    def _resume_download(self, file: Path, offset: int) -> None:
        import requests

        headers = {"Range": f"bytes={offset}-", "Accept-Encoding": "identity"}
        with requests.get(
            self.url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS
        ) as response:
            if self.size is None and response.status_code == requests.codes.range_not_satisfiable:
                return  # the file is already complete
            response.raise_for_status()
            is_resumed = response.status_code == requests.codes.partial_content
            with (
                file.open("ab" if is_resumed else "wb") as stream,
                show_progress("Downloading", self.size) as advance,
            ):
                advance(stream.tell())
                for chunk in response.iter_content(2**16):
                    advance(stream.write(chunk))
                    if stream.tell() > (self.size or MAX_EXTRACTED_BYTES):
                        return
