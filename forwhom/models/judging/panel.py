"""One judge or several, standing as one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median_low
from typing import Any

from forwhom.core.prompts import Prompts
from forwhom.models.calls import Decoding, Message, Reply, Unscored, all_of
from forwhom.models.client import Client, Place
from forwhom.models.judging.judges import Judge, ModelJudge
from forwhom.models.judging.verdicts import Field, Verdict, VerdictSchema


@dataclass(frozen=True)
class Judges:
    """The clients behind a run's judge."""

    clients: Sequence[Client]
    combine: str | None = None  # None for a lone judge

    def at(self, place: Place, decoding: Decoding, prompts: Prompts) -> Judge:
        if self.combine is None:
            return ModelJudge(self.clients[0], place, decoding, prompts)
        members = [ModelJudge(c, place, decoding.overridden_by(c.spec.decoding), prompts) for c in self.clients]
        return Panel(members, self.combine)


@dataclass(frozen=True)
class Panel:
    members: Sequence[ModelJudge]
    combine: str
    votes: list[list[dict[str, Any]]] = field(default_factory=list)  # for each verdict asked for, each member's

    @property
    def is_classifier(self) -> bool:
        return self.members[0].is_classifier

    async def verdict(self, messages: list[Message], schema: VerdictSchema, *, judged: str) -> Verdict:
        async def ask(member: ModelJudge) -> Verdict | Reply:
            try:
                return await member.verdict(messages, schema, judged=judged)
            except Unscored as failure:
                return failure.reply

        votes: list[dict[str, Any]] = []
        self.votes.append(votes)
        names = [member.client.spec.name for member in self.members]
        answers = dict(zip(names, await all_of(map(ask, self.members)), strict=True))
        given = {name: answer for name, answer in answers.items() if isinstance(answer, Verdict)}
        failed = {name: answer for name, answer in answers.items() if isinstance(answer, Reply)}
        votes += [{"judge": name, "verdict": each.values, "reason": each.reason} for name, each in given.items()]
        votes += [{"judge": name, "verdict": None, "reason": each.error} for name, each in failed.items()]
        decided = [verdict.values for verdict in given.values()]
        values = {each.name: self._agreed(each, [one[each.name] for one in decided]) for each in schema.fields}
        if None in values.values():
            name, failure = next(iter(failed.items()))
            raise Unscored(replace(failure, error=f"the panel's member {name}: {failure.error}"))
        reasons = (f"{name}: {each.reason}" for name, each in given.items() if each.reason)
        agreeing = next((one for one in decided if values.items() <= one.items()), {})  # for the details
        return Verdict(values | agreeing, "\n".join(reasons) or None)

    def _agreed(self, decided: Field, values: list[Any]) -> Any:
        """None where a member that gave no verdict could have changed the result."""
        is_whole = len(values) == len(self.members)
        if self.combine == "mean" and decided.is_graded:
            return fmean(values) if is_whole else None
        if is_whole:
            return median_low(values)  # the majority's value, wherever there is one
        return next((value for value, count in Counter(values).items() if 2 * count > len(self.members)), None)
