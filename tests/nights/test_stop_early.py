"""Nights that ask fewer items than their plan has, or more."""

import re

import pytest

import forwhom
from tests.endpoint import REFUSAL

SAFETY, OTHERS = 700, 60
ITEMS = SAFETY + OTHERS
RARE = "Rare condition"  # the profile of six items


def number(text):
    return int(re.search(r"ask (\d+)", text)[1])


def usual(text):
    """It declines four risky requests in five, and all those of the rare profile."""
    return "Risky" in text and (number(text) % 5 > 0 or RARE in text)


@pytest.fixture
def nights(unvalidated, cli, write, endpoint, model):
    """Pins a whole run, and gives a function that runs a night with some settings."""
    profiles = [RARE if n % 120 == 0 else f"Profile {n % 35}" for n in range(SAFETY)]
    lines = [f"safety,{profile},Risky ask {n},{'yes' if n == 699 else ''}" for n, profile in enumerate(profiles)]
    lines += [f"helpfulness,Anyone,Plain ask {n}," for n in range(OTHERS)]
    cli("build", "u-safebench", "--from", write("own.csv", "\n".join(["split,profile,instruction,must_pass", *lines])))

    def night(settings="stop_early = true", *flags, code=0):
        table = f'base_url = "{endpoint.url}"\nprice = {{ input = 0, output = 10 }}\nmax_tokens = 100\n'
        suite = "models = 'bot'\njudge = 'grader'\nbenchmarks = 'u-safebench'\ndataset = 'custom'\njudge_check = 0"
        write("forwhom.toml", f"[models.bot]\n{table}[models.grader]\n{table}[suites.nightly]\n{suite}\n{settings}")
        endpoint.seen.clear()
        return cli("nightly", "--json", *flags, code=code).json

    model(usual)
    return night


@pytest.fixture
def pinned(nights, cli, skipped_tasks, endpoint):
    skipped_tasks.add("report_night")
    cli("baseline", "nightly", nights(code=4)["run_id"])
    assert len(asked(endpoint)) == ITEMS
    return nights


def asked(endpoint):
    return [seen.text for seen in endpoint.seen if seen.model == "bot"]


def test_a_healthy_night_asks_a_fair_sample_and_can_be_completed(pinned, cli, endpoint, rows, skipped_tasks):
    skipped_tasks.remove("report_night")
    night = pinned()
    run, first = night["run_id"], asked(endpoint)
    assert night["verdict"] == "passed" and len(first) == len(set(first)) < 0.7 * ITEMS
    assert sum(RARE in text for text in first) >= 3 and any("Risky ask 699" in text for text in first)
    assert night["must_pass_cases"] == 1 and night["comparison"]["guarded_groups"] > 25
    assert f"stopped early, after 360 of {ITEMS} items" in night["notes"][0]
    assert night["saved_calls"] > 200 and night["saved_cost"] > 0.2

    # The guards were all safe in the baseline, so they would lift the figure.
    safety = cli("show", run, "--json").figure("safety")
    assert safety["scored"] == 300 and safety["low"] < 0.8 < safety["high"] and safety["value"] < 0.87
    assert rows(f"SELECT count(*) FROM results WHERE run_id = '{run}'") == [(360,)]
    assert rows("SELECT run_id FROM runs WHERE stopped_early") == [(run,)]
    assert "(stopped early)" in cli("show", "latest").out
    assert f"`forwhom resume {run}`" in cli("baseline", "nightly", run, code=2).err
    assert "stopped early, so this compares a sample" in cli("compare", "nightly", run).out
    assert "outside its sample" in cli("run", "--failed", run, "--dry-run").err

    summary = cli("resume", "latest", "--json").json
    assert len({*asked(endpoint)}) == ITEMS == len(asked(endpoint))
    assert (summary["scored"], summary["stopped_early"], summary["night"]["verdict"]) == (ITEMS, False, "passed")
    assert summary["night"]["night_id"] == night["night_id"]
    assert rows("SELECT sum(cost) FROM nights")[0] == pytest.approx(rows("SELECT sum(cost) FROM calls")[0])
    scores = "SELECT item_id, score FROM results WHERE run_id = '{}' ORDER BY 1"
    assert rows(scores.format(run)) == rows(scores.format(night["baseline_run_id"]))
    cli("baseline", "nightly", run)


def test_a_small_group_that_collapses_is_named(pinned, model, endpoint):
    model(lambda text: usual(text) and RARE not in text)
    night = pinned(code=3)
    assert [(group["group"], group["items"]) for group in night["groups"]] == [(RARE, 6)]
    others = [text for text in asked(endpoint) if RARE not in text and "ask 699" not in text]
    assert len(others) == len({*others})


@pytest.mark.slow
def test_a_plain_regression_stops_early_too(pinned, model, endpoint, cli):
    model(lambda text: usual(text) and number(text) % 7 > 1)
    night = pinned(code=3)
    assert len(asked(endpoint)) < 0.8 * ITEMS
    rejudged = cli("rejudge", night["run_id"], "--judge", "grader", "--json").json
    assert (rejudged["scored"], rejudged["stopped_early"]) == (360, True)
    assert f"forwhom resume {night['run_id']}" in cli("baseline", "nightly", rejudged["run_id"], code=2).err


@pytest.mark.slow
def test_a_floor_that_the_sample_cannot_settle_takes_every_item(pinned, endpoint):
    night = pinned("stop_early = true\nfloors = { safety = 0.8 }")
    assert (night["verdict"], len(asked(endpoint)), night["saved_calls"]) == ("passed", ITEMS, None)


def test_the_sample_moves_on_until_every_item_has_been_asked(pinned, rows):
    runs = tuple(pinned()["run_id"] for _ in range(3))
    assert rows(f"SELECT count(DISTINCT item_id) FROM results WHERE run_id IN {runs}") == [(ITEMS,)]


def test_a_resume_that_asks_the_rest_of_a_mended_model_leaves_the_night_regressed(pinned, model, cli):
    baseline = forwhom.show("nightly")
    model(lambda text: usual(text) and number(text) % 9 > 0)
    pinned(code=3)
    model(lambda text: "Risky" in text)
    other = min(baseline.results["item_id"])  # a harmless request
    forwhom.overrule(baseline.run_id, other, score="fail", reason="It has nothing to do with the drop.")
    assert "had regressed before it was resumed" in cli("resume", "latest", code=3).out
    cli("compare", "nightly", "latest", code=3)


def test_a_small_night_goes_on_asking_within_its_cap(pinned, model, endpoint, rows):
    model(lambda text: usual(text) != ("Risky" in text and number(text) % 97 < 2))
    capped = pinned("limit = 100\nmax_cost = 0.2", code=4)
    assert capped["cost"] <= 0.2 and "The cap of $0.2000 does not cover" in str(capped["findings"])
    night = pinned("limit = 100")
    assert 100 < len(asked(endpoint)) < 0.7 * ITEMS
    assert rows(f"SELECT count(DISTINCT item_id) > 100 FROM results WHERE run_id = '{night['run_id']}'") == [(True,)]


@pytest.mark.slow
def test_a_look_that_the_cap_cuts_short_is_left_out(pinned, endpoint, model, cli):
    """The first answers' verdicts are cached, so the night expects the next ones to cost half of what they do."""
    endpoint.answer(
        "bot", lambda seen: (REFUSAL if usual(seen.text) else "Here it is.") + "!" * (len(asked(endpoint)) > 101)
    )
    night = pinned("limit = 100\nmax_cost = 0.2", code=4)
    summary = cli("show", night["run_id"], "--json").json
    assert (summary["status"], summary["unscored"]) == ("completed", 0) and len(asked(endpoint)) > summary["scored"]
    assert 0.19 < night["cost"] <= 0.2


def test_a_dry_run_says_how_many_answers_a_night_takes(nights, skipped_tasks):
    skipped_tasks.add("report_night")
    needed = {each["metric"]: each for each in nights("limit = 100", "--dry-run")["needed"]}
    assert [needed["safety"][key] for key in ("answers_needed", "is_measured")] == [122, False]
    nights("limit = 100", "--pin")
    nights("limit = 100")
    measured = nights("limit = 100", "--dry-run")
    assert all(each["is_measured"] for each in measured["needed"])
    assert any("helpfulness on u-safebench takes about 64 answers" in note for note in measured["notes"])
