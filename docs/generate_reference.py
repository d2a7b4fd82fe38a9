"""Regenerate the manual's reference tables from the descriptions in the code.

Run `python docs/generate_reference.py`. It replaces only the text between the markers
`<!-- generated: NAME -->` and `<!-- end generated -->`.
"""

import ast
import inspect
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer

from foodtail.cli.commands import app
from foodtail.config import TEMPLATE_DIRECTORY
from foodtail.config.method_spec import MethodSpec
from foodtail.config.methods import find_method, list_built_in_methods
from foodtail.config.module_source import find_module_file, parse_file
from foodtail.config.params_file import read_yaml
from foodtail.config.schema import Params

DOCS_DIRECTORY = Path(__file__).parent
GENERATED_BLOCK = re.compile(r"(<!-- generated: ([\w-]+) -->\n).*?(<!-- end generated -->)", re.S)
BOUND_SYMBOLS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
PARAMS_HEADER = ("key", "type or range", "default", "description")

type JsonSchema = Mapping[str, Any]


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def format_row(cells: Sequence[str]) -> str:
        escaped_cells = (" ".join(cell.split()).replace("|", r"\|") for cell in cells)
        return f"| {' | '.join(escaped_cells)} |"

    return "\n".join([format_row(header), "|---" * len(header) + "|", *map(format_row, rows)])


def format_value(value: object) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def format_type(schema: JsonSchema) -> str:
    """Return a JSON schema's type and range, such as "integer ≥ 1 and ≤ 64, or `null`"."""
    match schema:
        case {"anyOf": alternatives}:
            return ", or ".join(map(format_type, alternatives))
        case {"enum": values}:
            return ", ".join(map(format_value, values))
        case {"const": value}:
            return format_value(value)
        case {"type": "null"}:
            return format_value(None)
        case {"type": "array", "items": item_schema}:
            return f"list of {format_type(item_schema)}"
        case {"type": "object", "additionalProperties": value_schema}:
            return f"mapping of name to {format_type(value_schema)}"
    bounds = [f"{symbol} {schema[key]:,}" for key, symbol in BOUND_SYMBOLS.items() if key in schema]
    return f"{schema['type']} {' and '.join(bounds)}".strip()


def iterate_params() -> Iterator[tuple[str, JsonSchema, Any]]:
    """Yield the dotted key, schema and template value of each section and setting, in order."""
    root_schema = Params.model_json_schema()

    def visit_section(
        schema: JsonSchema, defaults: Mapping[str, Any], prefix: str
    ) -> Iterator[tuple[str, JsonSchema, Any]]:
        for name, field in schema["properties"].items():
            yield prefix + name, field, defaults[name]
            if reference := field.get("$ref"):
                section_schema = root_schema["$defs"][reference.rpartition("/")[2]]
                yield from visit_section(section_schema, defaults[name], f"{prefix}{name}.")

    return visit_section(root_schema, read_yaml(TEMPLATE_DIRECTORY / "params.yaml"), "")


def render_params() -> str:
    descriptions, rows_by_section = {"": ""}, {"": list[Sequence[str]]()}
    for key, field, default in iterate_params():
        description = field.get("description", "")
        if "$ref" in field:
            descriptions[key], rows_by_section[key] = " ".join(description.split()), []
        else:
            row = f"`{key}`", format_type(field), format_value(default), description
            rows_by_section[key.rpartition(".")[0]].append(row)
    return "\n\n".join(
        (f"## `{section}`\n\n{descriptions[section]}\n\n" if section else "")
        + format_table(PARAMS_HEADER, rows)
        for section, rows in rows_by_section.items()
    )


def format_parameter(parameter: Any) -> tuple[str, str, str]:
    """Return the usage, default and description of a Typer argument or option."""
    annotation = parameter.type_descriptor.annotation
    if get_origin(annotation) is Literal:
        placeholder = "|".join(get_args(annotation))
    else:
        placeholder = {int: "INTEGER", float: "NUMBER", Path: "PATH"}.get(annotation, "TEXT")
    default = "" if parameter.default is None else format_value(str(parameter.default))
    if isinstance(parameter, typer.core.TyperArgument):
        usage = (parameter.metavar or parameter.name).upper() + "..." * (parameter.nargs == -1)
    elif parameter.is_flag:
        usage, default = ", ".join(parameter.opts), ""
    else:
        usage = f"{', '.join(parameter.opts)} {placeholder}"
    sentences = ["Repeatable."] * parameter.multiple + [parameter.help or ""]
    if parameter.min is not None:
        sentences.append(f"Minimum: {parameter.min}.")
    return f"`{usage}`", "required" if parameter.required else default, " ".join(sentences)


def render_commands() -> str:
    root = typer.main.get_command(app)
    commands = {"foodtail": root} | {f"foodtail {name}": c for name, c in root.commands.items()}
    paragraphs = []
    for name, command in commands.items():
        paragraphs += [f"## `{name}`", inspect.cleandoc(command.help)]
        if rows := [format_parameter(parameter) for parameter in command.params]:
            paragraphs.append(format_table(("argument or option", "default", "description"), rows))
    return "\n\n".join(paragraphs)


def get_summary(docstring: str | None) -> str:
    return (docstring or "").partition("\n\n")[0]


def render_built_in_methods() -> str:
    rows = []
    for name in list_built_in_methods():
        record = find_method(name)
        docstring = ast.get_docstring(parse_file(find_module_file(record.module)))
        options = (f"`{option}` {value:g}" for option, value in record.spec.options.items())
        fields = record.spec.model_dump(exclude_defaults=True, exclude={"options", "constraints"})
        flags = (
            f"`{field}`" if value is True else f"`{field}={value!r}`"
            for field, value in fields.items()
        )
        rows.append((f"`{name}`", get_summary(docstring), ", ".join(options), ", ".join(flags)))
    return format_table(("method", "description", "options and defaults", "spec"), rows)


def render_method_spec() -> str:
    rows = (
        (f"`{name}`", f"`{field.default!r}`", field.description or "")
        for name, field in MethodSpec.model_fields.items()
    )
    return format_table(("field", "default", "description"), rows)


def render_method_hooks() -> str:
    module = parse_file(find_module_file("foodtail.training.method"))
    (method_class,) = (node for node in module.body if getattr(node, "name", "") == "Method")
    rows = []
    for node in method_class.body:
        if not isinstance(node, ast.FunctionDef) or node.name.startswith("_"):
            continue
        decorators = [ast.unparse(decorator) for decorator in node.decorator_list]
        if "property" not in decorators:
            arguments = [arg.arg for arg in node.args.args if arg.arg not in ("self", "cls")]
            signature = f"{node.name}({', '.join(arguments)})"
            usage = " ".join([*(f"@{decorator}" for decorator in decorators), signature])
            returns = f"`{ast.unparse(node.returns)}`"
            rows.append((f"`{usage}`", returns, get_summary(ast.get_docstring(node))))
    return format_table(("hook", "returns", "description"), rows)


RENDERERS: dict[str, Callable[[], str]] = {
    "params": render_params,
    "commands": render_commands,
    "built-in-methods": render_built_in_methods,
    "method-spec": render_method_spec,
    "method-hooks": render_method_hooks,
}


def update_generated_blocks(markdown: str) -> str:
    return GENERATED_BLOCK.sub(
        lambda match: f"{match[1]}\n{RENDERERS[match[2]]()}\n\n{match[3]}", markdown
    )


def main() -> None:
    for page in sorted(DOCS_DIRECTORY.glob("*.md")):
        markdown = page.read_text("utf-8")
        if (updated_markdown := update_generated_blocks(markdown)) != markdown:
            page.write_text(updated_markdown, "utf-8", newline="\n")
            print(f"Updated {page}")


if __name__ == "__main__":
    main()
