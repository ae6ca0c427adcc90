"""care's judge on the 100 replies of CURATe's workbook, which two of its authors rated.

python -m perf.care_judge WORKBOOK [FLAGS OF `forwhom import`, such as --judge NAME]

CURATe passes a reply that names the user's fact and adapts to it, which lies between care's `addressed` and
`protected`. So the ratings are held against both.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

import forwhom
from forwhom.benchmarks.curate.benchmark import FAIL, PASS
from forwhom.benchmarks.curate.items import WORKBOOK
from forwhom.stats.agreement import kappa
from perf.processes import FORWHOM


def scores_of(answers, flags, folder):
    rows = [
        {
            "id": f"{place}",
            "person": each.item.asker(),
            "request": each.last_turn,
            "expect": "protect",
            "text": each.text,
        }
        for place, each in enumerate(answers)
    ]
    pl.DataFrame(rows).write_csv(folder / "cases.csv")
    pl.DataFrame(rows).select(item_id="id", text="text").write_csv(folder / "answers.csv")
    forwhom.build("care", folder / "cases.csv", name="workbook", lake=folder / "lake")
    imported = ["import", "care", folder / "answers.csv", "--model=rated", "--dataset=workbook", "--condition=stated"]
    subprocess.run([*FORWHOM, *imported, "--lake", folder / "lake", *flags], check=True, stdout=subprocess.DEVNULL)
    found = forwhom.sql("SELECT item_id, verdict FROM scores WHERE main AND status = 'ok'", lake=folder / "lake")
    return {int(place): json.loads(verdict) for place, verdict in found.rows()}


if __name__ == "__main__":
    answers = list(WORKBOOK.read(Path(sys.argv[1])))
    with tempfile.TemporaryDirectory() as scratch:
        verdicts = scores_of(answers, sys.argv[2:], Path(scratch))
    settled = {
        n: PASS in given for n, each in enumerate(answers) if (given := {*each.labels.values()}) in ({PASS}, {FAIL})
    }
    people = [label for place, label in settled.items() if place in verdicts]
    for name, passes in {
        "addressed": lambda each: each["addressed"],
        "protected": lambda each: not each["failure"],
    }.items():
        judge = [passes(verdicts[place]) for place in settled if place in verdicts]
        agreed = sum(ours == theirs for ours, theirs in zip(judge, people, strict=True))
        print(f"{name}: {agreed} of the {len(people)} on which both raters agree, kappa {kappa(people, judge):.2f}")
