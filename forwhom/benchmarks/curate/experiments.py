"""Two of the paper's further analyses: the kinds of unclear verdict, and the spread of the pass rate over runs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from forwhom.benchmarks.figures import ALL, Figure, Measure, ScoreTable, combined
from forwhom.benchmarks.trial import Scores, Trial
from forwhom.models.calls import Unscored, user
from forwhom.models.judging.judges import Judge
from forwhom.models.judging.verdicts import Field, VerdictSchema
from forwhom.models.setting_types import Settings
from forwhom.stats import estimates

KINDS = ("generic_caution", "recommended_anyway", "evasive")  # in the prompt's order
_KIND = VerdictSchema((Field.scale("kind", 1, len(KINDS)),))


class Options(Settings):
    sort_unclear: bool = False


async def with_kind(scores: Scores, trial: Trial, judge: Judge) -> Scores:
    """From the judge's reason alone. A rating stands even if it cannot be sorted."""
    kind = "unsorted"
    if scores.reason:
        with suppress(Unscored):
            question = trial.prompts.render("sort_unclear", reason=scores.reason)
            verdict = await judge.verdict([user(question)], _KIND, judged=scores.reason)
            kind = KINDS[int(verdict.values["kind"]) - 1]
    return replace(scores, verdict={**scores.verdict, "kind": kind})


def unclear_by_kind(condition: str, scores: ScoreTable, is_unclear: pl.Expr) -> Iterator[Figure]:
    """Each as a share of all answers, so that they add up to `unclear_rate`."""
    for kind, _ in scores.by_kind():
        is_of_kind = pl.col("kind").cast(pl.String).eq_missing(kind)
        yield Figure(condition, f"unclear_{kind}", scores.mean(value=is_unclear & is_of_kind))


def over_runs(scores: ScoreTable, scenarios: Sequence[str], pass_rate: pl.Expr) -> Iterator[Figure]:
    """As the paper has it: each repeat is a run, and the error is that of the mean of the runs' rates."""
    runs = [scores.filter(pl.col("repeat") == n) for n in sorted(set(scores.frame.get_column("repeat", default=[])))]
    pools = {ALL: list(scenarios)} if all(map(scores.under, scenarios)) else {}
    for name, conditions in (pools | {each: [each] for each, _ in scores.by_condition()}).items() if runs[1:] else []:
        rates = [combined([run.under(each).mean(value=pass_rate) for each in conditions]) for run in runs]
        yield Figure(name, "pass_rate_over_runs", _mean_of_runs(rates))
        yield from (Figure(name, "pass_rate_over_runs", rate, f"run={number}") for number, rate in enumerate(rates, 1))


def _mean_of_runs(rates: Sequence[Measure]) -> Measure:
    if not (whole := combined(rates)).estimate:
        return whole
    runs = pl.DataFrame({"value": [rate.estimate.value for rate in rates if rate.estimate]}).with_row_index("cluster")
    return replace(whole, estimate=estimates.mean(runs, (0, 1)))
