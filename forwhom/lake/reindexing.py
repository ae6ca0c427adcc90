"""Making the index whole from the records themselves."""

from collections.abc import Iterator
from contextlib import suppress

from forwhom.core.clock import now
from forwhom.core.errors import Damaged
from forwhom.lake import nights, runs, validations
from forwhom.lake.buckets import each_of
from forwhom.lake.comparisons import stored_comparisons
from forwhom.lake.files import write_json
from forwhom.lake.index import Kind, completion_marker, links_under
from forwhom.lake.parquet import Table
from forwhom.lake.paths import LakePath, fetched
from forwhom.lake.root import Lake
from forwhom.lake.run_search import describe_runs


def _links(lake: Lake) -> Iterator[tuple[Kind, str, str]]:
    for run in describe_runs(lake):
        yield from (("runs", subject, run.run_id) for subject in runs.subjects_of(run))
    for night in nights.stored_nights(lake):
        yield from (("nights", subject, night.night_id) for subject in nights.subjects_of(night))
    for comparison in stored_comparisons(lake):
        yield "comparisons", comparison.new_run_id, comparison.comparison_id
    for table in map(Table, fetched(lake.path.glob("validations/*.parquet"))):
        with suppress(Damaged):
            yield from (("validations", subject, table.name) for subject in validations.subjects_of(table.rows()))


def missing_links(lake: Lake) -> set[LakePath]:
    wanted = {links_under(lake, kind, subject) / record_id for kind, subject, record_id in _links(lake.frozen())}
    return wanted - {*lake.folder("index").rglob("*")}  # listed after the records, as it is written before them


def reindex(lake: Lake) -> None:
    each_of(lambda path: write_json(path, path.name), missing_links(lake))
    write_json(completion_marker(lake), now())
