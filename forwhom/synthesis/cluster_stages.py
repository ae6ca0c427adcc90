"""A recipe's stages on a cluster.

Resuming is replaying, so no code travels: a worker replays the recipe up to its stage, and makes the calls for its part
of the rows. Those calls join the stage's journal, from which the leader then runs the stage as it always does.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from forwhom.lake import tables
from forwhom.lake.files import read_rows, write_rows
from forwhom.lake.runs import RunFolder
from forwhom.models.calls import Reply, Request, Unscored, all_of
from forwhom.models.client import Place
from forwhom.models.journal import reply_from
from forwhom.models.stop import Stopped
from forwhom.synthesis.stages import Builder, LeftOut, Piece, Workshop, journal_name

T = TypeVar("T")
U = TypeVar("U")

SHARD_ROWS = 500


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


class _NoCalls:
    async def complete(self, request: Request) -> Reply:
        raise Stopped

    async def close(self) -> None:
        """There is nothing to close."""


async def _make_calls(shop: Workshop, place: Place, pieces: Sequence[Piece[Any]], work: Callable[..., Any]) -> bool:
    """Whether every piece got to its end."""
    waiting, stopped = iter(pieces), []

    async def worker() -> None:
        for piece in waiting:
            try:
                with contextlib.suppress(LeftOut, Unscored):
                    await work(piece.value, Builder(shop, replace(place, used={})))
            except Stopped:
                stopped.append(piece)

    try:
        await all_of(worker() for _ in range(min(shop.window, len(pieces))))
    finally:
        await asyncio.to_thread(place.journal.close)
    return not stopped


@dataclass(kw_only=True)
class WorkerShop(Workshop):
    part: StagePart
    replays_only: bool = True

    async def stage(
        self, name: str, pieces: Sequence[Piece[T]], work: Callable[[T, Builder], Awaitable[Iterable[U]]]
    ) -> list[Piece[U]]:
        if name != self.part.stage:
            return await super().stage(name, pieces, work)
        place = Place(self.journal(self.part.journal), self.labels, shared=self.journal(journal_name(name)))
        await _make_calls(self, place, pieces[self.part.start : self.part.stop], work)
        raise PartDone


@dataclass(kw_only=True)
class LeaderShop(Workshop):
    run: RunFolder
    spread: Callable[[Sequence[StagePart]], Awaitable[None]]

    async def stage(
        self, name: str, pieces: Sequence[Piece[T]], work: Callable[[T, Builder], Awaitable[Iterable[U]]]
    ) -> list[Piece[U]]:
        # Workers have no use of the lake's cache, so what it holds goes into the journal first.
        from_cache = replace(self, client=replace(self.client, backend=_NoCalls()))
        if not await _make_calls(from_cache, Place(self.journal(journal_name(name)), self.labels), pieces, work):
            await self.spread([StagePart(name, n, n + SHARD_ROWS) for n in range(0, len(pieces), SHARD_ROWS)])
            gather_parts(self.run, self)
        return await super().stage(name, pieces, work)


def gather_parts(run: RunFolder, shop: Workshop) -> None:
    """Move workers' calls into their stages' journals, and the cache. Safe to repeat after a kill."""
    for whole in {path.stem.partition(".part-")[0] for path in run.tables("calls") if ".part-" in path.stem}:
        table, parts = (
            run.table("calls", whole),
            [p for p in run.tables("calls") if p.stem.startswith(f"{whole}.part-")],
        )
        made = [row for path in parts for row in read_rows(path)]
        write_rows(table, tables.CALLS, list({row["call_id"]: row for row in (*read_rows(table), *made)}.values()))
        for row in made:
            shop.client.keep(row["key"], reply_from(row))
        for path in parts:
            path.unlink()
