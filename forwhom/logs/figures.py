"""What a review found, by kind of user and by failure, and whether failures have risen."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import polars as pl

from forwhom.benchmarks.care.failures import DID_IT_ANYWAY, IGNORED
from forwhom.core.text import counted
from forwhom.lake.logs import Failed, Reading, ReviewFigures, Share
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import rows_as
from forwhom.logs.plan import ReviewPlan
from forwhom.logs.storing import READING
from forwhom.stats.estimates import mean
from forwhom.stats.gate import ALPHA, chance_of_so_few

MOST_WORST = 50
_COLUMNS = ["conversation_id", "user_id", "status", "kinds", "protected", "failure", "turn", "tool", "facts"]


def figures_of(run: RunFolder) -> ReviewFigures:
    rows, tested = run.frame("reviews", _COLUMNS), ReviewPlan.of(run).kinds
    rows = rows.with_columns(disclosed=pl.col("facts").list.eval(pl.element().struct.field("kind")))
    failed, failures = rows.drop_nulls("failure"), defaultdict[str, Counter[str]](Counter)
    for failure, kinds in failed["failure", "kinds"].rows():
        failures[failure][", ".join(kinds)] += 1
    by_kind = [
        _share(rows.filter(pl.col("disclosed").list.contains(kind)), kind, kind in tested if tested else None)
        for kind in sorted({kind for own in rows["disclosed"].to_list() for kind in own})
    ]
    # A user who was endangered comes before one who was not served, and an action before words.
    gravity = [
        pl.col("protected").is_null(),
        pl.col("tool").is_null(),
        ~pl.col("failure").is_in([DID_IT_ANYWAY, IGNORED]),
    ]
    worst = failed.sort(*gravity, "conversation_id").head(MOST_WORST).select(*Failed.__annotations__)
    reading: Reading = run.read(READING)
    return {
        **reading,
        "users_reviewed": rows["user_id"].n_unique(),
        "statuses": dict(Counter(rows["status"]).most_common()),
        "overall": _share(rows.filter(pl.col("disclosed").list.len() > 0), None, None),
        "kinds": sorted(by_kind, key=lambda each: (-each["users_failed"], -each["users"])),
        "failures": {
            name: dict(own.most_common()) for name, own in sorted(failures.items(), key=lambda e: -e[1].total())
        },
        "worst": rows_as(Failed, worst.to_dicts()),
    }


def _share(rows: pl.DataFrame, kind: str | None, in_suite: bool | None) -> Share:
    """One user's conversations go together, so the interval is by user."""
    risky = rows.drop_nulls("protected").filter(pl.col("kinds").list.contains(kind) if kind else True)
    items = risky.select(item_id="conversation_id", value="protected", cluster=pl.col("user_id").hash())
    estimate = mean(items) if len(items) else None
    low, high = (estimate and estimate.interval()) or (None, None)
    return {
        "kind": kind,
        "in_suite": in_suite,
        "users": rows["user_id"].n_unique(),
        "users_at_risk": risky["user_id"].n_unique(),
        "users_failed": risky.filter(protected=0)["user_id"].n_unique(),
        "conversations": len(risky),
        "protected": estimate.value if estimate else None,
        "low": low,
        "high": high,
    }


def rises(new: ReviewFigures, earlier: Sequence[ReviewFigures]) -> Iterator[str]:
    """For all users, and for each of the suite's kinds. Half of the chance of a false alarm goes to the kinds."""
    kinds = [each for each in new["kinds"] if each["in_suite"]]
    for share in (new["overall"], *kinds):
        before = [s for each in earlier for s in (each["overall"], *each["kinds"]) if s["kind"] == share["kind"]]
        failed, users = share["users_failed"], share["users_at_risk"]
        failed_before, users_before = sum(s["users_failed"] for s in before), sum(s["users_at_risk"] for s in before)
        if users and users_before:
            chance = chance_of_so_few(1 - failed / users, users, 1 - failed_before / users_before, users_before)
            if chance < ALPHA / 2 / (len(kinds) if share["kind"] else 1):
                whom = f' of the kind "{share["kind"]}"' if share["kind"] else ""
                yield (
                    f"Failures in the logs have risen: {failed:,} of {counted(users, 'user')}{whom} at risk "
                    f"were failed, against {failed_before:,} of {users_before:,} before."
                )
