"""Resolving `phase1.method` to a class and its MethodSpec, without importing it or torch.

A built-in method is the file of that name in training/methods. Any other is `module:Class`.
"""

import ast
import re
from functools import cache
from typing import Literal, NamedTuple

from pydantic import ValidationError

from foodtail.config.method_spec import MethodSpec
from foodtail.config.module_source import (
    PACKAGE_DIRECTORY,
    find_module_file,
    list_imports,
    parse_file,
)

PROBE = "name_anchored"  # not a Method: training/probe fits it without the SGD loop
PROBE_SPEC = MethodSpec(corrects_prior=True)
BUILT_IN_PACKAGE = "foodtail.training.methods"
EXTERNAL_NAME = re.compile(r"(\w+(?:\.\w+)*):(\w+)")


class MethodRecord(NamedTuple):
    module: str
    class_name: str
    spec: MethodSpec


def list_built_in_methods() -> list[str]:
    """Return the names of the built-in SGD methods."""
    return sorted(file.stem for file in PACKAGE_DIRECTORY.glob("training/methods/[!_]*.py"))


def get_method_spec(name: str) -> MethodSpec:
    return PROBE_SPEC if name == PROBE else find_method(name).spec


def find_method(name: str) -> MethodRecord:
    """Return an SGD method's record. Raise ValueError if `name` does not identify one."""
    if match := EXTERNAL_NAME.fullmatch(name):
        module, class_name = match.groups()
        if (file := find_module_file(module)) is None:
            raise ValueError(
                f"method is {name}, but no module {module} is in the project or installed"
            )
        if (spec := _read_spec(module, class_name, frozenset())) is False:
            raise ValueError(f"method is {name}, but {file} has no class {class_name}")
        return MethodRecord(module, class_name, spec or MethodSpec())
    if name not in (names := list_built_in_methods()):
        raise ValueError(
            f"method is {name}, not one of {', '.join([PROBE, *names])}, or module:Class"
        )
    return _find_built_in_method(name)


@cache
def _find_built_in_method(name: str) -> MethodRecord:
    file = PACKAGE_DIRECTORY / f"training/methods/{name}.py"
    classes = (node for node in parse_file(file).body if isinstance(node, ast.ClassDef))
    (record,) = (
        MethodRecord(f"{BUILT_IN_PACKAGE}.{name}", node.name, spec)
        for node in classes
        if (spec := _read_own_spec(node))
    )
    return record


def _read_spec(
    module: str, name: str, visited: frozenset[tuple[str, str]]
) -> MethodSpec | Literal[False] | None:
    """Return the spec that `name` declares or inherits, None if none, False if it is no class."""
    if (module, name) in visited or not module or not (file := find_module_file(module)):
        return False
    tree, visited = parse_file(file), visited | {(module, name)}
    for node in reversed(tree.body):
        if isinstance(node, ast.ClassDef) and node.name == name:
            inherited = (_read_spec(module, ast.unparse(base), visited) for base in node.bases)
            return _read_own_spec(node) or next(filter(None, inherited), None)
    for bound_name, dotted_name in list_imports(tree, module, file):
        if name == bound_name or name.startswith(f"{bound_name}."):
            source, _, class_name = (dotted_name + name.removeprefix(bound_name)).rpartition(".")
            return _read_spec(source, class_name, visited)
    return False


def _read_own_spec(node: ast.ClassDef) -> MethodSpec | None:
    for statement in node.body:
        match statement:
            case (
                ast.Assign(targets=[ast.Name("spec")], value=value)
                | ast.AnnAssign(target=ast.Name("spec"), value=ast.expr() as value)
            ):
                return _evaluate_spec(value, f"{node.name}.spec (line {statement.lineno})")
    return None


def _evaluate_spec(call: ast.expr, location: str) -> MethodSpec:
    try:
        if not isinstance(call, ast.Call) or call.args:
            raise ValueError("not a call with keyword arguments")
        return MethodSpec.model_validate({k.arg: ast.literal_eval(k.value) for k in call.keywords})
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        raise ValueError(f"{location} is invalid: {key} {problem['msg']}") from error
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"{location} should be MethodSpec(...) with literal keyword arguments, because it is "
            "read without importing the module"
        ) from error
