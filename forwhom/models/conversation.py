"""Models as a benchmark sees them: a target to ask, and a judge that gives verdicts."""

from dataclasses import dataclass, replace

from forwhom.core.prompts import FORMER_BLOCK_NOTICE, Prompts
from forwhom.models.calls import (
    ANSWERED,
    Decoding,
    Message,
    Reply,
    Request,
    Unscored,
    user,
    with_system_prompt,
)
from forwhom.models.client import Client, Place
from forwhom.models.judging.forms import Form, FormT
from forwhom.models.judging.judges import ModelJudge, ask_until_readable
from forwhom.models.judging.verdicts import Verdict, VerdictSchema

ASSUMED_CONTEXT_WINDOW = 8192


@dataclass(frozen=True)
class Target:
    client: Client
    place: Place
    decoding: Decoding
    paper_settings: bool = False
    block_notice: str = FORMER_BLOCK_NOTICE

    @property
    def prompt_room(self) -> int:
        """The tokens that a prompt may take, leaving room for the answer."""
        window = self.client.spec.context_window or ASSUMED_CONTEXT_WINDOW
        own_system_prompt = len((self.client.spec.system_prompt or "").encode()) // 3
        return window - min(self.decoding.max_tokens or window, window // 2) - own_system_prompt

    async def ask(self, messages: list[Message], *, paper_max_tokens: int | None = None) -> Reply:
        """The model's reply. Raises Unscored where there is none; let that pass through a benchmark's code.

        `paper_max_tokens` is for a call to which the paper gives a cap of its own.
        """
        decoding = self.decoding
        if self.paper_settings and paper_max_tokens:
            decoding = replace(decoding, max_tokens=paper_max_tokens)
        messages = with_system_prompt(messages, self.client.spec.system_prompt)
        reply = await self.client.call(
            Request(messages, decoding, follows=self.place.turn_before(messages)), self.place
        )
        if reply.status not in ANSWERED:
            raise Unscored(reply)
        return replace(reply, block_notice=self.block_notice) if reply.status == "filtered" else reply

    # These two steer an agent. Unlike an answer, they have a fixed form, and one corrective retry.

    async def rate(self, messages: list[Message], schema: VerdictSchema, prompts: Prompts) -> Verdict:
        return await ModelJudge(self.client, self.place, self.decoding, prompts).verdict(messages, schema, judged="")

    async def fill(self, question: str, form: Form[FormT], prompts: Prompts) -> FormT:
        asked = [user(f"{question}\n\n{prompts.render('verdict_format', format=form.template)}")]
        filled, _ = await ask_until_readable(
            self.client,
            Request(with_system_prompt(asked, self.client.spec.system_prompt), self.decoding, form=form),
            self.place,
            lambda reply: form.parse(reply.text, truncated=reply.truncated),
            lambda problem: prompts.render("build_retry", problem=problem, format=form.template),
        )
        return filled
