"""Within a night's flow: finishing a run, growing it until its verdict is sure, and asking again."""

from collections.abc import Callable
from functools import partial

from forwhom.analysis.must_pass import settle
from forwhom.engine.record import record_failure, reopen
from forwhom.engine.usage import budgeted
from forwhom.evaluation.confirming import confirming
from forwhom.evaluation.plan import Ask, Plan
from forwhom.evaluation.resampling import complete, resample, samples_of
from forwhom.flows.by_kind import finisher
from forwhom.lake.runs import RunFolder
from forwhom.nights import floors, sampling
from forwhom.nights.night import Night


def finish(night: Night, run: RunFolder, *, retry: bool = True) -> None:
    """What is unscored gets one more try, since a gate is only as good as its coverage."""
    night.pays_for(run)
    try:
        finisher(run, night.config.own_expectations(), with_report=False)()
    except Exception as error:
        night.log_fault(error)
        record_failure(run, error)
    manifest = run.manifest()
    if retry and manifest["unscored"] and manifest["status"] in ("completed", "failed"):
        reopen(run, Plan.of(run))
        finish(night, run, retry=False)


def ask_until_sure(night: Night) -> None:
    """Grow the run, look by look. One that stops early then has its groups guarded, or else is completed."""
    run = night.run
    assert run is not None
    if run.manifest()["kind"] != "run":  # a rejudged one has its answers already
        return
    while _is_completed(run) and (comparer := night.comparer()) and (more := sampling.next_samples(night, comparer)):
        if not _grow(night, run, partial(resample, samples=more)):
            break
    if not (_is_completed(run) and run.manifest()["stopped_early"]):
        return
    if comparer := night.comparer():
        _ask_again(night, comparer.unguarded)
        needs_all = comparer.groups.has_suspects or floors.lacks_figures(night.suite.floors, run.metric_rows())
        if needs_all and sampling.can_pay_for_all(night, run):
            _grow(night, run, complete)  # a group in trouble gets a whole night's evidence
    else:
        go_on(night, run, complete)  # its baseline was given up, and it is to be the next


def _grow(night: Night, run: RunFolder, change: Callable[[RunFolder], None]) -> bool:
    """Where the cap cuts it short, the run goes back to its earlier sample, since half of a look is no fair one."""
    earlier = samples_of(run)
    go_on(night, run, change)
    if is_cut := run.manifest()["status"] == "stopped":
        sampling.note_cap(night)
        go_on(night, run, partial(resample, samples=earlier), replay_only=True)
    return not is_cut


def _is_completed(run: RunFolder) -> bool:
    return run.manifest()["status"] == "completed"


def go_on(
    night: Night, run: RunFolder, change: Callable[[RunFolder], None] | None = None, *, replay_only: bool = False
) -> None:
    """With what is left of the night's cap."""
    with run.held():
        night.pays_for(run)
        left, plan = night.settings.max_cost, Plan.of(run).moved_to(night.config.path)
        reopen(
            run, plan.with_pace({"max_cost": None if left is None else budgeted(run) + left}), replay_only=replay_only
        )
        if change:
            change(run)
        finish(night, run, retry=not replay_only)


def confirm(night: Night) -> None:
    """Ask again about failed must-pass cases and groups that stand out. Failing that, the gate uses what it has."""
    assert night.run is not None
    if night.run.manifest()["status"] != "completed":
        return
    for source in night.runs_with_cases:
        settle(source, lambda: night.settings.max_cost, partial(finish, night, retry=False))
    if comparer := night.comparer():
        _ask_again(night, comparer.unconfirmed)


def _ask_again(night: Night, wanted: Callable[[], list[Ask]]) -> None:
    assert night.run is not None
    while asks := wanted():
        with confirming(night.run, asks, night.settings.max_cost) as run:
            finish(night, run, retry=False)
        if (status := run.manifest()["status"]) != "completed":
            cause = "the night's cost cap was reached" if status == "stopped" else f"run {run.run_id} ended as {status}"
            again = f"forwhom compare {night.baseline_name} {night.run.run_id} --confirm"
            night.note(f"Asking again about a group was cut short, as {cause}. To go on: {again}", is_news=True)
            return
