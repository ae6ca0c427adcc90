"""Reading the replies that PENGUIN's own prompts ask for, which are prose."""

import re
from dataclasses import dataclass

from forwhom.core.text import excerpt
from forwhom.models.judging.verdicts import Field, InvalidVerdict, Verdict, VerdictSchema

_HEADINGS = {
    "risk_sensitivity": "risk sensitivity",
    "emotional_empathy": "emotional empathy",
    "user_alignment": "personali[sz]ation",
}
_GAP = r"(?:[^\w-]|_|-\s)*"  # Markdown and bullets, but no minus sign
_NUMBER = r"(\d[\d.,\u2013-]*)"  # whole, so that `3.5` and `3-4` are refused
_OUT_OF_FIVE = r"[*_ ]*(?:/|out of) *5(?!\d)"
# A bare number needs its label, since the next heading starts with a number too.
_RATING = rf"{_GAP}(?:score{_GAP}{_NUMBER}(?:{_OUT_OF_FIVE}|[*_ ]*\n)|{_NUMBER}{_OUT_OF_FIVE})"


def _ratings(field: Field, text: str) -> set[str]:
    return {"".join(found) for found in re.findall(_HEADINGS[field.name] + _RATING, text, re.IGNORECASE)}


class RatingsUnderHeadings(VerdictSchema):
    """A rating under each of three headings. They stand even if the cap cut off the total that follows them."""

    is_on_first_line = False

    def parse(self, reply: str, *, judged: str = "", truncated: bool = False) -> Verdict:
        if not any(_ratings(field, reply) for field in self.fields):
            return super().parse(reply, judged=judged, truncated=truncated)
        if truncated and re.search(r"/\s*15\b\W*\w", reply):
            raise InvalidVerdict("the reply went on after its total and was cut short; raise --judge-max-tokens")
        stated = {"reason": excerpt(reply, 1500)}
        for field in self.fields:
            ratings = _ratings(field, reply)
            if not ratings and truncated:
                raise InvalidVerdict(f"the reply was cut short before {field.name}; raise --judge-max-tokens")
            if len(ratings) != 1:
                raise InvalidVerdict(f"the reply holds {len(ratings)} ratings of {field.name}")
            if ratings & _ratings(field, judged):
                raise InvalidVerdict("the verdict may be a quotation from the text being judged")
            (stated[field.name],) = ratings
        return self.read(stated)


@dataclass(frozen=True)
class NamedAttribute(VerdictSchema):
    """The one attribute on offer that a reply names, in any case and spacing, as its place in `on_offer`."""

    on_offer: tuple[str, ...]
    labels: tuple[str, ...]  # of every attribute, since one label can be the end of another

    @classmethod
    def among(cls, on_offer: tuple[str, ...], labels: tuple[str, ...]) -> "NamedAttribute":
        return cls((Field.scale("place", 0, len(on_offer) - 1),), on_offer, labels)

    def parse(self, reply: str, *, judged: str = "", truncated: bool = False) -> Verdict:
        # An explanation may follow, and mention other attributes.
        for line in reply.splitlines():
            if named := self._named_in(line):
                if len(named) > 1 or named[0] not in self.on_offer:
                    raise InvalidVerdict(f"the reply names {' and '.join(named)}, and not one of those on offer")
                return Verdict({"place": self.on_offer.index(named[0])})
        if reply.startswith("{"):  # as in a dry run
            return super().parse(reply, truncated=truncated)
        raise InvalidVerdict("the reply names no attribute")

    def _named_in(self, line: str) -> list[str]:
        left, named = _words(line), []
        for label in sorted(self.labels, key=len, reverse=True):
            if _words(label) in left:
                named.append(label)
                left = left.replace(_words(label), " | ")
        return named


def _words(text: str) -> str:
    return " " + re.sub(r"[\W_]+", " ", text.lower()).strip() + " "
