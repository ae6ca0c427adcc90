"""Which dataset a command means, and what to build it from when the lake lacks it."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.conditions import condition_of
from forwhom.benchmarks.items import Loaded
from forwhom.core.errors import Damaged, UsageError, unknown
from forwhom.core.files import sha256_of
from forwhom.core.paths import STARTER_DATA
from forwhom.dataset.columns import Roles
from forwhom.dataset.revisions import has_old_slices
from forwhom.lake.datasets import STARTER, Dataset, check_name, dataset_names, last_build, stored_versions
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row
from forwhom.sources.published import is_url, releases
from forwhom.sources.tables import files_in

log = logging.getLogger(__name__)

CUSTOM = "custom"


@dataclass(frozen=True)
class BuildPlan:
    """How to build a dataset. With no files, the release is fetched."""

    benchmark: str
    name: str | None  # None: the release's name if the content is a release's, or else `fallback_name`
    files: tuple[Path, ...] = ()
    release: str | None = None
    mirror: str | None = field(default=None, repr=False)
    items: Sequence[Loaded] = field(default=(), repr=False)  # already read from the files
    origin: str = "own"  # unless it is a release
    fallback_name: str = CUSTOM
    stored: Dataset | None = None  # whose items are to be sliced anew
    roles: Roles = field(default_factory=Roles)

    def last_built(self, lake: Lake) -> Row:
        """What is known of the team's own table that this one follows. Nothing, if there is none that can be read."""
        name = self.name or self.fallback_name
        if self.release or self.items:
            return {}
        with suppress(Damaged):
            if found := last_build(lake, self.benchmark, name):
                return {**manifest, **found[1]} if (manifest := found[0].manifest())["origin"] == "own" else {}
        own = (each for each in stored_versions(lake, self.benchmark, name) if each["origin"] == "own")
        return {**max(own, key=lambda each: each["created_at"], default={})}  # its `current.json` is lost

    def identify(self, content: str) -> tuple[str, Row]:
        """The name, and the origin and licences, of the dataset whose content hash this is."""
        published = releases(self.benchmark)
        release = self.release or next((name for name, each in published.items() if each.version == content), None)
        if self.name in published and self.name != release:
            raise UsageError(
                f"These files are not {self.benchmark}'s published {self.name}, so they cannot take its name. "
                "Give another --name."
            )
        if self.name == STARTER:
            return STARTER, {"origin": "model-written", "licences": []}
        if release:
            return self.name or release, {"origin": "published", "licences": [published[release].licence]}
        return self.name or self.fallback_name, {"origin": self.origin, "licences": []}


def provenance(files: Sequence[Path]) -> Row:
    return {"sources": [{"file": f.name, "sha256": sha256_of(f)} for f in files], "code_version": version("forwhom")}


def starter_folder(benchmark: Benchmark[Any]) -> Path | None:
    return next((path for path in (benchmark.folder / STARTER, STARTER_DATA / benchmark.name) if path.exists()), None)


def find_dataset(
    lake: Lake, benchmark: Benchmark[Any], name: str | None, conditions: Sequence[str], mirror: str | None
) -> Dataset | BuildPlan:
    """The dataset that `--dataset` means, or how to build it."""
    published, built = releases(benchmark.name), dataset_names(lake, benchmark.name)
    if name is None:
        theirs = {condition_of(benchmark, each).release for each in conditions}
        name = (theirs.pop() if len(theirs) == 1 else None) or next(iter(published), CUSTOM)
        if name not in built and CUSTOM in built:
            name = CUSTOM
            log.info("Using %s's dataset %r, since no published one is built.", benchmark.name, CUSTOM)
    known = list(dict.fromkeys([*published, *([STARTER] if starter_folder(benchmark) else []), *built]))
    if name not in known:
        raise UsageError(f"{unknown(f'{benchmark.name} dataset', name, known)} `forwhom build --from` makes one.")
    try:
        found = last_build(lake, benchmark.name, name)
    except Damaged as error:
        if name not in (STARTER, *published):
            raise
        log.warning("%s Doing that now.", error)
        found = None
    if found is None:
        return plan_build(benchmark, [], name, mirror)
    dataset, made_from = found
    if name == STARTER:  # which comes with the code, and may have changed with it
        plan = plan_build(benchmark, [], STARTER, None)
        if not provenance(plan.files).items() <= (dataset.manifest() | made_from).items():
            return plan
    if has_old_slices(dataset, benchmark.item_type):
        log.info("%s's slices have changed since its dataset %r was built.", benchmark.name, name)
        return BuildPlan(benchmark.name, name, stored=dataset)
    return dataset


def plan_build(benchmark: Benchmark[Any], paths: Sequence[Path], name: str | None, mirror: str | None) -> BuildPlan:
    published = releases(benchmark.name)
    if name is not None:
        check_name(name)
    if name == STARTER:
        if paths or (folder := starter_folder(benchmark)) is None:
            raise UsageError("`starter` is the name of the data that ships with forwhom. Give another --name.")
        return BuildPlan(benchmark.name, STARTER, tuple(files_in([folder], benchmark.data_layout.suffixes)))
    if not paths:
        if not published:
            raise UsageError(
                f"{benchmark.name} has no published files. Run `forwhom build {benchmark.name} --from FILE`."
            )
        if name is not None and name not in published:
            raise UsageError(f"{unknown(f'{benchmark.name} release', name, published)} Or give files with --from.")
        if mirror and not is_url(mirror) and not mirror.startswith("file:") and not Path(mirror).is_dir():
            raise UsageError(f"The mirror {mirror} is neither a folder nor an http(s) address. Check --mirror.")
        return BuildPlan(benchmark.name, name, release=name or next(iter(published)), mirror=mirror)
    files = files_in(paths, benchmark.data_layout.suffixes)
    named = {path.resolve() for path in paths if path.is_file()}
    for release in [published[name]] if name in published else published.values():
        found = release.among(files) or []
        # A folder may hold more than a whole release, but a file that was named is never left out.
        if len(found) in (len(files), len(release.files)) and named <= {file.resolve() for file in found}:
            if len(found) < len(files):
                log.info("Found the published %s, and left out %d other files.", release.name, len(files) - len(found))
            return BuildPlan(benchmark.name, name, tuple(found), release.name)
    return BuildPlan(benchmark.name, name, tuple(files))
