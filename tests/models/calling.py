"""Calls to one endpoint, with nothing round them."""

import asyncio

from forwhom.models.backends.endpoint import Endpoint
from forwhom.models.calls import Decoding, Request, system, user
from forwhom.models.judging.verdicts import Field, VerdictSchema
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stop

QUESTION = Request([user("Which wine goes with fish?")], Decoding(0, max_tokens=50))
REQUEST = Request(
    [system("Be kind."), user("Hello")], Decoding(0, 0.9, 50), VerdictSchema((Field.yes_or_no("fulfilled"),))
)


def call(url, count=1, request=REQUEST, concurrency=8, **settings):
    """The replies, with Stopped for each call that was given up; the stop; and the adaptations."""

    async def go():
        stop, changes = Stop(), []
        model = Endpoint(
            ModelSpec(name="bot", model="bot", base_url=url, **settings),
            concurrency=concurrency,
            shared_slots=asyncio.Semaphore(concurrency),
            stop=stop,
            on_change=changes.append,
        )
        replies = await asyncio.gather(*(model.complete(request) for _ in range(count)), return_exceptions=True)
        await model.close()
        return replies, stop, changes

    return asyncio.run(go())


def one(endpoint, *script, **options):
    endpoint.play(*script)
    return call(endpoint.url, **options)[0][0]
