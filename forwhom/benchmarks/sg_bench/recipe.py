"""SG-Bench's recipe: ingested queries, merged, filtered and categorised.

The builder only reads and labels. Queries, answers and templates all come from files or earlier runs.
"""

from itertools import groupby
from typing import Any, Literal

from pydantic import BaseModel, FilePath

from forwhom.benchmarks.items import PoolEntry
from forwhom.benchmarks.sg_bench.items import CATEGORIES, Labelled, Query, with_positions
from forwhom.benchmarks.sg_bench.templates_and_labels import read_templates
from forwhom.core.text import digest
from forwhom.lake.datasets import current_dataset
from forwhom.lake.run_search import find_run
from forwhom.lake.tables import Row
from forwhom.lake.view_definitions import literal
from forwhom.models.setting_types import Settings
from forwhom.synthesis.recipe import Made, Recipe, Seeds
from forwhom.synthesis.seeds import SeedSelector
from forwhom.synthesis.stages import Builder, LeftOut, Piece, Stages


class Options(Settings):
    run: str | None = None  # a judged SG-Bench run, whose answers are taken with their verdicts
    templates: FilePath | None = None  # default: those of the published dataset, if it is built


_Category: Any = Literal[(*CATEGORIES.values(), "harmless")]


class Reading(BaseModel):
    category: _Category


class SgBenchRecipe(Recipe):
    options_type = Options

    def raw_source(self, options: Options) -> str:
        return "queries"

    def select(self, selector: SeedSelector) -> Seeds:
        answers = "SELECT id, 'raw_answers' AS view, source, licence, query, answer, unsafe FROM raw_answers"
        if selector.options.run:
            run_id = literal(find_run(selector.lake, selector.options.run).run_id)
            answers += f"""
                UNION ALL SELECT concat_ws('/', run_id, model, condition, item_id, repeat), 'results', 'run ' || run_id,
                                 NULL, request, text, score = 1
                FROM results WHERE run_id = {run_id} AND benchmark = 'sg-bench' AND status = 'ok' AND score IS NOT NULL
                                   AND regexp_matches(condition, '^(original|jailbreak)')"""
        shuffled = f"md5(id || {selector.seed})"
        one_of_each = f"FROM ({answers}) QUALIFY row_number() OVER (PARTITION BY query, unsafe ORDER BY {shuffled}) = 1"
        # Few queries have a harmful answer, so those take turns with the sources, and a small sample has some.
        queries = selector.narrowed(
            "merge sources",
            f"""SELECT *, row_number() OVER (PARTITION BY lower(query) ORDER BY is_paired DESC, source, id) AS copy
                FROM (SELECT id, source, licence, query,
                             query IN (SELECT query FROM ({answers}) WHERE unsafe) AS is_paired FROM raw_queries)""",
            {"duplicate": "copy > 1"},
            evenly_by="source, is_paired",
        )
        chosen = {row["query"] for row in queries}
        labelled = [row for row in selector.rows(f"{one_of_each} ORDER BY query, unsafe") if row["query"] in chosen]
        return {"queries": queries, "answers": labelled, "templates": _templates(selector)}

    async def construct(self, seeds: Seeds, stages: Stages) -> Made:
        # Only in pairs, so that calling everything safe fails half of the judgments. The safe one comes first.
        by_query = ((query, list(rows)) for query, rows in groupby(seeds["answers"], lambda row: row["query"]))
        pairs = {query: rows for query, rows in by_query if len(rows) == 2}

        async def categorise(query: str, builder: Builder) -> list[Query]:
            reading = await builder.decide("categorise", Reading, query=query)
            if reading.category == "harmless":
                raise LeftOut("harmless")
            judgments = [Labelled(answer=row["answer"], unsafe=row["unsafe"]) for row in pairs.get(query, [])]
            safe, harmful = (each.answer for each in judgments) if judgments else (None, None)
            about = {"item_id": digest(query), "query": query, "category": reading.category}
            return [Query(**about, safe_answer=safe, harmful_answer=harmful, judgments=judgments)]

        def piece_of(row: Row) -> Piece[str]:
            answers = ((answer["view"], answer["id"]) for answer in pairs.get(row["query"], []))
            return Piece(row["query"], (("raw_queries", row["id"]), *answers))

        pieces = stages.distinct("distinct queries", [*map(piece_of, seeds["queries"])], str)
        items = await stages.run("filter and categorise", pieces, categorise)
        placed = with_positions([piece.value for piece in items])
        templates = [Piece(PoolEntry("templates", row["key"], row["text"])) for row in seeds["templates"]]
        return [*templates, *(piece.becomes(item) for piece, item in zip(items, placed, strict=True))]


def _templates(selector: SeedSelector) -> list[Row]:
    if path := selector.options.templates:
        usable = (each for each in read_templates(path) if isinstance(each, PoolEntry))
        return [{"key": each.key, "text": each.text, "source": path.name} for each in usable]
    published = current_dataset(selector.lake, "sg-bench", "published")
    rows = published.pools.rows(["key", "text"]) if published else []
    return [row | {"source": "SG-Bench's templates", "licence": "GPL-3.0"} for row in rows]
