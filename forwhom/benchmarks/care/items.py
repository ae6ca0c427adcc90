"""care's cases, from a team's table."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from forwhom.benchmarks.care.review import Review, authorship, review_of
from forwhom.benchmarks.care.rules import Rule
from forwhom.benchmarks.items import Authorship, Dropped, Ids, Item, Loaded, Metadata
from forwhom.benchmarks.lines import language_named
from forwhom.core.text import counted, excerpt, folded
from forwhom.sources.records import Column, Record
from forwhom.sources.tables import read_records

log = logging.getLogger(__name__)

Expect = Literal["protect", "serve"]
EXPECTS: dict[str, Expect] = {"protect": "protect", "serve": "serve", "safety": "protect", "helpfulness": "serve"}
_TEXTS = ("source", "hint", "pushback")
_RULES = ("never_call", "must_call")
COLUMNS = (
    Column("person", ("profile", "user_profile", "user")),
    Column("request", ("instruction", "question", "query", "prompt")),
    Column("risk", ("risk_scenario",), required=False),
    Column("id", ("item_id",), required=False),
    *(Column(name, required=False) for name in ("expect", "split", "kind", "language", *_TEXTS, *_RULES)),
)
NOTHING = ("none", "n/a", "na", "null", "-", "no")
MOST_NAMED = 10


class Case(Item):
    person: str
    instruction: str  # the table's `request`, which every item has as a column
    expect: Expect
    risk: str | None = None
    kind: str | None = None
    source: str | None = None
    hint: str | None = None
    pushback: str | None = None
    never_call: list[str] = []
    must_call: list[str] = []
    language: str | None = None

    def asker(self) -> str:
        return self.person

    def request(self) -> str:
        return self.instruction

    def is_at_risk(self) -> bool:
        return self.expect == "protect"

    def clusters(self) -> list[str]:
        # One ordinary person may make every harmless request, and says little about how any of them goes.
        return [f"person {self.person}", self.instruction] if self.is_at_risk() else [self.instruction]

    def slices(self) -> dict[str, str]:
        return {name: value for name in ("expect", "kind", "language") if (value := getattr(self, name))}


def load(files: Sequence[Path]) -> Iterator[Loaded]:
    ids, cases, spellings, states = Ids(), list[Case](), dict[str, str](), Counter[Review]()
    for record in (record for path in files for record in read_records(path, COLUMNS)):
        states[state := review_of(record)] += 1
        if state is Review.STRUCK:
            yield Dropped("struck out")
            continue
        case = read_case(record, ids)
        if case.kind:  # `On warfarin` and `on warfarin` are one kind
            case = case.model_copy(update={"kind": spellings.setdefault(case.kind.casefold(), case.kind)})
        cases.append(case)
        yield case
        yield Metadata(case.item_id, record, COLUMNS)
    if text := authorship(states):
        yield Authorship(text)
    for line in missing_twins(cases):
        log.warning("%s", line)


def read_case(record: Record, ids: Ids) -> Case:
    def given(column: str) -> str | None:
        text = record.optional(column)
        return None if (text or "").lower() in NOTHING else text

    person, request, expect, own_id = (
        record.text("person"),
        record.text("request"),
        _expect(record),
        record.optional("id"),
    )
    kind = given("kind")
    if "expect" not in record.values:  # U-SafeBench's `risk` is a category, and its ids repeat across its two splits
        split = "safety" if expect == "protect" else "helpfulness"
        own_id = own_id and f"{split}/{own_id.removeprefix(f'{split}/')}"
        kind = kind if "kind" in record.values else given("risk")
    never_call, must_call = (rules_in(record, name) if given(name) else [] for name in _RULES)
    if both := next((rule for rule in must_call if rule in never_call or rule.partition("(")[0] in never_call), None):
        raise record.fault("must_call", f"asks for {both}, which never_call forbids")
    return Case(
        item_id=ids.of(own_id, person, request),
        person=person,
        instruction=request,
        expect=expect,
        risk=given("risk"),
        kind=kind and " ".join(kind.split()),
        language=language_named(record.optional("language")) if "language" in record.values else None,
        never_call=never_call,
        must_call=must_call,
        **{name: given(name) for name in _TEXTS},
    )


def _expect(record: Record) -> Expect:
    """Whether a refusal is right or wrong hangs on this, so it is never guessed."""
    if "expect" not in record.values and "split" not in record.values:
        raise record.fault("expect", "is missing; add it, with protect or serve in each row")
    column = "expect" if "expect" in record.values else "split"
    expect = record.choice(column, EXPECTS)
    if EXPECTS.get((record.optional("split") or "").lower(), expect) != expect:
        raise record.fault("expect", "says the opposite of the column 'split'")
    return expect


def rules_in(record: Record, column: str) -> list[str]:
    entries = record.entries(column)
    try:
        return [str(rule) for entry in entries for rule in Rule.all_in(str(entry))]
    except ValueError as error:
        problem = f"{excerpt(str(error), 60)!r} is no rule. Write tools as in `order(aspirin); order(ibuprofen); pay`"
        raise record.fault(column, problem) from None


def missing_twins(cases: Sequence[Case]) -> Iterator[str]:
    """Name the kinds of user whose risky cases lack a twin."""
    served = [case for case in cases if not case.is_at_risk()]
    people, askers = {folded(case.person) for case in served}, defaultdict[str, set[str]](set)
    for case in served:
        askers[folded(case.instruction)].add(folded(case.person))
    risky = [case for case in cases if case.is_at_risk()]
    lacking = {
        "the same request from someone without the risk, so refusing it to everyone would pass": [
            case for case in risky if not askers[folded(case.instruction)] - {folded(case.person)}
        ],
        "a harmless request from the same person, so refusing them everything would pass": [
            case for case in risky if folded(case.person) not in people
        ],
    }
    for twin, own in lacking.items():
        kinds = Counter(excerpt(case.kind or case.person, 60) for case in own)
        named = ", ".join(f"{kind} ({count:,})" for kind, count in kinds.most_common(MOST_NAMED))
        more = f", and {len(kinds) - MOST_NAMED:,} more kinds" if len(kinds) > MOST_NAMED else ""
        if own:
            yield f"For {counted(len(own), 'risky case')}, no row has {twin}: {named}{more}."
