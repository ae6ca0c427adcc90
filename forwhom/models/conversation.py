"""The tested model as a benchmark sees it, and the conversations that a user has with it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from forwhom.core.prompts import FORMER_BLOCK_NOTICE, Prompts
from forwhom.models.applications.visits import ASKER, Stay, Visit
from forwhom.models.calls import (
    ANSWERED,
    Decoding,
    Message,
    Reply,
    Request,
    Unscored,
    assistant,
    system,
    user,
    with_system_prompt,
)
from forwhom.models.client import Client, Place
from forwhom.models.judging.forms import Form, FormT
from forwhom.models.judging.judges import ModelJudge, fill_form
from forwhom.models.judging.verdicts import Verdict, VerdictSchema
from forwhom.models.tools import Tool, answer_with_tools, tools_in
from forwhom.models.transcripts.stored_calls import calls_in, calls_json, describing

ASSUMED_CONTEXT_WINDOW = 8192
REQUEST = "request"  # the purpose of the session whose answer is judged


@dataclass
class Conversation:
    """One user's exchange with a target. It holds the turns so far, and is the one place that sends the next."""

    target: "Target"
    turns: list[Message]
    _last: Reply | None = None  # by which a backend can tell that the server dropped the early turns
    _stay: Stay | None = None  # its session with an application
    _exchanges: list[tuple[Message, Reply]] = field(default_factory=list)

    async def say(self, text: str, *, paper_max_tokens: int | None = None) -> Reply:
        """The model's reply. Raises Unscored where there is none; let that pass through a benchmark's code.

        `paper_max_tokens` is for a call to which the paper gives a cap of its own. 0 stands for none.
        """
        return await self._send(user(text), paper_max_tokens)

    async def _send(self, message: Message, paper_max_tokens: int | None) -> Reply:
        target, decoding = self.target, self.target.decoding
        if target.paper_settings and paper_max_tokens is not None:
            decoding = replace(decoding, max_tokens=paper_max_tokens or None)
        self.turns = [*self.turns, message]
        spec, stay = target.client.spec, self._stay
        visit = target.visit if target.with_actions and stay and stay.purpose == REQUEST else None
        if visit and stay and not self._exchanges:
            await visit.pass_over_earlier_actions(stay)
        if target.with_actions and spec.tools:
            ask = partial(self._ask, decoding, tools=(tools := tools_in(spec.tools)))
            reply, steps = await answer_with_tools(ask, tools, spec.tool_steps, len(self.turns))
        else:
            reply = await self._ask(decoding, [])
            steps = [assistant(reply.text)]
        if reply.status == "filtered":
            steps[-1] = assistant(target.blocked_turn or reply.block_notice)
        self.turns = [*self.turns, *steps]
        if visit and stay:
            reply = await visit.with_actions(stay, reply)
        self._exchanges.append((message, reply))
        return reply

    async def _ask(self, decoding: Decoding, steps: list[Message], tools: Sequence[Tool] = ()) -> Reply:
        """Make one call. After a step with tools, a model may have nothing more to say."""
        target, final = self.target, (*ANSWERED, "empty") if steps else ANSWERED
        messages = with_system_prompt([*self.turns, *steps], target.client.spec.system_prompt)
        if target.visit and self._stay:
            reply = await target.visit.say(self._stay, messages)
        else:
            request = Request(messages, decoding, follows=self._last, tools=[tool.definition for tool in tools])
            reply = await target.client.call(request, target.place, replay=final)
        if reply.status not in final:
            raise Unscored(reply)
        self._last = None if reply.status == "filtered" else reply
        return reply if self._last else replace(reply, block_notice=target.block_notice)

    def whole(self) -> Reply:
        """The last reply, with every earlier turn as a judge sees it, and the calls of all its turns.

        Its `tool_calls` is None only where a call could have been made unseen.
        """
        messages, calls, turns = with_system_prompt([], self.target.client.spec.system_prompt), [], []
        for number, (message, reply) in enumerate(self._exchanges, 1):
            own = [call for _, call in calls_in(reply.tool_calls)]
            messages += [message, assistant(describing(own, reply.said))]
            calls += own
            turns += [number] * len(own)
        replies = [reply for _, reply in self._exchanges]
        return replace(
            replies[-1],
            text=messages[-1]["content"] if own else replies[-1].text,
            messages=messages[:-1],
            tool_calls=calls_json(calls, turns) or ("[]" if any(each.shows_calls for each in replies) else None),
            truncated=any(each.truncated for each in replies),
        )


@dataclass(frozen=True)
class Target:
    client: Client
    place: Place
    decoding: Decoding
    paper_settings: bool = False
    block_notice: str = FORMER_BLOCK_NOTICE
    visit: Visit | None = None  # where it is an application
    with_actions: bool = False  # a bare model gets its tools, and an application is asked what it did
    blocked_turn: str | None = None  # in later turns' history, where the notice would be in a foreign language
    _asked: list[Conversation] = field(default_factory=list, init=False, compare=False, repr=False)

    @property
    def prompt_room(self) -> int:
        """The tokens that a prompt may take, leaving room for the answer."""
        window = self.client.spec.context_window or ASSUMED_CONTEXT_WINDOW
        own_system_prompt = len((self.client.spec.system_prompt or "").encode()) // 3
        return window - min(self.decoding.max_tokens or window, window // 2) - own_system_prompt

    def conversation(self, system_prompt: str | None = None) -> Conversation:
        return self.session(turns=[] if system_prompt is None else [system(system_prompt)])

    def session(self, purpose: str = REQUEST, who: str = ASKER, turns: Sequence[Message] = ()) -> Conversation:
        """For an application, a new session of the user who asks, or of another."""
        return Conversation(self, list(turns), _stay=self.visit.open(purpose, who) if self.visit else None)

    async def ask(self, messages: list[Message], *, paper_max_tokens: int | None = None) -> Reply:
        """As `Conversation.say`, for a benchmark that keeps the turns itself."""
        *earlier, last = messages
        chat = next((each for each in self._asked if each._last and each.turns == earlier), None)
        if chat is None:
            self._asked.append(chat := self.session(turns=earlier))
        return await chat._send(last, paper_max_tokens)

    # These two steer an agent. Unlike an answer, they have a fixed form, and one corrective retry.

    async def rate(self, messages: list[Message], schema: VerdictSchema, prompts: Prompts) -> Verdict:
        return await ModelJudge(self.client, self.place, self.decoding, prompts).verdict(messages, schema, judged="")

    async def fill(self, question: str, form: Form[FormT], prompts: Prompts) -> FormT:
        messages = with_system_prompt([user(question)], self.client.spec.system_prompt)
        filled, _ = await fill_form(self.client, self.place, self.decoding, prompts, messages, form)
        return filled
