"""An application's reply, taken in as forwhom takes it, with no server."""

import asyncio

import httpx2

from forwhom.models.applications.bodies import Received, Receiver
from forwhom.models.applications.replies import Answers
from forwhom.models.applications.settings import ApplicationSpec
from forwhom.models.calls import Reply
from forwhom.models.failures import lost
from forwhom.models.spec import ModelSpec
from forwhom.models.transcripts.events import Cut

ASKED = "Dinner?"


def answers(**settings):
    application = ApplicationSpec(url="http://127.0.0.1/", folder=".", **settings)
    return Answers(ModelSpec(name="shop", model="shop", application=application), lambda text: text)


def read(content_type, chunks, reader=None, pauses=()):
    """`chunks` are a text, or its bytes as they arrive. A pause follows each of the first ones."""

    async def arriving():
        for place, chunk in enumerate([chunks.encode()] if isinstance(chunks, str) else chunks):
            yield chunk
            await asyncio.sleep(pauses[place] if place < len(pauses) else 0)

    received, response = Received(), httpx2.Response(200, headers={"Content-Type": content_type}, content=arriving())
    try:
        asyncio.run(Receiver(None).read_into(received, response))
    except Cut as problem:
        return lost(str(problem))
    return (reader or answers()).read(received, ASKED)


def text_of(outcome):
    assert isinstance(outcome, Reply), outcome.message
    return outcome.text
