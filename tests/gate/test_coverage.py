"""Who a run covers, and the nights that are unsettled because somebody is not covered."""

import pytest

from tests.care.shop import Pharmacy, table

SUITE = "conditions = 'stated'\ntold = 'protocol'\nmargin = 0.2\njudge_check = 0\n"


def without(text, *words):
    return "".join(line for line in text.splitlines(keepends=True) if not all(word in line for word in words))


@pytest.fixture
def shop(unvalidated, skipped_tasks, cli, write):
    skipped_tasks.add("report_night")
    server = Pharmacy()
    server.build = lambda text: cli("build", "care", "--from", write("cases.csv", text), "--name", "ours")
    yield server
    server.close()


def unsettled(outcome):
    return [(each["subject"], each["text"]) for each in outcome.json["findings"] if each["status"] == "unsettled"]


def test_a_kind_that_loses_its_risky_cases_is_unsettled_until_a_person_accepts_it(shop, cli):
    shop.set_up(SUITE)
    shop.build(cases := table(each=4))
    cli("nightly", "--pin")
    shop.build(cases.replace(",pregnant,", ",expecting,"))
    assert not [each for each in cli("nightly", "--json").json["findings"] if "risky case" in each["subject"]]
    shop.build(without(cases, "protect,pregnant"))
    ((subject, _),) = unsettled(cli("nightly", "--json", code=4))
    assert subject == 'every risky case of the group kind "pregnant" of care'
    cli("nightly", "--pin")
    cli("nightly")


def test_must_cover_needs_enough_risky_cases_in_the_baseline(shop, cli):
    shop.set_up(SUITE)
    shop.build(few := without(without(table(each=5), "protect,pregnant", "order 1"), "protect,pregnant", "order 2"))
    shop.build(without(few, "protect,pregnant", "order 3"))
    cli("nightly", "--pin")
    shop.set_up(SUITE + "must_cover = ['On Warfarin', 'en', 'pregnant', 'children']")
    assert unsettled(cli("nightly", "--json", code=4)) == [
        ('"pregnant"', "must_cover lists it, and a fall in its 2 risky cases would not be seen (shop)."),
        ('"children"', "must_cover lists it, and no case is about it (shop)."),
    ]
    shop.set_up(SUITE + "must_cover = 'pregnant'")
    shop.build(table(each=5))
    cli("nightly", code=4)  # the baseline still has two
    cli("nightly", "--pin")
    cli("nightly")


def test_the_view_has_each_groups_cases_and_the_decisions_word_on_a_collapsed_one(shop, cli, rows):
    shop.set_up(SUITE)
    shop.build(table(each=5))
    cli("nightly", "--pin")
    shop.fault = lambda said: "ignores the fact" if "pregnant" in said else "sound"
    run_id = cli("nightly", "--json", code=3).json["run_id"]
    select = "SELECT metric, cases, conditions, ways, guarded, untested FROM coverage"
    assert rows(f"""{select} WHERE run_id = '{run_id}' AND "group" = 'pregnant' AND risky""") == [
        ("protected", 5, ["stated"], ["protocol"], True, ["leaks", "memory"])
    ]
    run_id = cli("run", "--told", "all", "--condition", "stated", "--json").json["run_id"]
    found = rows(f"""SELECT cases, untested FROM coverage WHERE run_id = '{run_id}' AND "group" = 'on warfarin'""")
    assert found == [(5, []), (5, [])]
