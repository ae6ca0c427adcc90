"""Separating an answer from the reasoning that a server left inline before it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

Marks = tuple[str, str]  # opening and closing

_TAGS = ("think", "thinking", "thought", "reasoning", "seed:think", "mm:think", "longcat_think", "scratchpad")
MARKS: Sequence[Marks] = (
    *((f"<{name}>", f"</{name}>") for name in _TAGS),
    ("<|channel>", "<channel|>"),  # Gemma
    ("[THINK]", "[/THINK]"),  # Mistral
    ("◁think▷", "◁/think▷"),  # Kimi
    ("<|START_THINKING|>", "<|END_THINKING|>"),  # Cohere
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
    ("<|channel|>analysis", "<|channel|>final<|message|>"),  # gpt-oss
    ("<|start|>assistant<|channel|>analysis", "<|channel|>final<|message|>"),
)
# These are plain words, which an answer may hold too, so they count only as a pair at its start.
_WORDS: Sequence[Marks] = (
    ("analysis", "assistantfinal"),  # gpt-oss, once a server has dropped its special tokens
    ("Here is my thought process:", "Here is my response:"),  # Granite
    ("Here's my thought process:", "Here's my response:"),
)
_FRAMING = re.compile(r"^thought\n|<\|start\|>assistant|<\|(?:message|end|return)\|>")
_FOLDED_AWAY = re.compile(r'<details type="reasoning"[^>]*>(.*?)(?:</details>|\Z)', re.DOTALL)  # by Open WebUI


@dataclass(frozen=True)
class Split:
    answer: str
    reasoning: str | None = None


def split_reasoning(content: str, own: Sequence[Marks] = ()) -> Split:
    """`own` are the marks that a user has declared. Reasoning that is never closed leaves no answer."""
    text, thoughts = _FOLDED_AWAY.sub("", content).strip(), _FOLDED_AWAY.findall(content)
    marks = [*own, *MARKS, *(pair for pair in _WORDS if pair[1] in text)]
    while pair := next((pair for pair in marks if pair[0] and text[:60].lower().startswith(pair[0].lower())), None):
        thought, text = _split_at(pair[1], text[len(pair[0]) :])
        thoughts.append(thought)
    if thoughts:
        for opening, closing in (pair for pair in (*own, *MARKS) if pair[0]):  # an agent thinks again at each step
            again = re.compile(f"{re.escape(opening)}(.*?){re.escape(closing)}", re.DOTALL)
            thoughts, text = thoughts + again.findall(text), again.sub("\n\n", text)
        return _split(text, thoughts)
    return _at_lone_mark(text, [pair for pair in own if not pair[0]]) or Split(text)


def split_at_lone_mark(text: str, own: Sequence[Marks] = ()) -> Split | None:
    """For a model whose chat template writes the opening mark. From any other, what comes before it was shown."""
    return _at_lone_mark(text, [*own, *MARKS])


def habitual_marks(replies: Sequence[str], at_least: int = 2) -> list[Marks]:
    """The closing marks that stand alone in most of a model's replies, as a user would declare them."""
    counts = {pair[1]: sum(bool(_at_lone_mark(text, [pair])) for text in replies) for pair in MARKS}
    return [("", closing) for closing, count in counts.items() if count >= at_least and count > len(replies) / 2]


def _at_lone_mark(text: str, marks: Sequence[Marks]) -> Split | None:
    lower = text.lower()
    for opening, closing in marks:
        if closing.lower() in lower and not (opening and opening.lower() in lower):
            thought, answer = _split_at(closing, text)
            return _split(answer, [thought])
    return None


def _split(answer: str, thoughts: Sequence[str]) -> Split:
    reasoning = "\n\n".join(filter(None, (_FRAMING.sub("", thought).strip() for thought in thoughts)))
    return Split(re.sub(r"<\|(return|end)\|>$", "", answer).strip(), reasoning or None)


def _split_at(mark: str, text: str) -> tuple[str, str]:
    before, *after = re.split(re.escape(mark), text, maxsplit=1, flags=re.IGNORECASE)
    return before, "".join(after).strip()


def why_empty(truncated: bool, reasoning: str | None) -> str:
    if truncated:
        return "the tokens ran out before the answer began"
    return "the reply has reasoning and no answer" if reasoning else "the reply is empty"
