"""The lake's JSON files, and the message for any file that is damaged."""

import json
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from forwhom.core.errors import ForwhomError
from forwhom.core.files import replacing

log = logging.getLogger(__name__)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        value = json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path, error) from None
    if value in ({}, None):
        raise damaged(path, "it is empty")
    return value


def readable_json(paths: Iterable[Path]) -> Iterator[Any]:
    """What each file holds. A damaged one is named and left out."""
    for path in paths:
        try:
            yield read_json(path)
        except ForwhomError as error:
            log.warning("Left out: %s", error)


def damaged(path: Path, cause: Exception | str) -> ForwhomError:
    advice = "Restore it from a backup, or move it out of the lake."
    if path.match("datasets/*/*/*/*") or path.match("datasets/*/*/current.json"):
        advice = "Build the dataset again as it was made, with `forwhom build` or `forwhom rebuild`, which mends it."
    elif path.parent.name in ("responses", "scores", "shards"):
        advice = f"Delete it, and `forwhom resume {path.parts[-3]}` makes it again from the run's calls."
    return ForwhomError(f"{path} is {'damaged' if path.exists() else 'missing'} ({cause}). {advice}")
