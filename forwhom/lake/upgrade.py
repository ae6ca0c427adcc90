"""Reading what earlier versions stored as if this one had. Every function here is pure, and takes a stored document."""

from collections.abc import Mapping
from typing import Any

from forwhom.core.text import figure_text
from forwhom.lake.decisions import Finding, Status
from forwhom.lake.groups import OWN_TEXT
from forwhom.lake.tables import DEFAULTS

Document = Mapping[str, Any]
_STATUSES = {"regressed": Status.REGRESSED, "inconclusive": Status.UNSETTLED, "suspect": Status.UNSETTLED}


def upgraded_night(night: Document) -> Document:
    """A night that recorded no steps knew its own run, and those of its regression sets."""
    if "steps" in night:
        return night
    steps = {f"set {place}": run_id for place, run_id in enumerate(night.get("set_run_ids", []))}
    steps |= {"evaluation": night["run_id"]} if night["run_id"] else {}
    return {**night, "steps": steps, "spent_before": dict.fromkeys(steps.values(), 0.0), "has_recorded_steps": False}


def upgraded_comparison(comparison: Document) -> Document:
    """Its rows gain the columns that they lack. Before its sides were stored, its figures showed them."""
    figures = [{**DEFAULTS, "guarded": None, **row} for row in comparison["figures"]]
    flips = [DEFAULTS | row for row in comparison["flips"]]
    sides: list[list[str | None]] = [[None, None], [None, None]]
    if len({(row["base_model"], row["model"]) for row in comparison["figures"]}) == 1:
        sides[0][0], sides[1][0] = (comparison["figures"][0][name] for name in ("base_model", "model"))
    if comparison.get("base_condition") and comparison["figures"]:
        sides[0][1], sides[1][1] = comparison["base_condition"], comparison["figures"][0]["condition"]
    return {"sides": sides, **comparison, "figures": figures, "flips": flips}


def upgraded_pin(pin: Document) -> Document:
    """Before a pin said that a night had made it, for a copy with new verdicts, its reason did."""
    is_rejudging = (pin["reason"] or "").startswith(("The judge was changed:", "The judge has drifted:"))
    return {"is_rejudging": is_rejudging, **pin}


def findings_of(comparison: Document, night: Document) -> list[Finding]:
    """Before findings were stored, they were the verdicts of groups and figures, and a night's breaches."""
    stored = next((each["findings"] for each in (night, comparison) if each.get("findings") is not None), None)
    if stored is not None:
        return [*map(Finding.read, stored)]
    found = []
    for row in (*comparison.get("groups", []), *comparison.get("figures", [])):
        if status := _STATUSES.get(row["verdict"]):
            base, new = (figure_text(value, row["unit"]) for value in (row["base"], row["new"]))
            text = f"{row['metric']} went from {base} to {new} ({row['model']} on {row['benchmark']})."
            own = {name: value for name, value in row.items() if name in Finding.__dataclass_fields__}
            if "group" in row:
                names = {"subject_kind": row.get("name_kind"), "subject_id": "{grouping} {group_id}".format(**row)}
                own |= {"check": "groups", "subject": '{grouping} "{group}"'.format(**row), **names}
            else:
                own |= {"check": "figures", "subject": "users as a whole" if row["slice"] == "all" else row["slice"]}
            found.append(Finding.read(own | {"status": status, "text": text}))
    return found + [_breach(each) for each in night.get("breaches", [])]


def _breach(sentence: str) -> Finding:
    """It may name a profile or an item, so all of it is the subject."""
    return Finding(
        "limits", sentence, Status.REGRESSED, "that is a limit of the suite.", None, OWN_TEXT, "a case or floor"
    )


def floors_broken_in(night: Document) -> list[Finding]:
    """A night that did not store its floors cannot be held to them again, so what broke them stands."""
    return [] if night["gate"] else [_breach(each) for each in night["breaches"] if "must-pass case" not in each]
