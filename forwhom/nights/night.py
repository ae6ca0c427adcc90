"""One night of one suite: its settings, what it has spent, and its record."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from forwhom.comparison import comparing
from forwhom.comparison.likeness import JudgeMark
from forwhom.config import Config, RunSettings
from forwhom.errors import ForwhomError, UsageError, explain
from forwhom.evaluation.launching import Order
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.usage import budgeted
from forwhom.lake import baselines, tables
from forwhom.lake.files import Row, new_id, now, read_rows
from forwhom.lake.locks import trying_lock
from forwhom.lake.nights import KILLED, store_night, stored_nights, suite_lock
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder, find_run
from forwhom.models.budget import total_cost
from forwhom.nights import floors, messages, webhook

log = logging.getLogger(__name__)

EXIT_CODES = comparing.EXIT_CODES | {"pinned": 0, "skipped": 1}


class Night:
    def __init__(self, config: Config, lake: Lake, suite: str, night_id: str | None = None) -> None:
        self.config, self.lake, self.name = config, lake, suite
        self._settings = config.settings({"suite": suite})
        self.suite = config.file.suites[suite]
        self.baseline_name = self.suite.baseline or suite
        self.run: RunFolder | None = None
        self.comparison: Row | None = None
        self._paid: list[RunFolder] = []
        self.record: Row = dict.fromkeys(tables.NIGHTS) | {
            "night_id": night_id or new_id(),
            "suite": suite,
            "started_at": now(),
            "verdict": "running",
            "stage": "checking its settings",
            "notes": [],
            "breaches": [],
        }

    @cached_property
    def order(self) -> Order:
        """Asking for it checks the suite's settings."""
        webhook.address_of(self.suite.webhook)
        baselines.check_baseline_name(self.baseline_name)
        if not self._settings.models and not self._settings.dataset:
            raise UsageError(f"The suite {self.name!r} names no models. Add models and judge to it.")
        for name, other in self.config.file.suites.items():
            judge = other.judge or self.config.file.run.judge
            if (other.baseline or name) == self.baseline_name and judge != (
                self.suite.judge or self.config.file.run.judge
            ):
                raise UsageError(
                    f"The suites {self.name!r} and {name!r} have one baseline and two judges, so each would rejudge "
                    "it every night. Give each a baseline of its own."
                )
        order = Order(self.config, self.lake, self._settings)
        floors.check_floors(self.suite.floors, order.settings.benchmarks)
        return order

    @property
    def settings(self) -> RunSettings:
        """With what is left of the night's money."""
        cap = self.order.settings.max_cost
        left = None if cap is None else max(cap - sum(map(budgeted, self._paid)), 0)
        return self.order.settings.model_copy(update={"max_cost": left})

    @property
    def baseline(self) -> RunFolder | None:
        is_pinned = self.baseline_name in baselines.current_baselines(self.lake)
        return find_run(self.lake, self.baseline_name) if is_pinned else None

    def begin(self, stage: str) -> None:
        self.record["stage"] = stage
        store_night(self.lake, self.record)

    def note(self, text: str) -> None:
        """Notes go to the webhook, so they hold no scenario text."""
        log.info(text)
        self.record["notes"].append(text)

    def pays_for(self, run: RunFolder) -> None:
        if run not in self._paid:
            self._paid.append(run)

    def require_complete(self, run: RunFolder) -> None:
        manifest = run.manifest()
        if manifest["status"] != "completed":
            ending = {"stopped": "reached the cost cap", "interrupted": "was interrupted"}.get(manifest["status"])
            self.note(f"Run {run.run_id} {ending or 'failed'}. What it did is kept for `forwhom resume`.")
            raise ForwhomError(manifest["message"] or f"Run {run.run_id} ended as {manifest['status']}.")

    def judge_change(self, baseline: RunFolder, plan: Plan) -> str | None:
        earlier = Plan.of(baseline)
        changes = (
            JudgeMark.in_run(baseline, earlier, before).difference(
                JudgeMark.of(self.order.judge, part.judge_decoding, self.order.prompts[part.name])
            )
            for part in plan.benchmarks
            for before in earlier.benchmarks
            if before.name == part.name
        )
        return next(filter(None, changes), None)

    def gate(self) -> None:
        assert self.run is not None
        run, baseline = self.run, self.baseline
        self.record |= {"run_id": run.run_id, "baseline_run_id": baseline and baseline.run_id}
        is_complete = run.manifest()["status"] == "completed"
        if baseline and run.manifest().get("scored"):
            try:
                self.comparison = comparing.compare(comparing.Side(baseline), comparing.Side(run), self.suite.margin)
                self.record["comparison_id"] = self.comparison["comparison_id"]
            except comparing.NothingInCommon:
                self.note(
                    f"Nothing pairs with the baseline. To pin it: forwhom baseline {self.baseline_name} {run.run_id}"
                )
                raise
        verdict = self.comparison["verdict"] if self.comparison else "pinned"
        if verdict != "regressed":  # what was scored of a failed run can show a regression
            self.require_complete(run)
        if is_complete:
            self.record["breaches"] = list(floors.breaches(self.suite.floors, read_rows(run.metrics)))
        if not baseline:
            baselines.pin(self.lake, self.baseline_name, run.run_id, f"the first complete night of {self.name}")
            if self.record["breaches"]:
                self.note(f"There was no baseline, so this run is pinned as {self.baseline_name}.")
        self.record["verdict"] = "regressed" if self.record["breaches"] else verdict

    @contextmanager
    def turn(self) -> Iterator[bool]:
        """Yields whether no other night of the suite is going."""
        self.lake.create()
        with trying_lock(suite_lock(self.lake, self.name)) as is_ours:
            for earlier in self._earlier() if is_ours else []:
                if earlier["verdict"] == "running":
                    store_night(
                        self.lake, earlier | {"verdict": "failed", "message": KILLED, "delivery": "undelivered"}
                    )
            if not is_ours:
                self.record["verdict"] = "skipped"
            yield is_ours

    def fail(self, error: BaseException) -> None:
        if os.environ.get("FORWHOM_DEBUG"):
            log.exception("The night failed")
        self.record |= {"verdict": "failed", "message": explain(error), "is_misuse": isinstance(error, UsageError)}

    def close(self) -> None:
        """Store the result, and only then tell of it."""
        cost = total_cost([run.manifest().get("cost") for run in self._paid])
        exit_code = 2 if self.record.pop("is_misuse", False) else EXIT_CODES[self.record["verdict"]]
        self.record |= {"finished_at": now(), "cost": cost, "exit_code": exit_code}
        try:
            address = webhook.address_of(self.suite.webhook)
        except UsageError:
            address = None  # this is what the night failed of
        earlier = self._earlier()
        text = messages.message(self.record, self.comparison, earlier) if address or self.suite.webhook else None
        self.record["delivery"] = text and "undelivered"
        try:
            store_night(self.lake, self.record)
        finally:  # a full disk is worth telling too
            fields = {name: self.record[name] for name in ("suite", "verdict", "night_id", "run_id")}
            if address and text and webhook.send(address, text, fields):
                self.record["delivery"] = "delivered"
                for each in (self.record, *(e | {"delivery": "repeated"} for e in messages.undelivered(earlier))):
                    store_night(self.lake, each)

    def _earlier(self) -> list[Row]:
        nights = stored_nights(self.lake)
        return [each for each in nights if each["suite"] == self.name and each["night_id"] != self.record["night_id"]]
