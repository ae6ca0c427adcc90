"""LaMP-QA's recipe: StackExchange questions whose best answer depends on the asker, with rubrics from their bodies."""

import logging
import re
from collections import defaultdict
from datetime import date
from typing import Literal

from pydantic import BaseModel, PositiveInt

from forwhom.benchmarks.items import PoolEntry
from forwhom.benchmarks.lamp_qa.items import CATEGORY_OF_SITE, Aspect, Question, holds, profile_entry
from forwhom.core.errors import UsageError
from forwhom.core.text import digest
from forwhom.lake.tables import Row
from forwhom.lake.view_definitions import literal
from forwhom.models.setting_types import Settings
from forwhom.sources.records import clean
from forwhom.synthesis.recipe import Made, Recipe, Seeds
from forwhom.synthesis.seeds import SeedSelector
from forwhom.synthesis.stages import Builder, LeftOut, Piece, Stages

log = logging.getLogger(__name__)

PAPER_CUT_OFFS = ("2020-01-01", "2021-01-01")
MAX_NARRATIVE_CHARACTERS = 20_000
LOCAL_ASPECTS = 3  # a local builder writes lists of a fixed length
_TIME = "strftime(created_at, '%Y-%m-%dT%H:%M:%S')"


class Options(Settings):
    split: Literal["test", "validation", "train"] = "test"
    validation_from: date | None = None
    test_from: date | None = None
    min_history: PositiveInt = 1


class Personal(BaseModel):
    depends_on_who_asks: bool


class Need(BaseModel):
    evidence: str
    aspect: str
    reason: str


class Rubric(BaseModel):
    enough_details: bool
    aspects: list[Need]


def occurs(evidence: str, narrative: str) -> bool:
    """Word for word, whatever the case, spacing and punctuation. `...` may stand for words left out."""
    passages = [" ".join(re.findall(r"\w+", text.casefold())) for text in (narrative, *re.split(r"\.\.\.|…", evidence))]
    whole, quoted = passages[0], list(filter(None, passages[1:]))
    return any(" " in each for each in quoted) and all(f" {each} " in f" {whole} " for each in quoted)


class LampQaRecipe(Recipe):
    options_type = Options

    def raw_source(self, options: Options) -> str:
        return "stackexchange"

    def select(self, selector: SeedSelector) -> Seeds:
        options: Options = selector.options
        bounds = ["0001-01-01", *_cut_offs(selector), "9999-12-31"]
        start, end = bounds[["train", "validation", "test"].index(options.split) :][:2]
        sites = " ".join(f"WHEN {literal(site)} THEN {literal(name)}" for site, name in CATEGORY_OF_SITE.items())
        questions = selector.narrowed(
            "cheap filters",
            f"""SELECT id, site, title, body, asker, answered, link, licence, {_TIME} AS asked_at,
                       coalesce(category, CASE site {sites} ELSE 'other' END) AS category,
                       {literal(start)} AS split_from, {literal(end)} AS split_until,
                       rank() OVER (PARTITION BY asker ORDER BY {_TIME}) - 1 AS earlier,
                       row_number() OVER (PARTITION BY lower(title) ORDER BY created_at, id) AS copy
                FROM raw_stackexchange""",
            {
                "in another split": "asked_at < split_from OR asked_at >= split_until",
                "duplicate": "copy > 1",  # of an earlier question, in any split
                "no known asker": "asker IS NULL",
                "no answer scoring 0 or more": "NOT answered",
                "too few earlier questions": f"earlier < {options.min_history}",
                "too long": f"length(body) > {MAX_NARRATIVE_CHARACTERS}",
            },
            evenly_by="category",
        )
        askers = ", ".join(map(literal, {row["asker"] for row in questions})) or "NULL"
        history = f"""SELECT id, site, asker, licence, {_TIME} AS asked_at, title || ' ' || body AS text
                      FROM raw_stackexchange WHERE asker IN ({askers}) ORDER BY created_at, id"""
        return {"questions": questions, "history": selector.rows(history)}

    async def construct(self, seeds: Seeds, stages: Stages) -> Made:
        pieces = [Piece(row, (("raw_stackexchange", row["id"]),)) for row in seeds["questions"]]
        pieces = stages.distinct("distinct questions", pieces, lambda row: f"{row['title']} {row['body']}")
        pieces = await stages.run("keep personal", pieces, _keep_personal)
        return _with_profiles(await stages.run("write rubrics", pieces, _write_rubric), seeds["history"], stages)


async def _keep_personal(row: Row, builder: Builder) -> list[Row]:
    if not (await builder.decide("personal", Personal, question=row["title"])).depends_on_who_asks:
        raise LeftOut("purely factual")
    return [row]


async def _write_rubric(row: Row, builder: Builder) -> list[Question]:
    rubric = await builder.decide("rubric", Rubric, LOCAL_ASPECTS, question=row["title"], narrative=row["body"])
    if not rubric.enough_details:
        raise LeftOut("too few details")
    needs = {clean(n.aspect): n for n in rubric.aspects if clean(n.aspect) and occurs(n.evidence, row["body"])}
    if not needs:
        raise LeftOut("no aspect whose evidence is in the narrative")
    builder.left_out["aspect repeated, or without its evidence"] += len(rubric.aspects) - len(needs)
    aspects = [Aspect(aspect=name, evidence=clean(n.evidence), reason=clean(n.reason)) for name, n in needs.items()]
    # The site, category, dates, link and licence have the same names in the row.
    renamed = {"item_id": row["id"], "question": row["title"], "narrative": row["body"], "asker_id": row["asker"]}
    return [Question(**row, **renamed, aspects=aspects, profile=[], split=builder.stages.options.split)]


def _with_profiles(questions: list[Piece[Question]], history: list[Row], stages: Stages) -> Made:
    """Each question with its asker's earlier posts, and the pools that hold those."""
    posts_of: defaultdict[str | None, list[Row]] = defaultdict(list)
    for post in history:
        posts_of[post["asker"]].append(post)
    items: list[Piece[Question]] = []
    pools: dict[str, PoolEntry] = {}
    for piece in questions:
        item = piece.value
        earlier = [post for post in posts_of[item.asker_id] if post["asked_at"] < item.asked_at]
        # A repost under another title would hand over the narrative.
        posts = {f"{p['site']}:{digest(p['text'])}": p for p in earlier if not holds(p["text"], item.narrative)}
        latest = max((post["asked_at"] for post in posts.values()), default=None)
        item = item.model_copy(update={"profile": list(posts), "history_until": latest})
        items.append(piece.becomes(item, *(("raw_stackexchange", post["id"]) for post in posts.values())))
        pools |= {key: PoolEntry("posts", key, post["text"]) for key, post in posts.items()}
    items = stages.sift("attach profiles", items, (None if each.value.profile else "only a repost" for each in items))
    return [*items, *map(Piece, pools.values()), *(Piece(profile_entry(each.value)) for each in items)]


def _cut_offs(selector: SeedSelector) -> tuple[str, str]:
    """The first days of the validation and test splits."""
    validation, test = selector.options.validation_from, selector.options.test_from
    if validation or test:
        test = test or max(validation, date.fromisoformat(PAPER_CUT_OFFS[1]))
        validation = validation or min(test, date.fromisoformat(PAPER_CUT_OFFS[0]))
        if validation > test:
            raise UsageError("validation_from is after test_from. Swap them.")
        return str(validation), str(test)
    days = "SELECT quantile_disc(created_at::DATE, [0.6, 0.8, 1])::VARCHAR[] AS days FROM raw_stackexchange"
    validation, test, last = selector.rows(days)[0]["days"]
    if last >= PAPER_CUT_OFFS[1]:
        return PAPER_CUT_OFFS
    log.info("No question is as late as the paper's test split, so validation begins %s and test %s.", validation, test)
    return validation, test
