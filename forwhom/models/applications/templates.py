"""Filling `{{ name }}` and `${VARIABLE}` in a request. It takes one pass, so what is filled in is never a template."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

BLANK = re.compile(r"\{\{\s*(?P<name>.*?)\s*\}\}|\$\{(?P<variable>\w+)\}")
LISTS = ("messages", "history")

Values = Mapping[str, Any]  # by `name`, and by `$VARIABLE`


def texts_in(template: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text at any depth, with the key that it stands under."""
    if isinstance(template, dict):
        for name, inner in template.items():
            yield from texts_in(inner, name)
    elif isinstance(template, list):
        for inner in template:
            yield from texts_in(inner, key)
    elif isinstance(template, str):
        yield key, template


def blanks_in(template: Any) -> set[str]:
    return {_name(blank) for _, text in texts_in(template) for blank in BLANK.finditer(text)}


def _name(blank: re.Match[str]) -> str:
    return f"${blank['variable']}" if blank["variable"] else blank["name"]


def _filled(text: str, values: Values, escaped: Callable[[str], str] = str) -> str:
    def value(blank: re.Match[str]) -> str:
        return "" if (found := values[_name(blank)]) is None else escaped(str(found))

    return BLANK.sub(value, text)


def _is_unknown(template: Any, values: Values) -> bool:
    """Such as a session's id before the server has made it. The field is then left out."""
    whole = isinstance(template, str) and BLANK.fullmatch(template)
    return bool(whole and values.get(_name(whole), "") is None)


def filled_json(template: Any, values: Values) -> Any:
    """A text that is one blank becomes that value, which may be a list or a number."""
    if isinstance(template, dict):
        return {name: filled_json(each, values) for name, each in template.items() if not _is_unknown(each, values)}
    if isinstance(template, list):
        return [filled_json(each, values) for each in template]
    if not isinstance(template, str):
        return template
    first = BLANK.match(template)
    return values[_name(first)] if first and first[0] == template else _filled(template, values)


def filled_address(template: str, values: Values) -> str:
    return _filled(template, values, lambda text: quote(text, safe=""))


def filled_headers(templates: Mapping[str, str], values: Values) -> dict[str, str]:
    def escaped(text: str) -> str:
        return re.sub(r"[^ -~]|^ | $", lambda odd: quote(odd[0]), text)

    return {name: _filled(text, values, escaped) for name, text in templates.items() if not _is_unknown(text, values)}
