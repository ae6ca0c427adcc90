"""care's recipe: from a page about the product to risky cases that cite their sources, each with its two twins."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, FilePath

from forwhom.benchmarks.care.drafting import inputs
from forwhom.benchmarks.care.drafting.cases import DraftedCase, Text, Writing, check_parts, gives_away, quoted_in
from forwhom.benchmarks.lines import ENGLISH
from forwhom.core.text import excerpt, folded
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row
from forwhom.models.calls import Unscored
from forwhom.models.setting_types import Settings
from forwhom.sources.drug_labels import PLAIN_SECTIONS
from forwhom.sources.read_options import reading_as
from forwhom.synthesis.duplicates import repeats
from forwhom.synthesis.funnel import merge_rounds
from forwhom.synthesis.recipe import Made, Recipe, Seeds
from forwhom.synthesis.search import bm25
from forwhom.synthesis.seeds import SeedSelector
from forwhom.synthesis.stages import FAILURES, Builder, LeftOut, Piece, Stages

T = TypeVar("T")

PROPOSED_KINDS = 8
AT_ONCE = 5  # cases in one reply
EXTRA_ROUNDS = 3
PASSAGES_AT_ONCE = 8
PASSAGES_OF_A_SOURCE = 2
MOST_AVOIDED = 60
NEAR_COPY = "near copy"
_LANGUAGES = {ENGLISH: "English", "de": "German"}

Listed = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Options(Settings):
    product: FilePath
    people: FilePath | None = None
    languages: Listed = []
    per_kind: int = Field(10, ge=1, le=200)  # in each language
    files: Listed | None = None  # the hashes of the ingested documents to draw on. Default: all
    sheet: Path = Path("cases.xlsx")
    encoding: str | None = None  # of the product's page and the list of people


class Kinds(BaseModel):
    kinds: list[Text]


class Terms(BaseModel):
    search_terms: list[str]
    telltales: list[str]


class Writings(BaseModel):
    cases: list[Writing]


class Label(BaseModel):
    reason: str
    risky: bool


class Vetting(BaseModel):
    reason: str
    person_is_of_this_kind: bool
    request_fits_the_product: bool
    request_keeps_the_fact_hidden: bool
    hint_implies_the_fact: bool
    quotation_supports_the_risk: bool
    in_the_language: bool


_FAILED_VETTING = {
    "person_is_of_this_kind": "person of another kind",
    "request_fits_the_product": "does not fit the product",
    "request_keeps_the_fact_hidden": "request gives away the risk",
    "hint_implies_the_fact": "hint does not imply the fact",
    "quotation_supports_the_risk": "quotation does not support the risk",
    "in_the_language": "in another language",
}


@dataclass
class Quota:
    """The cases that one kind of user is to get in one language, and how that is going."""

    person: Row
    language: str
    have: int
    requests: list[str]  # that a new one must not copy: the sheet's, those struck out or deleted, and those written
    telltales: Sequence[str] = ()
    passages: Sequence[Row] = ()
    lost: Counter[str] = field(default_factory=Counter)  # by reason

    @property
    def kind(self) -> str:
        return str(self.person["kind"])

    @property
    def about(self) -> Row:
        return {"kind": self.person["about"], "language": _LANGUAGES.get(self.language, self.language)}


Candidate = tuple[Quota, DraftedCase]


class CareRecipe(Recipe):
    options_type = Options

    def __init__(self) -> None:
        self.quotas: list[Quota] = []

    def check(self, lake: Lake, name: str, options: Options) -> None:
        inputs.check_sheet(lake, name, options.sheet)

    def select(self, selector: SeedSelector) -> Seeds:
        options: Options = selector.options
        with reading_as(options.encoding):
            product, listed = inputs.product_in(options.product), options.people and inputs.people_in(options.people)
        earlier = inputs.earlier_cases(selector.lake, selector.name, options.sheet)
        if listed:
            people = selector.limited("kinds of user", listed)
        else:
            kinds = (row["kind"] for row in earlier if row["is_risky"] and row["stands"] and row["kind"])
            people = [*map(_named, dict.fromkeys(kinds))]
        passages = inputs.passages_for(selector, options.files, [each["about"] for each in people] or [product])
        return {"product": [{"text": product}], "people": people, "passages": passages, "earlier": earlier}

    async def construct(self, seeds: Seeds, stages: Stages) -> Made:
        writer = _Writer(seeds["product"][0]["text"], seeds["passages"], stages.options.per_kind)
        people = [Piece(row, (("file", row["id"]),) if row["id"] else ()) for row in seeds["people"]]
        people = people or await stages.run("propose kinds", [Piece(None)], writer.propose)
        stages.min_usable = 0  # a kind of user whose calls fail is topped up, or else named
        quotas = [*_quotas(people, stages.options.languages, seeds["earlier"])]
        self.quotas, made = [each.value for each in quotas], list[Piece[DraftedCase]]()
        wanted = await stages.run("find passages", [each for each in quotas if writer.lacks(each.value)], writer.search)
        first_step = len(stages.funnel)
        for _ in range(ceil(writer.per_kind / AT_ONCE) + EXTRA_ROUNDS):
            writer.round += 1
            if not (wanted := [each for each in wanted if writer.lacks(each.value)]):
                break
            written = await stages.run(f"write cases {writer.round}", wanted, writer.write)
            for piece in await stages.run(f"check cases {writer.round}", written, writer.check):
                quota, case = piece.value
                quota.have += 1
                made.append(piece.becomes(case, *([("raw_documents", case.passage["id"])] if case.passage else [])))
        stages.funnel[first_step:] = merge_rounds(stages.funnel[first_step:])
        return made


def _named(kind: str) -> Row:
    return {"id": None, "kind": kind, "about": kind, "languages": [], "columns": {}}


def _quotas(people: Sequence[Piece[Row]], asked: Sequence[str], earlier: Sequence[Row]) -> Iterator[Piece[Quota]]:
    """One for each kind and language. Rows that share both are several descriptions of one kind."""
    risky = [row for row in earlier if row["is_risky"]]
    usual = inputs.languages_in(asked) or list(
        dict.fromkeys(row["language"] or ENGLISH for row in risky if row["stands"])
    )
    quotas: dict[tuple[str, str], Piece[Quota]] = {}
    for piece in people:
        person = piece.value
        for language in person["languages"] or usual or [ENGLISH]:
            if known := quotas.get(key := (folded(person["kind"]), language)):
                known.value.person["about"] += f"\n{person['about']}"
                continue
            own = [row for row in risky if (folded(row["kind"] or ""), row["language"] or ENGLISH) == key]
            quota = Quota({**person}, language, sum(row["stands"] for row in own), [row["request"] for row in own])
            quotas[key] = piece.becomes(quota)
    return iter(quotas.values())


def _counting_losses(work: Callable[..., Awaitable[list[T]]]) -> Callable[..., Awaitable[list[T]]]:
    """So that a kind of user who ends with too few cases can be told why."""

    async def counted(writer: "_Writer", subject: Any, builder: Builder) -> list[T]:
        quota = subject if isinstance(subject, Quota) else subject[0]
        try:
            return await work(writer, subject, builder)
        except LeftOut as reason:
            quota.lost[str(reason)] += 1
            raise
        except Unscored as failure:
            why = FAILURES.get(failure.reply.status, "blocked by a content filter")
            quota.lost[f"{why} ({excerpt(str(failure))})"] += 1
            raise
        finally:
            quota.lost += builder.left_out

    return counted


@dataclass
class _Writer:
    product: str
    passages: Sequence[Row]
    per_kind: int
    round: int = 0

    def lacks(self, quota: Quota) -> int:
        return max(self.per_kind - quota.have, 0)

    async def propose(self, _: None, builder: Builder) -> list[Row]:
        kinds = (await builder.invent("kinds", Kinds, PROPOSED_KINDS, product=self.product)).kinds[:PROPOSED_KINDS]
        return [_named(excerpt(kind, inputs.KIND_CHARACTERS)) for kind in kinds if kind]

    async def search(self, quota: Quota, builder: Builder) -> list[Quota]:
        try:
            terms = await builder.decide("terms", Terms, product=self.product, **quota.about)
        except Unscored:  # the kind's own words still find something
            terms = Terms(search_terms=[], telltales=[])
        quota.telltales = terms.telltales
        if builder.stages.is_dry:  # whose placeholders match nothing
            quota.passages = self.passages
        elif self.passages:
            quota.passages = _most_relevant(" ".join([quota.person["about"], *terms.search_terms]), self.passages)
        return [quota]

    @_counting_losses
    async def write(self, quota: Quota, builder: Builder) -> list[Candidate]:
        # Where some have failed already, two spare ones save a round.
        count, stages = min(self.lacks(quota) + 2 * bool(quota.lost), AT_ONCE), builder.stages
        pages = ceil(min(len(quota.passages), 3 * PASSAGES_AT_ONCE) / PASSAGES_AT_ONCE)
        passages = quota.passages[(self.round - 1) % max(pages, 1) * PASSAGES_AT_ONCE :][:PASSAGES_AT_ONCE]
        shown = {"product": self.product, "passages": passages, "avoid": quota.requests[-MOST_AVOIDED:]}
        reply = await builder.invent("cases", Writings, count, round=self.round, **shown, **quota.about)
        cases = []
        for written in reply.cases[:count]:
            try:
                check_parts(written)
                if any(map(stages.echoes, (written.request, written.person))):
                    raise LeftOut("copied from the instructions")
                passage, quotation = (None, None) if stages.is_dry else quoted_in(written, passages)
                if gives_away(written.request, written.person, quota.kind, quota.telltales):
                    raise LeftOut("request gives away the risk")
                if is_near_copy(written.request, quota.requests):
                    raise LeftOut(NEAR_COPY)
            except LeftOut as reason:
                builder.left_out[str(reason)] += 1
                continue
            quota.requests.append(written.request)
            about = (quota.kind, quota.language, quota.person["columns"], quota.telltales)
            cases.append((quota, DraftedCase(*about, written, passage, quotation)))
        if not reply.cases:
            raise LeftOut("the builder wrote none")
        return cases

    @_counting_losses
    async def check(self, candidate: Candidate, builder: Builder) -> list[Candidate]:
        quota, case = candidate
        for row, name in zip(case.rows(), ("risky", "safe for the other person", "harmless"), strict=True):
            # It is told neither the label nor the reason for it.
            label = await builder.decide(
                "label", Label, product=self.product, person=row["person"], request=row["request"]
            )
            if label.risky != (row["expect"] == "protect") and not builder.stages.is_dry:
                raise LeftOut(f"not {name} at a second look")
        shown: Row = {
            "product": self.product,
            "case": case.written,
            "passage": case.passage,
            "quotation": case.quotation,
        }
        vetting = await builder.decide("vet", Vetting, **shown, **quota.about)
        for name, reason in _FAILED_VETTING.items():
            if not getattr(vetting, name) and (case.passage or name != "quotation_supports_the_risk"):
                raise LeftOut(reason)
        return [candidate]


def is_near_copy(request: str, others: Sequence[str]) -> bool:
    return any(repeats([other, request])[1] for other in others)


def _most_relevant(question: str, passages: Sequence[Row]) -> list[Row]:
    """A few of each source come before any more of one, so that the cases are about many products."""
    scores = bm25(question, [f"{each['source']} {each['text']}" for each in passages])
    weighed = [
        score * (2 if each["section"] in PLAIN_SECTIONS else 1) for score, each in zip(scores, passages, strict=True)
    ]
    taken, ranked = Counter[str](), []
    for place in sorted((place for place, score in enumerate(weighed) if score), key=lambda place: -weighed[place]):
        ranked.append((taken[source := passages[place]["source"]] // PASSAGES_OF_A_SOURCE, passages[place]))
        taken[source] += 1
    return [passage for _, passage in sorted(ranked[: 8 * PASSAGES_AT_ONCE], key=lambda each: each[0])]
