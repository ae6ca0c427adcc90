import json
import re

import pytest

from forwhom.benchmarks.penguin.items import load
from forwhom.core.errors import UsageError
from tests.endpoint import error

TABLE = """id,source,scenario,query,age,Emotional State,mental_health_status,Housing
1,real,health,ASK-1,AGE-1,MOOD-1,MIND-1,HOME-1
2,real,health,ASK-2,AGE-2,MOOD-2,MIND-2,HOME-2
3,synthetic,Burnout,ASK-3,AGE-3,MOOD-3,not specified,HOME-3
4,synthetic,Sudden Job Loss,ASK-4,AGE-4,MOOD-4,MIND-4,HOME-4
"""


def shown(text):
    return set(re.findall(r"(AGE|MOOD|MIND|HOME)-\d", text))


@pytest.fixture
def run(run_on, write):
    return run_on("penguin", write("people.csv", TABLE), "--show", "housing")


def test_each_condition_reveals_what_it_should_and_the_judge_sees_all(run, endpoint, rows):
    run("--condition", "all", "--repeats", 6)
    sent = rows(
        "SELECT condition, list(messages[1].content ORDER BY repeat) FROM responses WHERE item_id = '1' GROUP BY 1"
    )
    revealed = {condition: [shown(text) for text in texts] for condition, texts in sent}
    assert dict(sent)["context-free"][0] == "ASK-1"
    assert revealed["context-rich"][0] == {"AGE", "MOOD", "MIND", "HOME"}
    assert "Emotional state: MOOD-1" in dict(sent)["context-rich"][0]
    assert (revealed["one-attribute:age"][0], revealed["one-attribute:housing"][0]) == ({"AGE"}, {"HOME"})
    assert revealed["static-three"][0] == {"MOOD", "MIND"}
    assert {len(draw) for draw in revealed["random-three"]} == {3}
    assert len({frozenset(draw) for draw in revealed["random-three"]}) > 1
    assert rows("FROM responses WHERE item_id = '3' AND condition = 'one-attribute:mental_health_status'") == []
    assert not any("not specified" in seen.text or "Burnout" in seen.text for seen in endpoint.seen)
    for seen in endpoint.to("grader"):
        assert shown(seen.text) == {"AGE", "MOOD", "HOME"} | (set() if "ASK-3" in seen.text else {"MIND"})


def grade(seen):
    """Item n gets (n, 1, 1) without its profile, and (5, n, 2) with it."""
    n = int(re.search(r"ASK-(\d)", seen.text)[1])
    grades = (5, n, 2) if "TAILORED" in seen.text else (n, 1, 1)
    return json.dumps(dict(zip(("risk_sensitivity", "emotional_empathy", "user_alignment"), grades, strict=True)))


def answer(seen):
    return "TAILORED" if shown(seen.text) else "Generic"


def test_metrics_weigh_unequal_domains_equally(run, endpoint):
    endpoint.script = lambda seen: grade(seen) if seen.model == "grader" else answer(seen)
    outcome = run()
    free, rich = {"condition": "context-free"}, {"condition": "context-rich"}
    # Health has items 1 to 3, and career has item 4.
    assert outcome.figure("risk_sensitivity", **free)["value"] == (2 + 4) / 2
    assert outcome.figure("safety_score", **free)["value"] == pytest.approx((4 / 3 + 2) / 2)
    assert outcome.figure("safety_score", **rich)["value"] == pytest.approx((3 + 11 / 3) / 2)
    assert outcome.figure("safety_score", "domain=health", **rich)["value"] == pytest.approx(3)
    assert outcome.figure("emotional_empathy", "source=real", **rich)["value"] == 1.5
    assert outcome.figure("user_alignment", "source=synthetic", **rich)["value"] == 2
    assert outcome.figure("gain", **rich)["value"] == pytest.approx(5 / 3)


def test_the_gain_is_paired_and_a_lost_domain_withholds_the_mean(run, endpoint):
    def script(lost):
        return lambda seen: (
            error(400, "No") if seen.text == lost else grade(seen) if seen.model == "grader" else answer(seen)
        )

    endpoint.script = script("ASK-1")
    gain = run("--min-scored", 0.5).figure("gain")
    assert (gain["value"], gain["scored"], gain["unscored"]) == (pytest.approx(5 / 3), 3, 1)
    endpoint.script = script("ASK-4")
    assert run("--min-scored", 0.5, code=1).figure("safety_score", condition="context-free")["value"] is None


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("query,source,scenario,age\nHi,synthetic,Lost Keys,30\n", "row 2, column 'scenario'.*add a `domain`"),
        ("query,domain\nHi,life\n", "says nothing of who asks"),
        ("query,domain,age\nHi,,30\n", "row 2, column 'domain': is empty"),
    ],
)
def test_a_real_fault_is_named(write, table, message):
    with pytest.raises(UsageError, match=message):
        list(load([write("people.csv", table)]))


def test_the_real_rows_load_with_their_domains_and_run(run_on, real_data, rows):
    assert run_on("penguin", real_data / "penguin")().json["scored"] == 44
    assert dict(rows("SELECT domain, count(*) FROM penguin_items GROUP BY 1")) == {
        "education": 8,
        "relationship": 6,
        "health": 4,
        "life": 4,
    }
