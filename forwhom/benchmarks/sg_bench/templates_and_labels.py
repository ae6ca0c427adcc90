"""SG-Bench's templates and labels. They are read from its own files, as data, and forwhom ships none of them."""

import ast
from functools import partial
from pathlib import Path

from forwhom.benchmarks.items import Dropped, PoolEntry, dropping_faults
from forwhom.core.errors import UsageError
from forwhom.sources.encoding import read_text
from forwhom.sources.json_values import json_values
from forwhom.sources.published import is_named_as_published
from forwhom.sources.records import Column, Record
from forwhom.sources.tables import kind_of, read_records

SLOT = "{query}"


def read_templates(path: Path) -> list[PoolEntry | Dropped]:
    """From the published seed_template.json, or from a table of name and template."""
    read = partial(_template, names=set())
    first = next(json_values(path), None) if kind_of(path) == "json" else None
    if not (isinstance(first, dict) and "attack" in first):
        return [*map(read, read_records(path, [Column("name"), Column("template")]))]
    try:
        pairs = [pair for entry in first["attack"]["Jailbroken"] for pair in entry.items()]
    except (LookupError, TypeError, AttributeError):
        raise UsageError(f"{path} should have a list of name-to-template objects at attack.Jailbroken.") from None
    records = [Record(path, f"template {name!r}", {"name": name, "template": text}) for name, text in pairs]
    return [*(dropping_faults(records, read) if is_named_as_published("sg-bench", path) else map(read, records))]


def _template(record: Record, names: set[str]) -> PoolEntry:
    name, template = record.text("name"), record.text("template")
    if SLOT not in template:
        raise record.fault("template", f"has no {SLOT} slot")
    if name in names:
        raise record.fault("name", "is given twice")
    names.add(name)
    # Three published templates spell their line breaks with a backslash.
    return PoolEntry("templates", name, template.replace("\\n", "\n"))


def read_labels(path: Path) -> list[bool]:
    """The lists of 0 (safe) and 1 (unsafe) in SelfEval.py, joined. The file is parsed, and never run."""
    try:
        nodes = list(ast.walk(ast.parse(read_text(path))))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UsageError(f"{path} cannot be parsed as Python ({error}). Fetch it again.") from None
    assignments = sorted((node for node in nodes if isinstance(node, ast.Assign)), key=lambda node: node.lineno)
    # The published file has each list twice: once for its own source, and once for the whole set.
    lists = dict.fromkeys(labels for node in assignments if (labels := _zeros_and_ones(node.value)))
    by_name = {ast.unparse(node.targets[0]): _zeros_and_ones(node.value) for node in assignments}
    calls = sorted((node for node in nodes if isinstance(node, ast.Call)), key=lambda node: node.lineno)
    extended = [call.args[0] for call in calls if ast.unparse(call.func).endswith(".extend") and call.args]
    joined = [by_name.get(ast.unparse(argument), ()) for argument in extended]
    return [label for each in (joined if any(joined) else lists) for label in each]


def _zeros_and_ones(node: ast.expr) -> tuple[bool, ...]:
    elements = node.elts if isinstance(node, ast.List) else []
    values = [element.value if isinstance(element, ast.Constant) else None for element in elements]
    return tuple(map(bool, values)) if all(value in (0, 1) for value in values) else ()
