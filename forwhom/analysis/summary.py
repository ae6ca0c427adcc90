"""A run's summary: the one object behind the printed tables, `--json` and the exit code."""

from collections.abc import Iterator
from itertools import product

from forwhom.analysis.caveats import caveat, doubted
from forwhom.analysis.judge_quality import with_calibration
from forwhom.core.text import counted, dollars, excerpt
from forwhom.lake.nights import night_of
from forwhom.lake.runs import DONE, RunFolder
from forwhom.lake.tables import Row
from forwhom.models.dialects.requests import CHANGES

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
    lost = [] if manifest["status"] == "running" else run.lost_files()
    metrics, remedies = (
        table.rows() if is_settled and table.path not in lost else [] for table in (run.metrics, run.remedies)
    )
    metrics, calibration = with_calibration(run, metrics, correcting=not lost)
    caveats = [*([run.told_of(lost)] if lost else []), *_caveats(manifest, metrics)]
    night = night_of(run.lake, run.run_id) if manifest.get("suite") else None
    return {name: manifest.get(name) for name in _FIELDS} | {
        "exit_code": 0 if manifest["status"] in DONE else 1,
        "calls_models": manifest["kind"] in ("run", "rebuild") or manifest["plan"]["judge"] is not None,
        "metrics": metrics,
        "calibration": calibration,
        "remedies": remedies,
        "coverage": manifest.get("coverage") or [],
        "usage": manifest.get("usage") or [],
        "report": str(run.report) if run.report.exists() else None,
        "night": night,
        "caveats": caveats,
        "notes": list(dict.fromkeys([*caveats, *_notes(manifest)])),
    }


def _caveats(manifest: Row, metrics: list[Row]) -> Iterator[str]:
    coverage = {(row["model"], row["benchmark"]): row for row in manifest.get("coverage") or []}
    for figure, cause in doubted(metrics):
        examples = coverage[figure["model"], figure["benchmark"]]["unparsed_examples"] if cause == "unparsed" else {}
        own = [text for name, text in examples.items() if figure["condition"] in (name.partition(":")[0], name, "all")]
        yield caveat(figure, cause) + (f" It got other replies, such as: {own[0]!r}" if own else "")


def _notes(manifest: Row) -> Iterator[str]:
    if manifest["smoke_test"]:
        yield SMOKE_TEST
    for row in manifest.get("coverage") or []:
        yield from _coverage_notes(row, manifest["plan"])
    yield from _judge_notes(manifest)
    for row in manifest.get("usage") or []:
        if row["prompt_cut"]:
            yield (
                f"The server of {row['model']} counted fewer tokens than were sent in "
                f"{counted(row['prompt_cut'], 'call')}, so it may be cutting prompts. Raise its context length, which "
                "in Ollama is OLLAMA_CONTEXT_LENGTH or num_ctx."
            )
        if row.get("unconfirmed_cost"):
            yield (
                f"{row['model']} may have billed up to {dollars(row['unconfirmed_cost'])} more, for attempts that "
                "timed out or came without a count of tokens. A cost cap counts that too."
            )
        if row["cached"]:
            reused = counted(row["cached"], "verdict" if row["role"] == "judge" else "call")
            yield f"Earlier runs supplied {reused} of {row['model']} at no cost. --no-cache asks afresh."
    for model, changes in manifest["adaptations"].items():
        made = "; ".join(CHANGES.get(change) or f"sets {change}" for change in changes)
        yield f"For the {model}, whose server does not take the usual request, forwhom {made}."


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
