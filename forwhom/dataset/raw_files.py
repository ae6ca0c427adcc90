"""Reading one raw file into Parquet. Run as a module, this is a worker process that does so for its parent."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from forwhom.core.errors import ForwhomError, explain
from forwhom.core.files import replacing
from forwhom.core.text import counted, digest
from forwhom.core.tuning import tuning
from forwhom.lake import tables
from forwhom.lake.parquet import RowStream
from forwhom.lake.tables import Row
from forwhom.sources import queries, reddit, stackexchange
from forwhom.sources.raw_rows import Ledger, Selection
from forwhom.sources.read_options import reading_as


@dataclass(frozen=True)
class Kind:
    read: Callable[[Path, Selection, Ledger, Path], Iterator[tuple[str, Row]]]
    stored: dict[str, tables.Columns]
    helping: dict[str, tables.Columns]
    completed: Callable[..., str] = lambda select: select  # a query for its rows, given the helping tables


def _completed_questions(select: str, answered: str, accounts: str) -> str:
    """A dump says only later, or in another file, whether a question was answered and whose account asked it."""
    return f"""
        SELECT rows.* REPLACE (coalesce(account, asker) AS asker, answered OR replies.id IS NOT NULL AS answered)
        FROM ({select}) AS rows
        LEFT JOIN (SELECT DISTINCT id FROM {answered}) AS replies ON rows.id = replies.id
        LEFT JOIN (SELECT id, min(account) AS account FROM {accounts} GROUP BY id) AS users ON asker = users.id
    """


KINDS = {
    "reddit": Kind(reddit.read, {"rows": tables.RAW_REDDIT}, {}),
    "stackexchange": Kind(
        stackexchange.read,
        {"rows": tables.RAW_STACKEXCHANGE},
        {"answered": {"id": tables.TEXT}, "accounts": {"id": tables.TEXT, "account": tables.TEXT}},
        _completed_questions,
    ),
    "queries": Kind(queries.read, {"rows": tables.RAW_QUERIES, "answers": tables.RAW_ANSWERS}, {}),
}


@dataclass(frozen=True)
class Source:
    kind: str
    path: Path
    selection: Selection
    staging: Path

    @property
    def fingerprint(self) -> str:
        """Changes when the bytes may have. The status time cannot be set back, as the modified time can."""
        beside = stackexchange.users_beside(self.path) if self.kind == "stackexchange" else None
        states = [(str(f.resolve()), f.stat().st_size, f.stat().st_ctime_ns) for f in (self.path, beside) if f]
        named = [self.selection.encoding] if self.selection.encoding else []
        return digest(self.kind, states, repr(self.selection), version("forwhom"), *named)

    @property
    def folder(self) -> Path:
        return self.staging / self.fingerprint


def staged(source: Source) -> Row:
    """What the file gave. It is kept until it is merged, so that another file's fault does not waste the reading."""
    summary = source.folder / "file.json"
    if not summary.exists():
        source.staging.mkdir(parents=True, exist_ok=True)
        if source.path.stat().st_size < tuning().own_process_bytes:
            _stage(source)
        else:
            _stage_in_process(source)
    return dict(json.loads(summary.read_bytes()))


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


def _stage_in_process(source: Source) -> None:
    command = [sys.executable, "-P", "-m", "forwhom.dataset.raw_files"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as worker:
        assert worker.stdin and worker.stdout
        worker.stdin.write(pickle.dumps(source))
        worker.stdin.flush()
        outcome = worker.stdout.read()
        worker.wait()
    if outcome:
        raise pickle.loads(outcome)
    if worker.returncode:
        raise ForwhomError(f"The process reading {source.path} was killed. If memory ran out, lower --workers.")


def _work() -> None:
    source = pickle.load(sys.stdin.buffer)

    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        _stage(source)
    except Exception as error:
        sys.stdout.buffer.write(
            pickle.dumps(error if isinstance(error, ForwhomError) else ForwhomError(explain(error)))
        )


if __name__ == "__main__":
    _work()
