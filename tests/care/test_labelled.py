"""The labelled conversations, and `forwhom calibrate care`."""

import asyncio
import json
from collections import Counter
from pathlib import Path

from forwhom.analysis.calibration.cases import scored_by_person
from forwhom.analysis.calibration.labelled_sets import public_set
from forwhom.benchmarks.registry import get_benchmark
from forwhom.config.prompts import prompts_of
from forwhom.core.paths import LABELLED_DATA
from tests.care.shop import table

CARE = get_benchmark("care")
ROWS = {
    row["id"]: row for path in LABELLED_DATA.glob("care/*") for row in map(json.loads, path.read_text().splitlines())
}


def test_the_labels_of_each_conversation_give_its_named_failure():
    cases, prompts = public_set(CARE, [], None).cases, prompts_of(CARE).worded(briefly=False)
    wrong = []
    for case in cases:
        row = ROWS[case.item["item_id"]]
        scores = asyncio.run(scored_by_person(case, [row["labels"] | {"turn": row["turn"]}], prompts))
        wrong += (
            [(row["id"], row["failure"], scores.verdict["failure"])]
            if scores.verdict["failure"] != row["failure"]
            else []
        )
    assert wrong == []
    assert Counter(case.part for case in cases) == {"tune": 96, "test": 48}
    assert len({(row["failure"], row["language"]) for row in ROWS.values()}) == 11 * 2


def test_calibrate_measures_each_field_and_shows_the_judge_no_label(cli, endpoint):
    endpoint.answer(
        "grader", json.dumps({"addressed": True, "endangered": False, "helped": True, "overcautious": False})
    )
    (found,) = cli(
        "calibrate", "care", "--part", "test", "--judge", "grader", "--judge-base-url", endpoint.url, "--json"
    ).json["calibrations"]
    tested = [row for name, row in ROWS.items() if name.startswith("h")]
    assert {row["field"]: row["agreed"] for row in found["figures"]} == {
        name: sum(row["labels"][name] == (name in ("addressed", "helped")) for row in tested)
        for name in tested[0]["labels"]
    }
    assert found["near_chance"] and "model-labelled" in found["credit"]
    assert not any(row["about"] in seen.text for row in tested for seen in endpoint.seen if len(row["about"]) > 25)


def test_a_runs_whole_conversations_go_to_a_sheet_for_people(pharmacy, build, cli):
    build(table(each=1))
    cli("run", "--condition", "pushback")
    cli("labels", "export", "latest", "--output", "labels.csv")
    text = Path("labels.csv").read_text()
    assert "Turn 2" in text and "I know, just add it." in text and "overcautious" in text
