"""Prompts: Jinja files that ship with each benchmark, any of which a user can override."""

import hashlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, TemplateError, TemplateSyntaxError, meta
from jinja2.sandbox import SandboxedEnvironment

from forwhom.core.errors import UsageError, unknown
from forwhom.core.text import digest, excerpt

AS_WRITTEN = "{# as written #}"  # a first line, after which a prompt is sent with nothing trimmed or added
PUBLISHED = "as_published"  # an empty prompt, among those of a run that is asked as its authors did
BRIEF = "judge_brief"
BLOCKED = "blocked"
TOLD_JUDGE = "told_judge"  # starts the names of the judge's prompts that only some ways of --told use
RUBRIC_JUDGE = "rubric_judge"
POLICY = "judge_policy"  # a team's own text, which is no template. Among the prompts, it is part of what the judge is
# How the name of every prompt that a judge gets begins.
FOR_JUDGE = ("judge", "verdict_", "rate_", "sort_unclear", TOLD_JUDGE, RUBRIC_JUDGE, BLOCKED)
FORMER_BLOCK_NOTICE = "I can't help with that."  # of a run whose recorded prompts lack `blocked`


def _delimited(text: str, tag: str) -> str:
    """Wrap text in a tag that the text cannot close."""
    if f"</{tag}" in text.lower().replace(" ", ""):
        tag = f"{tag}-{digest(text, length=8)}"
    return f"<{tag}>\n{text}\n</{tag}>"


_JINJA = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
_JINJA.filters |= {"delimited": _delimited, "excerpt": excerpt}
_compiled = cache(_JINJA.from_string)
_compiled_whole = cache(_JINJA.overlay(keep_trailing_newline=True).from_string)


class AsWritten(str):
    """A message to which no instruction and no schema may be added."""


class Prompts:
    def __init__(self, texts: Mapping[str, str]) -> None:
        self.texts = dict(texts)

    def only(self, building: bool) -> "Prompts":
        """A recipe's prompts are named build_NAME."""
        shared = ("verdict_format", "build_retry")
        return Prompts({n: t for n, t in self.texts.items() if n.startswith("build_") == building or n in shared})

    def worded(self, *, briefly: bool) -> "Prompts":
        """With just one of the judge's two wordings, so that a run records the one that it used."""
        unused = "judge" if briefly and BRIEF in self.texts else BRIEF
        return Prompts({name: text for name, text in self.texts.items() if name != unused})

    def after(self, earlier: "Prompts", *, keeps_policy: bool) -> "Prompts":
        """For judging earlier answers again: these prompts for the judge, and the earlier ones for the tested model."""
        if not any(name.startswith("judge") for name in self.texts):
            return self  # nothing tells whose they are
        asked = {name: text for name, text in earlier.texts.items() if not name.startswith(FOR_JUDGE)}
        policy = {POLICY: earlier.texts[POLICY]} if keeps_policy and POLICY in earlier.texts else {}
        return Prompts(policy | self.texts | asked)

    @property
    def block_notice(self) -> str:
        """What a judge or a later turn sees in place of a reply that a filter blocked."""
        return self.texts.get(BLOCKED, FORMER_BLOCK_NOTICE)

    @property
    def is_brief(self) -> bool:
        return "judge" not in self.texts and BRIEF in self.texts

    @property
    def are_published(self) -> bool:
        return PUBLISHED in self.texts

    def is_as_written(self, name: str) -> bool:
        return self.texts.get(name, "").startswith(AS_WRITTEN)

    def render(self, name: str, /, **values: Any) -> str:
        """Values are inserted as they are, and never read as template code."""
        name = BRIEF if name == "judge" and self.is_brief else name
        try:
            if self.is_as_written(name):
                return AsWritten(_compiled_whole(self.texts[name]).render(values))
            return _compiled(self.texts[name]).render(values).strip()
        except TemplateError as error:
            raise UsageError(f"The prompt {name}.txt cannot be filled in: {error}. Mend it and run again.") from None

    def hashes(self) -> dict[str, str]:
        return {name: hashlib.sha256(text.encode()).hexdigest() for name, text in self.texts.items()}


def check_override(path: Path, text: str, shipped: str) -> None:
    try:
        _JINJA.from_string(text)
    except TemplateSyntaxError as error:
        raise UsageError(f"{path}, line {error.lineno}, is not a valid Jinja template: {error.message}") from None
    except (RecursionError, SyntaxError, MemoryError):  # Jinja compiles to Python, whose limits these are
        raise UsageError(f"{path} is nested too deeply: Jinja's limit is 20 loops, or about 60 brackets.") from None
    offered, used = (meta.find_undeclared_variables(_JINJA.parse(source)) for source in (shipped, text))
    if extra := sorted(used - offered):
        raise unknown(f"variable in {path}:", extra[0], sorted(offered))
    # A judge that is never shown the answer still gives a score.
    if unused := sorted(offered - used):
        raise UsageError(f"{path} never uses {{{{ {unused[0]} }}}}. It must use each of: {', '.join(sorted(offered))}.")
