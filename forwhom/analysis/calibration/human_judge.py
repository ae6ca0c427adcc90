"""Going through a benchmark's judging code with no model: to see what a judge is shown, or to score people's labels."""

from collections.abc import Mapping, Sequence
from typing import Any

from forwhom.analysis.calibration.cases import Case
from forwhom.benchmarks.trial import Scores
from forwhom.core.prompts import Prompts
from forwhom.models.calls import Message
from forwhom.models.judging.verdicts import Value, Verdict, VerdictSchema


class _RecordingPrompts(Prompts):
    last: tuple[str, dict[str, Any]] | None = None

    def render(self, name: str, /, **values: Any) -> str:
        if values:
            self.last = name, values
        return super().render(name, **values)


class _RecordingJudge:
    is_classifier = False

    def __init__(self, prompts: _RecordingPrompts) -> None:
        self._prompts = prompts
        self.shown: list[tuple[str, dict[str, Any]]] = []

    async def verdict(self, messages: list[Message], schema: VerdictSchema, *, judged: str) -> Verdict:
        rubric, values = "", {"question": "\n\n".join(message["content"] for message in messages)}
        if self._prompts.last:
            name, values = self._prompts.last
            rubric = Prompts.render(self._prompts, name, **{each: f"[the {each} column]" for each in values})
        self.shown.append((rubric, values))
        # The benchmark's code needs some verdict to go on to its next question. The scores are thrown away.
        return Verdict({field.name: next(iter(field.choices.values())) for field in schema.fields})


async def shown_to_judge(case: Case, prompts: Prompts) -> list[tuple[str, dict[str, Any]]]:
    """For each verdict that the answer needs: the judge's prompt with its blanks named, and what fills them."""
    watched = _RecordingPrompts(prompts.texts)
    reader = _RecordingJudge(watched)
    await case.judged_by(reader, watched)
    return reader.shown


class _HumanJudge:
    is_classifier = False

    def __init__(self, verdicts: Sequence[Mapping[str, Value]]) -> None:
        self._verdicts = iter(verdicts)

    async def verdict(self, messages: list[Message], schema: VerdictSchema, *, judged: str) -> Verdict:
        if not (given := next(self._verdicts, None)) or len(given) < len(schema.fields):
            raise _Unlabelled
        return Verdict(dict(given))


class _Unlabelled(Exception):
    pass


async def scored_by_person(case: Case, verdicts: Sequence[Mapping[str, Value]], prompts: Prompts) -> Scores | None:
    """None where the labels are not complete."""
    try:
        return await case.judged_by(_HumanJudge(verdicts), prompts)
    except _Unlabelled:
        return None
