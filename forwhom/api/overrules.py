"""The command that corrects verdicts. It calls no model, and needs no Prefect."""

import getpass
from typing import TypedDict

from forwhom.analysis.overrules.applying import apply, overrules_for
from forwhom.analysis.overrules.corrections import Correction
from forwhom.analysis.overrules.sheet import read_corrections
from forwhom.api.arguments import PathLike, Paths
from forwhom.api.queries import Run
from forwhom.config.locations import open_lake
from forwhom.core.errors import UsageError
from forwhom.core.text import well_formed
from forwhom.gate.stored import decision_of, with_overrules
from forwhom.lake.findings import MustPassCase
from forwhom.lake.overrules import OVERRULES, OverruleRow
from forwhom.lake.run_kinds import RunKind
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import row_as
from forwhom.reports.html import try_report
from forwhom.sources.read_options import reading_as
from forwhom.sources.tables import as_paths, files_in


class ChangedRun(TypedDict):
    run_id: str
    overruled: int  # verdicts, in all
    base_run_id: str | None  # this and the verdict are of its comparison, made again
    verdict: str | None
    must_pass_failed: list[MustPassCase]  # the first few that still fail
    overruled_up: int  # of those, the ones that now score better


class Overruled(TypedDict):
    overrules: list[OverruleRow]  # a withdrawal has no value
    unchanged: int  # corrections that were stored already
    runs: list[ChangedRun]


def overrule(
    run: str | Run | None = None,
    item: str | None = None,
    *,
    score: float | str | None = None,
    reason: str | None = None,
    withdraw: bool = False,
    by: str | None = None,
    metric: str | None = None,
    model: str | None = None,
    benchmark: str | None = None,
    condition: str | None = None,
    told: str | None = None,
    repeat: int | None = None,
    files: Paths | None = None,
    encoding: str | None = None,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> Overruled:
    """Correct the verdict on one answer, or withdraw the correction; or do so for each row of `files`.

    `score` is a number on the metric's scale, `pass` or `fail`. Returns what `--json` prints.
    """
    store = run._folder.lake if isinstance(run, Run) else open_lake(lake, config)
    name, who = run.run_id if isinstance(run, Run) else run, well_formed((by or "").strip() or _user())
    which = (metric, model, benchmark, condition, told, repeat)
    if files:
        if withdraw or any(each is not None for each in (item, score, reason, *which)):
            raise UsageError("With --from, the items, scores and reasons come from the file. Leave out the rest.")
        with reading_as(encoding):
            corrections = [each for path in files_in(as_paths(files)) for each in read_corrections(path, name, who)]
        if not corrections:
            raise UsageError("No score is filled in, so nothing was overruled.")
    elif name is None or item is None or withdraw == (score is not None):
        raise UsageError("Give RUN ITEM with --score and --reason, or with --withdraw. Or give a sheet with --from.")
    else:
        typed = None if score is None else str(float(score) if isinstance(score, bool) else score)
        corrections = [Correction(name, str(item), typed, reason and well_formed(reason.strip()), who, *which)]
    made = overrules_for(store, corrections)
    changed = apply(store, made)
    for each in changed:  # a night's report also speaks of the cases that it asked again
        source = RunFolder(store, each.manifest().source_run_id or "")
        if each.manifest().kind == RunKind.CONFIRM and source not in changed and source.report.exists():
            try_report(source)
    return {
        "overrules": [row_as(OverruleRow, {name: each.get(name) for name in OVERRULES}) for each in made],
        "unchanged": len(corrections) - len(made),
        "runs": [_followed_up(each) for each in changed if each.manifest().kind != RunKind.CONFIRM],
    }


def _user() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):
        raise UsageError("This account has no user name. Say who is overruling with --by NAME.") from None


def _followed_up(run: RunFolder) -> ChangedRun:
    decision = (earlier := decision_of(run)) and with_overrules(run.lake, earlier)
    comparison = decision.comparison if decision else None
    try_report(run)
    findings = run.findings()
    return {
        "run_id": run.run_id,
        "overruled": findings["overruled"],
        "base_run_id": comparison.base_run_id if comparison else None,
        "verdict": decision.verdict if decision and comparison else None,
        "must_pass_failed": findings["must_pass_failed"],
        "overruled_up": findings["overruled_up"],
    }
