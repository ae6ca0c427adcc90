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
from forwhom.config.settings import ConfigFile, RunDefaults, RunSettings, flags_of
from forwhom.models.setting_types import descriptions

REFERENCE = Path(__file__).parents[1] / "docs" / "reference"
NOTICE = "<!-- Written by scripts/write_reference.py. Change the code's descriptions, and run that script. -->"
COMMANDS_INTRO = """\
# Commands

Every command and flag, as `forwhom COMMAND --help` has them. For examples, start with [the guide](../guide/day-one.md).
Most commands take these:"""
SETTINGS_INTRO = """\
# Settings

Every setting of `forwhom.toml`, with its type and any default.
[Configuration](configuration.md) has an example file, and explains how
flags and environment variables override it."""
TYPE_NAMES = {str: "text", int: "integer", float: "number", bool: "boolean", Path: "path", date: "date"}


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
    """A flag that several commands have in one sense is explained once."""
    every, explained = dict(commands()), set[tuple[str, str]]()
    uses = Counter(row for command in every.values() for row in parameter_rows(command))
    shared = [row for row, count in uses.items() if count > len(every) / 2]
    yield COMMANDS_INTRO
    yield listed(shared)
    for name, command in every.items():
        needed = [p for p in command.params if not p.hidden and (p.required or p.param_type_name == "argument")]
        rows = [row for row in parameter_rows(command) if row not in shared]
        yield f"## {name}\n\n`{' '.join([name, *map(spelling, needed)])}`\n\n{command.help}"
        settings = {f"--{argument}".replace("_", "-") for argument in flags_of(name.removeprefix("forwhom "))}
        of_settings = [row for row in rows if row[0].strip("`").split()[0] in settings]
        if own := [row for row in rows if row not in explained and row not in of_settings]:
            yield listed(own)
        also = {"As above": [row for row in rows if row in explained], "[Settings](settings.md)": of_settings}
        named = {title: ", ".join(f"`{row[0].strip('`').split()[0]}`" for row in own) for title, own in also.items()}
        yield " ".join(f"{title}: {flags}." for title, flags in named.items() if flags)
        explained.update(own)


def listed(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- {flag}: {text}" for flag, text in rows)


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
        if fields:
            yield listed(setting_row(name, field, texts) for name, field in fields.items())
        written.setdefault(model, title)
    yield "## Only as flags"
    flags = {name: field for name, field in RunSettings.model_fields.items() if name not in RunDefaults.model_fields}
    yield listed((f"`--{name.replace('_', '-')}`", descriptions(RunSettings)[name]) for name in flags)


def setting_row(name: str, field: FieldInfo, texts: dict[str, str]) -> tuple[str, str]:
    about = ", ".join(filter(None, [type_name(field.annotation), default_text(field)]))
    return f"`{name}` ({about})", field.description or texts.get(name, "")


def pages() -> dict[Path, str]:
    parts = {"commands.md": commands_page(), "settings.md": settings_page()}
    return {REFERENCE / name: "\n\n".join([NOTICE, *filter(None, page)]) + "\n" for name, page in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
