"""Stored conversations to verdicts for their users."""

from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.dataset.validation import require, suites_named
from forwhom.lake.runs import RunFolder
from forwhom.lake.views import scan
from forwhom.logs.reviewing import Review
from forwhom.reports.logs import write_review_report


@task(cache_policy=NO_CACHE)
async def review_users(review: Review) -> None:
    await review.review_users()


@task(cache_policy=NO_CACHE)
def validate_reviews(run: RunFolder, expectations: Path | None) -> None:
    """Only ids and scores are checked, since a failed expectation stores the values that broke it."""
    if tables := run.tables("reviews"):
        select = f"""SELECT conversation_id AS id, user_id, status, protected, served, failure, turn,
                     (status = 'judged') = (coalesce(protected, served) IS NOT NULL) AS is_scored_if_judged
                     FROM {scan(tables)}"""
        suites, labels = suites_named(expectations, "reviews"), {"run_id": run.run_id}
        require(run.lake, select, suites, subject="the reviews", outcome="No figures were made.", labels=labels)


@task(cache_policy=NO_CACHE)
def report_review(run: RunFolder) -> None:
    write_review_report(run, run.report)
