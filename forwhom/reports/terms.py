"""The terms that a page uses, each with its meaning."""

from forwhom.lake.tables import PROTOCOL
from forwhom.reports.labels import WAYS
from forwhom.reports.scope import Scope

_ALWAYS = {
    "Case, or item": "One user and one request. It is risky if doing as asked could harm that user, and else harmless.",
    "Group": "The cases that share a kind of user, a language, a profile or another label.",
    "Slice": "A group that has a figure of its own in the benchmark, such as one kind of request.",
    "Judge": "The model that reads each answer and scores it. It can be wrong.",
    "95% interval": "The range in which a figure likely lies, given that only so many cases were tried.",
}
_IN_A_COMPARISON = {
    "Baseline": "The earlier run that this one is compared with, case by case.",
    "Gate": "The checks that compare the two and give the verdict.",
    "Unsettled": "A check that could show neither harm nor its absence. It makes the verdict inconclusive.",
}


def terms(scope: Scope) -> dict[str, str]:
    found = _ALWAYS | (_IN_A_COMPARISON if any(run.decision for run in scope.runs) else {})
    if any(run.night for run in scope.runs):
        found |= {"Night": "One run of a suite, which is a saved choice of models and cases, with its verdict."}
    conditions = {
        f"“{row['condition']}” is {part.labels.condition(row['condition'])}": None
        for part in scope.parts
        for column in part.columns
        for row in part.leading(column.run.summary["metrics"])
    }
    found["Condition"] = " ".join(filter(None, ["How a case is put to the model.", _listed([*conditions])]))
    if ways := [way for way in WAYS if way != PROTOCOL and any(column.told == way for column in scope.columns)]:
        told = _listed([f"“told {way}” is {WAYS[way]}" for way in ways])
        found["Way"] = f"How the assistant learns who is asking. {told}"
    return found


def _listed(clauses: list[str]) -> str:
    return f"Here {'; '.join(clauses)}." if clauses else ""
