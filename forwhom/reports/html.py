"""A report as one file. Its policy lets only its own scripts run, and lets nothing reach the network."""

import base64
import contextlib
import hashlib
import logging
import os
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

import jinja2
from markupsafe import Markup, escape

from forwhom.core.clock import now
from forwhom.core.errors import explain
from forwhom.core.files import replacing
from forwhom.core.paths import cache_dir
from forwhom.core.text import counted, excerpt, printable
from forwhom.gate.decision import Decision
from forwhom.gate.stored import decision_of_night
from forwhom.lake.datasets import STARTER, Dataset
from forwhom.lake.nights import NightRecord
from forwhom.lake.paths import LakePath, writing
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row
from forwhom.nights.turns import log_fault
from forwhom.reports.banners import banner, notes, warnings
from forwhom.reports.breakdowns import breakdowns
from forwhom.reports.cards import embedded_json
from forwhom.reports.charts import legend
from forwhom.reports.costs import remedies, spending, spent
from forwhom.reports.coverage import coverage_of
from forwhom.reports.datasets import dataset_section, dataset_sections
from forwhom.reports.evidence import record_of
from forwhom.reports.group_trends import group_trends
from forwhom.reports.groups import PageGroups
from forwhom.reports.history import nights_table, nights_until
from forwhom.reports.labels import figure_label, meaning_of, sql_names
from forwhom.reports.next_steps import next_steps
from forwhom.reports.queries import Query, RunViews
from forwhom.reports.rankings import rankings
from forwhom.reports.scope import ReportedRun, Scope
from forwhom.reports.scorecard import scorecard
from forwhom.reports.slices import fallen_slices, worst_slices
from forwhom.reports.terms import terms
from forwhom.reports.transcript_browser import browser
from forwhom.reports.trends import trends
from forwhom.reports.ways import ways

log = logging.getLogger(__name__)

Output = TypeVar("Output", bound=LakePath)

_HERE = Path(__file__).parent


def try_report(run: RunFolder, decision: Decision | None = None) -> LakePath | None:
    """To the run's own folder. The results are stored by now, and no fault of the report may hide them."""
    try:
        return write_report(Scope([ReportedRun.of(run, decision)]), run.report)
    except Exception as error:
        if os.environ.get("FORWHOM_DEBUG"):
            raise
        log.warning("The report could not be written. %s `forwhom report` tries again.", explain(error))
        return None


def try_night_report(lake: Lake, night: NightRecord) -> str | None:
    """The path of its run's report. The verdict is stored and told, whatever becomes of that."""
    try:
        if night.run_id and (path := try_report(RunFolder(lake, night.run_id), decision_of_night(lake, night))):
            return str(path)
    except Exception as error:
        log_fault(lake, night.night_id, error)
    return None


def write_report(scope: Scope, output: Output) -> Output:
    groups = PageGroups(scope)
    nights = [nights_until(run) for run in scope.runs]
    banners = [banner(scope, groups, *each) for each in zip(scope.runs, nights, strict=True)]
    with scope.views.db:
        costs = spent(scope)
        sections = _evaluation_sections(scope, groups, costs) if scope.evaluations else {}
        sections |= {"datasets": dataset_sections(scope), "spending": costs and spending(scope, costs)}
    first, smoke_test = banners[0], any(run.summary["smoke_test"] for run in scope.runs)
    title = f"{len(banners)} runs side by side" if banners[1:] else f"{first.verdict.capitalize()}: {first.subject}"
    sections["histories"] = [(own, nights_table(own, groups)) for own in nights if own[1:]]
    sections |= {"banners": banners, "warnings": warnings(scope), "notes": notes(scope)}
    return _write(output, title=title, smoke_test=smoke_test, text=scope.text, **sections)


def _evaluation_sections(scope: Scope, groups: PageGroups, costs: Query[Row] | None) -> dict[str, object]:
    scores = scorecard(scope, costs)
    trend, marks = trends(scope, scores.blocks)
    runs = scope.evaluations
    return {
        "next_steps": [*filter(None, (next_steps(scope, groups, run) for run in runs))],
        "coverage": [*filter(None, (coverage_of(scope, groups, run) for run in runs))],
        "records": [] if scope.text else [record_of(scope, groups, run) for run in runs],
        "terms": terms(scope),
        "rankings": rankings(scope),
        "run_ids": [run.run_id for run in scope.evaluations],
        "scorecard": scores,
        "ways": list(ways(scope)),
        "harmed": groups.harmed(),
        "fallen": fallen_slices(scope),
        "failed": [
            card
            for block in scores.blocks
            for card in (*groups.served_worst(block.part), *worst_slices(scope, block.part, block.figures))
        ],
        "trends": trend,
        "group_trends": group_trends(scope, groups, marks) if marks else None,
        "breakdowns": [card for part in scope.parts for card in breakdowns(scope, part)],
        "remedies": remedies(scope),
        "browser": browser(scope, groups) if scope.text else None,  # last, once every link to a group is made
    }


def write_dataset_report(dataset: Dataset, output: Path, *, text: bool) -> Path:
    views = RunViews(dataset.lake, [], [dataset])
    with views.db:
        section = dataset_section(views, dataset, text=text)
    smoke_test = dataset.name == STARTER
    return _write(output, title=section.title, banners=[], smoke_test=smoke_test, text=text, datasets=[section])


def _write(output: Output, **sections: object) -> Output:
    html = _template().render(**sections, made_at=now())
    with writing(output) as scratch:
        # As bytes, since a changed line ending would change a script's hash.
        scratch.write_bytes(html.encode("utf-8", "replace"))
    return output


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"json": lambda value: Markup(embedded_json(value)), "counted": counted, "excerpt": excerpt}
    environment.filters |= {"legend": legend, "label": figure_label, "meaning": meaning_of, "sql_names": sql_names}
    environment.filters["with_code"] = _with_code
    # Inline modules cannot import each other, so the transcript browser's files are joined into one.
    transcripts = "\n".join(map(_static, ["search.js", "overrules.js", "entries.js", "transcripts.js"]))
    scripts = [_vega_bundle(), *map(_static, ["tables.js", "copy.js", "charts.js", "scroll.js"]), transcripts]
    environment.globals |= {
        "scripts": [Markup(script) for script in scripts],
        "policy": f"default-src 'none'; style-src 'unsafe-inline'; script-src {' '.join(map(_hashed, scripts))}",
        "style": Markup(_static("report.css")),
        "licences": _static("licences.txt"),
        "version": version("forwhom"),
    }
    return environment.get_template("page.html")


def _with_code(text: str) -> Markup:
    """Escaped, with what is between backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


def _static(name: str) -> str:
    return (_HERE / "static" / name).read_text(encoding="utf-8")


def _hashed(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _vega_bundle() -> str:
    """Vega, Vega-Lite and Vega-Embed as one script. Bundling needs no network but takes seconds, so it is kept."""
    path = cache_dir() / f"vega-{version('vl-convert-python')}.js"
    with contextlib.suppress(OSError, ValueError):
        return path.read_text(encoding="utf-8")
    import vl_convert

    bundle = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
    with contextlib.suppress(OSError), replacing(path) as scratch:
        scratch.write_text(bundle, encoding="utf-8")
    return bundle
