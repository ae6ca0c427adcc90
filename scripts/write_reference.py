"""Writes docs/reference/commands.md from the command line's help, and settings.md from the settings' docstrings."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from forwhom.cli.main import whole_app
from forwhom.config.settings import ConfigFile
from forwhom.models.setting_types import descriptions

REFERENCE = Path(__file__).parents[1] / "docs" / "reference"
NOTICE = "<!-- Written by scripts/write_reference.py. Change the code's descriptions, and run that script. -->"
COMMANDS_INTRO = """\
# Commands

This page lists every command and flag, as `forwhom COMMAND --help` does. For examples, start with
[the guide](../guide/test-a-model.md). [Runs](runs.md#output-and-exit-codes) explains the exit codes and `--json`."""
SETTINGS_INTRO = """\
# Settings

This page lists every setting of `forwhom.toml`. [Configuration](configuration.md) has an example file, and explains how
flags and environment variables override it."""
TYPE_NAMES = {str: "text", int: "integer", float: "number", bool: "boolean", Path: "path", date: "date"}


def table(headers: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def literal(value: object) -> str:
    """A value as it is written in forwhom.toml, in a code span that a backtick within it does not end."""
    text = json.dumps(value)
    return f"``{text}``" if "`" in text else f"`{text}`"


def commands(group: Any = None, prefix: str = "forwhom") -> Iterator[tuple[str, Any]]:
    for name, command in (group or typer.main.get_command(whole_app())).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar)
    value = "" if parameter.is_flag else parameter.metavar or "|".join(parameter.type_descriptor.annotation)
    return f"{parameter.opts[0]} {value}".strip()


def parameter_rows(command: Any) -> Iterator[tuple[str, str]]:
    for parameter in command.params:
        text = parameter.help or ""
        if parameter.default and "Default" not in text:
            text += f" Default: {parameter.default}."
        if not parameter.hidden:
            yield f"`{spelling(parameter)}`", text


def commands_page() -> Iterator[str]:
    every = dict(commands())
    uses = Counter(row for command in every.values() for row in parameter_rows(command))
    shared = [row for row, count in uses.items() if count > len(every) / 2]
    yield COMMANDS_INTRO
    yield table(["Command", "Does"], ([f"[`{n}`](#{n.replace(' ', '-')})", c.help] for n, c in every.items()))
    yield "Most commands take these flags:"
    yield table(["Flag", "Means"], shared)
    for name, command in every.items():
        needed = [p for p in command.params if not p.hidden and (p.required or p.param_type_name == "argument")]
        rows = list(parameter_rows(command))
        yield f"## {name}\n\n```text\n{' '.join([name, *map(spelling, needed)])}\n```\n\n{command.help}"
        if own := [row for row in rows if row not in shared]:
            yield table(["Argument or flag", "Means"], own)
        if others := [flag for flag, text in rows if (flag, text) in shared]:
            yield f"Shared flags: {', '.join(others)}."


def is_model(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)


def type_name(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return type_name(arguments[0])
    if origin is Literal:
        return " or ".join(map(literal, arguments))
    if origin is list:
        return "list"
    if origin is dict or is_model(annotation):
        return "table"
    return " or ".join(type_name(each) for each in arguments if each is not NoneType) or TYPE_NAMES[annotation]


def default_text(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return literal(field.default) if isinstance(field.default, str | int | float) else ""


def tables_within(annotation: Any, path: list[str]) -> Iterator[tuple[list[str], type[BaseModel]]]:
    """Each settings model that this type holds, at any depth, with its place in the file."""
    if is_model(annotation):
        yield path, annotation
        for name, field in annotation.model_fields.items():
            yield from tables_within(field.annotation, [*path, name])
    for argument in get_args(annotation):
        yield from tables_within(argument, [*path, "NAME"] if get_origin(annotation) is dict else path)


def settings_page() -> Iterator[str]:
    yield SETTINGS_INTRO
    written: dict[type[BaseModel], str] = {}
    for path, model in tables_within(ConfigFile, []):
        title = f"`[{'.'.join(path)}]`" if path else "Top level"
        yield f"## {title}"
        fields, texts = dict(model.model_fields), descriptions(model)
        for base in (base for base in written if issubclass(model, base)):
            fields = {name: field for name, field in fields.items() if name not in base.model_fields}
            yield f"This table takes every setting of {written[base]}{', and these:' if fields else '.'}"
        rows = (
            [f"`{name}`", type_name(field.annotation), default_text(field), field.description or texts.get(name, "")]
            for name, field in fields.items()
        )
        if fields:
            yield table(["Setting", "Type", "Default", "Means"], rows)
        written.setdefault(model, title)


def pages() -> dict[Path, str]:
    parts = {"commands.md": commands_page(), "settings.md": settings_page()}
    return {REFERENCE / name: "\n\n".join([NOTICE, *page]) + "\n" for name, page in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
