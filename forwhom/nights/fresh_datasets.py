"""For a suite with a builder: what to ingest, and what to rebuild from it."""

from collections.abc import Iterator
from pathlib import Path

from forwhom.config.settings import RunSettings
from forwhom.core.errors import UsageError, unknown
from forwhom.core.prompts import Prompts
from forwhom.dataset import raw_selection
from forwhom.dataset.rebuild import RebuildPlan, plan_rebuild, recipe_of
from forwhom.nights.suite import NightlySuite
from forwhom.sources.published import is_url, releases
from forwhom.sources.raw_rows import Selection


def ingests(suite: NightlySuite) -> Iterator[tuple[str, list[Path], Selection]]:
    sources = {kind: source for kind, source in suite.table.sources.items() if kind != "logs"}
    if sources and not suite.table.builder:
        raise UsageError(f"The suite {suite.name!r} has sources, and no builder to make a dataset of them. Add one.")
    for kind, source in sources.items():
        paths = [
            path if is_url(path) or releases(path) else suite.config.folder / Path(path).expanduser()
            for path in source.paths
        ]
        selection = raw_selection.selection_for(kind, **source.model_dump(exclude={"paths"}))
        yield kind, raw_selection.files_for(kind, paths, suite.request.settings.mirror), selection


def rebuilds(suite: NightlySuite) -> list[tuple[RebuildPlan, dict[str, Prompts]]]:
    """The plan and prompts of each rebuild. Each benchmark's recipe takes the options that it has."""
    table, settings = suite.table, suite.request.settings
    if not table.builder:
        return []
    fields = {name: recipe_of(name).options_type.model_fields for name in settings.benchmarks}
    known = [option for own in fields.values() for option in own]
    for option in table.builder_options.keys() - known:
        raise unknown("name in builder_options:", option, known)
    return [
        plan_rebuild(
            benchmark,
            table.builder,
            settings.dataset or suite.name,
            suite.config,
            suite.lake,
            settings.model_copy(update={"no_cache": False}),  # or every night would make other items
            RunSettings(
                limit=table.builder_limit, options={n: v for n, v in table.builder_options.items() if n in own}
            ),
            suite.config.folder,
        )
        for benchmark, own in fields.items()
    ]
