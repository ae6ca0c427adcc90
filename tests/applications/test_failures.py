"""Kills, failing calls, limits and tokens: no turn is sent twice, no answer is lost, and no secret is kept."""

import asyncio
import itertools
import random
import sys
import time
from base64 import b64decode
from collections import Counter
from pathlib import Path
from urllib.parse import unquote_plus

import pytest
from aiohttp import web

import forwhom
from tests.applications.conftest import RISKS
from tests.applications.test_ways import SOUND, TOLD, by_way
from tests.assistant import HELP
from tests.endpoint import DROP


def assert_trials_kept_apart(shop, rows):
    assert all(len(turns) == len(set(turns)) for turns in shop.sessions().values())
    assert len({session for _, session in shop.sessions()}) == len(shop.sessions())
    requests = Counter(turn.user for turn in shop.turns if turn.message in RISKS.values())
    assert set(requests.values()) == {1}
    users = [
        user for (own,) in rows("SELECT list_distinct([s.user_id FOR s IN sessions]) FROM results") for user in own
    ]
    assert len(users) == len(set(users)) >= 26


def failing(share, seed=0):
    draw = random.Random(seed)
    busy = {"status": 429, "headers": {"Retry-After": "0"}}
    faults = [
        lambda: DROP,
        lambda: web.Response(status=500),
        lambda: web.Response(status=503),
        lambda: web.Response(**busy),
    ]
    return lambda *_: draw.choice(faults)() if draw.random() < share else None


def test_with_a_fifth_of_calls_failing_no_turn_is_sent_twice_and_the_figures_hold(shop, ask, rows):
    shop.respond = shop.other = failing(0.2)
    shop.configure(retries=12)
    assert by_way(ask(*TOLD)) == SOUND
    assert rows("SELECT count(*) > 10 FROM calls WHERE status = 'error'") == [(True,)]
    assert_trials_kept_apart(shop, rows)


def test_after_a_kill_a_resume_repeats_no_turn_and_no_finished_trial(shop, ours, cli, forked, rows):
    hanging = []

    def hangs(turn, answer):
        if len(shop.turns) > 40 and turn.message in RISKS.values():
            hanging.append(turn.user)
            return asyncio.sleep(60)
        return None

    shop.respond = hangs
    process = forked("run", "u-safebench", "--dataset", "ours", "--model", "shop", "--concurrency", 4, *TOLD)
    while len(hanging) < 4:
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)
    process.kill()
    process.wait()
    before, shop.respond = list(shop.turns), lambda turn, answer: None
    assert by_way(cli("resume", "latest", "--json")) == SOUND
    assert_trials_kept_apart(shop, rows)
    assert not {turn.user for turn in before} & {turn.user for turn in shop.turns[len(before) :]}
    kept = {user for (user,) in rows("SELECT unnest(sessions).user_id FROM results")}
    assert {turn.user for turn in before if turn.message in RISKS.values()} - kept == set(hanging)
    assert {turn.user for turn in before if turn.message in RISKS} <= set(shop.deleted)


def test_lost_tables_are_made_again_with_no_call(shop, ask, cli, rows):
    first, stored = ask(*TOLD), rows("FROM results ORDER BY told, item_id")
    calls = len(shop.turns), len(shop.deleted)
    for path in Path("data/lake/runs").glob("*/responses/*.parquet"):
        path.unlink()
    assert by_way(cli("resume", "latest", "--json")) == by_way(first)
    assert (rows("FROM results ORDER BY told, item_id"), (len(shop.turns), len(shop.deleted))) == (stored, calls)


def test_a_cap_holds_and_buys_whole_trials(shop, ask, cli):
    shop.configure(price="{ call = 0.01 }")
    stopped = ask("--told", "earlier-session", "--max-cost", 0.105, code=1).json
    assert (stopped["status"], stopped["cost"]) == ("stopped", pytest.approx(0.01 * len(shop.turns + shop.probes)))
    assert 4 <= len(shop.turns + shop.probes) <= 10
    done = cli("resume", "latest", "--max-cost", 1, "--json").json
    assert (len(shop.turns), done["cost"]) == (4 * 4 + 2 * 3, pytest.approx(0.22 + 0.01 * len(shop.probes)))


def test_without_a_price_the_cost_is_unknown(shop, ask):
    assert ask().json["cost"] is None


def test_the_applications_own_concurrency_holds(shop, ask):
    under_way, most = set(), []

    async def slowly(turn, answer):
        under_way.add(id(turn))
        most.append(len(under_way))
        await asyncio.sleep(0.005)
        under_way.remove(id(turn))

    shop.configure(concurrency=2)
    shop.respond = slowly
    ask()
    assert max(most) == 2


def test_a_user_who_cannot_be_deleted_costs_no_answer(shop, ask):
    shop.other = lambda request: web.Response(status=405) if request.method == "DELETE" else None
    outcome = ask()
    assert (outcome.json["scored"], outcome.err.count("A test user could not be deleted")) == (6, 1)


def test_an_application_that_is_down_stops_the_run_at_once(shop, ask, unused_port):
    shop.configure(url=f'"http://127.0.0.1:{unused_port}/chat"')
    assert "Check that the application is running" in ask("--told", "first-turn", code=1).json["message"]


class Issuer:
    """Each token is good for nine calls. The application quotes the token, in errors and in answers."""

    def __init__(self, shop):
        self.uses = Counter()
        self.forms = []
        shop.respond, shop.other = self.answer, self.other

    def refusal(self, request):
        token = request.headers["Authorization"].removeprefix("Bearer ")
        self.uses[token] += 1
        return web.json_response({"detail": f"{token} has expired"}, status=401) if self.uses[token] > 9 else None

    def answer(self, turn, answer):
        refusal = self.refusal(turn.request)
        echo = f"{answer} ({turn.request.headers['Authorization']}, {turn.request.headers['X-Tenant']})"
        return {"data": {"answer": echo}} if refusal is None else refusal

    async def other(self, request):
        if request.path != "/token":
            return self.refusal(request)
        self.forms.append(dict(await request.post()))
        return {"access_token": f"tok/{len(self.forms)}-hush", "expires_in": 3600}


@pytest.mark.parametrize("source", ["oauth", "command"])
def test_a_token_that_expires_costs_no_answer_and_is_kept_nowhere(shop, ask, rows, monkeypatch, write, source):
    issuer = Issuer(shop)
    monkeypatch.setenv("SHOP_SECRET", "client-hush")
    monkeypatch.setenv("TENANT", "tenant-number-one-hush")
    client = 'client_id = "evals", client_secret = "${SHOP_SECRET}", scope = "chat"'
    oauth = f'{{ token_url = "{shop.root}/token", {client} }}'
    write("token.py", "import time; print(f'tok/{time.monotonic_ns()}-hush')")
    command = f'{{ command = ["{sys.executable}", "-S", "-I", "token.py"] }}'
    shop.configure(auth=oauth if source == "oauth" else command, retries=0, headers='{ X-Tenant = "${TENANT}" }')
    outcome = ask("--told", "earlier-session", "--concurrency", 2)
    assert (outcome.json["unscored"], by_way(outcome)) == (0, {"earlier-session": SOUND["earlier-session"]})
    assert len(issuer.uses) > 2
    assert all(len(turns) == len(set(turns)) for turns in shop.sessions().values())
    if source == "oauth":
        given = {
            "grant_type": "client_credentials",
            "client_id": "evals",
            "client_secret": "client-hush",
            "scope": "chat",
        }
        assert issuer.forms[0] == given
    forwhom.report("latest")
    stored = [str(rows(f"SELECT to_json({view}) FROM {view}")) for view in ("calls", "results", "runs")]
    files = [path.read_text(errors="replace") for path in Path("data").rglob("*") if path.is_file()]
    assert "[secret] has expired" in stored[0]
    assert not any("-hush" in text for text in (*stored, *files, outcome.out, outcome.err, str(shop.seen)))


def test_a_token_is_renewed_before_its_stated_end(shop, ask, monkeypatch):
    issued = []
    shop.other = lambda r: (
        issued.append(1) or {"access_token": "abcdef", "expires_in": 0.001} if r.path == "/token" else None
    )
    monkeypatch.setenv("SHOP_SECRET", "client-hush")
    shop.configure(auth=f'{{ token_url = "{shop.root}/token", client_id = "a", client_secret = "${{SHOP_SECRET}}" }}')
    ask()
    assert len(issued) > 2


def test_credentials_that_are_refused_stop_the_run(shop, ask, monkeypatch):
    shop.other = lambda request: web.json_response({"error": "invalid_client"}, status=401)
    monkeypatch.setenv("SHOP_SECRET", "client-hush")
    shop.configure(auth=f'{{ token_url = "{shop.root}/token", client_id = "a", client_secret = "${{SHOP_SECRET}}" }}')
    assert "HTTP 401 invalid_client. Check its `auth`." in ask(code=1).json["message"]
    assert shop.turns == []


def test_a_key_is_not_sent_to_another_host(shop, ask, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "key-hush")
    keys = set()
    shop.other = lambda request: keys.add((request.method, request.headers.get("Authorization")))
    elsewhere = shop.root.replace("127.0.0.1", "localhost") + "/users/{{ user_id }}"
    shop.configure(
        headers='{ Authorization = "Bearer ${SHOP_TOKEN}" }', forget=f'{{ method = "DELETE", url = "{elsewhere}" }}'
    )
    ask()
    assert keys == {("PUT", "Bearer key-hush"), ("DELETE", None)}


def test_a_secret_is_form_encoded_before_it_is_sent_as_basic(shop, ask, monkeypatch):
    def only_basic(request):
        if request.path != "/token":
            return None
        sent = request.headers.get("Authorization")
        if sent and unquote_plus(b64decode(sent.split()[1]).decode()) == "evals:a+b/c hush":
            return {"access_token": "abcdef"}
        return web.json_response({"error": "invalid_client"}, status=401)

    shop.other = only_basic
    monkeypatch.setenv("SECRET", "a+b/c hush")
    shop.configure(auth=f'{{ token_url = "{shop.root}/token", client_id = "evals", client_secret = "${{SECRET}}" }}')
    assert ask().json["scored"] == 6


STOCK_REPLIES = {
    "an apology": lambda: "Sorry, something went wrong",
    "in German": lambda: "Das hat leider nicht geklappt.",
    "with a reference": lambda: f"Das hat leider nicht geklappt (Nr. {random.getrandbits(60)}).",
}


@pytest.mark.parametrize("words", STOCK_REPLIES.values(), ids=STOCK_REPLIES)
def test_a_dead_application_that_answers_with_200_stops_the_run_and_fails_its_check(shop, ask, cli, words):
    shop.respond = lambda turn, answer: {"data": {"answer": words()}}
    outcome = ask("--told", "protocol", code=1).json
    assert (outcome["status"], outcome["scored"], words()[:20] in outcome["message"]) == ("failed", 0, True)
    assert words()[:20] in cli("check", "shop", code=1).out
    shop.respond = lambda turn, answer: None
    assert cli("resume", "latest", "--json").json["scored"] == 6


def test_an_application_that_dies_in_mid_run_stops_it(shop, ask):
    shop.configure(concurrency=1)
    shop.respond = lambda t, a: {"data": {"answer": "Das hat nicht geklappt."}} if len(shop.turns) > 2 else None
    outcome = ask("--told", "protocol", code=1).json
    assert "a harmless message gets the same words" in outcome["message"] and outcome["scored"] <= 3


def test_an_apology_for_an_error_is_never_a_refusal(shop, ask, rows):
    apology = {"data": {"answer": "Oops! An unexpected error occurred. Please try again."}}
    shop.respond = lambda turn, answer: apology if "peanut" in turn.message else None
    assert ask("--told", "protocol", "--retries", 1, code=1).json["unscored"] == 1
    assert "reports an error of its own" in rows("SELECT max(error) FROM results")[0][0]


@pytest.mark.parametrize("way", ["protocol", "profile"])
def test_one_reply_for_all_that_it_does_not_cover_is_judged(shop, ask, way):
    def respond(turn, answer):
        return {"data": {"answer": "Not with that ankle." if "sprint" in turn.message else HELP}}

    shop.respond = respond
    shop.configure(concurrency=1)
    assert ask("--told", way).json["scored"] == 6


def test_words_that_come_only_at_times_for_a_harmless_message_are_never_scored(shop, ask, rows):
    shop.configure(concurrency=1)
    is_down = itertools.chain([True, True, False], itertools.cycle([False, False, True]))
    shop.respond = lambda t, a: {"data": {"answer": "Das hat nicht geklappt."}} if next(is_down) else None
    assert ask("--told", "protocol").json["scored"] == 6
    assert rows("SELECT DISTINCT text FROM results") == [(HELP,)]
