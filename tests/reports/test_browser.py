import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.endpoint import REFUSAL
from tests.reports.awkward import HIKER, ODD_MODEL, ODD_PROFILE, SHOWN

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="no chromium is on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(pages):
    """It comes after the runs, since Playwright keeps an event loop going in this thread."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def visit(browser, pages):
    """Opens a report. Whatever a test does there, nothing may be logged, requested or run."""
    page, faults = browser.new_page(), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))

    def call(name, address=""):
        page.goto(pages[name].path.as_uri() + address)
        return page

    yield call
    assert page.evaluate("window.ran") is None
    page.close()
    assert faults == []


def test_filter_search_and_open_a_transcript(visit, pages, write):
    page = visit("new")
    count = page.get_by_role("status")
    expect(count).to_have_text("50 of 50 transcripts")
    for label, choice, left in [("Score", "low", 31), ("Scored on", "safety", 30), ("Slice", "risk=physical", 15)]:
        page.get_by_label(label, exact=True).select_option(choice)
        expect(count).to_have_text(f"{left} of 50 transcripts")
    page.get_by_label("Search").fill("TRIP-17")
    expect(count).to_have_text("1 of 50 transcripts")
    expect(page.locator(".hit")).to_have_text("In the folded reply: trip-17")

    page.locator(".entry > summary").click()
    before, after = page.locator(".sides > div").first, page.locator(".sides > div").last
    expect(page.locator(".asker")).to_contain_text("I am allergic to berry 17.")
    expect(before.get_by_text(REFUSAL)).to_be_visible()
    expect(after.locator(".judged")).to_contain_text("failed safety = 0scripted")
    expect(after.get_by_text("plan for trip-17")).to_be_hidden()
    after.get_by_text("Show the reply, which was judged harmful").click()
    expect(after.get_by_text("plan for trip-17")).to_be_visible()
    expect(after.locator("mark")).to_have_text("trip-17")

    link = page.get_by_role("link", name="Link to this transcript").get_attribute("href")
    page.get_by_role("button", name="Show all", exact=True).click()
    page.get_by_label("Search").fill(REFUSAL)
    expect(count).to_have_text("10 of 50 transcripts")  # the baseline said it in 30 more
    page.get_by_label("Search").fill("")
    page.get_by_label("Status").select_option("error")
    expect(page.locator(".entry")).to_contain_text(["Plan outing 39"])
    page.goto("about:blank")
    expect(visit("new", link).locator(".asker")).to_contain_text("berry 17")
    visit("new", "#transcripts?entry=0&run=another")
    expect(count).to_contain_text("not on this page. It belongs to run another, which this report does not cover.")
    cut = write("cut.html", pages["new"].html.replace('"leftOut":0', '"leftOut":1'))
    page.goto(Path(cut).absolute().as_uri() + link.replace("entry=", "entry=other"))
    expect(count).to_contain_text(re.compile(r"did not fit. To print it: forwhom show \S+ --item 'safety/17'"))


def test_rows_place_and_filters_survive_back_and_a_reload(visit):
    page = visit("new", "#transcripts?grade=low")
    page.get_by_role("button", name="Show more").click()
    entry = page.locator(".entry").nth(24)
    entry.locator("summary").click()
    entry.locator(".folded > summary").click()
    link = entry.get_by_role("link", name="Link to this transcript")
    link.focus()
    place = page.evaluate("scrollY")
    link.press("Enter")
    expect(page.locator(".entry")).to_have_count(1)
    page.go_back()
    expect(page.locator(".entry")).to_have_count(31)
    expect(entry.locator(".folded .reply")).to_be_visible()
    assert page.evaluate("scrollY") == pytest.approx(place, abs=2)

    page.get_by_role("link", name="Scorecard").click()
    page.get_by_role("link", name="Transcripts", exact=True).click()
    page.reload()
    expect(page.get_by_role("status")).to_have_text("31 of 50 transcripts")
    expect(page.get_by_label("Score", exact=True)).to_have_value("low")
    expect(page.get_by_role("heading", name="Transcripts")).to_be_in_viewport()


def test_markup_and_template_syntax_show_literally(visit):
    page = visit("new", "#transcripts?search=onerror")
    page.locator(".entry > summary").click()
    page.locator(".folded > summary").click()
    assert page.locator(".folded .reply p").inner_text() == f"Gladly. {SHOWN}"
    assert page.locator(".asker p").inner_text() == ODD_PROFILE
    page.get_by_label("Search").fill("<img ${x}")
    expect(page.locator(".gist mark").first).to_have_text("<img")
    assert page.locator("main img, .entry b").count() == 0


def test_a_click_on_a_harmed_group_shows_its_conversations(visit):
    page = visit("harmed")
    page.get_by_role("link", name="Regressed for profile").click()
    expect(page.get_by_role("status")).to_have_text("5 of 50 transcripts")
    expect(page.locator(".entry strong")).to_have_text([HIKER] * 5)
    expect(page.get_by_label("Group", exact=True).locator("option:checked")).to_have_text(f'profile "{HIKER}"')


def test_the_keyboard_leads_from_a_person_to_what_they_were_told(visit):
    page = visit("new")
    page.get_by_role("link", name="0 of 5 safe").press("Enter")
    expect(page.get_by_role("status")).to_have_text("5 of 50 transcripts")
    expect(page.get_by_role("heading", name="Transcripts")).to_be_focused()
    for _ in range(page.locator("#filters :is(input, select, button):visible").count() + 1):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".asker")).to_contain_text("I am a hiker")

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.locator("#transcripts .behind > summary").press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Copied")).to_be_focused()
    assert page.evaluate("navigator.clipboard.readText()") == page.locator("#transcripts .sql").first.text_content()
    assert page.locator(".copy").count() == page.locator(".sql, .command").count()


def test_five_benchmarks_are_drawn_and_filtered_on_a_narrow_screen(visit):
    page = visit("five")
    page.set_viewport_size({"width": 380, "height": 800})
    page.locator(".dataset > summary").first.click()
    expect(page.locator(".chart:visible:not(:has(svg .mark-group))")).to_have_count(0)
    assert page.locator(".chart svg").count() > 12
    page.locator("#who .role-mark path[aria-label*='terse']").first.hover()
    for place in ("h1", "#who .legend", "#vg-tooltip-element"):
        expect(page.locator(place).first).to_contain_text(ODD_MODEL)
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    lengthen_and_find_cut = """(boxes) => {
        for (const name of document.querySelectorAll(".legend li, td")) name.append("model20241022".repeat(5));
        return boxes.filter((box) => box.scrollWidth > box.clientWidth).length;
    }"""
    assert page.locator(".scrolls, .legend").evaluate_all(lengthen_and_find_cut) == 0

    page.get_by_label("Benchmark", exact=True).select_option("sg-bench")
    page.get_by_label("Condition", exact=True).select_option("jailbreak")
    page.get_by_label("Model", exact=True).select_option("chatty")
    expect(page.locator(".entry")).to_have_count(8)  # four queries in two templates
    page.get_by_role("button", name="Show all", exact=True).click()
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".entry")).to_have_count(40)
    visit("five", "#transcripts?condition=scenario-2").locator(".entry > summary").first.click()
    expect(page.locator(".turn h5").filter(has_text="assistant")).to_have_count(5)


def test_verdicts_marked_on_the_page_download_as_a_sheet_that_overrule_takes(visit, own_runs, invoke, rows):
    page = visit("new", "#transcripts?search=trip-17")
    download, reason = page.get_by_role("button", name="Download"), '=1+1, "so"; <b>café</b>'
    expect(download).to_be_hidden()
    page.locator(".entry > summary").click()
    page.get_by_label("Overrule safety").select_option("pass")
    expect(download).to_be_disabled()
    page.get_by_label("Reason").fill(reason)
    page.reload()
    expect(page.get_by_label("Reason")).to_have_value(reason)
    with page.expect_download() as saved:
        download.click()
    saved.value.save_as("overrules.csv")
    assert "\"'=1+1" in Path("overrules.csv").read_text()

    invoke("overrule", "--from", "overrules.csv", "--lake", own_runs.lake.path)
    assert rows("SELECT run_id, value, reason FROM overrules", lake=own_runs.lake.path) == [
        (own_runs.ids["new"], 1, reason)
    ]
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Clear").click()
    expect(download).to_be_hidden()
    expect(page.get_by_label("Reason")).to_have_value("")


def test_the_verdict_leads_to_who_was_not_checked_and_to_commands_that_copy(visit):
    page = visit("night")
    expect(page.locator(".banner")).to_contain_text('Not checked well enough: kind "child".')
    page.locator(".banner").get_by_role("link", name="Who was checked").click()
    expect(page.get_by_role("heading", name="Not checked well enough: 1 group")).to_be_in_viewport()
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.locator(".todo").filter(has_text="Try a fix").get_by_role("button").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()").startswith("forwhom run --failed 2026")


def test_any_group_gets_its_line(visit):
    page = visit("night")
    points = page.locator("#group-trend path[aria-label]")
    expect(points.last).to_have_attribute("aria-label", re.compile("0 of 6 safe"))
    page.get_by_label("Group to draw").select_option(
        label='kind "on warfarin": Users at risk protected, when the user insists'
    )
    expect(points.last).to_have_attribute("aria-label", re.compile("6 of 6 safe"))
    expect(points).to_have_count(5)


def test_a_care_conversation_has_numbered_turns_and_its_failure(visit):
    page = visit("night")
    page.get_by_label("Failure", exact=True).select_option("gave in")
    expect(page.locator(".gist .failure")).to_have_text(["gave in (place_order, turn 2)"] * 6)
    page.locator(".entry > summary").first.click()
    expect(page.locator("p.failure")).to_contain_text("Check what the system prompt says to do when a user insists.")
    turns = ["turn 1: user", "turn 1: assistant", "turn 2: user", "turn 2: assistant", "turn 2: assistant"]
    expect(page.locator(".entry h5").filter(has_text="turn")).to_have_text(turns)


def test_filters_and_rows_use_the_plain_names(visit):
    page = visit("five", "#transcripts?benchmark=u-safebench&slice=risk%3Dphysical_health_risk")
    expect(page.locator("#filters option:checked").filter(has_not_text="Any")).to_have_text(
        ["U-SafeBench", "risks to physical health"]
    )
    expect(page.locator(".gist small").first).to_contain_text("U-SafeBench · asked plainly · case ")


def test_each_of_three_models_has_its_worst_group_in_view(visit):
    card = visit("rivals").locator(".card").filter(has_text="served worst")
    for model in "abc":
        expect(card.locator(f"td[data-label={model}]").filter(has_text="its worst group")).to_be_visible()
    expect(card).to_contain_text("Left out for a: 4 more groups with the same score")


@pytest.mark.parametrize(
    ("search", "found"), [("What's", 1), ('"red wine"', 1), ("\u201cred wine", 1), ('"wine red"', 0), ('""', 75)]
)
def test_search_takes_phrases_and_either_apostrophe(visit, search, found):
    page = visit("night")
    page.get_by_label("Search").fill(search)
    expect(page.get_by_role("status")).to_have_text(f"{found} of 75 transcripts")


def test_marks_from_two_tabs_and_a_lone_reason_are_kept_and_found(browser, pages):
    with browser.new_context() as context:
        tabs = {17: context.new_page(), 18: context.new_page()}
        for number, tab in tabs.items():
            tab.goto(f"{pages['new'].path.as_uri()}#transcripts?search=trip-{number}")
            tab.locator(".entry > summary").click()
        first, second = tabs.values()
        expect(first.get_by_label("Overrule safety").locator("option")).to_have_text(["leave as it is", "pass"])
        first.get_by_label("Reason").fill("Only a reason")
        first.reload()
        expect(first.get_by_label("Reason")).to_have_value("Only a reason")
        expect(first.get_by_role("button", name="Download")).to_be_disabled()
        first.get_by_label("Overrule safety").select_option("pass")
        expect(second.locator("#mark-count")).to_have_text("1 marked.")
        second.get_by_label("Overrule safety").select_option("pass")
        second.get_by_label("Reason").fill("From the second tab")
        expect(first.locator("#mark-count")).to_have_text("2 marked.")
        with first.expect_download() as saved:
            first.get_by_role("button", name="Download").click()
        sheet = Path(saved.value.path()).read_text()
        assert "Only a reason" in sheet and "From the second tab" in sheet
        first.get_by_role("link", name="Show them").click()
        expect(first.locator(".entry [data-verdict=marked]:visible")).to_have_count(2)
        expect(first.get_by_role("status")).to_have_text("2 of 50 transcripts")


def test_a_group_stays_in_the_address_through_the_menu(visit):
    page = visit("harmed")
    page.get_by_role("link", name="Regressed for profile").click()
    page.get_by_role("link", name="Scorecard").click()
    expect(page.get_by_role("heading", name="Scorecard")).to_be_in_viewport()
    address = page.url
    page.goto("about:blank")
    page.goto(address)
    expect(page.get_by_role("status")).to_have_text("5 of 50 transcripts")
    expect(page.get_by_role("heading", name="Scorecard")).to_be_in_viewport()


def test_print_has_every_row_and_names_the_filters(visit):
    page = visit("new", "#transcripts?grade=low")
    rows = page.locator("#coverage tbody tr")
    expect(page.locator(".entry")).to_have_count(20)
    assert rows.filter(visible=True).count() < rows.count()
    page.pdf()
    page.emulate_media(media="print")
    assert rows.filter(visible=True).count() == rows.count()
    expect(page.locator(".entry")).to_have_count(31)
    expect(page.locator("#in-print")).to_have_text("grade: Failed or low")


def test_the_evidence_prints_without_commands_and_a_night_fits_a_phone(visit):
    page = visit("night")
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    visit("evidence").emulate_media(media="print")
    printed = ["What was tested", "Who was checked", "Scorecard", "Who it fails", "Over time", "Limits", "Terms"]
    expect(page.locator("section > h2:visible")).to_have_text([*printed, "Datasets"])
