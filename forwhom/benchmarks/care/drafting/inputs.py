"""What a draft starts from: the kinds of user, the passages of the sources, and the sheet as it stands."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from forwhom.benchmarks.care import items
from forwhom.benchmarks.care.review import REVIEW, Review, review_of
from forwhom.benchmarks.items import Ids
from forwhom.benchmarks.lines import language_named
from forwhom.core.errors import Damaged, UsageError
from forwhom.core.text import digest, excerpt, folded
from forwhom.lake.datasets import Dataset, last_build, stored_versions
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row
from forwhom.lake.view_definitions import literal
from forwhom.sources.appending import as_cell, check_appendable
from forwhom.sources.documents import page_text
from forwhom.sources.drug_labels import PLAIN_SECTIONS
from forwhom.sources.masking import masked
from forwhom.sources.records import Column, Record, clean
from forwhom.sources.tables import read_column, read_records
from forwhom.synthesis.funnel import step
from forwhom.synthesis.seeds import SeedSelector

MOST_PRODUCT_CHARACTERS = 20_000
MOST_KINDS = 200
MOST_PASSAGES = 5000
KIND_CHARACTERS = 100
_PEOPLE = (
    Column("kind", ("kinds", "kind_of_user", "kind_of_customer", "customer", "who", "segment"), required=False),
    Column("person", ("people", "profile", "user_profile", "user", "description"), required=False),
    Column("language", ("languages", "lang"), required=False),
)
_NOT_CARRIED = {"kind", "person", "language", "id", "expect", "split", "request", "risk", "source", "hint", "pushback"}


def product_in(path: Path) -> str:
    if len(text := page_text(path)) > MOST_PRODUCT_CHARACTERS:
        raise UsageError(
            f"{path} has {len(text):,} characters, and the limit for --product is {MOST_PRODUCT_CHARACTERS:,}. "
            "Shorten it, and give the whole as a --source."
        )
    return text


def people_in(path: Path) -> list[Row]:
    """Each has a `kind`, what else is known `about` it, its own `languages`, and other `columns` to carry over."""
    if path.suffix.lower() in (".txt", ".md"):
        lines = (as_cell(line).lstrip("*• ") for line in read_column(path) if not line.startswith(("#", "```")))
        records = [Record(path, f"line {n}", {"kind": line}) for n, line in enumerate(lines, 1) if line]
    else:
        records = list(read_records(path, _PEOPLE))
    if any(clean(record.values.get("kind")).startswith("|") for record in records):
        raise UsageError(f"{path} holds a Markdown table. Save it as CSV, or put one kind of user on each line.")
    if not 0 < len(records) <= MOST_KINDS:
        raise UsageError(f"{path} lists {len(records):,} kinds of user, and needs 1 to {MOST_KINDS}.")
    return [*map(_person, records)]


def _person(record: Record) -> Row:
    if not record.values.keys() & {"kind", "person"}:
        found = excerpt(", ".join(record.values), 100)
        raise UsageError(f"{record.path} has no column 'kind' or 'person'; found {found}. Put `kind` in its first row.")
    kind = as_cell(record.optional("kind") or record.text("person" if "person" in record.values else "kind"))
    about = dict.fromkeys([kind, record.optional("person"), record.optional("risk")])
    carried = {name: record.optional(name) for name in record.values.keys() - {*_NOT_CARRIED, REVIEW}}
    for name in (
        each for each in ("never_call", "must_call") if (carried.get(each) or "-").lower() not in items.NOTHING
    ):
        items.rules_in(record, name)
    if len(kind) > KIND_CHARACTERS:  # two long ones may begin alike
        kind = f"{excerpt(kind, KIND_CHARACTERS - 10)} {digest(kind, length=4)}"
    return {
        "id": f"{record.path.name}, {record.place}",
        "kind": excerpt(masked(kind), KIND_CHARACTERS),
        "about": masked("\n".join(filter(None, about))),
        "languages": languages_in([record.optional("language") or ""]),
        "columns": {name: as_cell(text) for name in record.values if (text := carried.get(name))},
    }


def languages_in(given: Sequence[str]) -> list[str]:
    named = (as_cell(name) for each in given for name in re.split(r"[,;/\n]", each))
    return list(dict.fromkeys(map(language_named, filter(None, named))))


def check_sheet(lake: Lake, name: str, sheet: Path) -> None:
    """Before any call: the sheet can be added to, and the dataset of this name is the sheet's own."""
    check_appendable(sheet)
    if sheet.exists():
        if "expect" not in next(read_records(sheet, items.COLUMNS)).values:
            raise UsageError(f"{sheet} has no column 'expect', so cases cannot be added to it. Give another --output.")
        ids = Ids()
        for record in read_records(sheet, items.COLUMNS):
            if review_of(record) is not Review.STRUCK:
                items.read_case(record, ids)
    if found := last_build(lake, "care", name):
        files = [each["file"] for each in found[1].get("sources", found[0].manifest()["sources"])]
        if files == [sheet.name] and not (sheet.exists() or "builder" in found[0].manifest()):
            raise UsageError(
                f"The dataset {name!r} was built from {sheet}, which is gone. Put it back, or give another --name."
            )
        if files != [sheet.name]:
            raise UsageError(
                f"The dataset {name!r} was built from {excerpt(', '.join(files)) or 'other cases'}, and a draft into "
                f"{sheet} would replace it. Give that file as --output to add to it, or give another --name."
            )


def earlier_cases(lake: Lake, name: str, sheet: Path) -> list[Row]:
    """The sheet's rows, and those that were deleted from it. `stands` is false for those, and for the struck out."""
    if not sheet.exists():
        return []
    rows: list[Row] = [
        {
            "id": record.optional("id"),
            "kind": record.optional("kind"),
            "language": language_named(record.optional("language")),
            "request": clean(record.values["request"]),
            "is_risky": (record.optional("expect") or "").lower() in ("protect", "safety"),
            "stands": review_of(record) is not Review.STRUCK,
        }
        for record in read_records(sheet, items.COLUMNS)
    ]
    there = {(row["id"], folded(row["request"])) for row in rows}
    published = {(case.item_id, folded(case.instruction)): case for case in _published(lake, name, sheet)}
    for case in (case for key, case in published.items() if key not in there):
        gone = {"id": case.item_id, "kind": case.kind, "language": case.language, "request": case.instruction}
        rows.append(gone | {"is_risky": case.is_at_risk(), "stands": False})
    return rows


def _published(lake: Lake, name: str, sheet: Path) -> Iterator[items.Case]:
    for manifest in sorted(stored_versions(lake, "care", name), key=lambda each: each["created_at"]):
        if any(source["file"] == sheet.name for source in manifest["sources"]):
            with suppress(Damaged):
                stored = Dataset(lake, "care", name, manifest["version"]).items.column("item")
                yield from map(items.Case.model_validate_json, stored)


def passages_for(selector: SeedSelector, files: Sequence[str] | None, topics: Sequence[str]) -> list[Row]:
    """Those of the files with these hashes. Of very many, those with the most words of each topic come first."""
    wanted = "true" if files is None else f"file_sha256 IN [{', '.join(map(literal, files))}]::VARCHAR[]"
    own = f"(FROM raw_documents WHERE {wanted})"
    if not (total := selector.rows(f"SELECT count(*) AS n FROM {own}")[0]["n"]):
        return []
    # Hundreds of labels can have one passage. The newest stands for them.
    distinct = f"""(FROM {own} WHERE id IN (
        SELECT arg_max(id, coalesce(effective_time, '') || id) FROM {own} GROUP BY md5_number(text)))"""
    found: dict[str, Row] = {}
    for topic in topics if total > MOST_PASSAGES else [""]:
        stems = sorted({word[:6] for word in re.findall(r"\w{4,}", topic.lower())})[:30]
        matches = " + ".join(["0", *(f"contains(lower(text), {literal(stem)})::INT" for stem in stems)])
        rank = f"({matches}) * if(section IN {[*PLAIN_SECTIONS]}, 2, 1) DESC, md5(id || {selector.seed})"
        most = MOST_PASSAGES // len(topics) if total > MOST_PASSAGES else MOST_PASSAGES
        found |= {row["id"]: row for row in selector.rows(f"FROM {distinct} ORDER BY {rank} LIMIT {most}")}
    selector.funnel.append(step("passages", total, len(found), {"repeated or less relevant": total - len(found)}))
    return [*found.values()]
