"""Reading, validating and updating params.yaml."""

import difflib
import io
import re
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from foodtail.config.migrations import migrate_params
from foodtail.config.schema import Params
from foodtail.core.errors import FoodtailError
from foodtail.core.files import write_text


def load_params(file: Path) -> Params:
    return validate_params(read_yaml(file))


def read_yaml(file: Path, parser: YAML | None = None) -> Any:
    """Read as YAML 1.2, as DVC does: `1e-3` is a number and `no` is a string."""
    try:
        return (parser or YAML(typ="safe")).load(file)
    except FileNotFoundError as error:
        raise FoodtailError(
            f"There is no {file} here. Run this in a project's directory."
        ) from error
    except YAMLError as error:
        raise FoodtailError(f"{file} is not valid YAML: {error}") from error


def create_round_trip_parser() -> YAML:
    """Return a parser that keeps comments, quotes and indentation."""
    yaml = YAML()
    yaml.width = 1000
    yaml.preserve_quotes = True
    yaml.indent(sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return yaml


def update_params_file(file: Path, settings: Mapping[str, Any]) -> None:
    """Write nested settings into a params file, keeping its comments, if the result is valid."""
    yaml = create_round_trip_parser()
    content = migrate_params(read_yaml(file, yaml) or {})
    merge_settings(content, settings)
    text = io.StringIO()
    yaml.dump(content, text)
    validate_params(YAML(typ="safe").load(text.getvalue()))
    write_text(file, text.getvalue())


def merge_settings(content: MutableMapping[str, Any], settings: Mapping[str, Any]) -> None:
    for key, value in settings.items():
        if isinstance(value, Mapping) and isinstance(content.get(key), MutableMapping):
            merge_settings(content[key], value)
        elif key not in content or content[key] != value:
            content[key] = value


def flatten_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings by dotted key. A setting whose value is a mapping is not flattened."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and key not in ("frequencies", "options"):
            flat |= {f"{key}.{name}": leaf for name, leaf in flatten_settings(value).items()}
        else:
            flat[key] = value
    return flat


def validate_params(content: object) -> Params:
    try:
        return Params.model_validate(migrate_params(content))
    except ValidationError as error:
        lines = [f"params.yaml: {_format_validation_error(problem)}." for problem in error.errors()]
        raise FoodtailError("\n".join(lines)) from error


def _format_validation_error(problem: ErrorDetails) -> str:
    # A key that takes several types has a problem for each, with that type's name at the end.
    key = ".".join(str(part) for part in problem["loc"] if not re.search(r"\[|^constr", str(part)))
    match problem["type"]:
        case "extra_forbidden":
            valid_keys = _list_section_keys(problem["loc"][:-1])
            suggestions = difflib.get_close_matches(str(problem["loc"][-1]), valid_keys, n=1)
            hint = f" (did you mean {suggestions[0]}?)" if suggestions else ""
            return f"{key} is not a setting{hint}. The keys here are {', '.join(valid_keys)}"
        case "missing":
            return f"{key} is missing"
        case "model_type":
            return (
                f"{key or 'the file'} should hold {', '.join(_list_section_keys(problem['loc']))}"
            )
        case "value_error":
            return (f"{key}: " if key else "") + problem["msg"].removeprefix("Value error, ")
    return f"{key} is {problem['input']!r}, but {problem['msg'].replace('Input', 'it', 1)}"


def _list_section_keys(location: tuple[int | str, ...]) -> list[str]:
    section: Any = Params
    for name in location:
        section = section.model_fields[name].annotation
    return list(section.model_fields)
