"""A recipe's stages on a cluster.

Resuming is replaying, so no code travels: a worker replays the recipe up to its stage, and makes the calls for its part
of the rows. Those calls join the stage's journal, from which the leader then runs the stage as it always does.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, TypeVar

from forwhom.core.tuning import tuning
from forwhom.lake.runs import RunFolder
from forwhom.models.backends.selection import NoCalls
from forwhom.models.calls import Unscored, each_of
from forwhom.models.client import Place
from forwhom.models.journal import reply_from
from forwhom.models.stop import Stopped
from forwhom.synthesis.stages import Builder, LeftOut, Piece, Stages, journal_name

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class StagePart:
    stage: str
    start: int
    stop: int

    @property
    def journal(self) -> str:
        return f"{journal_name(self.stage)}.part-{self.start}"


class PartDone(Exception):
    """A worker needs no later stage."""


async def _make_calls(stages: Stages, place: Place, pieces: Sequence[Piece[Any]], work: Callable[..., Any]) -> bool:
    """Whether every piece got to its end."""

    async def gets_to_its_end(piece: Piece[Any]) -> bool:
        try:
            with suppress(LeftOut, Unscored):
                await work(piece.value, Builder(stages, replace(place, used={})))
        except Stopped:
            return False
        return True

    async with aclosing(place.journal):
        return all(await each_of(pieces, gets_to_its_end, stages.window))


@dataclass(kw_only=True)
class WorkerStages(Stages):
    part: StagePart
    replays_only: bool = True

    async def run(
        self, name: str, pieces: Sequence[Piece[T]], work: Callable[[T, Builder], Awaitable[Iterable[U]]]
    ) -> list[Piece[U]]:
        if name != self.part.stage:
            return await super().run(name, pieces, work)
        place = Place(self.journal(self.part.journal), self.labels, shared=self.journal(journal_name(name)))
        await _make_calls(self, place, pieces[self.part.start : self.part.stop], work)
        raise PartDone


@dataclass(kw_only=True)
class LeaderStages(Stages):
    folder: RunFolder
    spread: Callable[[Sequence[StagePart]], Awaitable[None]]

    async def run(
        self, name: str, pieces: Sequence[Piece[T]], work: Callable[[T, Builder], Awaitable[Iterable[U]]]
    ) -> list[Piece[U]]:
        # Workers have no use of the lake's cache, so what it holds goes into the journal first.
        from_cache = replace(self, client=replace(self.client, backend=NoCalls()))
        if not await _make_calls(from_cache, Place(self.journal(journal_name(name)), self.labels), pieces, work):
            size = tuning().stage_part_rows
            await self.spread([StagePart(name, n, n + size) for n in range(0, len(pieces), size)])
            gather_parts(self.folder, self)
        return await super().run(name, pieces, work)


def gather_parts(run: RunFolder, stages: Stages) -> None:
    """Move workers' calls into their stages' journals, and the cache. Safe to repeat after a kill."""
    parts = [table for table in run.tables("calls") if ".part-" in table.name]
    for name, group in groupby(parts, lambda table: table.name.partition(".part-")[0]):
        whole, own = run.table("calls", name), list(group)
        made = [row for table in own for row in table.rows()]
        whole.write(list({row["call_id"]: row for row in (*whole.rows(), *made)}.values()))
        for row in made:
            stages.client.keep(row["key"], reply_from(row))
        for table in own:
            table.remove()
