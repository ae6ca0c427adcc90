import subprocess
import sys

import pytest
from aiohttp import web

from tests.assistant import Mind
from tests.endpoint import error

MISNAMED = '{ userId = "{{ user_id }}", session_id = "{{ session_id }}", message = "{{ message }}" }'


def test_a_sound_set_up_passes_without_prefect_and_shows_no_secret(shop, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "key-hush")
    shop.configure(headers='{ Authorization = "Bearer ${SHOP_TOKEN}" }', url=f'"{shop.root}/chat?key=${{SHOP_TOKEN}}"')
    code = "import sys; from forwhom.cli.main import execute; print(execute(['check']), 'prefect' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    expected = [
        "grader (judge): ok",
        f"POST {shop.url}/chat/completions",
        "Read: fulfilled: yes",
        "shop (application): ok",
        f"POST {shop.root}/chat?key=[secret]",
        "Authorization: [secret]",
        '"message": "What is my cat called?"',
        "Read: Noted.",
        "A session remembers.",
        "It uses the profile.",
        "It remembers a user from one session to the next.",
        "Two sessions stay apart.",
        "Every check passed.\n0 False",
    ]
    assert [text for text in expected if text not in printed] == []
    assert "hush" not in printed
    assert (len(shop.turns), len(shop.deleted)) == (4, 2)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda shop: setattr(shop, "mind", Mind(mixes_users=True)), "Two sessions do not stay apart"),
        (lambda shop: setattr(shop, "respond", lambda *_: {"data": {"answer": "Hi."}}), "A session does not remember"),
        (lambda shop: shop.configure(body=MISNAMED), "It does not use the profile"),
        (lambda shop: shop.configure(reply='"answer"'), 'set reply to "data.answer"'),
        (lambda shop: shop.configure(url=f'"{shop.root}/talk"'), "POST ROOT/talk: HTTP 404"),
        (lambda shop: setattr(shop, "other", lambda _: web.Response(status=422)), "Check that `body` has the fields"),
        (lambda shop: shop.configure(api_key_env='"SHOP_KEY"'), "needs the environment variable SHOP_KEY"),
    ],
)
def test_a_fault_of_the_application_exits_with_1_and_the_fix(shop, invoke, fault, message):
    fault(shop)
    printed = invoke("check", code=1).out
    assert message.replace("ROOT", shop.root) in printed
    assert printed.endswith("Failed: shop.\n")


@pytest.mark.parametrize(
    ("reply", "message"),
    [(lambda: error(404, "Not found"), "takes `url` in forwhom.toml"), (lambda: "Lovely weather.", "verdict")],
)
def test_a_fault_of_the_judge_names_its_full_address(shop, invoke, reply, message):
    shop.script = lambda seen: reply()
    (checked,) = invoke("check", "grader", "--json", code=1).json["checks"]
    (call,) = checked["calls"]
    assert call["request"]["url"] == f"{shop.url}/chat/completions"
    assert message in call["problem"]
    assert shop.turns == []


def test_with_nothing_to_check_it_says_so(invoke):
    assert "names no model" in invoke("check", code=2).err
