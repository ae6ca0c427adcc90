"""The commands that compare and pin runs. Unless asked to confirm, they call no model and need no Prefect."""

import logging
from functools import partial
from typing import TYPE_CHECKING, Any

from forwhom.api.arguments import PathLike
from forwhom.api.queries import Run, show
from forwhom.config.settings import Config, with_margin
from forwhom.config.suites import GateSettings
from forwhom.core.errors import Damaged, UsageError
from forwhom.core.text import counted
from forwhom.evaluation.plan import Plan
from forwhom.lake import baselines
from forwhom.lake.comparisons import Comparison, comparisons_testing
from forwhom.lake.nights import NightRecord, night_of
from forwhom.lake.runs import RunFolder, origin_of

if TYPE_CHECKING:
    from forwhom.analysis.comparison.sides import Side
    from forwhom.gate.evidence import Evidence

log = logging.getLogger(__name__)

SMALLER = 0.9  # than the baseline before it, which is worth a warning


def compare(
    base: str | Run,
    new: str | Run | None = None,
    *,
    margin: float | None = None,
    base_model: str | None = None,
    new_model: str | None = None,
    base_condition: str | None = None,
    new_condition: str | None = None,
    confirm: bool = False,
    max_cost: float | None = None,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> dict[str, Any]:
    """Test `new` against `base`; without `new`, two models or conditions of one run. Returns what `--json` prints.

    With `confirm`, the new run's model is asked for the answers that the gate lacks, for at most `max_cost` dollars.
    """
    from forwhom.analysis.comparison.sides import Side  # these are slow to import
    from forwhom.benchmarks.conditions import plain
    from forwhom.evaluation.confirming import can_ask_again
    from forwhom.gate.deciding import decide
    from forwhom.gate.reading import GateRequest, as_before, read_evidence
    from forwhom.gate.recording import recorded

    if (base_condition is None) != (new_condition is None):
        raise UsageError("Give --base-condition and --new-condition together.")
    if new is None and not (base_condition or (base_model and new_model)):
        raise UsageError("Give a second run; or within one, --base-condition and --new-condition, or the two models.")
    if max_cost is not None and not confirm:
        raise UsageError("--max-cost limits what --confirm may spend. Give both.")
    before, after = (show(run, lake=lake, config=config)._folder for run in (base, base if new is None else new))
    configured, suite = Config(config), after.manifest().suite
    night, settings = night_of(after.lake, after.run_id) if suite else None, configured.gate_settings(suite, margin)
    if night and night.gate and suite not in configured.file.suites:
        settings = with_margin(GateSettings(**night.gate), margin)
    if new_condition:  # the floors are the whole run's
        settings = settings.model_copy(update={"floors": {}, "group_floors": {}})
    sides = (
        Side(before, base_model, base_condition and plain(base_condition)),
        Side(after, new_model, new_condition and plain(new_condition)),
    )
    table = (
        configured.file.suites.get(suite or "") if can_ask_again(after) and not (new_model or new_condition) else None
    )
    request = GateRequest(*sides, settings, set_names=table.regression_sets if table else None)
    evidence = read_evidence(request := as_before(request, night or _with_sets(after)))
    _require_pairs(evidence, *sides)
    if not confirm:
        decision = recorded(request, *decide(evidence))
    elif not evidence.can_ask:
        raise UsageError(f"Run {after.run_id} has imported answers, so --confirm has no model to ask again.")
    else:
        from forwhom.api.launcher import Launcher
        from forwhom.nights.ledger import Ledger

        flags = {"max_cost": max_cost, "suite": suite if suite in configured.file.suites else None}
        pace = {"max_cost": configured.settings(flags, evaluating=False).max_cost}
        with Launcher(configured) as launcher:
            ledger = Ledger(after.lake, configured, pace, launcher.try_to_finish)
            again = f"forwhom compare {before.run_id} {after.run_id} --confirm"
            decision = recorded(request, *decide(evidence, partial(ledger.ask, again=again)))
    assert decision.comparison is not None
    return decision.comparison.as_json()


def _with_sets(run: RunFolder) -> NightRecord | Comparison | None:
    """The night that a rejudged run's answers are from, or the comparison for which pytest asked regression sets."""
    earlier = (each for each in comparisons_testing(run.lake, origin_of(run)) if each.set_run_ids)
    return night_of(run.lake, origin_of(run)) or next(earlier, None)


def _require_pairs(evidence: "Evidence", base: "Side", new: "Side") -> None:
    if evidence.unfinished or any(evidence.paired()):
        return
    for kind, names in (("model", type(base).models), ("benchmark", type(base).benchmarks)):
        before, after = names(base), names(new)
        if not {*before} & {*after} and (kind != "model" or len(before + after) > 2):
            way_out = " Choose them with --base-model and --new-model." if kind == "model" else ""
            had = f"one has {', '.join(before)}, the other {', '.join(after)}"
            raise UsageError(f"The runs have no {kind} in common: {had}.{way_out}")
    raise UsageError(
        f"Runs {base.run.run_id} and {new.run.run_id} have no item in common under any one condition. "
        "Run both on the same dataset, with the same --condition, --told, --limit and --seed."
    )


def baseline(
    name: str,
    run: str | Run,
    *,
    reason: str | None = None,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> Run:
    """Pin a completed run under a name, or move the name to it."""
    baselines.check_baseline_name(name)
    found = show(run, lake=lake, config=config)
    Plan.of_evaluation(found._folder)
    if found.status != "completed":
        raise UsageError(f"Run {found.run_id} is not complete ({found.status}), so it cannot be a baseline.")
    if found._folder.manifest().stopped_early:
        origin = origin_of(found._folder)
        raise UsageError(
            f"Run {found.run_id} stopped early, so later nights would have nothing to compare most items with. "
            f"`forwhom resume {origin}` asks the rest, and that run can then be a baseline."
        )
    if partial := found._folder.manifest().partial:
        problem = f"Run {found.run_id} is partial: it asked only {partial}."
        if run == "latest":
            raise UsageError(f"{problem} Pin a whole run, or give this one's id if you mean it.")
        log.warning("%s No whole run can pass against it.", problem)
    store = found._folder.lake
    current = next((each for each in baselines.describe_baselines(store) if each.current and each.name == name), None)
    earlier_id = current.run_id if current else None
    if earlier_id != found.run_id or (current and current.is_rejudging):  # pinning that copy accepts its judge
        baselines.pin(store, name, found.run_id, reason)
        if earlier_id and (before := _scored(RunFolder(store, earlier_id))) > (now := _scored(found._folder)) / SMALLER:
            log.warning(
                "Run %s has %s, and the earlier baseline had %s. Only the baseline's items are gated one by one. "
                "To go back: forwhom baseline %s %s",
                *(found.run_id, counted(now, "scored answer"), f"{before:,}", name, earlier_id),
            )
    return found


def _scored(run: RunFolder) -> int:
    """Zero for one that is gone or damaged, since moving the baseline is how a user gets past that."""
    try:
        return run.manifest().scored or 0
    except (Damaged, OSError):
        return 0
