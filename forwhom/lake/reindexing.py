"""Making the index whole from the records themselves."""

from collections.abc import Iterator
from contextlib import suppress

from forwhom.core.clock import now
from forwhom.core.errors import Damaged
from forwhom.lake import nights, runs, validations
from forwhom.lake.buckets import each_of
from forwhom.lake.comparisons import stored_comparisons
from forwhom.lake.decisions import GateVerdict
from forwhom.lake.files import write_json
from forwhom.lake.index import KINDS, Kind, completion_marker, link, links_under, unlinked
from forwhom.lake.parquet import Table
from forwhom.lake.paths import LakePath, fetched
from forwhom.lake.root import Lake
from forwhom.lake.run_search import describe_runs


def _records(lake: Lake) -> Iterator[tuple[Kind, str, list[str], bool]]:
    """Each with its subjects, and whether those are final."""
    for run in describe_runs(lake):
        yield "runs", run.run_id, runs.subjects_of(run), True
    for night in nights.stored_nights(lake):
        yield "nights", night.night_id, nights.subjects_of(night), night.verdict != GateVerdict.RUNNING
    for comparison in stored_comparisons(lake):
        yield "comparisons", comparison.comparison_id, [comparison.new_run_id], True
    for table in map(Table, fetched(lake.matching("validations/*.parquet"))):
        with suppress(Damaged):
            yield "validations", table.name, [*validations.subjects_of(table.rows())], True


def missing_links(lake: Lake) -> set[LakePath]:
    """Of a bucket."""
    records = _records(lake.frozen())
    wanted = {
        links_under(lake, kind, each) / record_id for kind, record_id, subjects, _ in records for each in subjects
    }
    return wanted - {*lake.folder("index").rglob("*")}  # listed after the records, as it is written before them


def reindex(lake: Lake, *, every_record: bool = True) -> None:
    """Without `every_record`, only what is known to lack its links."""
    if not lake.storage.is_shared:
        records = _records(lake if every_record else lake.frozen(**{kind: unlinked(lake, kind) for kind in KINDS}))
        for kind, record_id, subjects, is_final in records:
            link(lake, kind, record_id, subjects, is_final=is_final)
    elif every_record or not completion_marker(lake).exists():
        each_of(lambda path: write_json(path, path.name), missing_links(lake))
        write_json(completion_marker(lake), now())
