"""The lake's JSON files, and the message for any file that is damaged."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from forwhom.core.errors import Damaged
from forwhom.lake.losses import leave_out
from forwhom.lake.paths import LakePath, fetched, store_of, writing

T = TypeVar("T")


def write_json(path: LakePath, value: Any) -> None:
    with writing(path) as scratch:
        scratch.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def read_json(path: LakePath) -> Any:
    try:
        value = json.loads(store_of(path).read_bytes(path))
    except ValueError as error:
        raise damaged(path, error) from None
    if value in ({}, None):
        raise damaged(path, "it is empty")
    return value


def all_json(folder: LakePath) -> list[Any]:
    """What each of its files holds. A damaged one is an error."""
    return [read_json(path) for path in fetched(folder.glob("[!.]*.json"))]


def readable(paths: Iterable[LakePath], read: Callable[[LakePath], T]) -> Iterator[T]:
    """What each file holds. A damaged one is named and left out."""
    for path in paths:
        try:
            yield read(path)
        except Damaged as error:
            leave_out(error)


def damaged(path: LakePath, cause: Exception | str) -> Damaged:
    advice = "Restore it from a backup, or move it out of the lake."
    if path.match("datasets/*/*/*/*") or path.match("datasets/*/*/current.json"):
        advice = "Build the dataset again as it was made, with `forwhom build` or `forwhom rebuild`, which mends it."
    elif path.parent.name in ("responses", "scores", "shards"):
        advice = f"Delete it, and `forwhom resume {path.parts[-3]}` makes it again from the run's calls."
    return Damaged(f"{path} is {'damaged' if path.exists() else 'missing'} ({cause}). {advice}")
