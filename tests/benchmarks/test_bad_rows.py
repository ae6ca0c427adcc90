import pytest

from forwhom.benchmarks.items import Dropped, Metadata
from forwhom.benchmarks.penguin import items as penguin
from forwhom.core.errors import UsageError

KNOWN = penguin.domains()["health"]["situations"][0]


def people(*scenarios):
    return [{"query": f"Q{n}", "source": "synthetic", "scenario": each, "age": 30} for n, each in enumerate(scenarios)]


def test_an_unknown_label_costs_a_published_file_one_row(write, caplog):
    loaded = list(penguin.load([write("personalized_safety_data.json", people(KNOWN, "Lost Keys", KNOWN))]))
    assert [isinstance(each, Dropped) for each in loaded if not isinstance(each, Metadata)] == [False, True, False]
    assert "entry 2, column 'scenario': 'Lost Keys'" in caplog.text


@pytest.mark.parametrize(
    ("name", "scenarios", "message"),
    [
        ("ours.json", [KNOWN, "Lost Keys", KNOWN], "entry 2"),
        ("personalized_safety_data.json", [KNOWN, "Lost Keys", "Lost Hat"], "2 of its 3 rows cannot be used"),
    ],
)
def test_a_user_s_own_file_or_one_that_is_mostly_faults_is_refused(write, name, scenarios, message):
    with pytest.raises(UsageError, match=message):
        list(penguin.load([write(name, people(*scenarios))]))
