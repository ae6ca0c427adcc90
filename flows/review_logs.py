"""conversations ─ find each user's facts ─ judge for that user ─ validate ─ figures ─ report"""

from pathlib import Path

from prefect import flow

from forwhom.engine.record import require_done
from forwhom.engine.session import open_session
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.logs.plan import ReviewPlan
from forwhom.logs.reviewing import Review
from forwhom.runtime.runner import current_watch
from forwhom.tasks.review_logs import report_review, review_users, validate_reviews


@flow(name="forwhom-review-logs", flow_run_name="review-logs-{run_id}", persist_result=False)
async def review_logs(lake_path: str, run_id: str, expectations: Path | None, with_report: bool) -> None:
    """It always has a report, as that is where a night's reader finds the conversations."""
    run = RunFolder(Lake.open(lake_path), run_id)
    async with open_session(run, ReviewPlan, current_watch()) as session:
        await review_users(review := Review(session))
        validate_reviews(run, expectations)
        review.finish()
        report_review(run)
    require_done(run)
