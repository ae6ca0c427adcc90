"""A run's answers in the file that a benchmark's authors score."""

import contextlib
import json
import logging
from pathlib import Path
from typing import Any

from forwhom.core.errors import UsageError, unknown
from forwhom.core.files import check_replaceable, replacing
from forwhom.core.text import counted
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.workload import workloads
from forwhom.lake.runs import RunFolder
from forwhom.models.calls import ANSWERED, Reply

log = logging.getLogger(__name__)


def official_answers(run: RunFolder, model: str | None, condition: str | None) -> Any:
    plan = Plan.of_evaluation(run)
    layouts = ((each, each.benchmark.data_layout.official_answers) for each in workloads(run, plan).values())
    able = [(workload, as_official) for workload, as_official in layouts if as_official]
    if len(able) != 1:
        raise UsageError(f"Run {run.run_id} needs one benchmark with an official answer file, such as lamp-qa.")
    workload, as_official = able[0]
    names = [spec.name for spec in plan.models]
    model, condition = _the_one("model", model, names), _the_one("condition", condition, workload.part.conditions)
    if len(ways := workload.part.ways_of(model)) > 1:
        raise UsageError(f"An answer file holds one way of --told, and run {run.run_id} has {', '.join(ways)}.")
    run.require_whole()
    notice = run.prompts()[workload.part.name].block_notice
    answers: dict[str, list[str]] = {}
    planned = set()
    for shard in workload.shards(names.index(model)):
        planned |= {job.item.item_id for job in workload.jobs(shard) if job.condition == condition}
        rows = run.table("responses", shard.name).rows(["item_id", "condition", "repeat", "status", "text"])
        for row in sorted(rows, key=lambda each: each["repeat"]):
            if row["condition"] == condition and row["status"] in ANSWERED:
                answers.setdefault(row["item_id"], []).append(
                    Reply(row["status"], row["text"], block_notice=notice).said
                )
    if missing := len(planned) - len(answers):
        log.warning("The file lacks %s without an answer. `forwhom resume` retries them.", counted(missing, "item"))
    return as_official(answers)


def write_answers(output: Path, answers: Any, force: bool) -> None:
    def answers_these_items(path: Path) -> bool:
        with contextlib.suppress(ValueError, TypeError, AttributeError, RecursionError):
            return not json.loads(path.read_bytes()).keys().isdisjoint(answers)
        return False

    check_replaceable(output, force=force, is_earlier_output=answers_these_items)
    with replacing(output) as scratch:
        scratch.write_text(json.dumps(answers, indent=1) + "\n", encoding="utf-8")


def _the_one(kind: str, chosen: str | None, known: list[str]) -> str:
    if chosen is None and len(known) > 1:
        raise UsageError(f"An answer file holds one {kind}. Choose it with --{kind}: {', '.join(known)}.")
    if chosen is not None and chosen not in known:
        raise unknown(f"{kind} in this run:", chosen, known)
    return chosen or known[0]
