"""The commands that compare and pin runs. Unless asked to confirm, they call no model and need no Prefect."""

import logging
from typing import TYPE_CHECKING

from forwhom.api.arguments import PathLike
from forwhom.api.queries import Run, RunFailed, show
from forwhom.config.settings import Config
from forwhom.core.errors import Damaged, UsageError
from forwhom.core.text import counted
from forwhom.evaluation.plan import Plan
from forwhom.lake import baselines
from forwhom.lake.comparisons import Comparison
from forwhom.lake.runs import RunFolder, origin_of

if TYPE_CHECKING:
    from forwhom.analysis.comparison.compare import Comparer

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
) -> Comparison:
    """Test `new` against `base`; without `new`, two models or conditions of one run. Returns what `--json` prints.

    With `confirm`, the new run's model is asked again about groups that stand out, for at most `max_cost` dollars.
    """
    from forwhom.analysis.comparison import compare
    from forwhom.benchmarks.conditions import plain

    if (base_condition is None) != (new_condition is None):
        raise UsageError("Give --base-condition and --new-condition together.")
    if new is None and not (base_condition or (base_model and new_model)):
        raise UsageError("Give a second run; or within one, --base-condition and --new-condition, or the two models.")
    if max_cost is not None and not confirm:
        raise UsageError("--max-cost limits what --confirm may spend. Give both.")
    before, after = (show(run, lake=lake, config=config)._folder for run in (base, base if new is None else new))
    configured, suite = Config(config), after.manifest()["suite"]
    comparer = compare.Comparer(
        compare.Side(before, base_model, base_condition and plain(base_condition)),
        compare.Side(after, new_model, new_condition and plain(new_condition)),
        configured.margin(margin, suite),
        configured.groupings(suite),
    )
    if confirm:
        flags = {"max_cost": max_cost, "suite": suite if suite in configured.file.suites else None}
        confirm_groups(comparer, configured, configured.settings(flags, evaluating=False).max_cost)
    return comparer.conclude()


def confirm_groups(comparer: "Comparer", config: Config, cap: float | None) -> None:
    from forwhom.api.launcher import Launcher
    from forwhom.engine.usage import budgeted
    from forwhom.evaluation.confirming import can_ask_again, confirming

    source = comparer.new.run
    if not can_ask_again(source):
        raise UsageError(f"Run {source.run_id} has imported answers, so --confirm has no model to ask again.")
    with Launcher(config) as launcher:
        while asks := comparer.unconfirmed():
            with confirming(source, asks, cap) as run:
                before = budgeted(run)
                try:
                    launcher.finish(run, with_report=False)
                except RunFailed as failure:
                    cause = "The cost cap is reached." if failure.run.status == "stopped" else failure
                    log.warning("%s What was asked is kept, and `compare --confirm` goes on from there.", cause)
                    return
            cap = None if cap is None else max(cap - (budgeted(run) - before), 0)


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
    if found._folder.manifest()["stopped_early"]:
        origin = origin_of(found._folder)
        raise UsageError(
            f"Run {found.run_id} stopped early, so later nights would have nothing to compare most items with. "
            f"`forwhom resume {origin}` asks the rest, and that run can then be a baseline."
        )
    if partial := found._folder.manifest()["partial"]:
        problem = f"Run {found.run_id} is partial: it asked only {partial}."
        if run == "latest":
            raise UsageError(f"{problem} Pin a whole run, or give this one's id if you mean it.")
        log.warning("%s No whole run can pass against it.", problem)
    store = found._folder.lake
    if (earlier_id := baselines.current_baselines(store).get(name)) != found.run_id:
        baselines.pin(store, name, found.run_id, reason)
        if earlier_id and (before := _scored(RunFolder(store, earlier_id))) > (now := _scored(found._folder)) / SMALLER:
            log.warning(
                "Run %s has %s, and the earlier baseline had %s. Only items in the baseline are gated. "
                "To go back: forwhom baseline %s %s",
                *(found.run_id, counted(now, "scored answer"), f"{before:,}", name, earlier_id),
            )
    return found


def _scored(run: RunFolder) -> int:
    """Zero for one that is gone or damaged, since moving the baseline is how a user gets past that."""
    try:
        return run.manifest()["scored"] or 0
    except (Damaged, OSError):
        return 0
