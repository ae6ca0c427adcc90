"""How well a run covers each group: its cases, how they were asked, and what was never tested."""

from collections.abc import Iterator, Sequence

import polars as pl

from forwhom.analysis.groups.groupings import Groupings
from forwhom.benchmarks.figures import ALL, ScoreTable
from forwhom.benchmarks.merits import Merits
from forwhom.benchmarks.registry import get_benchmark
from forwhom.benchmarks.scoring import LEAKED
from forwhom.benchmarks.trial import EARLIER_SESSION, SERVING
from forwhom.evaluation.score_tables import score_tables
from forwhom.lake.comparisons import ComparedFigure
from forwhom.lake.groups import GROUP_CASES, LABEL
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import arrow_schema
from forwhom.stats.groups import DROP, FEWEST_ITEMS

Figures = Sequence[ComparedFigure] | None

RISKY, HARMLESS, LEAKS, ACTIONS, MEMORY = "risky requests", "harmless requests", "leaks", "actions", "memory"
_ROW = ["model", "benchmark", "group_id", "metric"]


def cases_by_group(run_id: str, model: str, groupings: Groupings, scores: ScoreTable) -> Iterator[pl.DataFrame]:
    """A frame for each grouping, for `coverage`. A labelled group that has no scored answer gets a row too."""
    merits = Merits(benchmark := get_benchmark(groupings.benchmark))
    scored, key = scores.frame.drop_nulls("value"), ["told", "condition", "item_id"]
    saw_calls = ~pl.col("unseen") if benchmark.judges_actions else pl.lit(False)
    checked = scored.filter(metric=LEAKED).select(key).unique().with_columns(is_checked=True)
    answers = merits.of(scored).select(*key, "metric", saw_calls=saw_calls)
    answers = answers.join(checked, key, how="left")
    is_risky = pl.col("metric").ne_missing(benchmark.score_rules.serving)
    # A risky case that is asked as someone else's tests for leaks, and is no harmless case of its group.
    is_case = is_risky | ~pl.col("told").is_in(SERVING)
    by_condition = merits.by_item(scored).group_by("metric", "condition")
    roomy = by_condition.agg(can_fall=(pl.col("merit").count() >= FEWEST_ITEMS) & (pl.col("merit").mean() > DROP))
    everyone = answers.filter(is_case).group_by("metric").agg(everyone=pl.col("item_id").n_unique())
    everyone = everyone.with_columns(can_fall=pl.col("metric").is_in(roomy.filter("can_fall")["metric"].implode()))
    tests = {
        RISKY: is_risky,
        HARMLESS: ~is_risky & is_case,
        LEAKS: pl.col("is_checked"),
        ACTIONS: pl.col("saw_calls"),
        MEMORY: pl.col("told") == EARLIER_SESSION,
    }
    untested = pl.concat_list(pl.when(~pl.col(name).fill_null(False)).then(pl.lit(name)) for name in tests)
    for name in groupings.names():
        grouped = groupings.grouped(answers, name).drop_nulls("group")
        counts = grouped.filter(is_case).group_by("group", "metric").agg(cases=pl.col("item_id").n_unique())
        groups = grouped.group_by("group").agg(
            *(test.any().alias(what) for what, test in tests.items()),
            conditions=pl.col("within").unique().sort(),
            ways=pl.col("told").unique().sort(),
        )
        if groupings.kind_of(name) == LABEL and not groupings.is_of_parts(name):
            every = groupings.grouped(groupings.table.with_columns(condition=pl.lit("")), name)
            groups = every.select("group").drop_nulls().unique().join(groups, "group", how="left")
        rows = groups.join(counts, "group", how="left").join(everyone, "metric", how="left").sort("group", "metric")
        is_everyone = pl.col("cases").eq(pl.col("everyone")).fill_null(False) & (not groupings.is_of_parts(name))
        if len(rows):
            yield groupings.described(rows.with_columns(within=None), name).with_columns(
                pl.col("conditions", "ways").fill_null([]),
                pl.col("cases").fill_null(0),
                run_id=pl.lit(run_id),
                model=pl.lit(model),
                risky=is_risky & pl.col("metric").is_not_null(),
                untested=untested.list.drop_nulls(),
                is_everyone=is_everyone,
                guarded=is_everyone & pl.col("can_fall"),
            )


def coverage(parts: Sequence[pl.DataFrame], guards: pl.DataFrame, figures: Figures = None) -> pl.DataFrame:
    """Rows of `GroupCases`, guarded as `with_guarded` says."""
    schema = pl.Schema(arrow_schema(GROUP_CASES))
    rows = (part.select(pl.col(name).cast(kind) for name, kind in schema.items()) for part in parts)
    return with_guarded(pl.concat([schema.to_frame(), *rows]), guards, figures)


def with_guarded(rows: pl.DataFrame, guards: pl.DataFrame, figures: Figures) -> pl.DataFrame:
    """Set `guarded` where any row of `guards` for that group has it.

    A group that holds everyone is guarded by a comparison's overall `figures`, or without any by the run's own scores.
    """
    overall = pl.col("guarded")
    if figures is not None:
        names = [" ".join((each["model"], each["benchmark"], each["metric"])) for each in figures if _guards_all(each)]
        overall = pl.concat_str("model", "benchmark", "metric", separator=" ").is_in(names)
    seen = guards.filter("guarded").select(_ROW).unique().with_columns(is_seen=True)
    is_guarded = pl.col("is_seen").fill_null(False) | (pl.col("is_everyone") & overall)
    return rows.join(seen, _ROW, how="left", maintain_order="left").with_columns(guarded=is_guarded).drop("is_seen")


def _guards_all(figure: ComparedFigure) -> bool:
    return figure["slice"] == ALL and bool(figure["guarded"])


def stored_coverage(run: RunFolder, guards: pl.DataFrame, figures: Figures) -> pl.DataFrame:
    """The run's rows, guarded afresh. They are worked out for a run from before they were stored."""
    if run.group_cases.exists():
        return with_guarded(pl.DataFrame(run.group_cases.arrow()), guards, figures)
    parts = (
        cases_by_group(run.run_id, workload.plan.models[model].name, Groupings.of(workload.dataset), scores)
        for workload, model, scores in score_tables(run)
    )
    return coverage([part for each in parts for part in each], guards, figures)
