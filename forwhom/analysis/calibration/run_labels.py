"""The loop in which people label a run's answers: out to a sheet, and back into the lake."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from forwhom.analysis.calibration import agreement, dataset_review
from forwhom.analysis.calibration.cases import ANSWER, Outcome, answer_key, cases_for, judged_answers, shown_to_judge
from forwhom.analysis.calibration.labelled_sets import own_set
from forwhom.analysis.calibration.sheets import Sheet, read_sheet
from forwhom.analysis.comparison.comparability import JudgeIdentity
from forwhom.benchmarks.registry import get_benchmark
from forwhom.config.prompts import load_prompts
from forwhom.core.errors import UsageError, unknown
from forwhom.core.text import digest
from forwhom.evaluation.plan import Plan
from forwhom.lake.calibrations import Calibration
from forwhom.lake.labels import (
    Label,
    Labelled,
    SheetRow,
    current_labels,
    exported_rows,
    label_key,
    sheet_rows,
    store_labels,
)
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder, origin_of
from forwhom.lake.tables import Row, row_as


def answer_id(origin: str, answer: Row) -> str:
    """The same in a run and in its rejudged copies."""
    return digest(origin, answer_key(answer))


async def sheet_of_run(
    run: RunFolder, benchmark: str | None, size: int, seed: int
) -> tuple[Sheet, dict[str, SheetRow]]:
    """A simple random sample in random order, so that any first part of it is one too."""
    plan, origin = Plan.of_evaluation(run), origin_of(run)
    names = [part.name for part in plan.benchmarks]
    if benchmark is None and len(names) > 1:
        raise UsageError(f"A sheet holds one benchmark. Choose it with --benchmark: {', '.join(names)}.")
    if (benchmark := benchmark or names[0]) not in names:
        raise unknown("benchmark in this run:", benchmark, names)
    answers = judged_answers(run).filter(benchmark=benchmark).to_dicts()
    if not answers:
        raise UsageError(f"Run {run.run_id} has no judged answer on {benchmark}. Judge it first: `forwhom rejudge`.")
    answers = sorted(answers, key=lambda answer: digest(seed, answer_key(answer)))[:size]
    protocol, prompts = get_benchmark(benchmark), run.prompts()[benchmark]
    if prompts.is_brief:  # people get the whole rubric and the whole answer
        prompts = load_prompts([protocol], None)[benchmark]
    mark = JudgeIdentity.in_run(run, plan, plan.part(benchmark))
    rubric, shown, rows = "", {}, dict[str, SheetRow]()
    for answer, case in zip(answers, cases_for(run, answers, [answer_id(origin, a) for a in answers]), strict=True):
        for part, (own_rubric, values) in enumerate(await shown_to_judge(case, prompts)):
            row_id = f"r{digest(case.case_id, part, length=11)}"  # the letter keeps it from being read as a number
            rubric, shown[row_id] = own_rubric, values
            label = {name: answer[name] for name in ANSWER} | {"run_id": run.run_id, "origin_run_id": origin}
            rows[row_id] = {
                "kind": benchmark,
                "label": row_as(Labelled, label | {"part": part}),
                "case": case.model_dump(mode="json"),
                "judge": {"name": run.manifest().judge, "mark": vars(mark), "verdict": _verdict(answer, part)},
            }
    return Sheet(rubric, protocol.verdict_schema.fields, shown), rows


def _verdict(answer: Row, part: int) -> Row:
    """An answer with several verdicts stores a list for each field."""
    stored = json.loads(answer["verdict"] or "{}")
    return {name: value[part] if isinstance(value, list) else value for name, value in stored.items()}


def import_labels(lake: Lake, files: Sequence[Path], rater: str | None) -> tuple[list[Label], int]:
    """Store all the files' labels, or none. Returns them, and how many of them replace a different one."""
    known = sheet_rows(lake)
    kinds = {row["kind"] for row in known.values()} - {dataset_review.REVIEW}
    fields = {kind: get_benchmark(kind).verdict_schema.fields for kind in kinds}
    fields[dataset_review.REVIEW] = (dataset_review.ACCEPT,)
    labels: dict[tuple[str, str, str], Label] = {}
    for path in files:
        for record, label in read_sheet(path, known, fields, rater):
            first = labels.setdefault(label_key(label), label)
            if first["value"] != label["value"]:
                raise record.fault(
                    label["field"],
                    f"the rater {label['rater']!r} gave this row another label in {first['file']}. "
                    "If these are two people, name each in the rater column",
                )
    if not labels:
        raise UsageError(f"{', '.join(map(str, files))}: no label is filled in, so nothing was imported.")
    earlier = {label_key(label): label["value"] for label in current_labels(lake)}
    store_labels(lake, list(labels.values()))
    replaced = sum(earlier.get(key, label["value"]) != label["value"] for key, label in labels.items())
    return list(labels.values()), replaced


def calibrate_own_judges(lake: Lake, imported: Sequence[Label]) -> Iterator[Calibration]:
    """The verdicts of the runs that were labelled are at hand, so measuring their judges costs nothing."""
    by_judge: defaultdict[str, dict[str, SheetRow]] = defaultdict(dict)
    for row_id, row in exported_rows(lake):
        if "judge" in row:
            by_judge[digest(row["kind"], row["judge"]["mark"])][row_id] = row
    touched = {label["row_id"] for label in imported}
    for own in (list(rows.values()) for rows in by_judge.values() if touched & rows.keys()):
        outcomes: dict[str, Outcome] = {}
        for row in sorted(own, key=lambda each: each["label"]["part"]):
            case_id = row["case"]["case_id"]
            outcomes.setdefault(case_id, Outcome(case_id)).verdicts.append({"values": row["judge"]["verdict"]})
        labelled, judge = own_set(lake, own[0]["kind"]), own[0]["judge"]
        labelled = labelled.model_copy(update={"labels": [one for one in labelled.labels if one.case_id in outcomes]})
        yield agreement.calibrate(lake, labelled, [*outcomes.values()], JudgeIdentity(**judge["mark"]), judge["name"])
