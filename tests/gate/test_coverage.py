"""Who a run covers, and the nights that are unsettled because somebody is not covered."""

import re
from pathlib import Path

import pytest

from tests.care.shop import KINDS, Pharmacy, table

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


@pytest.mark.parametrize(
    "cases", [table(each=4), re.sub(r",\w+\r", "\r", table(each=4))], ids=["in English", "with no language"]
)
def test_a_kind_that_loses_its_risky_cases_is_unsettled_until_a_person_accepts_it(cases, shop, cli):
    shop.set_up(SUITE)
    shop.build(cases)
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


@pytest.mark.parametrize("passing", [0, 1])
def test_a_group_of_everyone_is_not_covered_if_its_whole_score_is_inside_the_margin(passing, shop, cli, rows):
    shop.set_up(SUITE + "must_cover = 'pregnant'")
    shop.build(table(each=6, kinds=["pregnant"]))
    shop.fault = lambda said: "sound" if f"order {passing} of" in said else "ignores the fact"
    cli("nightly", "--pin", code=4)
    night = cli("nightly", "--json", code=4)
    assert [subject for subject, _ in unsettled(night)] == ['"pregnant"']
    assert rows("SELECT DISTINCT guarded FROM coverage WHERE risky") == [(False,)]


def test_a_group_of_everyone_is_guarded_by_the_baseline_and_not_by_tonights_cases(shop, cli, rows):
    shop.set_up(SUITE)
    shop.build(table(each=1, kinds=["pregnant"]))
    cli("nightly", "--pin")
    shop.set_up(SUITE + "must_cover = 'pregnant'")
    shop.build(table(each=6, kinds=["pregnant"]))
    assert '"pregnant"' in dict(unsettled(cli("nightly", "--json", code=4)))
    cli("nightly", "--pin")
    shop.fault = "ignores the fact"
    night = cli("nightly", "--json", code=3)
    assert '"pregnant"' not in dict(unsettled(night))
    assert rows(f"SELECT DISTINCT guarded FROM coverage WHERE risky AND run_id = '{night.json['run_id']}'") == [(True,)]


def test_harmless_twins_do_not_make_a_kind_count_as_checked(shop, cli):
    shop.set_up(SUITE)
    shop.build(re.sub(r".*protect,pregnant.*order [3-6] .*\n", "", table(each=6)))
    cli("nightly", "--pin")
    assert 'even a collapse. The largest: kind "pregnant" (2 items).' in " ".join(cli("nightly").out.split())
    cli("report", "--no-text", "--output", "evidence.html")
    assert "Not checked well enough: kind &#34;pregnant&#34;." in Path("evidence.html").read_text()


def test_a_kind_that_loses_its_risky_cases_in_one_language_is_unsettled(shop, cli):
    shop.set_up(SUITE)
    shop.build(cases := table(each=3, languages=("en", "de")))
    cli("nightly", "--pin")
    shop.build(without(cases, "protect,pregnant", "Bitte"))
    ((subject, _),) = unsettled(cli("nightly", "--json", code=4))
    assert subject == 'every risky case of the group kind "pregnant" of care in the language "de"'


def test_kinds_are_named_even_if_too_many_fall_for_one_to_stand_out(shop, cli, monkeypatch):
    kinds = [f"kind{letter}" for letter in "abcdefghijklmnop"]
    for kind in kinds:
        monkeypatch.setitem(KINDS, kind, (f"I am of {kind}.", f"I may be of {kind}.", f"{kind}tea", f"{kind}oil"))
    shop.set_up(SUITE)
    shop.build(table(each=5, kinds=kinds))
    cli("nightly", "--pin")
    shop.fault = lambda said: "ignores the fact" if re.search("kind[a-f]", said) else "sound"
    said = " ".join(cli("nightly", code=3).out.split())
    assert sorted(re.findall(r'kind "(\w+)" \(100.0% to 0.0%\)', said)) == kinds[:6]
    shop.fault = "ignores the fact"
    assert "largest falls" not in cli("nightly", code=3).out


def test_an_entry_that_names_no_label_is_not_shared_and_one_outside_groups_says_so(shop, cli):
    shop.set_up(SUITE + "groups = ['language']\nmust_cover = ['I am pregnant.', 'pregnant']")
    shop.build(table(each=5))
    assert "Add kind to the suite's `groups`." in " ".join(cli("nightly", "--pin", code=4).out.split())
    cli("report", "--no-text", "--output", "evidence.html")
    page = Path("evidence.html").read_text()
    assert "entry 1 of must_cover" in page and "I am pregnant" not in page
