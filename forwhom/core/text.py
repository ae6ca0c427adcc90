"""Small helpers for hashing text and for keeping foreign text harmless."""

import hashlib
import json
import re
from typing import Any

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LOOK_ALIKES = ("'\u2018\u2019", '"\u201c\u201d', "-\u2010\u2011\u2013\u2014")


def digest(*parts: Any, length: int = 16) -> str:
    """A stable hash of JSON values. Stored versions and call keys depend on its exact form."""
    canonical = json.dumps(parts, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()[:length]


def folded(text: str) -> str:
    """The same however it is capitalised or spaced."""
    return " ".join(text.casefold().split())


def find_quotation(quotation: str, text: str) -> str | None:
    """The words as they stand in the text. Only capitals, spacing and the style of quotes and dashes may differ."""

    def either(mark: str) -> str:
        return next((f"[{alike}]" for alike in _LOOK_ALIKES if mark in alike), re.escape(mark))

    words = r"\s+".join("".join(map(either, word)) for word in quotation[: 2 * len(text)].split())
    found = re.search(rf"(?<![a-z]){words}(?![a-z])", text, re.IGNORECASE)
    return found[0] if found and words else None


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON can carry and Parquet cannot."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def printable(text: str) -> str:
    """Spell out control characters, so that a reply cannot drive the terminal."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def excerpt(text: str, limit: int = 200) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def figure_text(value: float | None, unit: str) -> str:
    """Rates are printed as percentages, as the papers print them. SQL and JSON keep them from 0 to 1."""
    if value is None:
        return "none"
    return f"{value:z.1%}" if unit == "rate" else f"{value:z.3f}"


def range_text(low: float | None, high: float | None, unit: str) -> str:
    return "unknown" if low is None else f"{figure_text(low, unit).rstrip('%')} to {figure_text(high, unit)}"


def amount_text(amount: float | None, form: str = "{:,.0f}") -> str:
    return "unknown" if amount is None else form.format(amount)


def slug(text: str) -> str:
    """Lower-case letters, digits and dashes."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-") or digest(text, length=8)


def dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:,.{4 if 0 < cost < 1 else 2}f}"
