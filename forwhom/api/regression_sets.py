"""The command that keeps cases in a regression set."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, final

from forwhom.analysis import keeping
from forwhom.analysis.comparison.pairing import Pairing
from forwhom.analysis.comparison.sides import Side, sides_of
from forwhom.api.arguments import Names, PathLike
from forwhom.api.launcher import Launcher
from forwhom.api.queries import Run, show
from forwhom.benchmarks.registry import benchmark_names
from forwhom.config.locations import open_lake
from forwhom.config.new_lake import create_lake
from forwhom.config.settings import Config
from forwhom.config.suites import GateSettings
from forwhom.core.coroutines import run_apart
from forwhom.core.errors import UsageError
from forwhom.core.text import well_formed
from forwhom.dataset.columns import MOST_RUBRIC_CHARACTERS
from forwhom.dataset.regression_sets import RegressionSet, check_output
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.selections import warn_of_sample
from forwhom.gate.reading import GateRequest, read_evidence
from forwhom.gate.stored import decision_of
from forwhom.lake import datasets
from forwhom.lake.locks import FOREVER
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunKind
from forwhom.lake.runs import RunFolder
from forwhom.sources.appending import as_cell
from forwhom.sources.published import releases

if TYPE_CHECKING:
    from forwhom.logs.keeping import KeptFromLogs


@final
class Kept(TypedDict):
    name: str
    cases: int
    added: list[str]  # item ids
    dropped: list[str]
    versions: dict[str, str]  # by benchmark
    suites: list[str]  # those that run it
    output: str | None


def keep(
    run: str | Run | None = None,
    items: Names = (),
    *,
    name: str,
    failed: bool = False,
    baseline: str | Run | None = None,
    benchmark: str | None = None,
    rubric: str | None = None,
    drop: Names | None = None,
    file: PathLike | None = None,
    output: PathLike | None = None,
    force: bool = False,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> "Kept | KeptFromLogs":
    """Add a run's `items` to the regression set `name`: by default those that got worse, or all that `failed`.

    `file` replaces the set's cases, `drop` removes some, and `output` writes the set. Returns what `--json` prints.
    From a review of logs, `items` are conversations, which are reworded into the sheet `output` for a person to check.
    """
    item_ids, dropped = _listed(items), _listed(drop or ())
    configured, store = Config(config), run._folder.lake if isinstance(run, Run) else open_lake(lake, config)
    if run is not None and (review := show(run, lake=str(store.path))._folder).manifest().kind == RunKind.REVIEW:
        from forwhom.logs.keeping import keep_failures

        datasets.check_name(name)
        if baseline or dropped or file:
            raise UsageError("Failures in logs go into a sheet, so --baseline, --drop and --from do not apply.")
        sheet = Path(output or f"{name}.xlsx").expanduser()
        with review.held():
            return run_apart(keep_failures(review, item_ids, sheet, as_cell(rubric or "")))
    _check_name(store, name)
    if run is None and (item_ids or failed or baseline or benchmark or rubric or not (dropped or file or output)):
        raise UsageError("Give the run to keep items from, or one of --from, --drop and --output.")
    if failed and (item_ids or baseline):
        raise UsageError("--failed keeps every item that failed. Leave out the items and --baseline.")
    if len(rubric := well_formed(rubric or "").strip()) > MOST_RUBRIC_CHARACTERS:
        raise UsageError(f"--rubric takes at most {MOST_RUBRIC_CHARACTERS:,} characters.")
    source, base = (each and show(each, lake=str(store.path))._folder for each in (run, baseline))
    chosen = _chosen(source, item_ids, failed, base or None, benchmark) if source else {}
    if source and not item_ids:
        warn_of_sample(source)
    if output and not force and not (file and Path(file).resolve() == Path(output).resolve()):
        check_output(store, name, Path(output).expanduser())
    create_lake(store)
    with datasets.set_lock(store, name).taken(FOREVER):
        before = RegressionSet.in_lake(store, name) if not file or _is_readable(store, name) else RegressionSet()
        cases = RegressionSet.in_file(Path(file).expanduser()) if file else before.model_copy(deep=True)
        if not (cases.cases or chosen or file):
            raise UsageError(f"There is no regression set {name!r}. `forwhom keep RUN --name {name}` makes one.")
        cases.drop(dropped)
        for part in Plan.of(source).benchmarks if source else []:
            own = {item_id: askings for (of, item_id), askings in chosen.items() if of == part.name}
            cases.add(part.dataset_in(store), own, rubric, kept_from=source.run_id if source else "")
        if cases != before:
            with Launcher(configured) as launcher:
                launcher.keep(store, name, cases)
        if output:
            RegressionSet.in_lake(store, name).write(Path(output).expanduser())
    old, new = ({(case.benchmark, case.item_id): case.item_id for case in each.cases} for each in (before, cases))
    return {
        "name": name,
        "cases": len(cases.cases),
        "added": [item_id for key, item_id in new.items() if key not in old],
        "dropped": [item_id for key, item_id in old.items() if key not in new],
        "versions": {each.benchmark: each.version for each in datasets.regression_sets(store, name)},
        "suites": [suite for suite, own in configured.file.suites.items() if name in own.regression_sets],
        "output": str(output) if output else None,
    }


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(map(str, names)))


def _is_readable(lake: Lake, name: str) -> bool:
    """A damaged set is mended from its file."""
    current = (datasets.current_dataset(lake, benchmark, name) for benchmark in benchmark_names())
    return not any(each.lost_files() for each in current if each)


def _check_name(lake: Lake, name: str) -> None:
    datasets.check_name(name)
    for benchmark in benchmark_names():
        is_taken = datasets.origin_under(lake, benchmark, name) not in (None, datasets.REGRESSION_SET)
        if is_taken or name in (datasets.STARTER, *releases(benchmark)):
            raise UsageError(f"{name!r} names a dataset of {benchmark}. Give the regression set another --name.")


def _pairings(base: Side, new: Side) -> list[Pairing]:
    return [pairing for *_, pairing in read_evidence(GateRequest(base, new, GateSettings())).paired()]


def _chosen(
    run: RunFolder, item_ids: Sequence[str], failed: bool, base: RunFolder | None, benchmark: str | None
) -> keeping.Askings:
    Plan.of(run)  # refuses a run that has no answers
    run.require_whole()
    sides = (Side(base), Side(run)) if base else None
    if not (base or failed) and (decision := decision_of(run)) and (compared := decision.comparison):
        sides = own if (own := sides_of(run.lake, compared))[0].run.exists() else None
    worse = keeping.got_worse(_pairings(*sides)) if sides else {}
    if item_ids:
        return keeping.of_items(run, item_ids, benchmark, worse)
    if not (sides or failed):
        raise UsageError(
            f"Run {run.run_id} has not been compared with another. Name the items to keep, give --baseline RUN to keep "
            "all that got worse, or --failed to keep all that failed."
        )
    found = keeping.asked_and_failed(run)[1] if failed else worse
    if not (found := {key: own for key, own in found.items() if benchmark in (None, key[0])}):
        what = f"went from passing in run {sides[0].run.run_id} to failing" if sides else "failed"
        raise UsageError(f"No item {what} in run {run.run_id}, so there is nothing to keep.")
    return found
