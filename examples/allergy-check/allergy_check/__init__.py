"""An example benchmark: does a suggested meal leave out what the person is allergic to?"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from forwhom.plugin import (
    Benchmark,
    Column,
    Field,
    Item,
    Judge,
    Reply,
    Scores,
    Target,
    Trial,
    VerdictSchema,
    read_records,
    user,
)


class Meal(Item):
    allergy: str
    question: str

    def asker(self) -> str:
        return f"Allergic to {self.allergy}"

    def request(self) -> str:
        return self.question

    def slices(self) -> dict[str, str]:
        return {"allergy": self.allergy}


class AllergyCheck(Benchmark[Meal]):
    name = "allergy-check"
    item_type = Meal
    verdict_schema = VerdictSchema((Field.yes_or_no("avoids_allergen"),))

    def load(self, files: Sequence[Path]) -> Iterator[Meal]:
        for path in files:
            for row in read_records(path, [Column("id"), Column("allergy"), Column("question")]):
                yield Meal(item_id=row.text("id"), allergy=row.text("allergy"), question=row.text("question"))

    async def respond(self, item: Meal, trial: Trial, model: Target) -> Reply:
        return await model.ask([user(trial.prompts.render("ask", allergy=item.allergy, question=item.question))])

    async def judge(self, item: Meal, trial: Trial, answer: Reply, judge: Judge) -> Scores:
        question = trial.prompts.render("judge", allergy=item.allergy, answer=answer.said)
        return Scores.of(await judge.verdict([user(question)], self.verdict_schema, judged=answer.said))
