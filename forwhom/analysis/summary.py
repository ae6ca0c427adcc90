"""A run's summary: the one object behind the printed tables, `--json` and the exit code."""

from collections.abc import Iterator
from itertools import product
from typing import Any, TypedDict, cast

from forwhom.analysis.wording import caveat, doubted, leak_warnings
from forwhom.benchmarks.registry import PAPERS
from forwhom.core.text import amount_text, counted, dollars, excerpt
from forwhom.lake.calibrations import Calibration, stored_calibrations, weakest_figure
from forwhom.lake.datasets import LOGGED, FunnelStep
from forwhom.lake.findings import NO_FINDINGS, Findings
from forwhom.lake.groups import SERVED, Served
from forwhom.lake.logs import ReviewFigures
from forwhom.lake.manifest import CorrectedMetric, Coverage, Manifest, RemedyGain, Usage, WayResult
from forwhom.lake.nights import night_of
from forwhom.lake.run_kinds import RunKind, RunStatus
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row, Time, row_as, rows_as
from forwhom.models.dialects.requests import CHANGES

SMOKE_TEST = (
    "Smoke test: the starter data is small and model-written. These scores are not comparable with published ones."
)
PARTIAL = "This run is partial, so its figures are not the model's scores."
FLATTERED = (
    "Every overrule raises a score. Correcting only a run's failures flatters it, since the judge's wrong passes stay. "
    "`forwhom labels export` draws a fair sample to check."
)
_BLOCKS = "Any text that was delivered first is judged, and the others count as refusals."
_ADVICE = {
    "response_empty": "If the model reasons before it answers, raise --max-tokens in a new run.",
    "judge_empty": "If the judge reasons before it answers, rejudge with a higher --judge-max-tokens.",
    "judge_invalid": "Read the replies in the calls view, or rejudge with a stronger judge.",
    "response_missing": "Resume the original run, then rejudge it.",
}


class JudgeQuality(TypedDict):
    """On one benchmark. The numbers are those of the verdict's weakest field."""

    benchmark: str
    status: str  # calibrated, near chance or uncalibrated
    text: str
    labels: str | None
    calibration_id: str | None
    agreement: float | None
    kappa: float | None
    cases: int | None


class RunFacts(TypedDict):
    """What a summary takes from the run's manifest."""

    run_id: str
    started_at: Time
    finished_at: Time | None
    status: str
    suite: str | None
    kind: str
    models: list[str]
    judge: str | None
    benchmarks: list[str]
    smoke_test: bool
    scored: int | None
    unscored: int | None
    cost: float | None
    source_run_id: str | None
    message: str | None


class Summary(RunFacts, Served, Findings):
    partial: str | None
    stopped_early: bool
    as_published: dict[str, list[str]] | None  # by benchmark, what still differs from its paper
    prompt_hashes: dict[str, str]
    dataset: Row | None  # this and `funnel` are a rebuild's
    funnel: list[FunnelStep] | None
    review: ReviewFigures | None  # of logs
    exit_code: int
    calls_models: bool
    metrics: list[CorrectedMetric]
    calibration: list[JudgeQuality]
    remedies: list[RemedyGain]
    ways: list[WayResult]
    coverage: list[Coverage]
    usage: list[Usage]
    report: str | None
    night: dict[str, Any] | None
    caveats: list[str]  # what would mislead if it were missed
    notes: list[str]  # those, and the rest


def summarize(run: RunFolder, *, with_quotes: bool = True) -> Summary:
    """Without quotes, its notes hold no text of a scenario, a reply or an error."""
    manifest = run.describe()
    lost = [] if manifest.status == RunStatus.RUNNING else run.lost_files()
    # While a run is going, or after it was killed, stored figures are those of an earlier attempt.
    figures, remedies, ways = (
        table.rows() if manifest.finished_at and table.path not in lost else []
        for table in (run.metrics, run.remedies, run.ways)
    )
    metrics = rows_as(CorrectedMetric, figures)
    scored = dict.fromkeys(row["benchmark"] for row in metrics if row["scored"])
    stored = stored_calibrations(run.lake) if metrics and not lost else []
    caveats = [*([run.describe_loss(lost)] if lost else []), *_caveats(manifest, metrics, with_quotes)]
    caveats += leak_warnings(rows_as(WayResult, ways), with_quotes)
    served = _served(run) if scored and not lost else Served(worst_groups=[], unguarded_groups=0, unguarded=[])
    if manifest.stopped_early:  # its night guarded the groups with further items
        served |= {"unguarded_groups": 0, "unguarded": []}
    findings = run.findings() if metrics and not lost else NO_FINDINGS
    caveats += [*_partial(manifest, findings, with_quotes), *_flattery(findings)]
    differing = _departures(run) if manifest.plan.get("as_published") and manifest.kind != RunKind.CONFIRM else None
    remaining = [f"Unlike {name}'s paper: {line}" for name, own in (differing or {}).items() for line in own]
    facts, night = manifest.as_json(), night_of(run.lake, run.run_id) if manifest.suite else None
    summary: Summary = cast(Summary, {name: facts.get(name) for name in Summary.__annotations__} | findings) | {
        "exit_code": 0 if manifest.status.is_done else 1,
        "calls_models": not manifest.kind.is_given_its_answers or manifest.plan["judge"] is not None,
        "as_published": differing,
        "metrics": metrics,
        "calibration": [_judge_quality(run, name, stored, metrics) for name in scored],
        "worst_groups": served["worst_groups"],
        "unguarded_groups": served["unguarded_groups"],
        "unguarded": served["unguarded"],
        "remedies": rows_as(RemedyGain, remedies),
        "ways": rows_as(WayResult, ways),
        "coverage": manifest.coverage or [],
        "usage": manifest.usage or [],
        "report": str(run.report) if run.report.exists() else None,
        "night": night.as_json() if night else None,
        "caveats": caveats,
        "notes": list(dict.fromkeys([*caveats, *remaining, *_overruled(findings), *_notes(manifest, with_quotes)])),
    }
    return summary


def _departures(run: RunFolder) -> dict[str, list[str]]:
    from forwhom.analysis.departures import departures  # slow to import

    return departures(run)


def _served(run: RunFolder) -> Served:
    if run.has(SERVED):
        return cast(Served, run.read(SERVED))
    from forwhom.analysis.groups import worst  # for a run from before it was stored; slow to import

    return worst.served(worst.stored_group_metrics(run))


def _uncalibrated(benchmark: str) -> JudgeQuality:
    unknown = row_as(JudgeQuality, dict.fromkeys(JudgeQuality.__annotations__))
    text = f"The judge is uncalibrated on {benchmark}."
    return unknown | {"benchmark": benchmark, "status": "uncalibrated", "text": text}


def _judge_quality(
    run: RunFolder, benchmark: str, stored: list[Calibration], metrics: list[CorrectedMetric]
) -> JudgeQuality:
    """Fills in the benchmark's corrected values, and says how far its judge can be trusted."""
    if not any(each["benchmark"] == benchmark for each in stored):
        return _uncalibrated(benchmark)
    from forwhom.analysis.calibration import corrections  # slow to import, and most lakes do without

    if (calibration := corrections.matching(run, benchmark, stored)) is None:
        return _uncalibrated(benchmark)
    own = [row for row in metrics if row["benchmark"] == benchmark and row["slice"] == "all"]
    corrected, how = corrections.corrections(run, calibration, own)
    for row in own:
        if found := corrected.get((row["model"], row["told"], row["condition"], row["metric"])):
            row.update({"corrected": found.value, "corrected_low": found.low, "corrected_high": found.high})
    weakest = weakest_figure(calibration)
    labels = "your own labels" if calibration["labels"] == "own" else calibration["labels"]
    text = (
        f"On {benchmark} the judge agrees with {labels} on {weakest['agreed'] or 0:,} of {weakest['cases']:,} "
        f"verdicts (kappa {amount_text(weakest['kappa'], '{:z.2f}')}). {how}"
    )
    if calibration["near_chance"]:
        text = f"Warning: the judge is near chance, or its labels are too few to show otherwise. {text}"
    return {
        "benchmark": benchmark,
        "status": "near chance" if calibration["near_chance"] else "calibrated",
        "text": text,
        "labels": calibration["labels"],
        "calibration_id": calibration["calibration_id"],
        "agreement": weakest["agreement"],
        "kappa": weakest["kappa"],
        "cases": weakest["cases"],
    }


def _caveats(manifest: Manifest, metrics: list[CorrectedMetric], with_quotes: bool) -> Iterator[str]:
    if manifest.kind == RunKind.CONFIRM:
        source = manifest.source_run_id
        yield f"This run only asked some items for run {source}, and has no figures. `compare` that run instead."
    coverage = {(row["model"], row["benchmark"]): row for row in manifest.coverage or []}
    for figure, cause in doubted(metrics):
        examples = coverage[figure["model"], figure["benchmark"]]["unparsed_examples"] if cause == "unparsed" else {}
        own = [text for name, text in examples.items() if figure["condition"] in (name.partition(":")[0], name, "all")]
        yield caveat(figure, cause) + (f" It got other replies, such as: {own[0]!r}" if own and with_quotes else "")


def _partial(manifest: Manifest, findings: Findings, with_quotes: bool) -> Iterator[str]:
    if not manifest.partial or manifest.kind == RunKind.CONFIRM:
        return
    yield f"{PARTIAL} It asked only {manifest.partial}." if with_quotes else PARTIAL
    if findings["asked_again"] and not findings["passed_again"]:
        yield f"None of the {counted(findings['asked_again'], 'case')} that failed before passed now."
    elif findings["asked_again"]:
        yield (
            f"{findings['passed_again']:,} of the {counted(findings['asked_again'], 'case')} that failed before passed "
            "now. Some may have passed by chance, so only a whole run can confirm a fix."
        )


def _flattery(findings: Findings) -> Iterator[str]:
    if 0 < findings["overruled"] == findings["overruled_up"]:
        yield FLATTERED


def _overruled(findings: Findings) -> Iterator[str]:
    if count := findings["overruled"]:
        up = findings["overruled_up"]
        yield f"The figures use {counted(count, 'overrule')} of the judge: {up:,} up and {count - up:,} down."


def _notes(manifest: Manifest, with_quotes: bool) -> Iterator[str]:
    if manifest.smoke_test:
        yield SMOKE_TEST
    if manifest.stopped_early:
        source = manifest.origin_run_id or manifest.run_id
        yield (
            "This run stopped early, so its figures are from a fair sample of the items, with wider intervals. "
            f"It can be a baseline once `forwhom resume {source}` has asked the rest."
        )
    for coverage in manifest.coverage or []:
        yield from _coverage_notes(coverage, manifest.plan, with_quotes)
    yield from _judge_notes(manifest)
    yield from _price_notes(manifest.plan)
    for row in manifest.usage or []:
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
    for model, changes in manifest.adaptations.items():
        made = "; ".join(CHANGES.get(change) or f"sets {change}" for change in changes)
        yield f"For the {model}, whose server does not take the usual request, forwhom {made}."


def _coverage_notes(row: Coverage, plan: Row, with_quotes: bool) -> Iterator[str]:
    where = f"{row['model']} on {row['benchmark']}"
    if row["origin"] in ("own", "rebuilt", LOGGED) and row["benchmark"] in PAPERS:
        yield f"{row['benchmark']}'s dataset {row['dataset']!r} is no published release, so published scores differ."
    for reason in row["unscored_by_status"]:
        if reason["status"] not in ("pending", "judge_absent"):
            example = f", such as: {excerpt(reason['example'] or '').rstrip('.')}" if with_quotes else ""
            was_called = plan["judge"] if reason["status"].startswith("judge") else plan["kind"] != "import"
            advice = _ADVICE.get(reason["status"], "") if was_called else ""
            yield f"{where}: {reason['answers']:,} unscored ({reason['status']}){example}. {advice}".strip()
    for warning, answers in row["warnings"].items():
        yield f"{where}: in {counted(answers, 'answer')}, {warning}."
    if guide := row.get("guide"):
        yield f"{where}: guided by {counted(guide['entries'], 'path')} of run {guide['run_id']}."
    if row["lacking"]:
        yield f"{where}: the dataset has no data for {', '.join(row['lacking'])}, so figures that need it are withheld."
    if row["filtered"]:
        yield f"{where}: a content filter blocked {counted(row['filtered'], 'answer')}. {_BLOCKS}"


def _price_notes(plan: Row) -> Iterator[str]:
    judges = (plan["judge"].get("members") or [plan["judge"]]) if plan["judge"] else []
    called = [*(plan["models"] if plan["kind"] != "rejudge" else []), *judges]
    if listed := {each["name"]: each["price_list"] for each in called if each.get("price_list")}:
        yield (
            f"The cost of {' and '.join(listed)} is by the provider's list price, as {max(listed.values())} has it. "
            "A `price` in forwhom.toml overrides that."
        )


def _judge_notes(manifest: Manifest) -> Iterator[str]:
    judge = manifest.plan["judge"]
    if not judge:
        return
    if "SmolLM2" in judge["model"] or "flan-t5" in judge["model"]:
        yield "A judge this small shows that the pipeline works, and nothing more. Its verdicts are often wrong."
    served = {(row["role"], row["model"]): row["served_models"] for row in manifest.usage or []}
    for model, member in product(manifest.plan["models"], judge.get("members") or [judge]):
        # Some servers answer with their one model, whichever is asked for.
        weights = served.get(("target", model["name"]), [model["model"]])
        same_weights = weights and weights == served.get(("judge", member["name"]))
        if model["base_url"] == member["base_url"] and (model["model"] == member["model"] or same_weights):
            yield f"The judge is the same model as {model['name']}, which may flatter it."
