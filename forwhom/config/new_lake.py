"""Making a lake ready to be written to."""

from forwhom.benchmarks.items import item_columns
from forwhom.benchmarks.registry import benchmark_names, get_benchmark
from forwhom.core.errors import UsageError
from forwhom.lake.reindexing import reindex
from forwhom.lake.root import Lake
from forwhom.lake.views_file import write_views_file


def create_lake(lake: Lake) -> None:
    """One that is there already gets today's `views.sql`, and its index if another tool put it in a bucket."""
    lake.create()
    try:
        write_views_file(lake, {name: item_columns(get_benchmark(name).item_type) for name in benchmark_names()})
        reindex(lake, every_record=False)
    except PermissionError as error:
        raise UsageError(f"Cannot write to the lake {lake.path}: {error.strerror}. Check its permissions.") from None
