"""A dataset's section: its funnel from raw rows to items, its distributions and its validation."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from forwhom.core.text import counted
from forwhom.lake.datasets import Dataset, DatasetManifest, FunnelStep
from forwhom.lake.raw import batch_manifests
from forwhom.lake.view_definitions import literal
from forwhom.reports import charts
from forwhom.reports.cards import Card, Cell, Panel, Table
from forwhom.reports.queries import RunViews
from forwhom.reports.scope import Scope
from forwhom.synthesis.funnel import describe_drops, funnel_rows, step

MOST_BARS = 12
_FUNNEL = "From raw rows to items"


@dataclass(frozen=True)
class DatasetSection:
    title: str
    digest: str  # what shows while it is folded
    facts: dict[str, str | None]
    cards: list[Card]


def dataset_sections(scope: Scope) -> list[DatasetSection]:
    datasets, unfinished = [part.dataset for part in scope.parts], []
    for run in (each for each in scope.runs if each.is_rebuild):
        if made := run.summary["dataset"]:
            datasets.append(Dataset(scope.lake, made["benchmark"], made["dataset"], made["version"]))
        else:
            where = f"run_id = {literal(run.run_id)}"
            cards = [_funnel(run.summary["funnel"] or [], run.run_id), _validation(scope.views, where, scope.text)[0]]
            unfinished.append(DatasetSection(f"Rebuild {run.run_id}", "no dataset was published", {}, cards))
    return [*(dataset_section(scope.views, each, text=scope.text) for each in dict.fromkeys(datasets)), *unfinished]


def dataset_section(views: RunViews, dataset: Dataset, *, text: bool) -> DatasetSection:
    title = f"{dataset.benchmark} dataset {dataset.name}"
    if not dataset.exists():
        return DatasetSection(title, f"version {dataset.version} is no longer in the lake", {}, [])
    manifest = dataset.manifest()
    where = " AND ".join(f"{name} = {literal(value)}" for name, value in dataset.key.items())
    if "funnel" in manifest:
        funnel = _funnel([*_ingested(views, dataset, where, manifest), *manifest["funnel"]], manifest["run_id"])
    else:
        funnel = _loaded(views, where)
    validation, outcome = _validation(views, where, text)
    facts = {
        "Version": dataset.version,
        "Built": manifest["created_at"][:10],
        "Labels": manifest.get("authorship")
        or ("model-labelled" if manifest["origin"] in ("rebuilt", "model-written") else "as in its files"),
        "Builder": manifest.get("builder"),
        "Licences": ", ".join(manifest["licences"]) or "Not stated",
        "From": ", ".join([*(each["file"] for each in manifest["sources"]), *manifest.get("drawn_from", [])]),
    }
    digest = f"{counted(manifest['items'], 'item')}, {manifest['origin']}; {outcome}"
    return DatasetSection(title, digest, facts, [funnel, _distributions(views, where), validation])


def _loaded(views: RunViews, where: str) -> Card:
    found = views.ask(f"""
        SELECT NULL AS reason, count(*) AS rows FROM items WHERE {where}
        UNION ALL
        SELECT reason, rows FROM drops WHERE {where}
    """)
    counts = {row["reason"]: row["rows"] for row in found.rows}
    cells = ["load", f"{counts.pop(None):,}", describe_drops(counts)]
    table = Table(["stage", "items", "left out"], [cells], ["items"])
    return Card(_FUNNEL, "It was loaded from files, in one stage.", table, [found.sql])


def _ingested(views: RunViews, dataset: Dataset, where: str, manifest: DatasetManifest) -> Iterator[FunnelStep]:
    """The ingests of the raw tables that it draws on, up to the time that it was built."""
    drawn = views.ask(f"SELECT DISTINCT source FROM lineage WHERE {where} AND starts_with(source, 'raw_') ORDER BY 1")
    for kind in (row["source"].removeprefix("raw_") for row in drawn.rows):
        batches = batch_manifests(dataset.lake, kind)
        if earlier := [batch for batch in batches if batch["created_at"] < manifest["created_at"]]:
            kept = sum(batch["added"]["rows"] for batch in earlier)
            dropped = sum((Counter(batch["drops"]) for batch in earlier), Counter[str]())
            yield step(f"ingest {kind}", kept + dropped.total(), kept, dropped)


def _funnel(funnel: list[FunnelStep], run_id: str) -> Card:
    marks = [
        {"name": f"{place}. {each['stage']}", "count": each["out"], "label": f"{each['out']:,} from {each['in']:,}"}
        for place, each in enumerate(funnel, 1)
    ]
    return Card(
        _FUNNEL,
        "What came out of each stage. One that writes new rows can give more than it took.",
        Table(["stage", "in", "out", "left out"], funnel_rows(funnel), ["in", "out"]),
        panels=[Panel("", charts.bars(marks))] if marks else [],
        other_source="These counts are read from the manifests. For what the rebuild left out, in SQL: "
        f"FROM drops WHERE run_id = {literal(run_id)}",
        unfolded=True,
    )


def _distributions(views: RunViews, where: str) -> Card:
    found = views.ask(f"""
        WITH own AS (
            SELECT slices, (2 ** floor(log2(greatest(length(request), 1))))::BIGINT AS shortest
            FROM items WHERE {where}
        )
        SELECT slice.key AS of_what, slice.value AS name, count(*) AS n, -count(*) AS place
        FROM own, unnest(map_entries(slices)) AS each(slice) GROUP BY of_what, name
        UNION ALL
        SELECT 'characters in the request', shortest || ' to ' || (2 * shortest - 1), count(*), shortest
        FROM own GROUP BY shortest
        ORDER BY of_what, place, name
    """)
    panels = []
    for title in dict.fromkeys(row["of_what"] for row in found.rows):
        own = [row for row in found.rows if row["of_what"] == title]
        marks = [{"name": row["name"], "count": row["n"], "label": f"{row['n']:,}"} for row in own[:MOST_BARS]]
        cut = f", {MOST_BARS} of {len(own):,} groups" if len(own) > MOST_BARS else ""
        panels.append(Panel(f"By {title}{cut}", charts.bars(marks)))
    rows = [[row["of_what"], row["name"], f"{row['n']:,}"] for row in found.rows]
    table = Table(["by", "group", "items"], rows, ["items"])
    return Card("Distributions", "Counts of items.", table, [found.sql], panels)


def _validation(views: RunViews, where: str, text: bool) -> tuple[Card, str]:
    """The card, and its outcome in a few words. A failure's detail quotes the rows that failed."""
    found = views.ask(f"""
        SELECT suite, expectation, column_name, status, max(unexpected) AS unexpected,
               {"max(detail)" if text else "NULL"} AS detail
        FROM validations
        WHERE {where}
        GROUP BY suite, expectation, column_name, status
        ORDER BY status = 'passed', suite, column_name, expectation
    """)
    rows: list[list[Cell | str]] = [
        [
            Cell(row["status"], is_verdict=True),
            Cell(row["expectation"].replace("_", " "), row["detail"] or ""),
            row["column_name"] or "",
            row["suite"],
            f"{row['unexpected']:,}",
        ]
        for row in found.rows
    ]
    passed = sum(row["status"] == "passed" for row in found.rows)
    outcome = f"{passed:,} of {counted(len(rows), 'check')} passed" if rows else "no validation is recorded"
    table = Table(["result", "expectation", "column", "suite", "bad rows"], rows, ["bad rows"])
    return Card("Validation", f"{outcome.capitalize()}.", table, [found.sql]), outcome
