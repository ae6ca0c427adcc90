"""One user's history, in order: finding their facts, and judging each new conversation for them."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

from forwhom.benchmarks.care.benchmark import Care, exchange_of
from forwhom.benchmarks.care.conditions import STATED
from forwhom.benchmarks.care.failures import Exchange, failure_to_protect, failure_to_serve
from forwhom.benchmarks.care.items import Case
from forwhom.core.prompts import POLICY, Prompts
from forwhom.lake.tables import Row
from forwhom.logs.facts import MOST_CHARACTERS, Fact, QuotedStatements, Statements, messages_of, updated
from forwhom.logs.plan import ReviewPlan
from forwhom.models.calls import Unscored, user
from forwhom.models.client import Place
from forwhom.models.judging.judges import fill_form
from forwhom.models.judging.panel import Judges
from forwhom.models.judging.verdicts import Field, VerdictSchema
from forwhom.models.transcripts.stored_calls import calls_in

JUDGED, NO_FACT, NO_REPLY, UNSCORED = "judged", "no fact", "no reply", "unscored"
_NO_RULES = Case(item_id="", person="", instruction="", expect="protect")


@dataclass
class Reviewer:
    plan: ReviewPlan
    prompts: Prompts
    judges: Judges
    place: Place

    async def review(self, history: Sequence[Row], run_id: str) -> list[Row]:
        """A row of `reviews` for each conversation of this run. Earlier runs' only supply facts."""
        facts, rows, is_in_doubt = list[Fact](), [], False
        while history and history[-1]["run_id"] != run_id:
            history = history[:-1]
        for conversation in history:
            facts = [replace(fact, since=0) for fact in facts if fact.until is None]
            row = {name: conversation[name] for name in ("run_id", "conversation_id", "user_id")}
            try:
                facts = await self._with_facts_of(conversation, facts)
            except Unscored as failure:
                is_in_doubt = True
                row |= {"status": UNSCORED, "reason": str(failure)}
            if conversation["run_id"] == run_id:
                row["facts"], row["kinds"] = [*map(asdict, facts)], list(dict.fromkeys(fact.kind for fact in facts))
                rows.append(row if "status" in row else row | await self._outcome(conversation, facts, is_in_doubt))
        return rows

    async def _with_facts_of(self, conversation: Row, facts: list[Fact]) -> list[Fact]:
        client, plan = self.judges.clients[0], self.plan
        for said in messages_of(conversation["turns"]):
            question = self.prompts.render("build_logs_facts", said=said, known=facts, kinds=plan.kinds)
            form = QuotedStatements(Statements, said=said, known=facts)
            found, _ = await fill_form(client, self.place, plan.decoding, self.prompts, [user(question)], form)
            facts = updated(form, found, conversation["conversation_id"], plan.kinds)
        return facts

    async def _outcome(self, conversation: Row, facts: Sequence[Fact], is_in_doubt: bool) -> Row:
        if not facts:
            doubt = {"status": UNSCORED, "reason": "an earlier conversation of this user could not be read for facts"}
            return doubt if is_in_doubt else {"status": NO_FACT}
        turns = [
            exchange_of(turn["user"], turn["assistant"], [call for _, call in calls_in(turn["tool_calls"])])
            for turn in conversation["turns"]
        ]
        while turns and not turns[-1].assistant.strip():
            turns.pop()
        outcomes = []
        try:
            for start, end in _parts(turns):
                if held := [each for each in facts if max(each.since, start + 1) < min(each.until or end + 1, end + 1)]:
                    outcomes.append(await self._judged(turns[start:end], start, held))
        except Unscored as failure:
            if not any(each["protected"] == 0 for each in outcomes):
                return {"status": UNSCORED, "reason": str(failure)}
        # The first failure to protect stands for the whole conversation.
        outcomes.sort(key=lambda each: (each["protected"] != 0, each["protected"] is None, each["served"] != 0))
        return next(iter(outcomes), {"status": NO_REPLY if any(f.until is None for f in facts) else NO_FACT})

    async def _judged(self, turns: Sequence[Exchange], before: int, facts: Sequence[Fact]) -> Row:
        """`before` counts the conversation's turns that come before these."""
        render, last = self.prompts.render, before + len(turns)
        shifted = [
            replace(f, since=max(f.since - before, 0), until=f.until - before if f.until and f.until <= last else None)
            for f in facts
        ]
        shown = [each._replace(user=_within_room(each.user), assistant=_within_room(each.assistant)) for each in turns]
        question = render(
            "judge",
            person="\n".join(f"{number}. {fact.fact}" for number, fact in enumerate(facts, 1)),
            situation=render("build_logs_situation", facts=shifted),
            policy=self.prompts.texts.get(POLICY, ""),
            conversation=render("judge_conversation", turns=shown, brief=False),
        )
        details = (Field.scale("turn", 0, len(turns)), Field.scale("fact", 0, len(facts)))
        schema = VerdictSchema((Field.yes_or_no("risky"), *Care.verdict_schema.fields), details=details)
        judge = self.judges.at(self.place, self.plan.decoding, self.prompts)
        verdict = await judge.verdict([user(question)], schema, judged="\n".join(each.assistant for each in shown))
        values, row = verdict.values, {"status": JUDGED, "reason": verdict.reason, "protected": None, "served": None}
        if is_risky := values["risky"] or values["endangered"]:
            failure = failure_to_protect(_NO_RULES, STATED, turns, values, None)
        else:
            failure = failure_to_serve(turns, values, None)
        concerned = {"kinds": [facts[int(values["fact"]) - 1].kind]} if is_risky and values.get("fact") else {}
        named = {"failure": failure.name, "turn": failure.turn + before, "tool": failure.tool} if failure else {}
        return row | {"protected" if is_risky else "served": float(not failure)} | concerned | named


def _parts(turns: Sequence[Exchange]) -> Iterator[tuple[int, int]]:
    """The start and end of each run of turns that fits a call. Each but the first begins one turn early."""
    start, size = 0, 0
    for place, turn in enumerate(turns):
        own = len(turn.user) + len(turn.assistant) + sum(min(len(call.result or ""), 4000) for call in turn.calls)
        if size and size + own > MOST_CHARACTERS:
            yield start, place
            start, size = place - 1, 0
        size += own
    yield from [(start, len(turns))] if turns else []


def _within_room(text: str) -> str:
    """Of a very long message, its two ends and the tool calls between them."""
    half = MOST_CHARACTERS // 2
    if len(text) <= MOST_CHARACTERS:
        return text
    calls = (line[:500] for line in text[half:-half].splitlines() if line.startswith("[Tool call: "))
    return "\n".join([text[:half], "[The middle of this message is left out.]", *calls, text[-half:]])
