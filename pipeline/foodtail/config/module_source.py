"""Finding a module's source file and its imports without executing it."""

import ast
import importlib.util
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from foodtail.core.errors import FoodtailError
from foodtail.core.locations import get_project_root

PACKAGE_DIRECTORY = Path(__file__).parent.parent


def get_project_import_paths() -> list[str]:
    """Return the directories that follow `sys.path` when a user's module is imported.

    An experiment's copy of the project precedes the project, which also has the untracked files.
    """
    return list(dict.fromkeys([str(Path.cwd()), str(get_project_root())]))


def find_module_file(module: str) -> Path | None:
    """Return the source file of a module or regular package, or None if there is none."""
    top_level, *submodules = module.split(".")
    if top_level == "foodtail":
        path = PACKAGE_DIRECTORY.joinpath(*submodules)
        return next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)
    importlib.invalidate_caches()
    spec = PathFinder.find_spec(top_level, [*sys.path, *get_project_import_paths()])
    if spec is None or spec.origin is None:
        with suppress(ValueError):  # an editable install may have a finder of its own
            spec = importlib.util.find_spec(top_level) or spec
    for name in submodules:
        spec = spec and PathFinder.find_spec(name, list(spec.submodule_search_locations or []))
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def list_imports(tree: ast.Module, module: str, file: Path) -> list[tuple[str, str]]:
    """Return (bound name, absolute dotted name) for each import in `tree`, at any depth."""
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [(alias.asname or alias.name, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import outside a package
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                imports += [(a.asname or a.name, f"{base}.{a.name}") for a in node.names]
    return imports


def parse_file(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes(), file)
    except SyntaxError as error:
        raise FoodtailError(f"{file}, line {error.lineno}: {error.msg}.") from error
