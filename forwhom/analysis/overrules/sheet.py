"""Reading many corrections from a table, such as the one that the report downloads."""

import re
from collections.abc import Iterator
from pathlib import Path

from forwhom.analysis.calibration.sheets import WITHDRAW
from forwhom.analysis.overrules.corrections import Correction
from forwhom.core.text import excerpt
from forwhom.sources.records import Column, Record
from forwhom.sources.tables import read_records

_OPTIONAL = ("metric", "model", "benchmark", "condition", "told")
_COLUMNS = (
    Column("item_id", ("item", "id")),
    Column("score"),
    Column("reason", ("why",)),
    Column("run_id", ("run",), required=False),
    Column("who", ("by", "rater"), required=False),
    *(Column(name, required=False) for name in (*_OPTIONAL, "repeat")),
)


def read_corrections(path: Path, run: str | None, who: str) -> Iterator[Correction]:
    """`run` and `who` are for rows that name none. A row with no score is skipped."""
    for record in read_records(path, _COLUMNS):
        if (score := record.unformatted("score")) is None:
            continue
        if not (own_run := _text(record, "run_id") or run):
            raise record.fault("run_id", "is missing; add it, or give the run before --from")
        if (repeat := record.unformatted("repeat")) and not re.fullmatch(r"[0-9]{1,6}", repeat):
            raise record.fault("repeat", f"{excerpt(repeat, 30)!r} is not a whole number from 0")
        yield Correction(
            own_run,
            _text(record, "item_id") or record.text("item_id"),
            None if score.lower() == WITHDRAW else score,
            _text(record, "reason"),
            _text(record, "who") or who,
            repeat=int(repeat) if repeat else None,
            place=f"{path}, {record.place}",
            **{name: _text(record, name) for name in _OPTIONAL},
        )


def _text(record: Record, column: str) -> str | None:
    """Without the ' that keeps a spreadsheet from reading it as a formula."""
    return re.sub(r"^'(?=\s*[=+@-])", "", record.optional(column) or "") or None
