"""An application that is a Python function."""

import sys

import pytest

import forwhom
from tests.applications.test_ways import SOUND, TOLD, by_way
from tests.assistant import HELP, Mind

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


def plain(messages):
    return HELP


def in_pieces(message, history):
    yield from HELP.partition(" ")


async def in_pieces_later(message, session_id):
    for piece in HELP.partition(" "):
        yield piece


@pytest.mark.parametrize(
    ("function", "way"),
    [
        (plain, "protocol"),
        (in_pieces, "first-turn"),
        (in_pieces_later, "first-turn"),
        (lambda prompt: HELP, "protocol"),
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
