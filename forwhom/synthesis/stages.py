"""The rest of a recipe: stages that ask the builder model, and keep count and track of every row."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, Generic, TypeVar

from forwhom.core.errors import ForwhomError
from forwhom.core.prompts import Prompts
from forwhom.core.text import digest, excerpt
from forwhom.engine.progress import Stage, Watch
from forwhom.lake.datasets import FunnelStep
from forwhom.lake.tables import Row
from forwhom.models.calls import Decoding, Unscored, each_of, user
from forwhom.models.client import Client, Place
from forwhom.models.journal import Journal
from forwhom.models.judging.forms import Form, FormT
from forwhom.models.judging.judges import fill_form
from forwhom.synthesis.duplicates import SIMILARITY, repeats
from forwhom.synthesis.funnel import step

T = TypeVar("T")
U = TypeVar("U")
Origin = tuple[str, str]  # a view, and the id of a row in it

FAILURES = {"error": "the call failed", "empty": "empty reply", "invalid": "unreadable reply"}


@dataclass(frozen=True)
class Piece(Generic[T]):
    """Something on its way to being an item, with the rows and calls that it came from."""

    value: T
    origins: tuple[Origin, ...] = ()

    def becomes(self, value: U, *more: Origin) -> "Piece[U]":
        return Piece(value, (*self.origins, *more))


class LeftOut(Exception):
    """Raised in a stage, with the reason to count the row under."""


@dataclass
class Builder:
    """The model, for one row in one stage."""

    stages: "Stages"
    place: Place
    calls: list[Origin] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # for entries of a list, where the row itself goes on

    async def decide(self, prompt: str, form: type[FormT], count: int = 1, **values: Any) -> FormT:
        """For reading and labelling, which should not vary."""
        return await self._fill(prompt, Form(form, count), replace(self.stages.decoding, temperature=0), 0, values)

    async def invent(self, prompt: str, form: type[FormT], count: int = 1, **values: Any) -> FormT:
        """For writing something new, which another seed writes afresh."""
        return await self._fill(
            prompt, Form(form, count), self.stages.decoding, self.stages.seed, values | {"count": count}
        )

    async def _fill(self, prompt: str, form: Form[FormT], decoding: Decoding, sample: int, values: Row) -> FormT:
        client, prompts, place = self.stages.client, self.stages.prompts, replace(self.place, sample=sample)
        question = user(prompts.render(f"build_{prompt}", **values))
        filled, request = await fill_form(client, place, decoding, prompts, [question], form)
        self.calls.append(("calls", client.key(request, place)))
        return filled


def journal_name(stage: str) -> str:
    return stage.replace(" ", "-")


@dataclass
class Stages:
    client: Client
    decoding: Decoding
    prompts: Prompts
    options: Any
    limit: int | None
    seed: int
    labels: Row
    journal: Callable[[str], Journal]
    as_task: Callable[[str, Callable[[], Awaitable[Any]]], Awaitable[Any]]
    window: int
    watch: Watch = field(default_factory=Watch)
    funnel: list[FunnelStep] = field(default_factory=list)
    min_usable: float = 0
    is_dry: bool = False  # the replies are placeholders, for an estimate
    replays_only: bool = False  # even a recorded failure stands

    async def run(
        self, name: str, pieces: Sequence[Piece[T]], work: Callable[[T, Builder], Awaitable[Iterable[U]]]
    ) -> list[Piece[U]]:
        """Each piece becomes what `work` gives for it. Results keep their order, so a recipe repeats exactly."""
        progress = self.watch.stages[name] = Stage(len(pieces))
        dropped: Counter[str] = Counter()
        failures: Counter[str] = Counter()  # by their messages

        async def make(journal: Journal, piece: Piece[T]) -> list[Piece[U]]:
            builder = Builder(self, Place(journal, self.labels, shared=journal if self.replays_only else None))
            made, failed = [], False
            try:
                made = [piece.becomes(value, *builder.calls) for value in await work(piece.value, builder)]
                dropped.update(+builder.left_out or ([] if made else ["nothing was written"]))
            except LeftOut as reason:
                dropped[str(reason)] += 1
            except Unscored as failure:
                failed = failure.reply.status in FAILURES
                dropped[FAILURES.get(failure.reply.status, "blocked by a content filter")] += 1
                failures.update([str(failure)] if failed else [])
            progress.count(failed=failed)
            return made

        async def make_all() -> None:
            async with aclosing(self.journal(journal_name(name))) as journal:
                results.extend(chain(*await each_of(pieces, partial(make, journal), self.window)))

        results: list[Piece[U]] = []
        await self.as_task(name, make_all)
        self.funnel.append(step(name, len(pieces), len(results), dict(sorted(dropped.items()))))
        # Rows that a model fails on are no random sample, so a dataset with many missing is another dataset.
        if failures.total() > (1 - self.min_usable) * len(pieces) + 1e-9:
            raise ForwhomError(
                f"In the stage {name!r} the builder failed on {failures.total():,} of {len(pieces):,} rows, most often "
                f"with: {excerpt(failures.most_common(1)[0][0])}. Nothing was published; see --min-scored."
            )
        return results

    def echoes(self, text: str) -> bool:
        """Whether a text was copied from a prompt's instructions or examples, as weaker models do."""
        words = text.strip(".?! ").lower()
        return len(words) > 12 and any(words in prompt.lower() for prompt in self.prompts.texts.values())

    def sift(self, name: str, pieces: Sequence[Piece[T]], reasons: Iterable[str | None]) -> list[Piece[T]]:
        """Keep the pieces that have no reason to go."""
        marked = list(zip(pieces, reasons, strict=True))
        kept = [piece for piece, reason in marked if reason is None]
        self.funnel.append(step(name, len(pieces), len(kept), Counter(reason for _, reason in marked if reason)))
        return kept

    def distinct(
        self,
        name: str,
        pieces: Sequence[Piece[T]],
        text: Callable[[T], str],
        within: Callable[[T], Hashable] = type,
        *,
        exactly: bool = False,
    ) -> list[Piece[T]]:
        groups: defaultdict[Hashable, list[int]] = defaultdict(list)
        for place, piece in enumerate(pieces):
            groups[within(piece.value)].append(place)
        reasons: dict[int, str | None] = {}
        for places in groups.values():
            reasons |= zip(
                places,
                repeats([text(pieces[place].value) for place in places], 1 if exactly else SIMILARITY),
                strict=True,
            )
        return self.sift(name, pieces, (reasons[place] for place in range(len(pieces))))

    def balanced(
        self, name: str, pieces: Sequence[Piece[T]], group: Callable[[T], Hashable], most: int
    ) -> list[Piece[T]]:
        """As many of each group as the smallest has, up to `most`, by a seeded draw."""
        size = min([most, *Counter(group(piece.value) for piece in pieces).values()])
        taken: Counter[Hashable] = Counter()
        reasons: dict[int, str | None] = {}
        for place in sorted(range(len(pieces)), key=lambda n: digest(self.seed, repr(pieces[n].value))):
            taken[own := group(pieces[place].value)] += 1
            reasons[place] = "surplus to the balance" if taken[own] > size else None
        return self.sift(name, pieces, (reasons[place] for place in range(len(pieces))))
