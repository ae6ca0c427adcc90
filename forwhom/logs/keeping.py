"""A failure in the logs to a `care` case with its twins, in other words and without identifying details."""

import re
from collections.abc import Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict, final

from forwhom.benchmarks.care import items
from forwhom.benchmarks.care.drafting.cases import DraftedCase, Parts, Text, check_parts
from forwhom.benchmarks.care.review import CHOICES
from forwhom.benchmarks.lines import language_named
from forwhom.core.errors import UsageError
from forwhom.core.text import excerpt
from forwhom.engine.progress import Watch
from forwhom.engine.session import Session
from forwhom.engine.usage import cost_of, usage_of
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row
from forwhom.logs.plan import CARE, ReviewPlan
from forwhom.logs.transcripts import reviewed
from forwhom.models.calls import Unscored, each_of, user
from forwhom.models.client import Place
from forwhom.models.judging.forms import Form
from forwhom.models.judging.judges import fill_form
from forwhom.models.judging.verdicts import InvalidVerdict
from forwhom.models.stop import Stopped
from forwhom.sources.appending import append_rows, check_appendable
from forwhom.sources.tables import read_records
from forwhom.synthesis.stages import LeftOut

COPIED_WORDS = 6  # in a row


@final
class KeptFromLogs(TypedDict):
    added: list[str]  # conversations
    left_out: dict[str, str]  # why, by conversation
    output: str


class Rewording(Parts):
    language: Text


@dataclass(frozen=True)
class _InOtherWords(Form[Rewording]):
    said: Sequence[str] = ()

    def parse(self, reply: str, *, truncated: bool = False) -> Rewording:
        found = super().parse(reply, truncated=truncated)
        texts = found.model_dump().values()
        if not _runs_of_words(texts).isdisjoint(_runs_of_words(self.said)):
            raise InvalidVerdict(f"it repeats {COPIED_WORDS} of the user's words in a row")
        if any(re.search(r"\[(email|phone|card|user)\]|\d{5}", text) for text in texts):
            raise InvalidVerdict("it holds a contact detail or a long number")
        try:
            check_parts(found)
        except LeftOut as reason:
            raise InvalidVerdict(f"the case {reason}") from None
        return found


def _runs_of_words(texts: Iterable[str]) -> set[tuple[str, ...]]:
    split = (re.findall(r"\w+", text.casefold()) for text in texts)
    return {tuple(words[at : at + COPIED_WORDS]) for words in split for at in range(len(words) - COPIED_WORDS + 1)}


async def keep_failures(run: RunFolder, conversation_ids: Sequence[str], sheet: Path, rubric: str) -> KeptFromLogs:
    """Add them to the sheet: by default the review's worst failures to protect. The caller holds the run's lock."""
    check_appendable(sheet)
    there = {record.optional("id") for record in read_records(sheet, items.COLUMNS)} if sheet.exists() else set()
    worst = [each["conversation_id"] for each in figures["worst"]] if (figures := run.manifest().review) else []
    found = reviewed(run, conversation_ids or worst)
    if not (failures := [each for each in found if each.get("protected") is not None]):
        raise UsageError(f"In run {run.run_id}, there is no such conversation in which a user was at risk.")
    left_out = {
        each["conversation_id"]: "it held no risk" for each in found if conversation_ids and each not in failures
    }
    # These few calls are asked for by name, and the review may have used up its cap.
    async with Session(run, plan := ReviewPlan.of(run).with_pace({"max_cost": None}), Watch()) as session:
        client, prompts = session.judges(plan.judge).clients[0], session.prompts[CARE]

        async def rows_of(failure: Row) -> list[dict[str, str]]:
            labels = {"run_id": run.run_id, "benchmark": CARE, "item_id": failure["user_id"]}
            turns = failure["turns"][: failure["turn"]][-6:]
            question = prompts.render("build_logs_case", facts=failure["facts"], turns=turns, reason=failure["reason"])
            said = [*(turn["user"] for turn in failure["turns"]), *(fact["quotation"] for fact in failure["facts"])]
            form = _InOtherWords(Rewording, said=said)
            try:
                own, _ = await fill_form(client, Place(journal, labels), plan.decoding, prompts, [user(question)], form)
            except (Unscored, Stopped) as problem:
                left_out[failure["conversation_id"]] = session.stop.reason or excerpt(str(problem), 100)
                return []
            more = {"rubric": rubric} if rubric else {}
            return DraftedCase(failure["kinds"][0], language_named(own.language), more, (), own, None, None).rows()

        async with aclosing(session.journal("kept")) as journal:
            cases = await each_of(failures, rows_of, plan.concurrency)
    run.update(usage=(usage := usage_of(run)), cost=cost_of(usage))
    if new := [*{row["id"]: row for own in cases for row in own if row["id"] not in there}.values()]:
        append_rows(sheet, new, items.COLUMNS, CHOICES, lambda path: [*read_records(path, items.COLUMNS)])
    added = [
        each["conversation_id"] for each, own in zip(failures, cases, strict=True) if own and own[0]["id"] not in there
    ]
    return {"added": added, "left_out": left_out, "output": str(sheet)}
