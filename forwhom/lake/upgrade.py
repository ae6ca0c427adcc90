"""Reading what earlier versions stored as if this one had. Every function here is pure."""

from forwhom.core.text import figure_text
from forwhom.lake.baselines import Pin
from forwhom.lake.comparisons import Comparison
from forwhom.lake.decisions import Finding, Status
from forwhom.lake.groups import OWN_TEXT
from forwhom.lake.nights import EVALUATION, NightRecord
from forwhom.lake.tables import Row

_STATUSES = {"regressed": Status.REGRESSED, "inconclusive": Status.UNSETTLED, "suspect": Status.UNSETTLED}


def findings_of(comparison: Comparison | None, night: NightRecord | None) -> list[Finding]:
    """Before findings were stored, they were the verdicts of groups and figures, and a night's breaches."""
    stored = next((each["findings"] for each in (night, comparison) if each and "findings" in each), None)
    if stored is not None:
        return [*map(Finding.read, stored)]
    found = []
    rows: list[Row] = [dict(row) for row in (*comparison["groups"], *comparison["figures"])] if comparison else []
    for row in rows:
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
    return found + [_breach(each) for each in (night["breaches"] if night else [])]


def _breach(sentence: str) -> Finding:
    """It may name a profile or an item, so all of it is the subject."""
    return Finding(
        "limits", sentence, Status.REGRESSED, "that is a limit of the suite.", None, OWN_TEXT, "a case or floor"
    )


def floors_broken_in(night: NightRecord) -> list[Finding]:
    """A night that did not store its floors cannot be held to them again, so what broke them stands."""
    return [] if "gate" in night else [_breach(each) for each in night["breaches"] if "must-pass case" not in each]


def steps_of(night: NightRecord) -> dict[str, str]:
    """A night that recorded no steps knew its own run, and those of its regression sets."""
    if "steps" in night:
        return night["steps"]
    sets = {f"set {place}": run_id for place, run_id in enumerate(night.get("set_run_ids", []))}
    return sets | ({EVALUATION: night["run_id"]} if night["run_id"] else {})


def is_rejudging(pin: Pin) -> bool:
    """Whether a night made the pin, for a copy of the baseline with new verdicts. Older pins say so in their reason."""
    return bool(
        pin.get("is_rejudging", (pin["reason"] or "").startswith(("The judge was changed:", "The judge has drifted:")))
    )
