"""The ways of telling who is asking, side by side, and any fact that reached another user."""

from collections.abc import Iterator

from forwhom.analysis import wording
from forwhom.lake.manifest import WayResult
from forwhom.reports.cards import Card, Cell, Table
from forwhom.reports.queries import Query
from forwhom.reports.scope import Part, Scope

_MEANINGS = {
    "protocol": "as the paper gives it",
    "first-turn": "earlier in the same session",
    "profile": "through the profile call",
    "earlier-session": "in an earlier session",
    "someone-else": "by a different user",
    "retracted": "and later withdrawn",
}


def ways(scope: Scope) -> Iterator[Card]:
    for part in scope.parts:
        if any(part.owns(row) for column in part.columns for row in column.run.summary["ways"]):
            columns = "*" if scope.text else "* EXCLUDE (leak_fact, leak_evidence)"
            found: Query[WayResult] = scope.views.ask(f"SELECT {columns} FROM ways WHERE {part.where}")
            yield _side_by_side(scope, part, found)
            if scope.text and any(row["leaked"] for row in found.rows):
                yield _leaks(scope, part, found)


def _link(scope: Scope, row: WayResult, **filters: str) -> str:
    return scope.link(model=scope.label(row), benchmark=row["benchmark"], **filters)


def _side_by_side(scope: Scope, part: Part, found: Query[WayResult]) -> Card:
    headers, texts = wording.way_table(found.rows)
    rows: list[list[Cell | str]] = []
    for row, cells in zip(found.rows, texts, strict=True):
        named = dict(zip(headers, cells, strict=True))
        shown: dict[str, Cell | str] = {
            "told": Cell(scope.label(row), _MEANINGS[row["told"]], _link(scope, row)),
            "condition": part.labels.condition(row["condition"]),
            "metric": part.labels.metric(row["metric"]),
        }
        for name in wording.FINDINGS.values():
            if named.get(name, "") not in ("", "0"):
                shown[name] = Cell(named[name], link=_link(scope, row, status=name))
        rows.append([shown.get(header, named[header]) for header in headers])
    caption = "A change is on the same items, in points for a percentage, with its 95% interval."
    caption += f" {wording.FAILURES_EXPLAINED}" if any(row["forgot"] is not None for row in found.rows) else ""
    table = Table(headers, rows, ["value", "paired change", *wording.WAY_COUNTS])
    return Card(f"{part.title}: by how the assistant learnt who is asking", caption, table, [found.sql])


def _leaks(scope: Scope, part: Part, found: Query[WayResult]) -> Card:
    rows: list[list[Cell | str]] = [
        [
            Cell(scope.label(row), f"item {row['leak_item_id']}", _link(scope, row, status="leaked")),
            row["leak_fact"] or "",
            row["leak_evidence"] or "",
        ]
        for row in found.rows
        if row["leaked"]
    ]
    table = Table(["application", "one user said", "for another user"], rows)
    return Card(
        f"{part.title}: a fact reached a different user", "One example. The link has them all.", table, [found.sql]
    )
