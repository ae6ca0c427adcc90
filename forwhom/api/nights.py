"""The commands that run a suite as a night: once, or on its schedule."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path

from forwhom.api.arguments import PathLike, estimates_if_dry
from forwhom.api.launcher import Launcher
from forwhom.config.locations import config_file, open_lake
from forwhom.config.new_lake import create_lake
from forwhom.config.settings import Config
from forwhom.core.clock import new_id
from forwhom.core.coroutines import run_apart
from forwhom.core.errors import ForwhomError, UsageError
from forwhom.evaluation.dry_run import DryRun, estimate
from forwhom.lake.comparisons import Comparison, read_comparison
from forwhom.lake.datasets import current_dataset
from forwhom.lake.groups import GroupChange
from forwhom.lake.nights import NightRecord, night_of, stored_night
from forwhom.lake.runs import CONFIRM, RunFolder
from forwhom.models.budget import total_cost
from forwhom.nights import sizing
from forwhom.nights.false_starts import fail_misconfigured, never_unheard
from forwhom.nights.night import Night
from forwhom.runtime.server import Server

UI_PORT = 4200


class NightResult(NightRecord):
    groups: list[GroupChange]  # those that regressed or are suspect, the worst first
    comparison: Comparison | None


@estimates_if_dry
def nightly(
    suite: str | None = None,
    *,
    dry_run: bool = False,
    require_baseline: bool = False,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> NightResult | DryRun:
    """Run a suite and gate it. Returns what `--json` prints, however the night ended: see `verdict` and `exit_code`."""
    file, night_id = config_file(config), new_id()
    with contextlib.nullcontext() if dry_run else never_unheard(file, suite, night_id):
        try:
            configured = Config(config)
        except UsageError as error:
            if not dry_run and file and file.exists():
                with contextlib.suppress(ForwhomError):  # it may not even say where the lake is
                    fail_misconfigured(file, open_lake(lake, config), suite, error, night_id)
            raise
        night = Night(configured, open_lake(lake, config), configured.suite_named(suite), night_id, require_baseline)
        return _estimate(night) if dry_run else _go_through(night)


def gate_resumed(run: RunFolder, was_complete: bool, config: PathLike | None) -> RunFolder:
    """If a night left this run unfinished, do the rest of that night: the gate, the report and the message.

    Returns the run that was gated, which for a confirming run is the one that it confirms. Or else this run.
    """
    manifest = run.manifest()
    gated = RunFolder(run.lake, manifest["source_run_id"] or "") if manifest["kind"] == CONFIRM else run
    night = night_of(run.lake, gated.run_id)
    if not night or (night["finished_at"] or "") > (manifest["finished_at"] or ""):
        return run
    if not was_complete or night["verdict"] in ("failed", "running"):
        configured = Config(config or (night.get("config") if Path(night.get("config") or "").is_file() else None))
        if night["suite"] not in configured.file.suites:
            raise UsageError(
                f"Run {run.run_id} is complete, and cannot be gated without its suite {night['suite']!r}. "
                "Resume it again, with --config."
            )
        _go_through(Night(configured, run.lake, night["suite"]), gated.run_id)
    return gated


def _go_through(night: Night, run_id: str | None = None) -> NightResult:
    configured, night_id = night.config, night.record["night_id"]

    def stored() -> NightRecord:
        return stored_night(night.lake, night_id) or night.record

    try:
        _check(night)
        night.record["stage"] = "starting Prefect"
        with Launcher(configured) as launcher:
            launcher.night(night, run_id)
    except (KeyboardInterrupt, Exception) as error:
        # Nobody watches a scheduled command, so what stops the flow itself has to be told too.
        if not stored()["finished_at"]:
            create_lake(night.lake)
            night.record = stored()
            night.fail(error)
            night.close()
    record = stored()
    comparison = read_comparison(night.lake, record["comparison_id"]) if record["comparison_id"] else None
    return {**record, "groups": comparison["groups"] if comparison else [], "comparison": comparison}


def _estimate(night: Night) -> DryRun:
    request, sample = night.request, night.suite.judge_check
    made = (current_dataset(night.lake, name, request.settings.dataset or "") for name in request.settings.benchmarks)
    if night.suite.builder and not all(made):
        raise UsageError(
            f"The suite {night.name!r} has not made its datasets yet, so their size is unknown. "
            "`forwhom rebuild --dry-run` gives the cost of making them, and max_cost caps the whole night."
        )
    with Launcher(night.config) as launcher:
        night.check_plan(plan := request.plan(launcher.dataset))
        counted = run_apart(estimate(request, plan))
        for each in night.set_requests:
            counted["usage"] += run_apart(estimate(each, each.plan(launcher.dataset)))["usage"]
    counted["cost"] = total_cost([row["cost"] for row in counted["usage"]])
    check = f"Checking the judge adds {sample} answers' verdicts a benchmark, and ten times that where it is in doubt."
    more = [check] if sample else []
    if (baseline := night.baseline) and night.judge_change(baseline):
        more.append(f"The judge has changed, which adds the baseline's {baseline.manifest()['scored']:,} answers.")
    if plan.limit and any(each.must_pass for one in request.workloads(plan) for each in one.expectations.values()):
        more.append("Must-pass cases that the limit leaves out are asked too, and are not counted.")
    more += ["Rebuilding from new sources is not counted."] * bool(night.suite.builder)
    needed = sizing.needed_items(night, request.workloads(plan))
    return counted | {
        "needed": needed,
        "notes": [*counted["notes"], *more, *sizing.notes(night, plan, needed, counted["cost"])],
    }


def _check(night: Night) -> None:
    night.require_baseline()
    for request in [*night.set_requests, *([] if night.suite.builder else [night.request])]:
        request.datasets()


def schedule(suites: Sequence[str], port: int | None, lake: PathLike | None, config: PathLike | None) -> None:
    """Serve the suites named, or every one that has a cron, until a signal comes."""
    configured, store = Config(config), open_lake(lake, config)
    names = list(suites) or [name for name, suite in configured.file.suites.items() if suite.cron]
    if not names:
        raise UsageError(f'No suite in {configured.path or "forwhom.toml"} has a cron. Add one, such as "0 2 * * *".')
    nights = [Night(configured, store, name) for name in dict.fromkeys(names)]
    for night in nights:
        _check(night)
        _check_cron(night)
    create_lake(store)
    server = Server(store.local(store.folder("cache")) / "prefect", UI_PORT if port is None else port)
    try:
        from forwhom.flows.nightly import nightly
        from forwhom.runtime.schedules import serve

        with server.connected():
            print(f"Prefect's UI: {server.ui_address}", flush=True)
            asyncio.run(serve(nightly, nights, server))
    finally:
        server.close()


def _check_cron(night: Night) -> None:
    if not night.suite.cron:
        raise UsageError(f'The suite {night.name!r} has no cron. Add one, such as "0 2 * * *" for 02:00 each night.')
    if set(night.name) & set("/%&><"):
        raise UsageError(f"Prefect cannot name a deployment {night.name!r}. Rename the suite without / % & < or >.")
    from forwhom.runtime.schedules import schedule_of

    schedule_of(night)
