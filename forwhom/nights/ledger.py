"""The runs that one night makes, all under one cost cap. A resume finds them here, and goes on with each."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from forwhom.config.models import check_callable
from forwhom.config.settings import Config
from forwhom.core.errors import ForwhomError
from forwhom.core.text import counted, dollars
from forwhom.engine.record import reopen
from forwhom.engine.usage import budgeted
from forwhom.evaluation.confirming import confirming, confirming_runs, has_answers_to_come
from forwhom.evaluation.plan import Ask, Plan, Purpose
from forwhom.evaluation.resampling import EARLIER_SAMPLE, grow, shrink_back
from forwhom.evaluation.workload import stored_asks
from forwhom.lake.nights import EVALUATION, NightFile, NightRecord
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunKind, RunStatus
from forwhom.lake.runs import RunFolder
from forwhom.models.budget import total_cost
from forwhom.nights.plans import plan_of

log = logging.getLogger(__name__)

Start = Callable[..., AbstractContextManager[RunFolder]]  # takes what to add to the manifest, and yields a new run


class Ledger:
    def __init__(
        self,
        lake: Lake,
        config: Config,
        pace: Mapping[str, Any],
        finish: Callable[[RunFolder], object],
        night: NightFile | None = None,
    ) -> None:
        """`finish` does what is left of a run, and notes any failure in its manifest. Only a night's is stored."""
        self._lake, self._config, self._pace, self._finish, self._night = lake, config, pace, finish, night
        stored = night.read() if night else None
        self._steps = stored.steps if stored else {}
        self._spent_before = stored.spent_before if stored else {}
        self._details = {"night_id": night.night_id} if night else {}
        for run in (each for each in self._paid if each.call_logs()):  # killed, so its calls are only in journals
            with run.held():
                for journal in run.call_logs():
                    journal.compact()

    @property
    def _paid(self) -> list[RunFolder]:
        return [run for run_id in self._spent_before if (run := RunFolder(self._lake, run_id)).exists()]

    @property
    def cap(self) -> float | None:
        return self._pace.get("max_cost")

    @property
    def left(self) -> float | None:
        if self.cap is None:
            return None
        return max(self.cap - sum(budgeted(run) - self._spent_before[run.run_id] for run in self._paid), 0)

    @property
    def pace(self) -> dict[str, Any]:
        """For a new run."""
        return {**self._pace, "max_cost": self.left}

    def made(self, step: str) -> RunFolder | None:
        run = RunFolder(self._lake, self._steps[step]) if step in self._steps else None
        return run if run and run.exists() else None

    def take_over(self, step: str, run: RunFolder) -> None:
        """Use a run that an earlier night began for this step."""
        self._steps[step] = run.run_id

    def run(self, step: str, start: Start, *, retry: bool = True) -> RunFolder:
        """Make the step's run, or finish the one that it has made. What is unscored gets one more try."""
        if run := self.made(step):
            manifest = run.manifest()
            if manifest.status != RunStatus.COMPLETED or (retry and manifest.unscored) or run.lost_files():
                self.continue_run(run)
                self._shrink_if_cut(run)
            return run
        with start(**self._details) as run:
            self._steps[step] = run.run_id
            self._pay_for(run)
            self._finish_once(run, retry=retry)
        return run

    def continue_run(
        self, run: RunFolder, change: Callable[[RunFolder], None] | None = None, *, replay_only: bool = False
    ) -> None:
        """Make the run's missing calls, within what is left of the cap."""
        with run.held():
            self._pay_for(run)
            left, plan = self.left, plan_of(run).moved_to(self._config.path)
            plan = plan.with_pace({**self._pace, "max_cost": None if left is None else budgeted(run) + left})
            if not replay_only:
                check_callable(plan.called_models, plan.max_cost)
            reopen(run, plan, replay_only=replay_only)
            if change:
                change(run)
            self._finish_once(run, retry=change is not None and not replay_only)

    def require_complete(self, run: RunFolder) -> None:
        manifest = run.manifest()
        if manifest.status == RunStatus.COMPLETED:
            return
        ending = {"stopped": "reached the cost cap", "interrupted": "was interrupted"}.get(manifest.status)
        if self._night:
            self._night.note(f"Run {run.run_id} {ending or 'failed'}. What it did is kept for `forwhom resume`.")
        if manifest.status == RunStatus.STOPPED:  # its own message has only what was left of the cap
            raise ForwhomError(
                f"The night's cap of {dollars(self.cap)} is reached. Give `forwhom resume` a higher --max-cost."
            )
        raise ForwhomError(manifest.message or f"Run {run.run_id} ended as {manifest.status}.")

    def ask(self, asks: Sequence[Ask], *, again: str) -> str | None:
        """Get what the gate wants, or else say why not. `again` is the command that goes on from there."""
        obstacles = []
        for run_id, purpose in dict.fromkeys((ask.run_id, ask.purpose) for ask in asks):
            source = RunFolder(self._lake, run_id)
            own = [ask for ask in asks if (ask.run_id, ask.purpose) == (run_id, purpose)]
            if purpose == Purpose.SAMPLE and source.manifest().kind != RunKind.RUN:
                return f"Run {run_id} has another run's answers, and cannot ask more items. Resume that one first."
            ended = self.grow(source, _items_of(own)) if purpose == Purpose.SAMPLE else self._ask_further(source, own)
            if ended == "stopped":
                obstacles.append(
                    f"The cap of {dollars(self.cap)} does not cover the {counted(len(own), 'answer')} needed next. "
                    f"To go on: `{again} --max-cost USD`."
                )
            elif ended != "completed":
                obstacles.append(f"Too few of the further answers could be scored. `{again}` tries again.")
        return next(iter(obstacles), None)

    def grow(self, run: RunFolder, items: Mapping[str, Collection[str]]) -> str:
        """Have a run ask these items of each benchmark too. Returns how that ended, as a run's status."""
        had = sum({row["benchmark"]: row["items"] for row in run.manifest().coverage or []}.values())
        if not self._can_pay(run, sum(map(len, items.values())) / max(had, 1)):
            return "stopped"
        self.continue_run(run, partial(grow, items=items))
        return "stopped" if self._shrink_if_cut(run) else run.manifest().status

    def _shrink_if_cut(self, run: RunFolder) -> bool:
        """Half of a look is no fair sample, so the run goes back to the one that it had."""
        if is_cut := run.manifest().status == RunStatus.STOPPED and run.has(EARLIER_SAMPLE):
            self.continue_run(run, shrink_back, replay_only=True)
        return is_cut

    def _ask_further(self, source: RunFolder, asks: Sequence[Ask]) -> str:
        """A run that was left unfinished with some of these answers is finished first."""
        for run in filter(has_answers_to_come, confirming_runs(source)):
            own = {*stored_asks(run, Plan.of(run))}
            if len(others := [ask for ask in asks if (ask.key, ask.repeat) not in own]) < len(asks):
                self.continue_run(run)
                if (status := self._ended(run)) != "completed":
                    return status
                asks = others
        if not asks:
            return "completed"
        manifest = source.manifest()
        if not self._can_pay(source, len(asks) / max((manifest.scored or 0) + (manifest.unscored or 0), 1)):
            return "stopped"
        with confirming(source, asks, self.pace, self._config.path, **self._details) as run:
            self._pay_for(run)
            self._finish_once(run, retry=False)
        return self._ended(run)

    def _ended(self, run: RunFolder) -> str:
        if (manifest := run.manifest()).status == "failed":
            log.warning("Run %s failed: %s", run.run_id, manifest.message)
        return manifest.status

    def _can_pay(self, run: RunFolder, share: float) -> bool:
        """For so much again of what the run has asked. Half of what a look needs would be money lost."""
        left = self.left
        return left is None or budgeted(run) * share <= left + 1e-12

    def _pay_for(self, run: RunFolder) -> None:
        """Stored before its first call, so that no kill can hide what it spent."""
        self._spent_before.setdefault(run.run_id, budgeted(run))
        if self._night:
            own = {"run_id": run.run_id} if self._steps.get(EVALUATION) == run.run_id else {}
            self._night.update(steps=self._steps, spent_before=self._spent_before, **own)

    def _finish_once(self, run: RunFolder, *, retry: bool) -> None:
        self._finish(run)
        manifest = run.manifest()
        if manifest.status == RunStatus.INTERRUPTED:
            self.require_complete(run)
        if retry and manifest.unscored and manifest.status in (RunStatus.COMPLETED, RunStatus.FAILED):
            reopen(run, plan_of(run))
            self._finish_once(run, retry=False)


def cost_of_night(lake: Lake, night: NightRecord) -> float | None:
    runs = ((RunFolder(lake, run_id), before) for run_id, before in night.spent_before.items())
    spent = ((run.manifest().cost, before) for run, before in runs if run.exists())
    return total_cost([cost and max(cost - before, 0) for cost, before in spent])


def _items_of(asks: Sequence[Ask]) -> dict[str, dict[str, None]]:
    """By benchmark, each once and in order."""
    items: dict[str, dict[str, None]] = {}
    for ask in asks:
        items.setdefault(ask.key.benchmark, {})[ask.key.item_id] = None
    return items
