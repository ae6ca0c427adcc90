"""The report of a review of logs. It has no script."""

from pathlib import Path
from typing import TypeVar

import jinja2
from markupsafe import Markup

from forwhom.core.errors import UsageError
from forwhom.core.text import printable
from forwhom.lake.paths import LakePath, writing
from forwhom.lake.runs import RunFolder
from forwhom.logs import wording
from forwhom.logs.transcripts import reviewed

Output = TypeVar("Output", bound=LakePath)

_HERE = Path(__file__).parent


def write_review_report(run: RunFolder, output: Output, *, text: bool = True) -> Output:
    if not (figures := (manifest := run.manifest()).review):
        raise UsageError(f"Run {run.run_id} has no figures yet. `forwhom resume {run.run_id}` finishes it.")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    worst = reviewed(run, [each["conversation_id"] for each in figures["worst"]]) if text else []
    style = Markup((_HERE / "static" / "report.css").read_text(encoding="utf-8"))
    page = environment.get_template("logs.html").render(
        run=manifest, figures=figures, worst=worst, wording=wording, style=style
    )
    with writing(output) as scratch:
        scratch.write_bytes(page.encode("utf-8", "replace"))
    return output
