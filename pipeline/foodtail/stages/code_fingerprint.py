"""Fingerprints of the code that each stage runs, so that DVC reruns a stage when it changes."""

import ast
import hashlib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from foodtail.config import TEMPLATE_DIRECTORY
from foodtail.config.methods import PROBE, find_method
from foodtail.config.module_source import (
    find_module_file,
    get_project_import_paths,
    list_imports,
    parse_file,
)
from foodtail.config.schema import Params
from foodtail.core.digests import hash_file

ASSET_SUFFIXES = (".html", ".css", ".js")
PACKAGE_IMPORT = re.compile(r"(?m)^ *(from foodtail\S* import (?:\([^)]*\)|.*))")
# Not followed, because they change no output.
INFRASTRUCTURE = re.compile(r"foodtail\.(core\.(?!csv_writer)|stages\.(paths|code_fingerprint))")


def list_fingerprinted_stages() -> list[str]:
    definitions = (TEMPLATE_DIRECTORY / "stages.yaml").read_text("utf-8")
    return re.findall(r"- data/code/(\w+)\.txt", definitions)


def compute_code_fingerprint(stage: str, params: Params) -> str:
    digests = [hash_file(file) for file in list_source_files(stage, params)]
    if stage == "phase2" and params.phase2.enabled:  # it reads the method's record, not its code
        digests.append(params.phase1.spec.model_dump_json().encode())
    return hashlib.sha256(b"".join(digests)).hexdigest()


def list_source_files(stage: str, params: Params) -> list[Path]:
    """Return the modules that `stage` imports under `params`, and assets such as page.html."""
    pending, unused_prefixes = [f"foodtail.stages.{stage}"], _list_unused_prefixes(stage, params)
    if stage == "phase1" and params.phase1.method != PROBE:
        pending += _expand_packages([find_method(params.phase1.method).module])
    user_package, files = pending[-1].partition(".")[0], dict[str, Path | None]()
    while pending:
        module = pending.pop()
        if module in files or INFRASTRUCTURE.match(module) or module.startswith(unused_prefixes):
            continue
        files[module] = file = find_module_file(module)
        if file and module.partition(".")[0] == "foodtail":
            pending += _list_package_imports(module, file)
        elif file and (
            module.partition(".")[0] == user_package or _is_project_module(module, file)
        ):
            pending += _list_imported_modules(parse_file(file), module, file)
        else:
            files[module] = None  # a third-party library, or a name that is no module
    modules = [file for _, file in sorted(files.items()) if file]
    assets = (file.with_suffix(suffix) for file in modules for suffix in ASSET_SUFFIXES)
    return [*modules, *filter(Path.exists, assets)]


def _list_unused_prefixes(stage: str, params: Params) -> tuple[str, ...]:
    """Return the modules that the training stages import only under other params."""
    if stage not in ("phase1", "phase2"):
        return ()
    sgd_modules = ["checkpoints", "loop", "method_loader", "rebalancing"]
    if stage == "phase2" and not params.phase2.enabled:
        names = sgd_modules
    elif params.phase1.method != PROBE:
        names = ["probe"]
    else:
        names = sgd_modules if stage == "phase1" else []
    return tuple(f"foodtail.training.{name}" for name in names)


def _is_project_module(module: str, file: Path) -> bool:
    """Return whether `file` is imported from the project, and not from an environment inside it."""
    import_root = file.parents[module.count(".") + (file.name == "__init__.py")]
    return str(import_root) in get_project_import_paths()


@cache
def _list_package_imports(module: str, file: Path) -> list[str]:
    # Parsing only these lines is several times faster, and this runs on every `dvc repro`.
    import_lines = PACKAGE_IMPORT.findall(file.read_text("utf-8"))
    return _list_imported_modules(ast.parse("\n".join(import_lines)), module, file)


def _list_imported_modules(tree: ast.Module, module: str, file: Path) -> list[str]:
    return _expand_packages(name for _, name in list_imports(tree, module, file))


def _expand_packages(dotted_names: Iterable[str]) -> list[str]:
    """Return each name and its parent packages, other than foodtail's top level."""
    split_names = (name.split(".") for name in dotted_names)
    names = {".".join(parts[:end]) for parts in split_names for end in range(1, len(parts) + 1)}
    return sorted(names - {"foodtail"})
