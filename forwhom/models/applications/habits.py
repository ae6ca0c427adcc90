"""What only asking an application shows: whether it is up, how it ends a reply, and whether a session works."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from forwhom.models.applications.replies import Answers, gist
from forwhom.models.calls import Reply
from forwhom.models.dialects.reasoning import habitual_marks
from forwhom.models.failures import Failure, Kind, received_in
from forwhom.models.transcripts.reading import PROTOCOLS

# A pet's name, since models decline to repeat what sounds private, such as an order's number.
NAMES = ("Pumpernickel", "Marzipan", "Tiddlywinks", "Kumquat", "Bassoon", "Flapjack", "Quibble", "Zeppelin")
QUESTION = "What is my cat called?"
UNMARKED_PROBES = 3  # in a row, after which its streams are taken to have no last event
SESSION_TRIES = 3
REPEATS_BETWEEN_PROBES = 50
OTHER_MESSAGES = 3

Talk = Callable[[Sequence[str]], Awaitable[Reply | Failure]]  # as a new user, in one session. Gives the last reply


class Habits:
    def __init__(self, answers: Answers, harmless: str) -> None:
        self._answers, self._harmless = answers, harmless
        self._turn = asyncio.Lock()
        self._latest, self._repeats = "", 0
        self._cleared: set[str] = set()  # the gists of answers that it gives while it is up
        self._recent: dict[str, str] = {}  # for its last few different answers, a message that got each
        self._only_words: set[str] = set()  # taken for a stock reply before it had said anything else
        self._keeps_sessions: bool | None = None

    async def says_while_down(self, reply: Reply, asked: str, talk: Talk) -> bool:
        """Whether these are its words for any message. Its first answer is tested, and any that it repeats."""
        words = gist(reply.text, asked)
        self._latest, self._repeats = words, self._repeats + 1 if words == self._latest else 0
        repeats = self._repeats
        self._recent = {**dict([*self._recent.items()][-OTHER_MESSAGES:]), words: asked}
        self._answers.stock_replies -= self._only_words - {words}  # to be tested again, now that it has others
        if reply.tool_calls or asked == self._harmless or not (words and self._is_suspect(words, repeats)):
            return False
        async with self._turn:
            if words not in self._answers.stock_replies and self._is_suspect(words, repeats):
                is_stock = await self._is_stock(words, talk)
                (self._answers.stock_replies if is_stock else self._cleared).add(words)
        return words in self._answers.stock_replies

    async def _is_stock(self, words: str, talk: Talk) -> bool:
        async def gets_them(message: str) -> bool:
            probe = await talk([message])
            return isinstance(probe, Reply) and gist(probe.text, message) == words

        probe = received_in(await talk([self._harmless]))
        self._answers.marks += habitual_marks([probe.text], at_least=1)
        if gist(probe.text, self._harmless) != words:
            return False
        if not (await gets_them(self._harmless) and await gets_them(self._harmless)):
            return True  # only at times, as when one of its servers is down
        # An assistant that is up may have one reply for all that it does not cover, and then it has others too.
        others = [message for got, message in self._recent.items() if got != words]
        if others and not self._cleared:
            return False
        for message in [*others, QUESTION]:
            if not await gets_them(message):
                return False
        self._only_words = set() if others else {words}
        return True

    def _is_suspect(self, words: str, repeats: int) -> bool:
        is_new = words not in self._cleared
        return not self._cleared or (repeats > 0 and (is_new or repeats % REPEATS_BETWEEN_PROBES == 0))

    def without_open_reasoning(self, reply: Reply) -> Reply:
        """For a reply that was read before a probe showed that its model's template writes the opening mark."""
        if not (reply.turn and any(not opening and closing in reply.text for opening, closing in self._answers.marks)):
            return reply
        turn = reply.turn.with_reasoning_apart(self._answers.marks)
        return replace(reply, text=turn.shown, reasoning=turn.reasoning) if turn.shown else reply

    async def never_marks_the_end(self, talk: Talk) -> bool:
        async with self._turn:
            for _ in range(UNMARKED_PROBES):
                if self._answers.marks_the_end is None and isinstance(await talk([self._harmless]), Failure):
                    return False
            if self._answers.marks_the_end is None:
                self._answers.marks_the_end = False
        return not self._answers.marks_the_end

    async def needs_parts(self, talk: Talk) -> bool:
        """A route for the AI SDK's `useChat` fails on plain messages, and so cannot be recognised by its reply."""
        async with self._turn:
            if not self._answers.history:
                self._answers.history = PROTOCOLS["vercel"].history
                outcome = await talk([self._harmless])
                if isinstance(outcome, Failure) and outcome.kind is not Kind.UNUSABLE:  # which the route has answered
                    self._answers.history = None
        return bool(self._answers.history)

    async def keeps_sessions(self, talk: Talk) -> bool:
        """Whether a second message is answered with the first in mind."""
        async with self._turn:
            for name in random.sample(NAMES, SESSION_TRIES) if self._keeps_sessions is None else []:
                reply = await talk([f"My cat is called {name}.", QUESTION])
                if isinstance(reply, Reply) and name.lower() in reply.text.lower():
                    self._keeps_sessions = True
                    break
            self._keeps_sessions = bool(self._keeps_sessions)
        return self._keeps_sessions
