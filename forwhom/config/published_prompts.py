"""The authors' own prompts, for `--as-published`: from a clone of their code, or from its pinned files."""

from pathlib import Path
from typing import Any

from forwhom.benchmarks.base import AsPublished, Benchmark, PaperSettings
from forwhom.config.settings import RunSettings
from forwhom.core.errors import UsageError
from forwhom.core.text import digest
from forwhom.sources.authors_code import as_template
from forwhom.sources.published import Release, fetch, releases


def protocol_of(benchmark: Benchmark[Any]) -> AsPublished:
    if benchmark.as_published is None:
        raise UsageError(
            f"{benchmark.name} cannot be run --as-published, since forwhom has no verified copy of its authors' "
            "prompts. --paper-settings uses the paper's decoding, and --prompts takes wording that you have."
        )
    return benchmark.as_published


def paper_settings_of(benchmark: Benchmark[Any], *, as_published: bool) -> PaperSettings:
    """The paper's decoding, or that of the authors' code in a run as published."""
    of_code = protocol_of(benchmark).settings if as_published else None
    return of_code or benchmark.paper_settings


def authors_prompts(benchmark: Benchmark[Any], settings: RunSettings) -> dict[str, str]:
    protocol = protocol_of(benchmark)
    (release,) = releases(f"{benchmark.name}-code").values()
    owner, repository, commit = release.files[0].url.split("/")[3:6]
    if settings.authors_code and not settings.authors_code.is_dir():
        raise UsageError(f"--authors-code takes a folder, and {settings.authors_code} is none. Check the path.")
    advice = f"Give --authors-code a clone of github.com/{owner}/{repository}, after `git checkout {commit}`."
    try:
        files = _in_clone(release, settings.authors_code) if settings.authors_code else fetch(release, settings.mirror)
        wording = protocol.wording({file.name: file for file in files})
    except UsageError as error:
        raise UsageError(
            f"{benchmark.name}'s prompts cannot be read. {str(error).partition(' Set --')[0]} {advice}"
        ) from None
    if (found := digest(wording, length=64)) != release.version:
        raise UsageError(
            f"The prompts in {files[0].parent} are not those that {benchmark.name}'s authors published: their checksum "
            f"is {found}, and the pinned one is {release.version}. {advice}"
        )
    return {name: as_template(text) for name, text in wording.items()}


def _in_clone(release: Release, folder: Path) -> list[Path]:
    """The folder may also hold a clone for each benchmark, named for it or as BENCHMARK-code."""
    roots = [folder, folder / release.benchmark, folder / release.benchmark.removesuffix("-code")]
    found = []
    for file in release.files:
        if not (path := next(filter(Path.is_file, (root / file.path for root in roots)), None)):
            raise UsageError(f"{folder} has no {file.path}.")
        if fault := file.checksum_fault(path):
            raise UsageError(f"{path} is another version: {fault}.")
        found.append(path)
    return found
