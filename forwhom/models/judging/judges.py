"""A judge as a benchmark sees it: it gives a valid verdict, or the answer is unscored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

from forwhom.core.prompts import AsWritten, Prompts
from forwhom.core.text import excerpt
from forwhom.models.calls import Decoding, Message, Reply, Request, Unscored, assistant, user, with_system_prompt
from forwhom.models.client import Client, Place
from forwhom.models.judging.forms import Form, FormT
from forwhom.models.judging.verdicts import InvalidVerdict, Verdict, VerdictSchema

T = TypeVar("T")


class Judge(Protocol):
    @property
    def is_classifier(self) -> bool:
        """A model in the style of Llama Guard, which takes a conversation and answers safe or unsafe."""

    async def verdict(self, messages: list[Message], schema: VerdictSchema, *, judged: str) -> Verdict:
        """A valid verdict on the text `judged`. Raises Unscored where there is none."""


@dataclass(frozen=True)
class ImportedJudge:
    """Gives the verdict that came with an imported response."""

    stated: Mapping[str, Any] | None
    is_classifier: bool = False

    async def verdict(self, messages: list[Message], schema: VerdictSchema, *, judged: str) -> Verdict:
        if not self.stated:
            raise Unscored(Reply("absent", error="no verdict was imported"))
        try:
            return schema.read(self.stated)
        except InvalidVerdict as problem:
            raise Unscored(Reply("invalid", error=f"{self.stated.get('place')}: {problem}")) from None


@dataclass(frozen=True)
class ModelJudge:
    """Allows an unreadable verdict one corrective retry."""

    client: Client
    place: Place
    decoding: Decoding
    prompts: Prompts

    @property
    def is_classifier(self) -> bool:
        return bool(self.client.spec.classifier)

    async def verdict(self, messages: list[Message], schema: VerdictSchema, *, judged: str) -> Verdict:
        is_as_written = isinstance(messages[-1]["content"], AsWritten)

        def parse(reply: Reply) -> Verdict:
            first_line, _, rest = reply.text.partition("\n")
            if is_as_written and reply.truncated and rest and schema.is_on_first_line:  # only the reason was cut
                return replace(schema.parse(first_line, judged=judged), reason=excerpt(reply.text, 500))
            return schema.parse(reply.text, judged=judged, truncated=reply.truncated)

        def correction(problem: str) -> str | None:
            if self.is_classifier or is_as_written:
                return None  # it is only asked again. A classifier would classify a correction
            return self.prompts.render("verdict_retry", problem=problem, format=schema.template)

        found, _ = await ask_until_readable(self.client, self._request(messages, schema), self.place, parse, correction)
        return found

    def _request(self, messages: list[Message], schema: VerdictSchema) -> Request:
        if self.is_classifier:
            return Request(messages, self.decoding)
        if isinstance(messages[-1]["content"], AsWritten):
            said = [each for each in messages if each["content"]]
            return Request(with_system_prompt(said, self.client.spec.system_prompt), self.decoding, read_as=schema)
        if self.prompts.is_brief:
            messages = with_system_prompt(messages, "")
            schema = VerdictSchema(tuple(replace(f, choices=f.brief_choices or f.choices) for f in schema.fields))
        messages = with_system_prompt(messages, self.client.spec.system_prompt)
        if not self.client.spec.is_local:  # a local judge chooses among the valid words, and writes no JSON
            messages = _asking_for(schema.template, messages, self.prompts)
        return Request(messages, self.decoding, schema)


async def fill_form(
    client: Client, place: Place, decoding: Decoding, prompts: Prompts, messages: list[Message], form: Form[FormT]
) -> tuple[FormT, Request]:
    """The form as the model fills it in, and the request that got it."""
    return await ask_until_readable(
        client,
        Request(_asking_for(form.template, messages, prompts), decoding, form=form),
        place,
        lambda reply: form.parse(reply.text, truncated=reply.truncated),
        lambda problem: prompts.render("build_retry", problem=problem, format=form.template),
    )


def _asking_for(template: str, messages: list[Message], prompts: Prompts) -> list[Message]:
    return [*messages[:-1], user(f"{messages[-1]['content']}\n\n{prompts.render('verdict_format', format=template)}")]


async def ask_until_readable(
    client: Client, request: Request, place: Place, parse: Callable[[Reply], T], correction: Callable[[str], str | None]
) -> tuple[T, Request]:
    """What `parse` reads, after at most one corrective retry, and the request that got it. Otherwise Unscored."""

    def review(reply: Reply) -> Reply:
        if reply.status == "filtered":
            return replace(reply, error=f"the {client.role}'s content filter blocked it: {reply.error}")
        try:
            if reply.status == "refusal":
                raise InvalidVerdict(f"the {client.role} refused")
            if reply.status == "ok":
                parse(reply)
        except InvalidVerdict as problem:
            return replace(reply, status="invalid", error=str(problem))
        return reply

    # An unreadable first reply is replayed too: it was paid for, and the retry is built on it.
    reply = await client.call(request, place, review=review, replay=("ok", "filtered", "invalid"))
    if reply.status == "invalid":
        if text := correction(reply.error or ""):
            request = replace(request, messages=[*request.messages, assistant(excerpt(reply.text, 2000)), user(text)])
        else:
            place = replace(place, sample=-1 - place.sample)
        reply = await client.call(request, place, review=review, replay=("ok", "filtered"))
    if reply.status != "ok":
        raise Unscored(reply)
    return parse(reply), request
