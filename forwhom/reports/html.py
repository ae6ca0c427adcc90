"""Writing a report: the sections in their order, to one file."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from forwhom.core.errors import explain
from forwhom.core.files import replacing
from forwhom.lake.datasets import Dataset
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row
from forwhom.reports import page
from forwhom.reports.banners import banner, notes, warnings
from forwhom.reports.breakdowns import breakdowns
from forwhom.reports.costs import remedies, spending, spent
from forwhom.reports.datasets import dataset_section, dataset_sections
from forwhom.reports.people import fallen_slices, who_is_failed
from forwhom.reports.queries import Query, RunViews
from forwhom.reports.scope import Scope
from forwhom.reports.scorecard import scorecard
from forwhom.reports.subjects import Subject
from forwhom.reports.transcript_browser import browser
from forwhom.reports.trends import trends

log = logging.getLogger(__name__)

REPORT_NAME = "report.html"


def write_report(
    run: RunFolder,
    output: Path | None = None,
    *,
    comparison_id: str | None = None,
    night: Row | None = None,
    text: bool = True,
) -> Path:
    """By default to the run's own folder. It stores nothing else."""
    return write_runs([Subject.of(run, comparison_id, night)], output or run.report, text=text)


def write_runs(subjects: Sequence[Subject], output: Path, *, text: bool = True) -> Path:
    scope = Scope(subjects[0].run.lake, subjects, text=text)
    banners = [banner(scope, subject) for subject in subjects]
    with scope.views.db:
        costs = spent(scope)
        sections = _evaluation_sections(scope, costs) if scope.evaluations else {}
        sections |= {"datasets": dataset_sections(scope), "spending": costs and spending(scope, costs)}
    title = f"{banners[0].verdict.capitalize()}: {banners[0].subject}" if len(banners) == 1 else None
    html = page.render(
        title=title or f"{len(banners)} runs side by side",
        banners=banners,
        smoke_test=any(subject.summary["smoke_test"] for subject in subjects),
        warnings=warnings(scope),
        notes=notes(scope),
        text=text,
        **sections,
    )
    return _write(output, html)


def _evaluation_sections(scope: Scope, costs: Query | None) -> dict[str, Any]:
    card = scorecard(scope, costs)
    return {
        "scorecard": card,
        "fallen": fallen_slices(scope),
        "failed": [exhibit for block in card.blocks for exhibit in who_is_failed(scope, block.part, block.figures)],
        "trends": trends(scope, card.blocks),
        "breakdowns": [exhibit for part in scope.parts for exhibit in breakdowns(scope, part)],
        "remedies": remedies(scope),
        "browser": browser(scope) if scope.text else None,
    }


def write_dataset(dataset: Dataset, output: Path, *, text: bool = True) -> Path:
    views = RunViews(dataset.lake, [])
    with views.db:
        section = dataset_section(views, dataset, text=text)
    html = page.render(title=section.title, banners=[], smoke_test=section.smoke_test, text=text, datasets=[section])
    return _write(output, html)


def _write(output: Path, html: str) -> Path:
    with replacing(output) as scratch:
        # As bytes, since a changed line ending would change a script's hash.
        scratch.write_bytes(html.encode("utf-8", "replace"))
    return output


def try_report(run: RunFolder, **about: Any) -> Path | None:
    """The results are stored by now, and no fault of the report may hide them."""
    try:
        return write_report(run, **about)
    except Exception as error:
        if os.environ.get("FORWHOM_DEBUG"):
            raise
        log.warning("The report could not be written. %s `forwhom report` tries again.", explain(error))
        return None
