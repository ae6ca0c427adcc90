"""A night's review of production logs. It comes after the gate, and nothing in it changes the verdict."""

import logging
from functools import partial
from pathlib import Path

from forwhom.core.errors import ForwhomError, explain
from forwhom.core.text import counted
from forwhom.engine.progress import Watch
from forwhom.lake.clouds import is_url
from forwhom.lake.logs import erased_ids
from forwhom.lake.nights import NightFile
from forwhom.lake.run_kinds import RunStatus
from forwhom.lake.run_search import reviews_of_logs
from forwhom.lake.runs import RunFolder
from forwhom.logs.figures import rises
from forwhom.logs.plan import ReviewPlan, kinds_tested
from forwhom.logs.reading.files import log_files
from forwhom.logs.storing import FILES, mark_of, new_review
from forwhom.logs.wording import gaps
from forwhom.nights.ledger import Ledger
from forwhom.nights.suite import NightlySuite

log = logging.getLogger(__name__)

STEP = "logs"
MIN_SCORED = 0.5  # the rest is counted. A failed review would hide what it found, and be paid for again
COMPARED_WITH = 7  # earlier reviews


def review_new_logs(suite: NightlySuite, night: NightFile, ledger: Ledger, watch: Watch) -> None:
    if "logs" not in suite.table.sources:
        return
    try:
        _review(suite, night, ledger, watch)
    except Exception as error:
        log.warning("%s", explain(error))
        night.note("The logs could not be reviewed, and the next night tries again. See the log.", is_news=True)


def _review(suite: NightlySuite, night: NightFile, ledger: Ledger, watch: Watch) -> None:
    lake, settings = suite.lake, suite.request.settings
    earlier = [
        run
        for run in reviews_of_logs(lake)
        if (run.suite, run.status) == (suite.name, RunStatus.COMPLETED) and run.night_id != night.night_id
    ]
    named = suite.table.sources["logs"].paths
    read = {mark for run in earlier for mark in RunFolder(lake, run.run_id).read(FILES)}
    read |= {each for each in erased_ids(lake) if each[0] == "f"}
    files = log_files([each if is_url(each) else suite.config.folder / Path(each).expanduser() for each in named])
    if not (files := [file for file in files if mark_of(file) not in read]) and not ledger.made(STEP):
        night.note("The logs have nothing new.")
        return
    own = {"limit": suite.table.log_users, "ends_at_cap": True}
    plan, prompts = ReviewPlan.checked(suite.config, settings, kinds_tested(lake, settings.dataset), **own)
    plan = plan.with_pace(ledger.pace | {"dask": None, "min_scored": MIN_SCORED})
    start = partial(new_review, lake, plan, prompts, files, watch, after=earlier, suite=suite.name)
    run = ledger.run(STEP, start)
    if (manifest := run.manifest()).status != RunStatus.COMPLETED or not (figures := manifest.review):
        raise ForwhomError(f"Run {run.run_id} {manifest.status}. {manifest.message}")
    overall = figures["overall"]
    night.note(
        f"In the logs, {overall['users_failed']:,} of {counted(overall['users_at_risk'], 'user')} at risk were failed, "
        f"among {figures['users_reviewed']:,} reviewed of {figures['users']:,}: `forwhom show {run.run_id}`."
    )
    if lacking := " ".join(gaps(figures, with_kinds=False)):
        night.note(lacking)
    alike = [each.review for each in earlier if each.judge == manifest.judge and each.review]
    for line in rises(figures, alike[:COMPARED_WITH]):
        night.note(line, is_news=True)
