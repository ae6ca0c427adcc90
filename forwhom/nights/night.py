"""One night of one suite: its settings, what it has spent, and its record."""

import contextlib
import logging
import os
import traceback
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property

from forwhom.analysis import case_wording, must_pass
from forwhom.analysis.comparison import compare
from forwhom.analysis.comparison.comparability import (
    JudgeIdentity,
    check_prompt_difference,
    drift_since,
    require_same_wording,
)
from forwhom.analysis.groups.groupings import check_groupings
from forwhom.analysis.wording import caveat, doubted
from forwhom.benchmarks.registry import get_benchmark
from forwhom.config.new_lake import create_lake
from forwhom.config.settings import Config, RunSettings
from forwhom.core.clock import now
from forwhom.core.errors import ForwhomError, UsageError, explain
from forwhom.core.text import counted, dollars
from forwhom.engine.session import PlanT
from forwhom.engine.usage import budgeted, cost_since
from forwhom.evaluation.partial_request import Choice, PartialRequest, of_regression_set
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.planning import judge_decoding
from forwhom.evaluation.request import RunRequest
from forwhom.lake import baselines
from forwhom.lake.comparisons import Comparison
from forwhom.lake.datasets import REGRESSION_SET, describe_datasets, regression_sets
from forwhom.lake.nights import (
    KILLED,
    Drift,
    NightRecord,
    add_to_night_log,
    new_night,
    nights_of_suite,
    store_night,
    suite_lock,
)
from forwhom.lake.root import Lake
from forwhom.lake.run_search import find_run, made_from
from forwhom.lake.runs import RunFolder
from forwhom.models.budget import total_cost
from forwhom.nights import drift, floors, messages

log = logging.getLogger(__name__)

EXIT_CODES = compare.EXIT_CODES | {"pinned": 0, "skipped": 1}
GATED = ("pinned", "passed", "regressed", "inconclusive")


class Night:
    def __init__(
        self, config: Config, lake: Lake, suite: str, night_id: str | None = None, require_baseline: bool = False
    ) -> None:
        self.config, self.lake, self.name = config, lake, suite
        self._settings = config.settings({"suite": suite})
        self.suite = config.file.suites[suite]
        self.needs_baseline = require_baseline or self.suite.require_baseline
        self.baseline_name = self.suite.baseline or suite
        self.run: RunFolder | None = None
        self.comparison: Comparison | None = None
        self.lacks_items = False  # the cap kept it from asking all that its verdict needs
        self._comparer: compare.Comparer | None = None
        self._compared: object = None
        self._resumed_cost: float | None = 0.0
        self._paid: dict[RunFolder, float] = {}  # with what each had spent before tonight
        self.record = new_night(suite, night_id)
        self.record["config"] = str(config.path) if config.path else None

    @cached_property
    def request(self) -> RunRequest:
        """Asking for it checks the suite's settings."""
        messages.webhook_address(self.suite.webhook)
        self.config.margin(None, self.name)
        baselines.check_baseline_name(self.baseline_name)
        if not self._settings.models and not self._settings.dataset:
            raise UsageError(f"The suite {self.name!r} names no models. Add models and judge to it.")
        usual = self.config.file.run.judge
        for name, other in self.config.file.suites.items():
            if (other.baseline or name) == self.baseline_name and (other.judge or usual) != (self.suite.judge or usual):
                raise UsageError(
                    f"The suites {self.name!r} and {name!r} have one baseline and two judges, so each would rejudge "
                    "it every night. Give each a baseline of its own."
                )
        request = RunRequest(self.config, self.lake, self._settings)
        floors.check_floors(self.suite.floors, request.conditions, check_rates=request.check_rates)
        floors.check_floors(self.suite.group_floors, request.conditions, of_groups=True)
        return request

    @cached_property
    def set_names(self) -> list[str]:
        """Less those that have had all their cases dropped."""

        def is_known(name: str) -> bool:
            return any(each["origin"] == REGRESSION_SET for each in describe_datasets(self.lake, name))

        named = dict.fromkeys(self.suite.regression_sets)
        return [name for name in named if regression_sets(self.lake, name) or not is_known(name)]

    @cached_property
    def set_requests(self) -> list[RunRequest]:
        return [self.request_of(of_regression_set(self.lake, name)) for name in self.set_names]

    def request_of(self, cases: Choice) -> RunRequest:
        """A must-pass case that goes unscored is asked again, so this run need not score all."""
        settings = self.request.settings.model_copy(update={"limit": None, "min_scored": 0})
        return PartialRequest(self.config, self.lake, settings, cases)

    @property
    def runs_with_cases(self) -> list[RunFolder]:
        sets = (RunFolder(self.lake, run_id) for run_id in self.record["set_run_ids"])
        return [*sets, *filter(None, [self.run])]

    @property
    def settings(self) -> RunSettings:
        """With what is left of the night's money."""
        cap = self.request.settings.max_cost
        left = None if cap is None else max(cap - sum(budgeted(run) - before for run, before in self._paid.items()), 0)
        return self.request.settings.model_copy(update={"max_cost": left})

    @property
    def baseline(self) -> RunFolder | None:
        is_pinned = self.baseline_name in baselines.current_baselines(self.lake)
        return find_run(self.lake, self.baseline_name) if is_pinned else None

    def require_baseline(self) -> None:
        """Before any call, and again at the gate, so that a suite that asks for this never pins one."""
        if self.needs_baseline and self.baseline is None:
            self.note(
                f"The lake has no baseline {self.baseline_name!r}, which this night requires. Nothing was pinned."
            )
            raise UsageError(
                f"The lake {self.lake.path} has no baseline {self.baseline_name!r}, and this night requires "
                "one. If it had one, this is the wrong lake or a lost one. To pin the first: "
                f"`forwhom run --suite {self.name}`, then `forwhom baseline {self.baseline_name} latest`."
            )

    def check_plan(self, plan: Plan) -> None:
        if baseline := self.baseline:
            require_same_wording(baseline, Plan.of(baseline), plan)
        datasets = [part.dataset_in(self.lake) for part in plan.benchmarks]
        check_groupings(self.suite.groups, datasets, has_floors=bool(self.suite.group_floors))
        for name in sorted({*self.suite.regression_sets} - {*self.set_names}):
            self.note(f"The regression set {name} has no cases.")
        for workload in self.request.workloads(plan):
            if unasked := must_pass.never_asked(workload):
                self.note(
                    f"No condition of this suite holds {counted(unasked, 'must-pass item')} of {workload.part.name} "
                    "to passing. Add one that gives the model all that is known of the person."
                )

    def comparer(self) -> compare.Comparer | None:
        """Of tonight's run with the baseline, if there is one and anything was scored."""
        run, baseline = self.run, self.baseline
        if run is None or baseline is None or not run.manifest()["scored"]:
            return None
        sides = compare.Side(baseline), compare.Side(run)
        if self._compared != (state := (*sides, run.manifest()["finished_at"])):  # a run that grows finishes again
            try:
                self._comparer = compare.Comparer(*sides, self.config.margin(None, self.name), self.suite.groups)
                self._compared = state
            except compare.NothingInCommon:
                self.note(f"Nothing pairs with the baseline. {self._how_to_accept(run)}")
                raise
        return self._comparer

    def _how_to_accept(self, run: RunFolder) -> str:
        first = f"forwhom resume {run.run_id}, and then " if run.manifest()["stopped_early"] else ""
        return f"To accept tonight's run: {first}forwhom baseline {self.baseline_name} {run.run_id}"

    def begin(self, stage: str) -> None:
        self.record |= {"stage": stage, "run_id": self.run.run_id if self.run else None}
        store_night(self.lake, self.record)

    def note(self, text: str, *, is_news: bool = False) -> None:
        """Notes go to the webhook, so they hold no scenario text. News goes there even on a good night."""
        if text not in self.record["notes"]:
            log.info(text)
            self.record["notes"].append(text)
        self.record["has_news"] |= is_news

    def capped(self, plan: PlanT) -> PlanT:
        return plan.with_pace({"max_cost": self.settings.max_cost})

    def pays_for(self, run: RunFolder) -> None:
        self._paid.setdefault(run, budgeted(run))

    def takes_over(self, run: RunFolder, earlier: NightRecord | None) -> None:
        """A run that was resumed. What it has cost since its last night ended is this one's."""
        self.run = run
        ended = earlier and earlier["finished_at"]
        self._resumed_cost = cost_since(run, datetime.fromisoformat(ended) if ended else None)

    def require_complete(self, run: RunFolder) -> None:
        manifest = run.manifest()
        if manifest["status"] != "completed":
            ending = {"stopped": "reached the cost cap", "interrupted": "was interrupted"}.get(manifest["status"])
            self.note(f"Run {run.run_id} {ending or 'failed'}. What it did is kept for `forwhom resume`.")
            if manifest["status"] == "stopped":  # its own message has only what was left of the cap
                raise ForwhomError(f"The night's cap of {dollars(self.request.settings.max_cost)} is reached.")
            raise ForwhomError(manifest["message"] or f"Run {run.run_id} ended as {manifest['status']}.")

    def judge_change(self, run: RunFolder) -> str | None:
        """How tonight's judge differs from this run's."""
        earlier, request = Plan.of(run), self.request
        for part in earlier.benchmarks:
            if part.name in request.prompts:
                decoding = judge_decoding(get_benchmark(part.name), request.judge, request.settings)
                tonight = JudgeIdentity.of(request.judge, decoding, request.prompts[part.name])
                checks = check_prompt_difference([part], run.prompts()[part.name], request.prompts[part.name])
                if change := JudgeIdentity.in_run(run, earlier, part).difference(tonight) or checks:
                    return change
        return drift_since(run, now())

    def found_drift(self, baseline: RunFolder) -> None:
        """Stored at once, as it holds for other suites and comparisons whatever becomes of this night."""
        found = Drift(judge=self.request.judge.model, baseline_at=baseline.manifest()["started_at"], found_at=now())
        self.record |= {"judge_drifted": True, "drift": found}
        store_night(self.lake, self.record)

    def unfinished_rejudge(self, source: RunFolder) -> RunFolder | None:
        """One that an earlier night could not finish, if the judge has not been changed since."""
        copies = made_from(source, "rejudge")
        if not copies or copies[-1]["status"] not in ("stopped", "interrupted"):
            return None
        run = RunFolder(self.lake, copies[-1]["run_id"])
        return None if self.judge_change(run) else run

    def gate(self) -> None:
        assert self.run is not None
        self.require_baseline()
        run, baseline = self.run, self.baseline
        self.record |= {"run_id": run.run_id, "baseline_run_id": baseline.run_id if baseline else None}
        self._note_caveats(run, baseline)
        verdict = self._compare(comparer) if (comparer := self.comparer()) else "pinned"
        if verdict != "regressed":  # what was scored of a failed run can show a regression
            self.require_complete(run)
        is_settled = self._gate_cases() and not self.lacks_items
        try:
            if run.manifest()["status"] == "completed":
                metrics, is_cut = run.metric_rows(), self.lacks_items or verdict == "regressed"
                is_cut = is_cut and run.manifest()["stopped_early"]
                unsure = [*floors.unsettled(self.suite.floors, metrics)] if is_cut else []
                self.record["breaches"] += [
                    *floors.breaches(self.suite.floors, metrics, unsure),
                    *floors.group_breaches(self.suite.group_floors, run, self.suite.groups),
                ]
        except UsageError as error:
            if verdict != "regressed" and not self.record["breaches"]:
                raise
            self.note(str(error))
        verdict = verdict if is_settled or verdict == "regressed" else "inconclusive"
        self.record["verdict"] = "regressed" if self.record["breaches"] else verdict
        if self.record["verdict"] == "pinned":
            baselines.pin(self.lake, self.baseline_name, run.run_id, f"the first complete night of {self.name}")
            if any(map(_had_baseline, self._earlier())):
                self.note(f"Earlier nights had a baseline, and none was named {self.baseline_name!r}.", is_news=True)

    def _gate_cases(self) -> bool:
        """Each broken must-pass case is a breach. Returns whether every case could be decided."""
        cases = [case for run in self.runs_with_cases for case in must_pass.MustPassGate(run).cases()]
        troubled = [case for case in cases if case["outcome"] != must_pass.PASSED]
        self.record |= {"must_pass_cases": len(cases), "cases": troubled}
        self.record["breaches"] = list(case_wording.sentences(troubled, must_pass.BROKEN))
        for outcome in (must_pass.UNSCORED, must_pass.FLAKY):
            for line in case_wording.sentences(troubled, outcome):
                self.note(f"{line}.")
        return all(case["outcome"] != must_pass.UNSCORED for case in troubled)

    def _note_caveats(self, run: RunFolder, baseline: RunFolder | None) -> None:
        """One that the baseline has too is no news."""
        known = {(row["benchmark"], cause) for row, cause in doubted(baseline.metric_rows() if baseline else [])}
        for row, cause in doubted(run.metric_rows()):
            self.note(caveat(row, cause), is_news=(row["benchmark"], cause) not in known)

    def _compare(self, comparer: compare.Comparer) -> str:
        baseline, to_accept = comparer.base.run, self._how_to_accept(comparer.new.run)
        self.comparison = comparer.conclude()
        self.record["comparison_id"] = self.comparison["comparison_id"]
        doubts = [
            f"The judge now gives every baseline answer on {name} the same verdict, so it may be broken."
            for name in drift.blind_on(baseline)
        ]
        if untested := self.comparison["untested"]:
            doubts.append(f"The baseline lacks {', '.join(untested)}, which no night can test. {to_accept}")
        for doubt in doubts:
            self.note(doubt)
        for name, count in self.comparison["new_items"].items():
            self.note(f"The baseline lacks {counted(count, 'item')} of {name}, which it cannot gate. {to_accept}")
        is_in_doubt = doubts or comparer.unconfirmed()  # as when the cap was reached while asking again
        return "inconclusive" if is_in_doubt and self.comparison["verdict"] == "passed" else self.comparison["verdict"]

    @contextlib.contextmanager
    def turn(self) -> Iterator[bool]:
        """Yields whether no other night of the suite is going."""
        create_lake(self.lake)
        with suite_lock(self.lake, self.name).taken() as is_ours:
            for killed in (each for each in self._earlier() if is_ours and each["verdict"] == "running"):
                store_night(self.lake, killed | {"verdict": "failed", "message": KILLED, "delivery": "undelivered"})
            if not is_ours:
                self.record["verdict"] = "skipped"
            yield is_ours

    def is_covered(self, due: datetime) -> bool:
        """Whether another night of the suite has started since this one was due."""
        return any(datetime.fromisoformat(each["started_at"]) >= due for each in self._earlier())

    def log_fault(self, error: BaseException) -> None:
        """Nobody can run a night again to see where it broke, so what was not foreseen keeps its traceback."""
        if os.environ.get("FORWHOM_DEBUG") or not isinstance(error, ForwhomError | KeyboardInterrupt | PermissionError):
            text = "".join(traceback.format_exception(error))
            log.error("While %s: %s", self.record["stage"], text)
            add_to_night_log(self.lake, self.record["night_id"], text)

    def fail(self, error: BaseException) -> None:
        self.log_fault(error)
        self.record |= {"verdict": "failed", "message": explain(error)}
        self.record["exit_code"] = 2 if isinstance(error, UsageError) else 1

    def close(self) -> None:
        """Store the result, and only then tell of it."""
        cost = total_cost([run.manifest()["cost"] for run in self._paid])
        cost = total_cost([cost and cost - sum(self._paid.values()), self._resumed_cost])
        self.record |= {"finished_at": now(), "cost": cost}
        self.record.setdefault("exit_code", EXIT_CODES[self.record["verdict"]])
        try:
            address = messages.webhook_address(self.suite.webhook)
        except UsageError:
            address = None  # this is what the night failed of
        earlier = self._earlier()
        text = messages.message(self.record, self.comparison, earlier) if address or self.suite.webhook else None
        self.record["delivery"] = text and "undelivered"
        try:
            store_night(self.lake, self.record)
        finally:  # a full disk is worth telling too
            if address and text and messages.tell(address, text, self.record):
                self.record["delivery"] = "delivered"
                store_night(self.lake, self.record)
                for missed in messages.undelivered(earlier):
                    store_night(self.lake, missed | {"delivery": "repeated"})

    def _earlier(self) -> list[NightRecord]:
        """Oldest first, from the last one that was gated and left nothing untold. It has dealt with those before."""
        earlier: list[NightRecord] = []
        for each in nights_of_suite(self.lake, self.name):
            if each["night_id"] != self.record["night_id"]:
                earlier.insert(0, each)
                if _had_baseline(each) and each["verdict"] in GATED and each["delivery"] != "undelivered":
                    break
        return earlier


def _had_baseline(night: NightRecord) -> bool:
    return bool(night["baseline_run_id"]) or night["verdict"] == "pinned"
