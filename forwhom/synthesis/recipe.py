"""What a benchmark provides so that its dataset can be rebuilt."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from pydantic import BaseModel

from forwhom.lake.root import Lake
from forwhom.lake.tables import Row
from forwhom.synthesis.seeds import SeedSelector
from forwhom.synthesis.stages import Piece, Stages

Seeds: TypeAlias = Mapping[str, list[Row]]
Made: TypeAlias = Sequence[Piece[Any]]  # of items and pool entries


class Recipe(ABC):
    options_type: ClassVar[type[BaseModel]]

    def raw_source(self, options: Any) -> str | None:
        """The kind of ingest that has to come first."""
        return None

    def check(self, lake: Lake, name: str, options: Any) -> None:  # noqa: B027
        """Raise, before anything is recorded, if the dataset of this name cannot be made."""

    def select(self, selector: SeedSelector) -> Seeds:
        """Everything that it reads from the lake or from files, as JSON values. A resumed run gets the same.

        A row's `licence` and its `source`, `site` or `subreddit` go on the data card.
        """
        return {}

    @abstractmethod
    async def construct(self, seeds: Seeds, stages: Stages) -> Made:
        """The items, and the pool entries that they draw on."""
