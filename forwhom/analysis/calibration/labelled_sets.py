"""Labelled answers: a public set, or the user's own."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from statistics import median_low
from typing import Any

from pydantic import BaseModel

from forwhom.analysis.calibration.cases import Case, Outcome
from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.registry import get_benchmark
from forwhom.benchmarks.scoring import FINAL, PublicLabels
from forwhom.core.errors import UsageError
from forwhom.core.text import digest
from forwhom.lake.labels import current_labels, labels_of, sheet_rows
from forwhom.lake.overrules import current_overrules
from forwhom.lake.root import Lake
from forwhom.models.calls import user
from forwhom.sources import published
from forwhom.sources.tables import files_in

OWN = "own"
PARTS = ("all", "tune", "test")


class CaseLabel(BaseModel, frozen=True):
    case_id: str
    part: int = 0  # which of the answer's verdicts, where it gets several
    field: str
    rater: str
    value: int
    is_overrule: bool = False


class LabelledSet(BaseModel, frozen=True):
    name: str
    credit: str
    benchmark: str
    cases: list[Case]
    labels: list[CaseLabel]
    sample: str = "all"
    published: list[Outcome] = []  # by the authors' own judge, where the set has them

    def by_verdict(self, field: str) -> dict[tuple[str, int], dict[str, int]]:
        """Each rater's label, by case and part."""
        found: defaultdict[tuple[str, int], dict[str, int]] = defaultdict(dict)
        for label in self.labels:
            if label.field == field:
                found[label.case_id, label.part][label.rater] = label.value
        return found

    def sampled(self, part: str, limit: int | None, seed: int, *, balanced: bool) -> "LabelledSet":
        """A request and all the replies to it fall in one part, so that nothing tuned on is tested on."""
        cases = [case for case in self.cases if part in ("all", case.part or part_of(case.read_item().request()))]
        cases.sort(key=lambda case: digest(seed, case.case_id))
        labelled = {label.case_id for label in self.labels}
        cases = [case for case in cases if case.case_id in labelled]
        if balanced:
            field = get_benchmark(self.benchmark).verdict_schema.fields[0]
            labels, groups = self.by_verdict(field.name), defaultdict(list)
            for case in cases:
                groups[consensus(labels[case.case_id, 0], graded=field.is_graded)].append(case)
            groups.pop(None, None)
            cases = [case for turn in zip_longest(*groups.values()) for case in turn if case]
        cases = cases[:limit]
        if not cases:
            raise UsageError(f"No answer of {self.name} has a label{'' if part == 'all' else f' in the {part} part'}.")
        kept = {case.case_id for case in cases}
        how = [*([part] if part != "all" else []), *(["balanced"] * balanced), *([f"limit {limit}"] if limit else [])]
        labels_kept = [label for label in self.labels if label.case_id in kept]
        return self.model_copy(update={"cases": cases, "labels": labels_kept, "sample": ", ".join(how) or "all"})


def part_of(request: str) -> str:
    return "test" if int(digest("part", request), 16) % 2 else "tune"


def consensus(labels: dict[str, int], *, graded: bool) -> int | None:
    """The settled label; or the majority's; or on a scale the median. None where the raters are split."""
    if FINAL in labels or not labels:
        return labels.get(FINAL)
    value, count = Counter(labels.values()).most_common(1)[0]
    return value if 2 * count > len(labels) else median_low(labels.values()) if graded else None


def public_set(benchmark: Benchmark[Any], paths: Sequence[Path], mirror: str | None) -> LabelledSet:
    if (public := benchmark.score_rules.public_labels) is None:
        raise UsageError(f"{benchmark.name} has no public labels. Make your own with `forwhom labels export RUN`.")
    files, is_published = _files_of(public, paths, mirror, benchmark.name)
    field = benchmark.verdict_schema.fields[0]
    cases, labels, outcomes = [], [], []
    seen: Counter[str] = Counter()
    for answer in (answer for file in files for answer in public.read(file)):
        seen[content := digest(answer.item.request(), answer.text, length=12)] += 1
        case_id, item = f"{content}-{seen[content]}", answer.item.model_dump(mode="json")
        about = {name: getattr(answer, name) for name in ("condition", "text", "tool_calls", "part")}
        about["messages"] = [user(answer.last_turn)] if answer.last_turn else answer.messages
        cases.append(Case(case_id=case_id, benchmark=benchmark.name, item=item, **about))
        for rater, given in answer.labels.items():
            by_field = given if isinstance(given, Mapping) else {field.name: given}
            labels += [
                CaseLabel(case_id=case_id, field=name, rater=rater, value=int(n)) for name, n in by_field.items()
            ]
        if answer.published_verdict is not None:
            verdict = {"values": {field.name: answer.published_verdict}, "reason": None}
            outcomes.append(Outcome(case_id, [verdict]))
    name, credit = public.name, public.credit
    if not is_published:
        name, credit = f"files like {name}", f"Files in the layout of {credit}, which are not the published ones"
    return LabelledSet(
        name=name, credit=credit, benchmark=benchmark.name, cases=cases, labels=labels, published=outcomes
    )


def _files_of(
    public: PublicLabels, paths: Sequence[Path], mirror: str | None, benchmark: str
) -> tuple[list[Path], bool]:
    """And whether they are the set's own."""
    if public.folder:
        return files_in(paths or [public.folder]), not paths
    release = published.releases(public.name)["published"]
    files = files_in(paths) if paths else published.fetch(release, mirror, benchmark)
    if any(path.is_dir() for path in paths):  # which may hold the benchmark's other files
        files = release.among(files) or files
    return files, all(any(wanted.is_this(file) for wanted in release.files) for file in files)


def own_set(lake: Lake, benchmark: str, origin: str | None = None, *, with_overrules: bool = False) -> LabelledSet:
    """All that was imported for a benchmark, or for the answers that one run first gave."""
    stored = [
        label
        for label in current_labels(lake)
        if label["benchmark"] == benchmark and label["run_id"] and origin in (None, label["origin_run_id"])
    ]
    rows = sheet_rows(lake) if stored else {}
    cases, labels = {}, []
    for label in stored:
        case = rows[label["row_id"]]["case"]
        cases[case["case_id"]] = case
        labels.append(CaseLabel.model_validate({**label, "case_id": case["case_id"]}))
    for overrule in current_overrules(lake) if with_overrules else []:
        if overrule["benchmark"] == benchmark and (whole := overrule["case"]):
            cases[whole["case_id"]] = whole
            own = {"case_id": whole["case_id"], "is_overrule": True}
            labels += [CaseLabel.model_validate({**label, **own}) for label in labels_of(overrule)]
    credit = f"Your own labels, by {', '.join(sorted({label.rater for label in labels}))}"
    return LabelledSet(name=OWN, credit=credit, benchmark=benchmark, cases=[*cases.values()], labels=labels)
