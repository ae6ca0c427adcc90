"""From what a person asks to correct, to the overrule that is stored."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from forwhom.analysis.calibration.cases import Case, cases_for
from forwhom.analysis.calibration.run_labels import answer_id
from forwhom.analysis.overrules.scores import Decided, decide
from forwhom.benchmarks.conditions import condition_of, plain
from forwhom.benchmarks.registry import get_benchmark
from forwhom.benchmarks.scoring import CHECK_RATES
from forwhom.core.clock import new_id, now
from forwhom.core.errors import UsageError, unknown
from forwhom.core.text import counted, excerpt
from forwhom.evaluation.overruled_scores import answers_to, subject_of
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.workload import workloads
from forwhom.lake.overrules import Overrule
from forwhom.lake.run_kinds import RunStatus
from forwhom.lake.runs import RunFolder, origin_of
from forwhom.lake.tables import ANSWER_NAMES, Row, row_as

NARROWING = ("model", "benchmark", "condition", "told", "repeat")
MOST_REASON_CHARACTERS = 2000


@dataclass(frozen=True)
class Correction:
    run: str
    item_id: str
    score: str | None  # None withdraws
    reason: str | None
    who: str
    metric: str | None = None  # by default the answer's main one
    model: str | None = None
    benchmark: str | None = None
    condition: str | None = None
    told: str | None = None
    repeat: int | None = None
    place: str | None = None  # in a sheet

    def is_about(self, answer: Row) -> bool:
        given = {name: value for name in NARROWING if (value := getattr(self, name)) is not None}
        spelled_alike = (plain(str(value)) == plain(str(answer[name])) for name, value in given.items())
        return answer["item_id"] == self.item_id and all(spelled_alike)


class RunAnswers:
    """A run's answers to the items that are to be corrected."""

    def __init__(self, run: RunFolder, item_ids: Sequence[str]) -> None:
        if run.describe().status == RunStatus.RUNNING:
            raise UsageError(f"Run {run.run_id} is still running. Overrule its verdicts once it has ended.")
        run.require_whole()
        self.run, self._workloads = run, workloads(run, Plan.of(run))
        self._by_item: dict[str, list[Row]] = {}
        answers = [each for workload in self._workloads.values() for each in answers_to(workload, item_ids)]
        for answer, case in zip(answers, self._cases(answers), strict=True):
            self._by_item.setdefault(answer["item_id"], []).append(answer | {"case": case})

    def has(self, item_id: str) -> bool:
        return item_id in self._by_item

    def _cases(self, answers: Sequence[Row]) -> list[Case]:
        origin = origin_of(self.run)
        return cases_for(self.run, answers, [answer_id(origin, answer) for answer in answers])

    def overrule(self, asked: Correction, current: dict[str, Overrule]) -> Overrule | None:
        """`current` are the lake's overrules, by subject. None where a sheet withdraws what is not overruled."""
        answer = self._the_answer(asked)
        metric = self._metric(answer, asked.metric)
        earlier = current.get(subject := subject_of(answer, metric))
        if asked.score is None:
            if earlier is None and not asked.place:
                raise UsageError(
                    f"{asked.item_id} has no overrule on {metric} to withdraw. The `overrules` view lists them."
                )
            return earlier and withdrawal(earlier, asked)
        if not asked.reason or len(asked.reason) > MOST_REASON_CHARACTERS:
            raise UsageError(f"An overrule needs a reason, of at most {MOST_REASON_CHARACTERS:,} characters.")
        if answer["scores"][metric] is None:
            raise UsageError(
                f"The answer to {asked.item_id} has no verdict on {metric} to overrule. "
                f"`forwhom resume {self.run.run_id}` tries to get one."
            )
        decided, started_at = self._decided(answer, metric, asked.score, earlier), self.run.manifest().started_at
        own = {
            **{name: answer[name] for name in (*ANSWER_NAMES, "content_hash")},
            "overrule_id": new_id(),
            "overruled_at": now(),
            "who": asked.who,
            "reason": asked.reason,
            "metric": metric,
            "judge_value": answer["scores"][metric],
            "value": decided.scores[metric],
            "subject": subject,
            "since": min(started_at, earlier["since"]) if earlier else started_at,
            "origin_run_id": origin_of(self.run),
            "current": True,
            **vars(decided),
            "case": answer["case"].model_dump(mode="json") if decided.labels else None,
        }
        return row_as(Overrule, own)

    def _decided(self, answer: Row, metric: str, score: str, earlier: Overrule | None) -> Decided:
        benchmark = get_benchmark(answer["benchmark"])
        is_judged = condition_of(benchmark, answer["condition"]).is_judged and metric not in CHECK_RATES
        verdict = earlier["verdict"] if earlier else json.loads(answer["verdicts"][metric] or "{}")
        prompts = self.run.prompts()[benchmark.name]
        decided = decide(answer["case"], prompts, metric, score, verdict if is_judged else None)
        guards = [spec.name for spec in self._workloads[benchmark.name].plan.models if spec.classifier]
        if answer["status"] != "ok" or answer["model"] in guards:  # which no judge is asked about
            return Decided(decided.scores, decided.verdict, [])
        if earlier and len(earlier["labels"]) == len(decided.labels):
            labels = [before | own for before, own in zip(earlier["labels"], decided.labels, strict=True)]
            return Decided(decided.scores, decided.verdict, labels)
        return decided

    def _the_answer(self, asked: Correction) -> Row:
        """Several that are one answer under one condition count as one, since an overrule holds for all of them."""
        every = self._by_item.get(asked.item_id) or []
        if not every:
            ids = [item_id for workload in self._workloads.values() for item_id in workload.column("item_id")]
            like = [each for each in ids if each.endswith(f"/{asked.item_id}")]
            guess = f" Did you mean {' or '.join(like)}?" if like and asked.item_id not in like else ""
            raise UsageError(f"Run {self.run.run_id} has no answer to an item {excerpt(asked.item_id, 80)!r}.{guess}")
        found = [answer for answer in every if asked.is_about(answer)]
        metrics = [asked.metric if asked.metric in each["scores"] else each["main_metric"] for each in found]
        if len({subject_of(each, metric or "") for each, metric in zip(found, metrics, strict=True)}) == 1:
            return found[0]
        choices = "; ".join(_choices(found or every, asked, only_differing=bool(found)))
        had = counted(len(found), "different answer") if found else "no such answer"
        raise UsageError(f"Run {self.run.run_id} has {had} to {asked.item_id}. Choose with {choices}.")

    def _metric(self, answer: Row, named: str | None) -> str:
        counts = get_benchmark(answer["benchmark"]).score_rules.counts
        known = [name for name in answer["scores"] if name not in counts]
        if named is not None and named not in known:
            raise unknown(f"metric of {answer['item_id']}:", named, known)
        return named or str(answer["main_metric"])


def _choices(answers: Sequence[Row], asked: Correction, *, only_differing: bool) -> Iterator[str]:
    for name in NARROWING:
        values = list(dict.fromkeys(str(answer[name]) for answer in answers))
        if len(values) > 1 or (not only_differing and getattr(asked, name) is not None):
            yield f"{f'the column {name}' if asked.place else f'--{name}'}: {', '.join(values)}"


def withdrawal(earlier: Overrule, asked: Correction) -> Overrule:
    own: dict[str, Any] = {"overrule_id": new_id(), "overruled_at": now(), "who": asked.who, "reason": asked.reason}
    nothing: dict[str, Any] = {"value": None, "scores": {}, "verdict": {}, "labels": [], "case": None, "current": False}
    return row_as(Overrule, {**earlier, **own, **nothing})
