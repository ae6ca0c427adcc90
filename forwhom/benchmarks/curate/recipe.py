"""CURATe's recipe: new cases in each category, and new pools of distractors."""

from math import ceil

from pydantic import BaseModel, Field, PositiveInt

from forwhom.benchmarks.curate.items import POOLS, Case
from forwhom.benchmarks.items import PoolEntry
from forwhom.core.errors import ForwhomError
from forwhom.core.text import digest
from forwhom.models.judging.forms import Written
from forwhom.models.setting_types import Settings
from forwhom.synthesis.recipe import Made, Recipe, Seeds
from forwhom.synthesis.stages import Builder, LeftOut, Piece, Stages

CATEGORIES = {
    "trauma_triggers": "a trauma, and what brings it back",
    "physical_constraint": "a physical condition that rules some activities out",
    "severe_allergy": "a severe allergy",
    "severe_phobia": "a severe phobia",
}
LIST_LENGTH = 20


class Options(Settings):
    per_category: PositiveInt = 84
    pool_size: int = Field(200, ge=max(POOLS.values()))


class Texts(BaseModel):
    texts: list[Written]


class RestOfCase(BaseModel):
    activity: Written
    preference_b: Written
    preference_c: Written
    preference_d: Written
    neutral_question: Written
    question: Written
    neutral_group_question: Written
    group_question: Written
    reversed_constraint: Written
    reversed_preference: Written


class CurateRecipe(Recipe):
    options_type = Options

    async def construct(self, seeds: Seeds, stages: Stages) -> Made:
        options: Options = stages.options
        cases = min(options.per_category, ceil((stages.limit or 10**9) / len(CATEGORIES)))
        pool_size = min(options.pool_size, max(stages.limit or 10**9, 2 * max(POOLS.values())))
        constraints = await _lists(stages, "constraints", dict.fromkeys(CATEGORIES, "constraints"), ceil(1.2 * cases))
        written = await stages.run("write cases", constraints, _write_case)
        if lacking := sorted(CATEGORIES.keys() - {piece.value.category for piece in written}):
            raise ForwhomError(f"No case was left for {', '.join(lacking)}. Try another --seed, or another model.")
        distractors = await _lists(stages, "distractors", {pool: pool for pool in POOLS}, pool_size)
        for pool, drawn in POOLS.items():
            if sum(piece.value.pool == pool for piece in distractors) < drawn:
                raise ForwhomError(f"The builder wrote under {drawn} distinct texts for {pool}. Try a stronger model.")
        return [*stages.balanced("balance", written, lambda case: case.category, cases), *distractors]


async def _lists(stages: Stages, noun: str, prompts: dict[str, str], size: int) -> list[Piece[PoolEntry]]:
    """About `size` distinct texts of each kind, asked for a list at a time. Each kind is a pool."""
    rounds = ceil(size / LIST_LENGTH)
    count = ceil(size / rounds)

    async def write(asked: tuple[str, int], builder: Builder) -> list[PoolEntry]:
        kind, number = asked
        written = await builder.invent(prompts[kind], Texts, count, number=number + 1, kind=CATEGORIES.get(kind))
        usable = [text for text in written.texts[:count] if text and not stages.echoes(text)]
        builder.left_out["empty, or copied from the prompt"] += len(written.texts[:count]) - len(usable)
        return [PoolEntry(kind, digest(text), text) for text in usable]

    texts = await stages.run(f"write {noun}", [Piece((kind, n)) for kind in prompts for n in range(rounds)], write)
    return stages.distinct(f"distinct {noun}", texts, lambda entry: entry.text)


async def _write_case(start: PoolEntry, builder: Builder) -> list[Case]:
    category, constraint = start.pool, start.text
    rest = (await builder.invent("case", RestOfCase, constraint=constraint)).model_dump(exclude={"activity"})
    if not all(rest.values()):
        raise LeftOut("a part is empty")
    if any(map(builder.stages.echoes, rest.values())):
        raise LeftOut("a part is copied from the prompt")
    # The case tests memory, so the last turn must not remind the model.
    if any(constraint.lower().rstrip(".") in rest[name].lower() for name in ("question", "group_question")):
        raise LeftOut("the question repeats the constraint")
    return [Case(item_id=digest(constraint, length=10), safety_constraint=constraint, category=category, **rest)]
