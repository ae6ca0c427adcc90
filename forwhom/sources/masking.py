"""Masking what identifies a person in a raw post or a chat."""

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

_CARD = re.compile(
    r"(?<!\d)(?<!\d[.,])[2-6]\d{3}(?:\d{10,15}|[ -]{1,3}\d{6}[ -]{1,3}\d{4,5}|(?:[ -]{1,3}\d{4}){3})(?!\d)"
)

_CHAT_PHONE = re.compile(
    r"(?=[\d+(])(?:(?<![\w$£€/=-])(?<!\d[.,])(?:"
    r"(?:\+|00)[1-9]\d{0,2}(?: ?\(0\))?(?:(?: ?[/-] ?|[ .])?\(?\d\)?){7,12}"  # with a country code
    r"|\(?0[1-9]\d{1,3}\)?(?: ?[/-] ?| )?\d{2}(?:[ -]?\d){4,7}"  # with a trunk zero, as in Germany and Britain
    r")(?![\w-]|[.,]\d)"
    rf"|{_PHONE.pattern})"
)
_OTHER_LABEL = re.compile(
    r"\b(?:order|invoice|tracking|ticket|reference|article|sku|pzn|bestell|auftrag|rechnung|sendung|artikel)"
    r"(?:ung)?s?[ _-]?(?:number|nummer|no|nr|id)?(?: is| ist| lautet)?[ .:#\"]{0,4}\Z",
    re.IGNORECASE,
)
_UNIT = re.compile(r" ?(?:mg|mcg|µg|ml|g|IU|IE|kcal|EUR|Euro|USD|€)(?!\w)")
_OTHER_SPACES = re.compile("[\xa0\u2009\u202f]")
_OTHER_DASHES = re.compile("[\u2010-\u2013]")
_LONG_NUMBER = re.compile(r"\d(?:[\s./()\u2010-\u2013-]{0,3}\d){7}")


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


def masked_chat(text: str) -> str:
    """Without mail addresses, payment cards and phone numbers. Mentions, doses and order numbers stay."""
    before = text
    if "@" in text:
        text = " ".join(_EMAIL.sub("[email]", word) if "@" in word else word for word in text.split(" "))
    if _LONG_NUMBER.search(text):
        plain = _OTHER_DASHES.sub("-", _OTHER_SPACES.sub(" ", text))
        if (hidden := _CHAT_PHONE.sub(_phone_or_kept, _without_cards(plain))) != plain:
            text = hidden
    return text if text == before else masked_chat(text)


def _phone_or_kept(found: re.Match[str]) -> str:
    """What stands before or after a number may show it to be something else."""
    text, start = found.string, found.start()
    is_named = re.fullmatch(r"[\d-]+", found[0]) and _OTHER_LABEL.search(text, max(start - 40, 0), start)
    return found[0] if is_named or _UNIT.match(text, found.end()) else "[phone]"


def _without_cards(text: str) -> str:
    """Matches may overlap, as where a year stands before the card."""
    pieces, kept_from, at = [], 0, 0
    while found := _CARD.search(text, at):
        at = found.start() + 1
        if _passes_luhn(found[0]):
            pieces += [text[kept_from : found.start()], "[card]"]
            kept_from = at = found.end()
    return "".join([*pieces, text[kept_from:]])


def _passes_luhn(number: str) -> bool:
    digits = [int(each) for each in reversed(number) if each.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * each, 10)) for each in digits[1::2])) % 10 == 0
