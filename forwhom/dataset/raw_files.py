"""Reading one raw file into Parquet."""

import json
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple

from forwhom.core.files import replacing
from forwhom.core.process_pool import ProcessPool, cores
from forwhom.core.text import counted, digest
from forwhom.core.tuning import tuning
from forwhom.dataset.raw_kinds import KINDS
from forwhom.lake.parquet import RowStream, as_arrow
from forwhom.lake.raw import RawFile
from forwhom.lake.tables import row_as
from forwhom.sources.raw_rows import Ledger, Part, Selection
from forwhom.sources.read_options import reading_as

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Source:
    kind: str
    path: Path
    selection: Selection
    staging: Path
    processes: int | None = None  # that read files at once. By default, one for each core of the machine that reads

    @property
    def fingerprint(self) -> str:
        """Changes when the bytes may have. The status time cannot be set back, as the modified time can."""
        beside = KINDS[self.kind].also_reads(self.path)
        states = [(str(f.resolve()), f.stat().st_size, f.stat().st_ctime_ns) for f in (self.path, beside) if f]
        named = [self.selection.encoding] if self.selection.encoding else []
        return digest(self.kind, states, repr(self.selection), version("forwhom"), *named)

    @property
    def folder(self) -> Path:
        return self.staging / self.fingerprint


def staged(source: Source) -> RawFile:
    """What the file gave. It is kept until it is merged, so that another file's fault does not waste the reading."""
    summary = source.folder / "file.json"
    if not summary.exists():
        source.staging.mkdir(parents=True, exist_ok=True)
        with _pool(source.processes or cores()).used() as pool:
            if source.path.stat().st_size < tuning().own_process_bytes:
                _stage(source)
            elif KINDS[source.kind].in_parts(source.path):
                _stage(source, pool)
            else:
                pool.call(_stage, source)
    return row_as(RawFile, json.loads(summary.read_bytes()))


@cache
def _pool(size: int) -> ProcessPool:
    return ProcessPool(size, "A process that reads raw files was killed. If memory ran out, lower --workers.")


class _PartRead(NamedTuple):
    tables: dict[str, tuple["pa.Table", bytes]]  # each with its content, as a RowStream hashes it
    ledger: Ledger
    warnings: list[str]


def _read_part(source: Source, part: Part) -> _PartRead:
    kind, read, rows = KINDS[source.kind], _PartRead({}, Ledger(source.path), []), defaultdict(list)
    with reading_as(source.selection.encoding, read.warnings.append):
        for name, row in part(read.ledger):
            rows[name].append(row)
    for name, own in rows.items():
        content = "".join(f"{row!r}\n" for row in own).encode()
        read.tables[name] = as_arrow(own, (kind.stored | kind.helping)[name]), content
    return read


def _read(
    source: Source, outputs: dict[str, RowStream], ledger: Ledger, unpacked: Path, pool: ProcessPool | None
) -> list[str]:
    """Returns its warnings, since this may be another process or machine."""
    warnings: list[str] = []

    def parts() -> Iterator[Part]:
        for each in KINDS[source.kind].read(source.path, source.selection, ledger, unpacked):
            if isinstance(each, tuple):
                outputs[each[0]].add(each[1], repr(each[1]))
            else:
                yield each

    with reading_as(source.selection.encoding, warnings.append):
        for read in (pool.map if pool else map)(partial(_read_part, source), parts()):
            for name, (table, content) in read.tables.items():
                outputs[name].add_table(table, content)
            ledger.add(read.ledger)
            warnings += [] if warnings else read.warnings  # each part would say the same of the encoding
    return warnings


def _stage(source: Source, pool: ProcessPool | None = None) -> None:
    kind, ledger, target = KINDS[source.kind], Ledger(source.path), source.folder
    with TemporaryDirectory(dir=source.staging, prefix=".reading-") as scratch:
        ready, unpacked = Path(scratch, "ready"), Path(scratch, "unpacked")
        ready.mkdir()
        unpacked.mkdir()
        outputs = {
            name: RowStream(ready / f"{name}.parquet", each) for name, each in (kind.stored | kind.helping).items()
        }
        try:
            warnings = _read(source, outputs, ledger, unpacked, pool)
        finally:
            for output in outputs.values():
                output.close()
        ledger.check(outputs["rows"].count)
        content = digest([output.hash.hexdigest() for output in outputs.values()], ledger.drops)
        if ledger.first_damage:
            damaged = counted(ledger.drops["damaged"], "damaged row")
            warnings.append(f"Left out {damaged} of {source.path}. The first: {ledger.first_damage}")
        about = {"file": source.path.name, "fingerprint": target.name, "encoding": source.selection.encoding}
        counts = {"content": content, "kept": outputs["rows"].count, "drops": ledger.drops}
        with replacing(ready / "file.json") as summary:
            summary.write_text(json.dumps(about | counts | {"warnings": warnings}))
        shutil.rmtree(target, ignore_errors=True)
        ready.rename(target)
