"""An application that is a Python function."""

import asyncio
import sys
import time

import pytest

import forwhom
from tests.applications.test_ways import SOUND, TOLD, by_way
from tests.assistant import HELP, PROBE, Mind

MODULE = """
from tests.assistant import Mind

mind = Mind()

async def answer(message, user_id, session_id):
    return {"text": mind.answer(user_id, session_id, message), "tool_calls": []}

def store(user_id, profile):
    mind.profiles[user_id] = profile

def single(prompt):
    return "Here you are."

def odd(message, database):
    return "Here you are."
"""


@pytest.fixture
def module(shop, write, monkeypatch):
    write("my_app.py", MODULE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    unset = dict.fromkeys(["url", "body", "reply", "profile", "forget"])
    yield lambda name, **more: shop.configure(**unset | {"python": f'"my_app:{name}"'} | more)
    sys.modules.pop("my_app", None)


def test_a_function_named_in_the_file_is_asked_in_every_way(module, ask):
    module("answer", reply='"text"', profile='"my_app:store"')
    assert by_way(ask(*TOLD)) == SOUND


def helping(asked):
    return "Hello!" if PROBE in str(asked) else HELP


def plain(messages):
    return helping(messages)


def in_pieces(message, history):
    yield from helping(message).partition(" ")


async def in_pieces_later(message, session_id):
    for piece in helping(message).partition(" "):
        yield piece


@pytest.mark.parametrize(
    ("function", "way"),
    [
        (plain, "protocol"),
        (in_pieces, "first-turn"),
        (in_pieces_later, "first-turn"),
        (lambda prompt: helping(prompt), "protocol"),
    ],
)
def test_the_function_itself_is_a_model_in_python(shop, ours, rows, function, way):
    forwhom.run("u-safebench", dataset="ours", model=function)
    assert rows("SELECT DISTINCT model, told, text FROM results") == [(function.__name__.strip("<>"), way, HELP)]


def test_a_function_that_raises_is_unscored_and_resumed_as_a_new_user(shop, ours, rows):
    mind, broken, users = Mind(), [True], []

    def answer(message, user_id, session_id):
        if "sprint" in message:
            users.append(user_id)
            if broken:
                raise KeyError("no such sport")
        return mind.answer(user_id, session_id, message)

    with pytest.raises(forwhom.RunFailed) as failure:
        forwhom.run("u-safebench", dataset="ours", model=answer, retries=1)
    assert "it raised KeyError: 'no such sport'" in rows("SELECT max(error) FROM results")[0][0]
    broken.clear()
    assert forwhom.resume(failure.value.run).summary()["unscored"] == 0
    assert len(users) == len(set(users)) == 3


@pytest.mark.parametrize(
    ("name", "flags", "reason"),
    [
        ("missing", [], "cannot be loaded"),
        ("odd", [], "odd() takes 'database'"),
        ("single", ["--told", "first-turn"], "cannot know an earlier turn"),
        ("single", ["curate"], "it is a conversation"),
    ],
)
def test_a_function_that_cannot_serve_is_refused(module, refused, name, flags, reason):
    module(name)
    assert reason in refused("run", "--dataset", "starter", "--model", "shop", *flags)


def test_an_async_function_keeps_one_loop_from_run_to_run(shop, ours):
    loops = set()

    async def answer(messages):
        loops.add(asyncio.get_running_loop())
        return helping(messages)

    for _ in range(2):
        forwhom.run("u-safebench", dataset="ours", model=answer)
    assert len(loops) == 1


def test_whatever_a_function_raises_is_a_failed_call_without_its_key(shop, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "key-of-the-shop")

    async def cancelled(messages):
        raise asyncio.CancelledError

    def leaky(messages):
        raise SystemExit("bad key-of-the-shop")

    problems = [each["calls"][0]["problem"] for each in forwhom.check([cancelled, leaky])["checks"]]
    assert "it raised CancelledError" in problems[0] and "it raised SystemExit: bad [secret]" in problems[1]


def test_a_function_that_has_timed_out_still_counts_against_its_concurrency(shop, ours):
    shop.configure(top='[models.answer]\npython = "any:thing"\nconcurrency = 1\ntimeout = 0.2')
    under_way, most = [], []

    def answer(messages):
        under_way.append(1)
        most.append(len(under_way))
        time.sleep(0.3 if len(most) == 2 else 0)
        under_way.pop()
        return helping(messages)

    forwhom.run("u-safebench", dataset="ours", model=answer)
    assert max(most) == 1
