"""Read the outputs of a git revision from DVC's cache or remote, without touching the workspace.

Outputs are looked up by path in the revision's dvc.lock, so the stages of any release will do.
The cache and the remote are those of today's configuration.
"""

import json
import logging
import subprocess
from collections.abc import Collection
from pathlib import Path

from dvc.config import NoRemoteError
from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.scm import resolve_rev
from dvc_data.hashfile.hash_info import HashInfo
from dvc_objects.fs.generic import transfer
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from foodtail.core.errors import FoodtailError
from foodtail.core.files import create_parent_directory

LINK_TYPES = ("symlink", "hardlink", "copy")  # in order of preference


class UnknownRevisionError(FoodtailError):
    """The name is no git revision or DVC experiment."""


class MissingOutputError(FoodtailError):
    """The revision does not list the output, or its content is in neither cache nor remote."""


class DvcRevision:
    def __init__(self, name: str) -> None:
        """Resolve `name`: a git revision, or the name of a DVC experiment."""
        logging.getLogger("dvc").setLevel(logging.CRITICAL)  # it logs to stdout
        self.name = name
        try:
            self._repository = Repo()
            self.commit: str = resolve_rev(self._repository.scm, name)
        except (DvcException, ValueError) as error:
            raise UnknownRevisionError(f"{name} is not a git revision: {error}") from error
        self._cache = self._repository.cache.local

    def close(self) -> None:
        self._repository.close()

    def fetch_file(self, output: Path) -> Path:
        """Return the cache file, which must not be modified, of `output` or of its listing."""
        object_id = self._find_object_id(output)
        self._fetch_objects([object_id], output)
        return Path(self._cache.oid_to_path(object_id))

    def link_directory(self, output: Path, destination: Path) -> None:
        """Recreate the directory `output` at `destination`, as links to the cache if possible."""
        entries = json.loads(self.fetch_file(output).read_bytes())
        self._fetch_objects({entry["md5"] for entry in entries}, output)
        for entry in entries:
            file = destination / entry["relpath"]
            if not file.resolve().is_relative_to(destination.resolve()):
                raise FoodtailError(f"{output} of {self.name} lists a file outside itself.")
            source, file_system = self._cache.oid_to_path(entry["md5"]), self._cache.fs
            create_parent_directory(file)
            transfer(file_system, source, file_system, str(file), links=list(LINK_TYPES))

    def _find_object_id(self, output: Path) -> str:
        process = subprocess.run(["git", "show", f"{self.commit}:./dvc.lock"], capture_output=True)
        try:
            stages = (YAML(typ="safe").load(process.stdout) or {}).get("stages", {})
            for stage in stages.values():
                for entry in stage.get("outs", []):
                    if entry["path"] == output.as_posix():
                        return entry["md5"]
        except (YAMLError, AttributeError, KeyError, TypeError) as error:
            raise FoodtailError(f"The dvc.lock of {self.name} is damaged: {error}") from error
        raise MissingOutputError(
            f"{self.name} has no dvc.lock that lists {output}. Name a revision that was "
            "committed, with its dvc.lock, after `dvc repro`."
        )

    def _fetch_objects(self, object_ids: Collection[str], output: Path) -> None:
        def list_missing_objects() -> list[HashInfo]:
            return [HashInfo("md5", key) for key in object_ids if not self._cache.exists(key)]

        if not (missing_objects := list_missing_objects()):
            return
        try:
            self._repository.cloud.pull(missing_objects)
            problem = "the DVC remote lacks it too"
        except NoRemoteError:
            problem = "no default DVC remote is configured"
        except Exception as error:  # each kind of remote raises its own client's errors
            problem = f"the DVC remote failed ({error})"
        if list_missing_objects():
            raise MissingOutputError(
                f"{output} of {self.name} is not in the DVC cache, and {problem}. Run "
                "`dvc push --all-commits` where it was trained, or name a copy of the model's "
                "directory instead."
            )
