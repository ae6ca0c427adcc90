"""Masking what identifies a person in a raw post."""

import re

# expectations/*.json check for the same forms.
_EMAIL = re.compile(r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}")

_PHONE = re.compile(
    r"(?<!\d)(?:\+?1[ .-]?)?(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[.-]\d{4}(?!\d)|"  # a phone number wherever it stands
    r"(?<![\w$£€.,/=-])(?:"
    r"\+\d{1,3}(?:[ .-]?\(?\d\)?){7,12}"  # with a country code
    r"|(?:1[ .-]?)?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]?\d{4}|[2-9]\d{2}[2-9]\d{6}"  # North American
    r"|0\d{2,4}[ -]?\d{3,4}[ -]?\d{3,4}"  # with a trunk zero
    r")(?![\w-]|[.,]\d)"
)

_MENTION = re.compile(
    r"(?:(?:(?<=reddit\.com)|(?<![\w/]))/?u(?:ser)?/|(?<![\w@])@(?=[A-Za-z_]))[\w\\-]{2,}(?:/u/[\w-]+)*", re.IGNORECASE
)

_SEVERAL_DIGITS = re.compile(r"\d(?:[ .()-]{0,2}\d){7}")


def masked(text: str, *, mentions: bool = True) -> str:
    """Without mail addresses, phone numbers and mentions of users. The cheap checks spare most texts the patterns."""
    before = text
    if "@" in text:
        text = _EMAIL.sub("[email]", text)
    if _SEVERAL_DIGITS.search(text):
        text = _PHONE.sub("[phone]", text)
    if mentions and ("@" in text or "u/" in text or "U/" in text or "user/" in text):
        text = _MENTION.sub("[user]", text)
    # Masking one can lay bare its neighbour.
    return text if text == before else masked(text, mentions=mentions)
