"""The files of `--output`. From the start of a command they say that it has not finished, so none is a stale pass."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from forwhom.core.errors import UsageError
from forwhom.core.files import replacing
from forwhom.gate.decision import Decision
from forwhom.lake.decisions import GateVerdict
from forwhom.lake.nights import NightRecord, new_night
from forwhom.reports import ci_formats


class Format(StrEnum):
    table = "table"
    json = "json"
    markdown = "markdown"
    junit = "junit"


ENDINGS = {".json": Format.json, ".md": Format.markdown, ".xml": Format.junit}
UNDECIDED = Decision(GateVerdict.FAILED)


def unfinished(suite: str | None, night_id: str | None = None) -> Decision:
    return Decision.of(None, new_night(suite or "nightly", night_id))


def formats_of(paths: Iterable[Path], form: Format | None = None) -> dict[Path, Format]:
    files = {path: form or ENDINGS.get(path.suffix.lower(), Format.table) for path in paths}
    for path, chosen in files.items():
        if chosen is Format.table or path.is_dir():
            raise UsageError(f"--output {path} should be a file that ends in {', '.join(ENDINGS)}.")
        folder = next(each for each in path.absolute().parents if each.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise UsageError(f"--output {path} cannot be written, as {folder} is no folder that can be written to.")
    return files


def rendered(decision: Decision, form: Format) -> str:
    if form is Format.json:
        return json.dumps(decision.as_json(), indent=2) + "\n"
    return ci_formats.markdown(decision) if form is Format.markdown else ci_formats.junit(decision)


def write(files: Mapping[Path, Format], decision: Decision) -> None:
    for path, form in files.items():
        with replacing(path) as scratch:
            scratch.write_text(rendered(decision, form), encoding="utf-8")


def void(paths: Iterable[Path], decision: Decision) -> None:
    """For a command that is refused: each of these that exists and can be written."""
    for path in filter(Path.is_file, paths):
        with suppress(UsageError, OSError):
            write(formats_of([path]), decision)


def rewrite(night: NightRecord, decision: Decision) -> None:
    """Only files that are still this night's. The lake may have come from another machine, with other files."""
    paths = (path for path in map(Path, night.outputs) if path.is_file())
    void((path for path in paths if night.night_id.encode() in path.read_bytes()), decision)
