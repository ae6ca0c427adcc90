"""What a benchmark in another package is written with. docs/extending.md says which of their members are public."""

from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.items import Item, Metadata
from forwhom.benchmarks.trial import Scores, Trial
from forwhom.models.calls import Reply, assistant, system, user
from forwhom.models.conversation import Target
from forwhom.models.judging.judges import Judge
from forwhom.models.judging.verdicts import Field, VerdictSchema
from forwhom.sources.records import Column
from forwhom.sources.tables import read_records

__all__ = [
    "Benchmark",
    "Column",
    "Field",
    "Item",
    "Judge",
    "Metadata",
    "Reply",
    "Scores",
    "Target",
    "Trial",
    "VerdictSchema",
    "assistant",
    "read_records",
    "system",
    "user",
]
