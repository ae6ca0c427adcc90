"""The record of what was stored: each file's size and SHA-256, kept under `checksums/` for each unit.

A unit is what is written as a whole: the folder of a run, a dataset's version, a raw batch, a comparison or a
calibration, or else a single file. A unit has no record while it is being changed, so a kill leaves no false one.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypedDict

from forwhom.core.errors import Damaged, ForwhomError, explain
from forwhom.core.files import sha256_of
from forwhom.lake.buckets import each_of
from forwhom.lake.drivers import Stored
from forwhom.lake.files import read_json, write_json
from forwhom.lake.paths import LakePath, files_under, local_copy, relative

log = logging.getLogger(__name__)

CHECKSUMS = "checksums"
# For each kind of folder, how deep it lies, and the file that makes it count.
UNIT_FOLDERS = {
    "runs": (2, "manifest.json"),
    "datasets": (4, "manifest.json"),
    "raw": (3, "manifest.json"),
    "comparisons": (2, "summary.json"),
    "calibrations": (2, "summary.json"),
}


class Checksum(TypedDict):
    size: int
    sha256: str


Checksums = dict[str, Checksum]  # by the file's path within the lake


def unit_of(name: str) -> str:
    parts = name.split("/")
    return "/".join(parts[: UNIT_FOLDERS[parts[0]][0]]) if parts[0] in UNIT_FOLDERS else name


def is_temporary(name: str) -> bool:
    """Locks and files that are half written."""
    parts = name.split("/")
    is_lease = parts[0] == "runs" and parts[2:3] == ["leases"]
    return is_lease or name.endswith(".lock") or any(part.startswith(".") for part in parts)


def is_recorded(name: str) -> bool:
    """Not a report, which is made again at will, nor a journal, whose calls end up in a table."""
    parts = name.split("/")
    return not is_temporary(name) and not (parts[0] == "runs" and parts[2:3] in (["report.html"], ["journal"]))


def checksum_of(file: Path) -> Checksum:
    return {"sha256": sha256_of(file), "size": file.stat().st_size}


def record_path(root: LakePath, unit: str) -> LakePath:
    return root / CHECKSUMS / f"{unit}.json"


@contextmanager
def recorded(root: LakePath, unit: LakePath) -> Iterator[None]:
    """Around any change to a unit. A file that it leaves alone keeps its checksum, so damage stays visible."""
    path, earlier = record_path(root, relative(unit, root)), Checksums()
    with suppress(FileNotFoundError, Damaged):
        earlier = read_json(path)
    before = _files(root, unit) if earlier else {}
    if earlier:
        path.unlink(missing_ok=True)
    try:
        yield
    except Exception:  # not an interrupt, after which threads may still be writing
        _record(root, unit, earlier, before)
        raise
    _record(root, unit, earlier, before)


def _record(root: LakePath, unit: LakePath, earlier: Checksums, before: dict[str, tuple[LakePath, Stored]]) -> None:
    try:
        if now := _files(root, unit):
            kept = {name: checksum for name, checksum in earlier.items() if before.get(name) == now.get(name)}
            changed = [name for name in now if before.get(name) != now[name]]
            checksums = each_of(lambda name: checksum_of(local_copy(now[name][0])), changed)
            write_json(record_path(root, relative(unit, root)), kept | dict(zip(changed, checksums, strict=True)))
    except (ForwhomError, OSError) as error:
        log.debug("%s is left without checksums. %s", unit, explain(error))


def _files(root: LakePath, unit: LakePath) -> dict[str, tuple[LakePath, Stored]]:
    found = files_under(unit)
    return {name: (path, state) for path, state in found.items() if is_recorded(name := relative(path, root))}
