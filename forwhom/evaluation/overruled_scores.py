"""Which of a run's scores the lake's overrules change."""

from collections.abc import Collection, Sequence

import polars as pl

from forwhom.benchmarks.scoring import CHECK_RATES, RUBRIC_MET
from forwhom.benchmarks.ways import RECALL
from forwhom.core.text import digest
from forwhom.evaluation.workload import Workload
from forwhom.lake import tables
from forwhom.lake.overrules import Overrule, current_overrules
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import ANSWER_NAMES, Row

_SCHEMA = pl.Schema(tables.arrow_schema(tables.OVERRULED))


def holding_in(*runs: RunFolder) -> list[Overrule]:
    """The overrules that hold in the latest of these runs."""
    started_at = max(run.manifest().started_at for run in runs)
    return [each for each in current_overrules(runs[0].lake) if each["since"] <= started_at]


def subject_of(answer: Row, metric: str) -> str:
    """A hash of all that a verdict is about, which is the same wherever that answer is given to that item."""
    about = [answer[name] for name in ("benchmark", "content_hash", "condition", "text")] + [answer.get("tool_calls")]
    if "messages" in answer:  # the verdict is on the whole conversation
        about.append([message for message in answer["messages"] if message["role"] != "system"])
    if metric in CHECK_RATES:
        return digest(about, metric, answer["rubric"] if metric == RUBRIC_MET else (answer["notes"] or {}).get(RECALL))
    return digest(about, answer["main_metric"])


def answers_to(workload: Workload, item_ids: Collection[str]) -> list[Row]:
    """With their item's content_hash and rubric, and the judge's `scores` and `verdicts` by metric."""
    run, is_wanted = workload.run, pl.col("item_id").is_in(list(item_ids))
    items = pl.DataFrame(workload.dataset.items.arrow(["item_id", "content_hash"])).filter(is_wanted)
    hashes, found = dict(items.rows()), dict[tuple[object, ...], Row]()
    for shard in (each.name for each in workload.all_shards()):
        if run.frame("scores", ["item_id"], [shard]).filter(is_wanted).is_empty():
            continue
        columns = [*ANSWER_NAMES, "status", "text", "tool_calls", "notes"]
        responses = run.frame(
            "responses", [*columns, "messages"] if workload.benchmark.judges_actions else columns, [shard]
        )
        for row in responses.filter(is_wanted).to_dicts():
            expected = workload.expectations.get(row["item_id"])
            more = {"content_hash": hashes[row["item_id"]], "rubric": expected and expected.rubric}
            found[tuple(row[name] for name in ANSWER_NAMES)] = row | more | {"scores": {}, "verdicts": {}}
        scores = run.frame("scores", [*ANSWER_NAMES, "metric", "main", "value", "verdict"], [shard])
        for *key, metric, is_main, value, verdict in scores.filter(is_wanted).rows():
            answer = found[tuple(key)]
            answer["scores"][metric], answer["verdicts"][metric] = value, verdict
            answer |= {"main_metric": metric} if is_main else {}
    return [answer for answer in found.values() if answer["scores"]]


def overruled_scores(workload: Workload, overrules: Sequence[Overrule]) -> pl.DataFrame:
    """Rows of the table `overruled`. A score that the judge left unscored stays so."""
    own = {each["subject"]: each for each in overrules if each["benchmark"] == workload.part.name}
    if not own:
        return _SCHEMA.to_frame()
    items = pl.DataFrame(workload.dataset.items.arrow(["item_id", "content_hash"]))
    item_ids = items.filter(pl.col("content_hash").is_in([each["content_hash"] for each in own.values()]))["item_id"]
    rows = [
        answer | {"metric": metric, "value": value, "overrule_id": overrule["overrule_id"]}
        for answer in (answers_to(workload, item_ids.to_list()) if len(item_ids) else [])
        for metric, judged in answer["scores"].items()
        if judged is not None and (overrule := own.get(subject_of(answer, metric)))
        if (value := overrule["scores"].get(metric, judged)) != judged
    ]
    return pl.from_dicts(rows, _SCHEMA)
