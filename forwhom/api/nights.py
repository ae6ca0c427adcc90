"""The commands that run a suite as a night: once, again after it was cut short, or on its schedule."""

import asyncio
import contextlib
import sys
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from forwhom.api.arguments import PathLike, Paths, estimates_if_dry
from forwhom.api.launcher import Launcher
from forwhom.config.locations import config_file, open_lake
from forwhom.config.new_lake import create_lake
from forwhom.config.settings import Config
from forwhom.core.clock import new_id
from forwhom.core.coroutines import run_apart
from forwhom.core.errors import ForwhomError, UsageError
from forwhom.evaluation.dry_run import DryRun, estimate
from forwhom.evaluation.resampling import is_short_of_its_plan
from forwhom.gate.decision import Decision
from forwhom.gate.stored import decision_of_night, with_overrules
from forwhom.lake.datasets import current_dataset
from forwhom.lake.decisions import GateVerdict
from forwhom.lake.manifest import Manifest
from forwhom.lake.nights import EVALUATION, NightFile, NightRecord, newest_night, night_of, stored_night
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunKind, RunStatus
from forwhom.lake.run_search import find_run, newest_runs
from forwhom.lake.runs import RunFolder
from forwhom.models.budget import total_cost
from forwhom.nights import sizing, turns
from forwhom.nights.false_starts import fail_misconfigured, reporting_false_starts
from forwhom.nights.ledger import cost_of_night
from forwhom.nights.suite import NightlySuite
from forwhom.reports import outputs
from forwhom.runtime.server import PASSWORD, Server
from forwhom.sources.tables import as_paths

UI_PORT = 4200


@estimates_if_dry
def nightly(
    suite: str | None = None,
    *,
    pin: bool = False,
    output: Paths | None = None,
    dry_run: bool = False,
    require_baseline: bool = False,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> dict[str, Any] | DryRun:
    """Run a suite and gate it. Returns what `--json` prints, however the night ended: see `verdict` and `exit_code`.

    With `pin`, the night becomes the baseline, unless it regressed or failed.
    """
    if dry_run:
        configured = Config(config)
        return _estimate(NightlySuite.of(configured, open_lake(lake, config), configured.suite_named(suite)), pin)
    file, night_id, paths = config_file(config), new_id(), [path.absolute() for path in as_paths(output or [])]
    with reporting_false_starts(file, suite, night_id):
        outputs.write(files := outputs.formats_of(paths), outputs.unfinished(suite, night_id))
        try:
            configured = Config(config)
        except UsageError as error:
            if file and file.exists():
                with contextlib.suppress(ForwhomError):  # it may not even say where the lake is
                    fail_misconfigured(file, open_lake(lake, config), suite, error, night_id)
            raise
        own = NightlySuite.of(configured, open_lake(lake, config), configured.suite_named(suite))
        record = turns.planned_night(own, night_id, pins=pin, outputs=[*map(str, paths)])
        with turns.turn(own.lake, record) as is_ours:
            if is_ours:
                record = _go_through(own, turns.begin(own.lake, record), require_baseline)
            else:
                record = turns.close(own.lake, record.changed(verdict=GateVerdict.SKIPPED), own.table.webhook)
        outputs.write(files, decision := decision_of_night(own.lake, record))
    comparison = decision.comparison
    tables = {"groups": comparison.groups if comparison else [], "comparison": comparison and comparison.as_json()}
    return record.as_json() | tables


def _go_through(suite: NightlySuite, night: NightFile, require_baseline: bool = False) -> NightRecord:
    try:
        suite.check_baseline(night, required=require_baseline)
        suite.check_datasets()
        night.update(stage="starting Prefect")
        with Launcher(suite.config) as launcher:
            launcher.night(suite, night)
    except (KeyboardInterrupt, Exception) as error:
        # Nobody watches a scheduled command, so what stops the flow itself has to be told too.
        if not (record := night.read()).finished_at:
            record = turns.failed(suite.lake, record.changed(cost=cost_of_night(suite.lake, record)), error)
            if record.run_id and not isinstance(error, KeyboardInterrupt):
                from forwhom.reports.html import try_night_report

                record = record.changed(report=try_night_report(suite.lake, record))
            turns.close(suite.lake, record, suite.table.webhook)
    return night.read()


def night_to_resume(lake: Lake, name: str) -> NightRecord | None:
    """The night that a run is a part of. For `latest`, also one that ended before it had made any run."""
    if name != "latest":
        return _night_with(lake, find_run(lake, name).manifest())
    run, night = next(islice(newest_runs(lake), 1), None), newest_night(lake)
    if night and (run is None or (night.started_at > run.started_at and run.status == RunStatus.COMPLETED)):
        return night
    return _night_with(lake, run) if run else None


def _night_with(lake: Lake, run: Manifest) -> NightRecord | None:
    if night_id := run.night_id:
        return stored_night(lake, night_id)
    if own := night_of(lake, (run.kind == RunKind.CONFIRM and run.source_run_id) or run.run_id):
        return own
    # Earlier versions did not mark the runs that come before a night's own.
    night = newest_night(lake)
    is_its = night and not night.has_recorded_steps and not night.finished_at and night.suite == run.suite
    return night if night and is_its and night.started_at <= run.started_at else None


def has_work_left(lake: Lake, night: NightRecord) -> bool:
    """Whether a resume can add to the night, or only repeat its verdict."""
    if night.verdict not in (GateVerdict.PASSED, GateVerdict.REGRESSED, GateVerdict.PINNED) or (
        night.delivery == "undelivered" and night.has_recorded_steps
    ):
        return True
    if night.verdict == GateVerdict.PINNED or not (run := _own_run(lake, night)).exists():
        return False
    return is_short_of_its_plan(run) or bool(run.manifest().unscored) or run.manifest().status != RunStatus.COMPLETED


def _own_run(lake: Lake, night: NightRecord) -> RunFolder:
    return RunFolder(lake, night.steps.get(EVALUATION, "none"))


def suite_of(lake: Lake, night: NightRecord, config: PathLike | None) -> NightlySuite:
    configured = Config(config or (night.config if Path(night.config or "").is_file() else None))
    if night.suite not in configured.file.suites:
        raise UsageError(f"The night {night.night_id} cannot go on without its suite {night.suite!r}. Give --config.")
    return NightlySuite.of(configured, lake, night.suite)


def resume_night(suite: NightlySuite, night: NightRecord, pace: Mapping[str, Any]) -> NightRecord:
    """Go through the night again. One that stopped early, and had all the answers that it needed, asks the rest."""
    with turns.turn(suite.lake, night) as is_ours:
        if not is_ours:
            raise ForwhomError(f"A night of the suite {suite.name!r} is running. Wait for it, or stop it.")
        outputs.rewrite(night, outputs.unfinished(suite.name, night.night_id))
        again, run = turns.begin_again(suite, night, pace), _own_run(suite.lake, night)
        has_ended = night.verdict in turns.GATED and night.delivery != "undelivered"
        if has_ended and not night.lacks_answers and run.exists() and is_short_of_its_plan(run):
            again.update(asks_the_rest=True)
        return _go_through(suite, again)


def standing_decision(lake: Lake, night: NightRecord) -> Decision:
    """Decide the night again with the overrules made since, and bring its `--output` files up to date."""
    outputs.rewrite(night, decision := with_overrules(lake, decision_of_night(lake, night)))
    return decision


def _estimate(suite: NightlySuite, pin: bool) -> DryRun:
    request, sample = suite.request, suite.table.judge_check
    made = (current_dataset(suite.lake, name, request.settings.dataset or "") for name in request.settings.benchmarks)
    if suite.table.builder and not all(made):
        raise UsageError(
            f"The suite {suite.name!r} has not made its datasets yet, so their size is unknown. "
            "`forwhom rebuild --dry-run` gives the cost of making them, and max_cost caps the whole night."
        )
    with Launcher(suite.config) as launcher:
        suite.check_plan(plan := request.plan(launcher.dataset))
        counted = run_apart(estimate(request, plan))
        for each in suite.set_requests:
            counted["usage"] += run_apart(estimate(each, each.plan(launcher.dataset)))["usage"]
    counted["cost"] = total_cost([row["cost"] for row in counted["usage"]])
    more = [*suite.notes_on(plan)]
    if sample:
        more.append(
            f"Checking the judge adds {sample} answers' verdicts a benchmark, and ten times that where it is in doubt."
        )
    if (baseline := suite.baseline) and suite.judge_change(baseline):
        more.append(f"The judge has changed, which adds the baseline's {baseline.manifest().scored:,} answers.")
    if plan.limit and any(each.must_pass for one in request.workloads(plan) for each in one.expectations.values()):
        more.append("Must-pass cases that the limit leaves out are asked too, and are not counted.")
    if suite.table.builder:
        more.append("Rebuilding from new sources is not counted.")
    if pin:
        more.append("--pin asks every item at least twice, and a small or noisy suite more often. One time is counted.")
    needed = sizing.needed_answers(suite, request.workloads(plan))
    return counted | {"needed": needed, "notes": [*counted["notes"], *more, *sizing.notes(suite, needed)]}


def schedule(names: Sequence[str], port: int | None, lake: PathLike | None, config: PathLike | None) -> None:
    """Serve the suites named, or every one that has a cron, until a signal comes."""
    configured, store = Config(config), open_lake(lake, config)
    names = list(names) or [name for name, suite in configured.file.suites.items() if suite.cron]
    if not names:
        raise UsageError(f'No suite in {configured.path or "forwhom.toml"} has a cron. Add one, such as "0 2 * * *".')
    suites = [NightlySuite.of(configured, store, name) for name in dict.fromkeys(names)]
    for suite in suites:
        suite.check_baseline()
        suite.check_datasets()
        _check_cron(suite)
    create_lake(store)
    server = Server(store.local(store.folder("cache")) / "prefect", UI_PORT if port is None else port)
    try:
        from forwhom.flows.nightly import nightly
        from forwhom.runtime.schedules import serve

        with server.connected():
            print(f"Prefect's UI: {server.ui_address}", flush=True)
            if server.new_password:  # a log may be read by others, so only a terminal is told
                own = (
                    server.new_password
                    if sys.stdout.isatty()
                    else f"random. To choose it, set {PASSWORD} to NAME:PASSWORD"
                )
                print(f"Its password is {own}", flush=True)
            asyncio.run(serve(nightly, suites, server))
    finally:
        server.close()


def _check_cron(suite: NightlySuite) -> None:
    if not suite.table.cron:
        raise UsageError(f'The suite {suite.name!r} has no cron. Add one, such as "0 2 * * *" for 02:00 each night.')
    if set(suite.name) & set("/%&><"):
        raise UsageError(f"Prefect cannot name a deployment {suite.name!r}. Rename the suite without / % & < or >.")
    from forwhom.runtime.schedules import schedule_of

    schedule_of(suite)
