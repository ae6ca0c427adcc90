"""A suite as its nights run it: its settings, checked, and its baseline."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from forwhom.analysis.comparison.comparability import (
    JudgeIdentity,
    check_prompt_difference,
    drift_since,
    require_same_wording,
)
from forwhom.analysis.groups.groupings import check_groupings
from forwhom.benchmarks.registry import get_benchmark
from forwhom.config.settings import Config, RunSettings, Suite
from forwhom.config.suites import GateSettings
from forwhom.core.clock import now
from forwhom.core.errors import UsageError
from forwhom.evaluation.partial_request import Choice, PartialRequest, of_regression_set
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.planning import judge_decoding
from forwhom.evaluation.request import RunRequest
from forwhom.gate.checks.floors import check_floors
from forwhom.lake import baselines
from forwhom.lake.datasets import REGRESSION_SET, describe_datasets, regression_sets
from forwhom.lake.nights import NightFile
from forwhom.lake.root import Lake
from forwhom.lake.run_search import find_run
from forwhom.lake.runs import RunFolder
from forwhom.nights import messages


@dataclass(frozen=True)
class NightlySuite:
    config: Config
    lake: Lake
    name: str
    run_settings: RunSettings

    @classmethod
    def of(cls, config: Config, lake: Lake, name: str) -> "NightlySuite":
        return cls(config, lake, name, config.settings({"suite": name}))

    @property
    def table(self) -> Suite:
        return self.config.file.suites[self.name]

    @property
    def gate_settings(self) -> GateSettings:
        return self.config.gate_settings(self.name)

    @property
    def baseline_name(self) -> str:
        return self.table.baseline or self.name

    @property
    def baseline(self) -> RunFolder | None:
        is_pinned = self.baseline_name in baselines.current_baselines(self.lake)
        return find_run(self.lake, self.baseline_name) if is_pinned else None

    @cached_property
    def request(self) -> RunRequest:
        """The suite's own run. Asking for it checks the settings."""
        messages.webhook_address(self.table.webhook)
        gate = self.gate_settings
        baselines.check_baseline_name(self.baseline_name)
        if not self.run_settings.models and not self.run_settings.dataset:
            raise UsageError(f"The suite {self.name!r} names no models. Add models and judge to it.")
        usual = self.config.file.run.judge
        for name, other in self.config.file.suites.items():
            if (other.baseline or name) == self.baseline_name and (other.judge or usual) != (self.table.judge or usual):
                raise UsageError(
                    f"The suites {self.name!r} and {name!r} have one baseline and two judges, so each would rejudge "
                    "it every night. Give each a baseline of its own."
                )
        request = RunRequest(self.config, self.lake, self.run_settings)
        check_floors(gate.floors, request.conditions, check_rates=request.check_rates)
        check_floors(gate.group_floors, request.conditions, of_groups=True)
        return request

    @cached_property
    def set_names(self) -> list[str]:
        """The suite's regression sets, except empty ones."""

        def is_known(name: str) -> bool:
            return any(each["origin"] == REGRESSION_SET for each in describe_datasets(self.lake, name))

        named = dict.fromkeys(self.table.regression_sets)
        return [name for name in named if regression_sets(self.lake, name) or not is_known(name)]

    @cached_property
    def set_requests(self) -> list[RunRequest]:
        return [self.request_of(of_regression_set(self.lake, name)) for name in self.set_names]

    def request_of(self, cases: Choice) -> RunRequest:
        """A run of just these cases. One that goes unscored is asked again, so the run need not score all."""
        settings = self.request.settings.model_copy(update={"limit": None, "min_scored": 0})
        return PartialRequest(self.config, self.lake, settings, cases)

    def check_datasets(self) -> None:
        for request in [*self.set_requests, *([] if self.table.builder else [self.request])]:
            request.datasets()

    def check_baseline(self, night: NightFile | None = None, *, required: bool = False) -> None:
        """Refuse a night that needs a baseline and has none."""
        if (required or self.table.require_baseline) and not (night and night.read().pins) and self.baseline is None:
            if night:
                night.note(f"The lake has no baseline {self.baseline_name!r}, which this night requires.")
            raise UsageError(
                f"The lake {self.lake.path} has no baseline {self.baseline_name!r}, and this night requires one. If it "
                f"had one, this is the wrong lake or a lost one. To make one: `forwhom nightly {self.name} --pin`."
            )

    def check_plan(self, plan: Plan) -> None:
        if baseline := self.baseline:
            require_same_wording(baseline, Plan.of(baseline), plan)
        datasets = [part.dataset_in(self.lake) for part in plan.benchmarks]
        check_groupings(self.table.groups, datasets, has_floors=bool(self.table.group_floors))

    def notes_on(self, plan: Plan) -> Iterator[str]:
        for name in sorted({*self.table.regression_sets} - {*self.set_names}):
            yield f"The regression set {name} has no cases."
        if self.table.stop_early and self.table.group_floors:
            yield "stop_early has no effect on this suite, since group_floors need every item of every group."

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
