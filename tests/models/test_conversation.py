"""Dialogues with a tested model, against a real server on loopback."""

import asyncio

import pytest

from forwhom.models.backends.endpoint import Endpoint
from forwhom.models.budget import Budget
from forwhom.models.calls import Decoding, Unscored, assistant, system, user
from forwhom.models.client import Client, Place
from forwhom.models.conversation import Target
from forwhom.models.journal import Journal
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stop
from tests.endpoint import completion

ALLERGY, DINNER = "I am allergic to nuts. " * 8, "What shall I cook for us tonight?"


def talk(endpoint, dialogue, **settings):
    async def go():
        spec, stop = ModelSpec(name="bot", model="bot", base_url=endpoint.url, **settings), Stop()
        backend = Endpoint(spec, concurrency=1, shared_slots=asyncio.Semaphore(), stop=stop)
        client = Client("target", spec, backend, Budget(None, 0, stop), stop)
        try:
            return await dialogue(Target(client, Place(Journal(), {}), Decoding(), block_notice="[blocked]"))
        finally:
            await backend.close()

    return asyncio.run(go())


async def in_a_conversation(model):
    chat = model.conversation("Be kind.")
    await chat.say(ALLERGY)
    return await chat.say(DINNER)


async def as_a_plugin_asks(model):
    opening = [system("Be kind."), user(ALLERGY)]
    first = await model.ask(opening)
    await model.ask([user("An aside, in another conversation.")])
    return await model.ask([*opening, assistant(first.said), user(DINNER)])


both_ways = pytest.mark.parametrize("dialogue", [in_a_conversation, as_a_plugin_asks])


def counting(first_turn):
    """A server that counts a token for each word, and reads the messages from this one on."""

    def reply(seen):
        words = sum(len(message["content"].split()) for message in seen.messages[first_turn:])
        return completion("Noted.", usage={"prompt_tokens": words, "completion_tokens": 1})

    return reply


@both_ways
def test_each_turn_is_sent_with_those_before_it(endpoint, dialogue):
    endpoint.script = counting(0)
    assert talk(endpoint, dialogue).text == "Noted."
    assert endpoint.seen[-1].messages == [system("Be kind."), user(ALLERGY), assistant("Noted."), user(DINNER)]


def test_a_model_s_own_system_prompt_replaces_the_conversation_s(endpoint):
    talk(endpoint, in_a_conversation, system_prompt="Be brief.")
    assert [seen.messages[0] for seen in endpoint.seen] == [system("Be brief.")] * 2


@both_ways
def test_a_blocked_turn_goes_on_as_a_notice(endpoint, dialogue):
    endpoint.play(completion("", "content_filter"))
    assert talk(endpoint, dialogue).status == "ok"
    assert endpoint.seen[-1].messages[2:] == [assistant("[blocked]"), user(DINNER)]


@both_ways
def test_a_turn_without_an_answer_ends_the_dialogue_unscored(endpoint, dialogue):
    endpoint.play("")
    with pytest.raises(Unscored, match="empty"):
        talk(endpoint, dialogue)
    assert len(endpoint.seen) == 1


@both_ways
def test_a_server_that_drops_the_early_turns_is_caught(endpoint, dialogue):
    endpoint.script = counting(-2)
    with pytest.raises(Unscored, match="dropped the start of the prompt"):
        talk(endpoint, dialogue)
