"""Reading one raw file into Parquet."""

import json
import shutil
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from forwhom.core.child_process import ChildProcess
from forwhom.core.files import replacing
from forwhom.core.text import counted, digest
from forwhom.core.tuning import tuning
from forwhom.dataset.raw_kinds import KINDS
from forwhom.lake.parquet import RowStream
from forwhom.lake.raw import RawFile
from forwhom.sources.raw_rows import Ledger, Selection
from forwhom.sources.read_options import reading_as


@dataclass(frozen=True)
class Source:
    kind: str
    path: Path
    selection: Selection
    staging: Path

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
        if source.path.stat().st_size < tuning().own_process_bytes:
            _stage(source)
        else:
            killed = f"The process reading {source.path} was killed. If memory ran out, lower --workers."
            with closing(ChildProcess(if_killed=killed)) as child:
                child.call(_stage, source)
    return cast(RawFile, json.loads(summary.read_bytes()))


def _stage(source: Source) -> None:
    kind, ledger, target = KINDS[source.kind], Ledger(source.path), source.folder
    warnings: list[str] = []  # handed back, since this may be another process or machine
    with TemporaryDirectory(dir=source.staging, prefix=".reading-") as scratch:
        ready, unpacked = Path(scratch, "ready"), Path(scratch, "unpacked")
        ready.mkdir()
        unpacked.mkdir()
        outputs = {
            name: RowStream(ready / f"{name}.parquet", each) for name, each in (kind.stored | kind.helping).items()
        }
        try:
            with reading_as(source.selection.encoding, warnings.append):
                for name, row in kind.read(source.path, source.selection, ledger, unpacked):
                    outputs[name].add(row, repr(row))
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
