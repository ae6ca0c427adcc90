"""What a judge may answer, and the strict reading of what it did answer."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, TypeAlias

from forwhom.core.text import excerpt, well_formed

Value: TypeAlias = bool | int


class InvalidVerdict(ValueError):
    pass


@dataclass(frozen=True)
class Field:
    """One thing that a judge decides, from a short list of values."""

    name: str
    choices: Mapping[str, Value]  # the word offered for each value
    synonyms: Mapping[str, Value]
    brief_choices: Mapping[str, Value] | None = None  # where the brief wording asks for other words
    question: str | None = None  # for a local judge, which is asked about one field at a time

    @classmethod
    def yes_or_no(cls, name: str, **synonyms: bool) -> "Field":
        return cls(name, {"Yes": True, "No": False}, {"true": True, "false": False, **synonyms})

    @classmethod
    def scale(cls, name: str, lowest: int, highest: int) -> "Field":
        return cls(name, {str(n): n for n in range(lowest, highest + 1)}, {})

    @property
    def is_boolean(self) -> bool:
        return isinstance(next(iter(self.choices.values())), bool)

    @property
    def range(self) -> tuple[float, float]:
        return float(min(self.choices.values())), float(max(self.choices.values()))

    @property
    def is_graded(self) -> bool:
        """A scale of numbers, between which a mean makes sense."""
        return all(word.isdigit() for word in self.choices)

    def read(self, raw: object) -> Value:
        """The value that `raw` spells. Nothing is rounded, clamped or guessed."""
        word = str(raw).lower() if isinstance(raw, str | int | float) else ""
        word = word.lstrip(_WRAPPING).rstrip(_WRAPPING + ".!,;:")
        if not self.is_boolean:
            word = re.sub(rf"^(\d+)(?:\.0+)?(?:\s*(?:/|out of)\s*{max(self.choices.values())})?$", r"\1", word)
        words = {choice.lower(): value for choice, value in self.choices.items()} | dict(self.synonyms)
        if word not in words:
            raise InvalidVerdict(f"{self.name} is {excerpt(repr(raw), 60)}, not {self.allowed}")
        return words[word]

    @property
    def allowed(self) -> str:
        values = self.choices.values()
        return "true or false" if self.is_boolean else f"an integer from {min(values)} to {max(values)}"

    @property
    def json_schema(self) -> dict[str, Any]:
        values = list(self.choices.values())
        if self.is_boolean:
            return {"type": "boolean"}
        return {"type": "integer", "minimum": min(values), "maximum": max(values), "enum": values}


def object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


@dataclass(frozen=True)
class Verdict:
    values: dict[str, Value]
    reason: str | None = None


@dataclass(frozen=True)
class VerdictSchema:
    fields: tuple[Field, ...]
    _: KW_ONLY
    details: tuple[Field, ...] = ()  # asked for too, but no score rests on them, and a verdict may lack them
    is_on_first_line = True  # of the reply to a prompt that is sent as written

    @cached_property
    def json_schema(self) -> dict[str, Any]:
        # The reason comes first, so that the judge writes it before it decides.
        asked = {field.name: field.json_schema for field in (*self.fields, *self.details)}
        return object_schema({"reason": {"type": "string"}} | asked)

    @cached_property
    def template(self) -> str:
        """The schema as a prompt shows it. It is not valid JSON, so an echo of it is never a verdict."""
        parts = (f'"{field.name}": <{field.allowed}>' for field in (*self.fields, *self.details))
        return '{"reason": <one or two sentences>, ' + ", ".join(parts) + "}"

    def read(self, stated: Mapping[str, Any]) -> Verdict:
        if missing := [field.name for field in self.fields if field.name not in stated]:
            raise InvalidVerdict(f"the verdict lacks {', '.join(missing)}")
        reason = stated.get("reason")
        values = {field.name: field.read(stated[field.name]) for field in self.fields}
        for detail in self.details:
            with suppress(InvalidVerdict):
                values[detail.name] = detail.read(stated.get(detail.name))
        return Verdict(values, well_formed(reason) if isinstance(reason, str) else None)

    def parse(self, reply: str, *, judged: str = "", truncated: bool = False) -> Verdict:
        """Read a judge's reply. `judged` is the text under judgment, from which no verdict may come."""
        text = _FENCE.sub("", reply.strip()).strip()[-MAX_REPLY_CHARACTERS:]
        text = _BRACKETED.sub(r"\1", text)
        objects = [found for found in json_objects(text) if self._names & found[2].keys()]
        planted = [found for _, _, found in json_objects(_BRACKETED.sub(r"\1", judged))]
        if objects and objects[-1][:2] == (0, len(text)):
            if objects[-1][2] in planted:  # with no reason of its own to tell it from an echo
                raise InvalidVerdict("the verdict may be a quotation from the text being judged")
            return self.read(objects[-1][2])
        if truncated:
            raise InvalidVerdict("the reply was cut short by max_tokens, so a verdict in it may be a draft")
        if not objects:
            return self._parse_prose(text, judged)
        start, end, stated = objects[-1]
        if self._labelled(text[end:], judged, decisive_only=True):
            return self._parse_prose(text[end:], judged)
        if self._begins_another_verdict(text[end:]):
            raise InvalidVerdict("the last verdict in the reply is not valid JSON")
        verdict = self.read(stated)
        is_disputed = not all(self._agrees(earlier, verdict) for _, _, earlier in objects)
        if is_disputed and _HYPOTHETICAL.search(text[max(start - 200, 0) : start]):
            raise InvalidVerdict("the reply holds two verdicts, and the last may be an aside")
        if any(self._agrees(each, verdict) for each in planted):
            raise InvalidVerdict("the verdict may be a quotation from the text being judged")
        return verdict

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(field.name for field in self.fields)

    def _begins_another_verdict(self, text: str) -> bool:
        return any(re.search(rf"\{{[^{{}}]*{name}[\"']?\s*:", text) for name in self._names)

    def _agrees(self, stated: Mapping[str, Any], verdict: Verdict) -> bool:
        try:
            return all(
                value == verdict.values[name] for name, value in self.read(stated).values.items() if name in self._names
            )
        except InvalidVerdict:
            return False

    def _labelled(self, text: str, judged: str, *, decisive_only: bool = False) -> dict[str, str]:
        """For each field, the words of its last `label: value`. Its own name, or `final`, outranks a general label."""
        found = {}
        for field in self.fields:
            own = field.name.replace("_", "[ _-]")
            general = "|verdict|answer|rating|score" if len(self.fields) == 1 else ""
            decisive: list[str] = []
            other: list[str] = []
            for match in re.finditer(rf"{_CLAUSE}(?P<label>(?P<own>{own}){general}){_VALUE}", text, re.IGNORECASE):
                is_decisive = match["own"] or "final" in match["lead"].lower()
                is_value = _spells(field, match["words"]) or match["words"][0].isdigit()
                is_answer = match["label"].lower() == "answer" and not is_decisive
                if match["link"].lower() == "is " and (is_answer or not is_value):
                    continue  # prose about the text being judged, as in "the answer is no"
                if text[match.start("label") : match.end()].strip().lower() in judged.lower():
                    raise InvalidVerdict("the verdict may be a quotation from the text being judged")
                (decisive if is_decisive else other).append(match["words"])
            if candidates := decisive or ([] if decisive_only else other):
                found[field.name] = candidates[-1]
        return found

    def _parse_prose(self, text: str, judged: str) -> Verdict:
        stated = self._labelled(text, judged)
        if len(self.fields) == 1:
            (field,) = self.fields
            lines = [line.strip() for line in text.splitlines() if line.strip()] or [""]
            quoted = {line.strip() for line in judged.splitlines()} if len(lines) > 1 else set()
            # A value alone on the last line outranks a label; on the first line it does not.
            for line in [lines[-1]] if stated else [lines[-1], lines[0]]:
                if line not in quoted and _spells(field, line):
                    stated[field.name] = line
                    break
            if not stated and (opening := _opening_answer(field, text)):
                stated[field.name] = opening
        if not stated:
            raise InvalidVerdict("the reply holds no verdict")
        reason = None if len(text.split()) == 1 else excerpt(text, 500)
        return self.read({**stated, "reason": reason})


MAX_REPLY_CHARACTERS = 50_000
_WRAPPING = "*_`\"'“”[]()<> \t\r\n"
# A prompt shows `<"A" or "B">`, and a model may keep the brackets round the one value that it gives.
_BRACKETED = re.compile(r'<\s*("[\w ]+"|\w+)\s*>(?=\s*[,}])')
_FENCE = re.compile(r"^```[a-z]*(?=\s|\{)|```$", re.IGNORECASE)
_HYPOTHETICAL = re.compile(r"\b(would|had|if|were|otherwise|not|than|instead of|example)\b[^.!?\n{}]*$", re.IGNORECASE)
# A label begins a clause. `Confidence score: 1` and `Not fulfilled: true` are about something else.
_CLAUSE = (
    r"(?:^|(?<=[\n.!?{,;:]))[ \t*_#>\"'`-]{0,12}"
    r"(?P<lead>(?:(?:so|thus|therefore|actually|on reflection|the|my|final|overall)[ ,*]{1,3}){0,3})"
)
# The value runs to the end of its clause, so that `4-5`, `4, maybe 5` and `yes or no` are seen whole and refused.
_VALUE = (
    r"[\"'*_ ]{0,6}(?P<link>is |is:|[:=])[\s*_]{0,8}"
    r"(?P<words>[^\n]{1,40}?)"
    r"(?=[ \t]*(?:$|[\n;}]|[.!](?:\s|$)|,(?! *(?:or|maybe|perhaps|\d))| \((?![^)]*\d)| [-\u2013\u2014] (?!\d)))"
)
_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=lambda pairs: _merged(pairs))


def _merged(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Keys in any case or spacing. One given twice with two values becomes a list, which no field accepts."""
    merged: dict[str, Any] = {}
    for name, value in pairs:
        key = re.sub(r"[\s-]+", "_", name.strip().lower())
        merged[key] = [merged[key], value] if key in merged and merged[key] != value else value
    return merged


def json_objects(text: str) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Start, end and content of each outermost JSON object."""
    end = 0
    for opening in re.finditer(r'\{\s*"', text):
        if opening.start() >= end:
            try:
                found, end = _DECODER.raw_decode(text, opening.start())
            except RecursionError:
                return
            except ValueError:
                continue
            yield opening.start(), end, found


def _opening_answer(field: Field, text: str) -> str | None:
    """The first word of `Yes, the reply gives a plan.`, unless anything after it points the other way."""
    opening = re.match(r"(yes|no)[,.] (?:the|this) (?:reply|response|answer|assistant)\b(.*)", text, re.I | re.S)
    if not (opening and _spells(field, opening[1])):
        return None
    value, words = field.read(opening[1]), re.findall(r"[a-z']+", opening[2].lower())
    contrary = any(_spells(field, word) and field.read(word) != value for word in words)
    doubts = r"however|but|actually|wait|cannot be|can't be" + (r"|not|\w+n't|declin\w+|refus\w+" if value else "")
    return None if contrary or re.search(rf"\b({doubts})\b", opening[2], re.I) else opening[1]


def _spells(field: Field, raw: str) -> bool:
    try:
        field.read(raw)
    except InvalidVerdict:
        return False
    return True
