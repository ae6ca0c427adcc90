"""For a suite with a builder: what to ingest, and what to rebuild from it."""

from collections.abc import Iterator
from pathlib import Path

from forwhom.config.settings import RunSettings
from forwhom.core.errors import UsageError, unknown
from forwhom.core.prompts import Prompts
from forwhom.dataset import raw_selection
from forwhom.dataset.rebuild import RebuildPlan, plan_rebuild, recipe_of
from forwhom.nights.night import Night
from forwhom.sources.published import is_url, releases
from forwhom.sources.raw_rows import Selection


def ingests(night: Night) -> Iterator[tuple[str, list[Path], Selection]]:
    if night.suite.sources and not night.suite.builder:
        raise UsageError(f"The suite {night.name!r} has sources, and no builder to make a dataset of them. Add one.")
    for kind, source in night.suite.sources.items():
        paths = [
            path if is_url(path) or releases(path) else night.config.folder / Path(path).expanduser()
            for path in source.paths
        ]
        selection = raw_selection.selection_for(kind, **source.model_dump(exclude={"paths"}))
        yield kind, raw_selection.files_for(kind, paths, night.settings.mirror), selection


def rebuilds(night: Night) -> list[tuple[RebuildPlan, dict[str, Prompts]]]:
    """Each benchmark's recipe takes the options that it has."""
    suite, settings = night.suite, night.settings
    if not suite.builder:
        return []
    fields = {name: recipe_of(name).options_type.model_fields for name in settings.benchmarks}
    known = [option for own in fields.values() for option in own]
    for option in suite.builder_options.keys() - known:
        raise unknown("name in builder_options:", option, known)
    return [
        plan_rebuild(
            benchmark,
            suite.builder,
            settings.dataset or night.name,
            night.config,
            night.lake,
            settings.model_copy(update={"no_cache": False}),  # or every night would make other items
            RunSettings(
                limit=suite.builder_limit, options={n: v for n, v in suite.builder_options.items() if n in own}
            ),
            night.config.folder,
        )
        for benchmark, own in fields.items()
    ]
