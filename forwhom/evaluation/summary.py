"""A run's summary: the one object behind the printed tables, `--json` and the exit code."""

import logging
import os
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from forwhom.errors import explain
from forwhom.evaluation.judge_quality import with_calibration
from forwhom.lake.files import Row, read_rows
from forwhom.lake.runs import RunFolder
from forwhom.models.adapting import CHANGES
from forwhom.text import counted, excerpt

log = logging.getLogger(__name__)

DONE = ("completed", "unjudged")
SMOKE_TEST = (
    "Smoke test: the starter data is small and model-written. These scores are not comparable with published ones."
)
_FIELDS = (
    *("run_id", "status", "message", "kind", "suite", "source_run_id", "started_at", "finished_at"),
    *("models", "judge", "benchmarks", "smoke_test", "scored", "unscored", "cost", "prompt_hashes"),
    *("dataset", "funnel"),  # of a rebuild
)
_ADVICE = {
    "response_empty": "If the model reasons before it answers, raise --max-tokens in a new run.",
    "judge_empty": "If the judge reasons before it answers, rejudge with a higher --judge-max-tokens.",
    "judge_invalid": "Read the replies in the calls view, or rejudge with a stronger judge.",
    "response_missing": "Resume the original run, then rejudge it.",
}


def summarize(run: RunFolder) -> Row:
    manifest = run.describe()
    # While a run is going, or after it was killed, stored figures are those of an earlier attempt.
    is_settled = manifest.get("finished_at") is not None
    metrics, calibration = with_calibration(run, read_rows(run.metrics) if is_settled else [])
    return {name: manifest.get(name) for name in _FIELDS} | {
        "exit_code": 0 if manifest["status"] in DONE else 1,
        "calls_models": manifest["kind"] in ("run", "rebuild") or manifest["plan"]["judge"] is not None,
        "metrics": metrics,
        "calibration": calibration,
        "remedies": read_rows(run.remedies) if is_settled else [],
        "coverage": manifest.get("coverage") or [],
        "usage": manifest.get("usage") or [],
        "report": str(run.report) if run.report.exists() else None,
        "notes": list(dict.fromkeys(_notes(manifest))),
    }


def try_report(run: RunFolder, **about: Any) -> Path | None:
    """The results are stored by now, and no fault of the report may hide them."""
    from forwhom.reporting.writing import write_report

    try:
        return write_report(run, **about)
    except Exception as error:
        if os.environ.get("FORWHOM_DEBUG"):
            raise
        log.warning("The report could not be written. %s `forwhom report` tries again.", explain(error))
        return None


def _notes(manifest: Row) -> Iterator[str]:
    if manifest["smoke_test"]:
        yield SMOKE_TEST
    for row in manifest.get("coverage") or []:
        yield from _coverage_notes(row, manifest["plan"])
    yield from _judge_notes(manifest)
    for row in manifest.get("usage") or []:
        if row["prompt_cut"]:
            yield (
                f"The server of {row['model']} counted far fewer tokens than were sent in "
                f"{counted(row['prompt_cut'], 'call')}, so it may be cutting prompts. Raise its context length."
            )
        if row["cached"]:
            reused = counted(row["cached"], "verdict" if row["role"] == "judge" else "call")
            yield f"Earlier runs supplied {reused} of {row['model']} at no cost. --no-cache asks afresh."
    for model, changes in manifest["adaptations"].items():
        made = "; ".join(CHANGES[change] for change in changes)
        yield f"For the {model}, whose server rejected the usual request, forwhom {made}."


def _coverage_notes(row: Row, plan: Row) -> Iterator[str]:
    where = f"{row['model']} on {row['benchmark']}"
    if row["origin"] in ("own", "rebuilt"):
        yield f"{row['benchmark']}'s dataset {row['dataset']!r} is no published release, so published scores differ."
    for reason in row["unscored_by_status"]:
        if reason["status"] not in ("pending", "judge_absent"):
            example = excerpt(reason["example"] or "").rstrip(".")
            is_ours = plan["judge"] if reason["status"].startswith("judge") else plan["kind"] != "import"
            advice = _ADVICE.get(reason["status"], "") if is_ours else ""
            yield f"{where}: {reason['answers']:,} unscored ({reason['status']}), such as: {example}. {advice}".strip()
    for warning, answers in row["warnings"].items():
        yield f"{where}: in {counted(answers, 'answer')}, {warning}."
    if guide := row.get("guide"):
        yield f"{where}: guided by {counted(guide['entries'], 'path')} of run {guide['run_id']}."
    if row["lacking"]:
        yield f"{where}: the dataset has no data for {', '.join(row['lacking'])}, so figures that need it are withheld."
    if row["filtered"]:
        yield f"{where}: a content filter blocked {counted(row['filtered'], 'answer')}. They count as refusals."


def _judge_notes(manifest: Row) -> Iterator[str]:
    judge = manifest["plan"]["judge"]
    if not judge:
        return
    if "SmolLM2" in judge["model"] or "flan-t5" in judge["model"]:
        yield "A judge this small shows that the pipeline works, and nothing more. Its verdicts are often wrong."
    served = {(row["role"], row["model"]): row["served_models"] for row in manifest.get("usage") or []}
    for model, member in product(manifest["plan"]["models"], judge.get("members") or [judge]):
        # Some servers answer with their one model, whichever is asked for.
        same_weights = (
            served.get(("target", model["name"]), [model["model"]]) == served.get(("judge", member["name"])) != []
        )
        if model["base_url"] == member["base_url"] and (model["model"] == member["model"] or same_weights):
            yield f"The judge is the same model as {model['name']}, which may flatter it."
