"""Prompts out of their authors' Python files. A file is parsed, and never run.

The expression that builds a prompt is worked out with a placeholder for each value that varies, which gives a template.
"""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from forwhom.core.errors import UsageError
from forwhom.core.prompts import AS_WRITTEN
from forwhom.sources.encoding import read_text

_OPEN, _CLOSE = "\ue000", "\ue001"  # from Unicode's private area, so in no prompt
MOST_REPEATS = 1000
NodeT = TypeVar("NodeT", bound=ast.AST)


def slot(name: str) -> str:
    return f"{_OPEN}{name}{_CLOSE}"


def as_template(text: str) -> str:
    """For Jinja, which is to give back every character of it."""
    escaped = re.sub(r"\{(?=[{%#" + _OPEN + "])", "{{ '{' }}", text)
    return AS_WRITTEN + "\n" + escaped.replace(_OPEN, "{{ ").replace(_CLOSE, " }}")


class Script:
    def __init__(self, path: Path, *imported: Path) -> None:
        self._path = path
        self._nodes = [node for each in (path, *imported) for node in _nodes_of(each)]

    def assigned(self, target: str, number: int = 0) -> ast.expr:
        """What the file's assignment to `target` gives it, counting from 0."""
        found = [n.value for n in self._nodes if isinstance(n, ast.Assign) and ast.unparse(n.targets[0]) == target]
        if number >= len(found):
            raise self._other_version(f"it does not set {target}")
        return found[number]

    def argument(self, target: str, place: int) -> ast.expr:
        """Of the call whose result is first assigned to `target`. Where that takes a list, its entry."""
        call = self.assigned(target)
        given = call.args if isinstance(call, ast.Call) else []
        given = given[0].elts if given and isinstance(given[0], ast.List) else given
        if place >= len(given):
            raise self._other_version(f"{target} is built in another way")
        return given[place]

    def function(self, name: str) -> ast.FunctionDef:
        found = next((n for n in self._nodes if isinstance(n, ast.FunctionDef) and n.name == name), None)
        if found is None:
            raise self._other_version(f"it has no function {name}")
        return found

    def inside(self, node: ast.expr | ast.stmt, kind: type[NodeT], number: int = 0) -> NodeT:
        """One of the nodes of this kind that `node` holds, counting from 0 in the order in which they are written."""
        found = [each for each in _descendants(node) if isinstance(each, kind)]
        if number >= len(found):
            raise self._other_version(f"line {node.lineno} is built in another way")
        return found[number]

    def message(self, node: ast.expr | ast.stmt, number: int) -> ast.expr:
        """The content of one of the chat messages that `node` holds, counting from 0."""
        message = self.inside(node, ast.Dict, number)
        for key, value in zip(message.keys, message.values, strict=True):
            if isinstance(key, ast.Constant) and key.value == "content":
                return value
        raise self._other_version(f"the message at line {message.lineno} has no content")

    def text(self, node: ast.expr, known: Mapping[str, str] = {}) -> str:
        """`known` gives the text of each expression that varies, usually a `slot`."""
        try:
            return self._text(node, known)
        except (LookupError, TypeError, ValueError, RecursionError):
            raise self._other_version(f"the prompt at line {node.lineno} cannot be followed") from None

    def _text(self, node: ast.expr, known: Mapping[str, str]) -> str:
        if (code := ast.unparse(node)) in known:
            return known[code]
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Name(name):
                return self._text(self.assigned(name), known)
            case ast.JoinedStr(parts):
                return "".join(self._text(part, known) for part in parts)
            case ast.FormattedValue(value, -1, None):
                return self._text(value, known)
            case ast.BinOp(left, ast.Add(), right):
                return self._text(left, known) + self._text(right, known)
            case ast.BinOp(left, ast.Mult(), ast.Constant(int(times))) if times <= MOST_REPEATS:
                return self._text(left, known) * times
            case ast.Call(ast.Attribute(owner, method), arguments, []) if method in ("replace", "strip"):
                return str(getattr(self._text(owner, known), method)(*(self._text(a, known) for a in arguments)))
            case ast.Call(ast.Attribute(owner, "format"), [], keywords):
                values = {str(each.arg): self._text(each.value, known) for each in keywords}
                return formatted(self._text(owner, known), **values)
        raise ValueError

    def _other_version(self, sign: str) -> UsageError:
        return UsageError(f"{self._path} is not the version that forwhom reads: {sign}.")


def formatted(text: str, **values: str) -> str:
    """As `str.format` gives it, for plain names alone."""
    return re.sub(
        r"\{\{|\}\}|\{(\w+)\}", lambda found: values.get(found[1], found[0]) if found[1] else found[0][0], text
    )


def _descendants(node: ast.AST) -> Iterator[ast.AST]:
    """Depth first, unlike `ast.walk`."""
    for child in ast.iter_child_nodes(node):
        yield child
        yield from _descendants(child)


def _nodes_of(path: Path) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of its escapes, which are not the user's to mend
            nodes = ast.walk(ast.parse(read_text(path)))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UsageError(f"{path} cannot be parsed as Python ({error}). Fetch it again.") from None
    return sorted((node for node in nodes if isinstance(node, ast.stmt)), key=lambda node: node.lineno)
