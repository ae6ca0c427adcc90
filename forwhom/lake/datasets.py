"""Datasets in the lake: immutable versions under a name, and a pointer to the current one."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NotRequired, TypedDict, cast

from forwhom.core.errors import Damaged, UsageError
from forwhom.core.text import digest
from forwhom.lake.files import damaged, read_json, write_json
from forwhom.lake.locks import Lock
from forwhom.lake.losses import leave_out
from forwhom.lake.parquet import Table, is_whole
from forwhom.lake.paths import LakePath, fetched, matching
from forwhom.lake.root import Lake
from forwhom.lake.tables import EXPECTED, Row, Time, columns_of

STARTER = "starter"
RETIRED = "none"  # the version of a name that stands for none any more
# A column's roles: one of the benchmark's own, shown as a fact about the person, or only kept; and also a group.
OWN, SHOWN, KEPT, GROUP = "benchmark", "shown", "kept", "group"
RUBRIC, MUST_PASS = "rubric", "must_pass"  # two more roles, each that of the column of its name
LANGUAGE = "language"  # a column of any table
REGRESSION_SET, LOGGED = "regression set", "logged"  # origins


# How many rows went into a stage of a rebuild, how many came out, and why the rest did not.
FunnelStep = TypedDict("FunnelStep", {"stage": str, "in": int, "out": int, "dropped": dict[str, int]})


class SourceFile(TypedDict):
    file: str
    sha256: str


class DatasetManifest(TypedDict):
    benchmark: str
    dataset: str
    version: str
    items: int
    origin: str  # published, own, model-written, rebuilt, logged or regression set
    created_at: Time
    sources: list[SourceFile]
    slices: dict[str, dict[str, int]]  # the items that have each value
    licences: list[str]
    code_version: str
    card: str
    columns: NotRequired[dict[str, list[str]]]  # of a user's table, with their roles
    authorship: NotRequired[str]  # who wrote and labelled its items, where their file tells
    current: NotRequired[bool]  # in a listing
    has_pointer: NotRequired[bool]  # its name has had a `current.json` ever since
    run_id: NotRequired[str]  # this and the next three are a rebuild's
    builder: NotRequired[str]
    drawn_from: NotRequired[list[str]]
    funnel: NotRequired[list[FunnelStep]]
    reviewed_from: NotRequired[str]  # the version from which people's review made it
    review: NotRequired[dict[str, int]]


_LISTED = ("benchmark", "dataset", "version", "current", "items", "origin", "created_at", "sources", "run_id", "card")
_COLUMNS = columns_of(DatasetManifest)
DATASETS = {name: _COLUMNS[name] for name in _LISTED}


@dataclass(frozen=True)
class Expectation:
    """What a team asks of the answers to one item. It is stored apart from the item, so no benchmark can send it."""

    rubric: str | None = None
    must_pass: bool = False
    asked_in: frozenset[tuple[str, str]] = frozenset()  # the conditions and ways that a regression set keeps it for


@dataclass(frozen=True)
class Dataset:
    lake: Lake
    benchmark: str
    name: str
    version: str

    @property
    def path(self) -> LakePath:
        return self.lake.folder("datasets") / self.benchmark / self.name / self.version

    @property
    def items(self) -> Table:
        return Table(self.path / "items.parquet")

    @property
    def pools(self) -> Table:
        return Table(self.path / "pools.parquet")

    @property
    def metadata(self) -> Table:
        """It exists only where a user's table had further columns."""
        return Table(self.path / "metadata.parquet")

    @property
    def drops(self) -> Table:
        return Table(self.path / "drops.parquet")

    @property
    def lineage(self) -> Table:
        return Table(self.path / "lineage.parquet")

    @property
    def card(self) -> str:
        return str(self.path / "card.md")

    @property
    def key(self) -> Row:
        return {"benchmark": self.benchmark, "dataset": self.name, "version": self.version}

    def expectations(self) -> dict[str, Expectation]:
        """By item, for those that have any."""
        if not any({RUBRIC, MUST_PASS} & {*roles} for roles in self.manifest().get("columns", {}).values()):
            return {}
        return {
            row["item_id"]: Expectation(
                row["rubric"],
                bool(row["must_pass"]),
                frozenset((each["condition"], each["told"]) for each in row["asked_in"] or []),
            )
            for row in self.metadata.rows(["item_id", *EXPECTED])
            if row["rubric"] or row["must_pass"]
        }

    def languages(self) -> dict[str, str]:
        """By item, the cells of a table's column `language`."""
        if LANGUAGE not in self.manifest().get("columns", {}):
            return {}
        rows = ((row["item_id"], dict(row["metadata"])) for row in self.metadata.rows(["item_id", "metadata"]))
        return {item_id: cells[LANGUAGE] for item_id, cells in rows if LANGUAGE in cells}

    def _lines_path(self, language: str) -> LakePath:
        return (
            self.lake.live().folder("datasets")
            / self.benchmark
            / self.name
            / f"lines-{digest(language, length=8)}.json"
        )

    def lines(self, language: str) -> Row | None:
        """The translation of forwhom's own lines as the user, which all versions share."""
        return dict(read_json(path)) if (path := self._lines_path(language)).exists() else None

    def keep_lines(self, language: str, lines: Row) -> None:
        content = json.dumps({LANGUAGE: language, **lines}, ensure_ascii=False, indent=1)
        self.lake.storage.write_once(self._lines_path(language), content.encode())

    def exists(self) -> bool:
        return (self.path / "manifest.json").exists()

    def lost_files(self, *, every_row: bool = False) -> list[LakePath]:
        """Those that are missing or torn."""
        expected = {self.items.path, self.pools.path, self.path / "manifest.json", *self.path.glob("*.parquet")}
        return [path for path in sorted(expected) if not is_whole(path, every_row=every_row)]

    def manifest(self) -> DatasetManifest:
        return cast(DatasetManifest, read_json(self.path / "manifest.json"))


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise UsageError(f"{name!r} cannot name a dataset. Use up to 64 letters, digits, dots, dashes and underscores.")


def pointer(lake: Lake, benchmark: str, name: str) -> LakePath:
    return lake.folder("datasets") / benchmark / name / "current.json"


def versions_before(lake: Lake, benchmark: str, name: str) -> list[str]:
    """Those that the name has stood for, the current one last. Without a history, all that are stored."""
    with suppress(FileNotFoundError, NotADirectoryError, Damaged):
        current = read_json(path := pointer(lake, benchmark, name))
        if "history" in current:
            return [*current["history"], current["version"]]
        stored = {each.parent.name for each in path.parent.glob("*/manifest.json")} - {current["version"]}
        return [*sorted(stored), current["version"]]
    return []


def current_dataset(lake: Lake, benchmark: str, name: str) -> Dataset | None:
    path = pointer(lake, benchmark, name)
    if not path.exists():
        return None
    dataset = Dataset(lake, benchmark, name, read_json(path)["version"])
    return dataset if dataset.exists() else None


def last_build(lake: Lake, benchmark: str, name: str) -> tuple[Dataset, Row] | None:
    """The current version, and what it was last made from. Raises if any of its files is damaged."""
    if not (path := pointer(lake, benchmark, name)).exists() or (made_from := read_json(path))["version"] == RETIRED:
        return None
    dataset = Dataset(lake, benchmark, name, made_from["version"])
    for lost in dataset.lost_files():
        raise damaged(lost, "it cannot be opened")
    return dataset, made_from


def _benchmarks(lake: Lake) -> list[str]:
    return sorted(path.name for path in lake.folder("datasets").glob("[!.]*"))


def dataset_names(lake: Lake, benchmark: str) -> list[str]:
    names = sorted(path.name for path in (lake.folder("datasets") / benchmark).glob("*"))
    return [name for name in names if _has_a_current_version(pointer(lake, benchmark, name))]


def _has_a_current_version(path: LakePath) -> bool:
    with suppress(Damaged):  # which is named when it is used
        return path.exists() and read_json(path)["version"] != RETIRED
    return True


def describe_datasets(lake: Lake, name: str | None = None) -> list[DatasetManifest]:
    """Every version, or those of this name."""
    described: list[DatasetManifest] = []
    lake = lake.frozen(datasets=[f"{each}/{name}/" for each in _benchmarks(lake)]) if name else lake.frozen()
    manifests = matching(lake.path, "datasets/*/*/*/manifest.json")
    for path in fetched(each for each in manifests if name in (None, each.parts[-3])):
        dataset = Dataset(lake, *path.parts[-4:-1])
        try:
            is_current = dataset == current_dataset(lake, dataset.benchmark, dataset.name)
            described.append(dataset.manifest() | {"current": is_current})
        except Damaged as error:
            leave_out(error)
    return described


def origin_under(lake: Lake, benchmark: str, name: str) -> str | None:
    """That of the current version. None if there is none that can be read."""
    with suppress(Damaged, OSError):
        return dataset.manifest()["origin"] if (dataset := current_dataset(lake, benchmark, name)) else None
    return None


def stored_versions(lake: Lake, benchmark: str, name: str) -> Iterator[DatasetManifest]:
    """The manifests that can be read, whether or not the name has a current version."""
    for path in pointer(lake, benchmark, name).parent.glob("*/manifest.json"):
        with suppress(Damaged):
            yield Dataset(lake, benchmark, name, path.parent.name).manifest()


def has_lost_its_pointer(lake: Lake, benchmark: str, name: str) -> bool:
    is_there = pointer(lake, benchmark, name).exists()
    return not is_there and any(each.get("has_pointer") for each in stored_versions(lake, benchmark, name))


def regression_sets(lake: Lake, name: str) -> list[Dataset]:
    """A regression set is a dataset of its name in each benchmark that it has cases of. Damage is an error."""
    found = []
    for benchmark in _benchmarks(lake):
        origin = origin_under(lake, benchmark, name)
        origins = {origin} if origin else {each["origin"] for each in stored_versions(lake, benchmark, name)}
        if REGRESSION_SET in origins:
            if has_lost_its_pointer(lake, benchmark, name):
                raise damaged(pointer(lake, benchmark, name), "its versions are there")
            if build := last_build(lake, benchmark, name):
                found.append(build[0])
    return found


def retire(dataset: Dataset) -> None:
    """Its name has no current version any more. The versions stay."""
    about = dataset.lake, dataset.benchmark, dataset.name
    write_json(pointer(*about), {"version": RETIRED, "history": versions_before(*about)})


def set_lock(lake: Lake, name: str) -> Lock:
    """Held while a regression set is read, changed and published, so that two changes at once lose neither."""
    return lake.lock(lake.folder("datasets") / f".{name}.lock")
