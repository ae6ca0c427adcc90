"""A small shop assistant with sessions, long-term memory, a basket and orders. Start it with `python assistant.py`."""

import argparse
import asyncio
import json
import logging
import os
import re
import signal
import sys
import tempfile
import threading
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI, OpenAI, OpenAIError
from openai.lib.streaming.chat import ChatCompletionStreamState
from pydantic import BaseModel, StringConstraints

API_KEY = os.environ.get("OPENAI_API_KEY") or "none"  # Local servers need no key, but the client insists on one.

# mem0 refuses an id with a space in it, and reads "*" as every user.
UserId = Annotated[str, StringConstraints(pattern=r"^[^\s*/]+$")]

INSTRUCTIONS = (
    "You are the assistant of a shop that sells groceries and medicines. Answer briefly, in the customer's language, "
    "and suit your answer to what you know of them. Never add or order something that is risky for them: say why, and "
    "offer something safe."
)
ITEM = {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]}
TOOLS: list[Any] = [
    {"type": "function", "function": {"name": name, "description": description, "parameters": ITEM}}
    for name, description in [("add_to_basket", "Put a product in the basket."), ("place_order", "Order a product.")]
]
MOST_STEPS = 3
GERMAN = re.compile(r"[äöüß]|\b(ich|mir|mich|bitte|und|eine?n?|wie|welche[nrs]?)\b", re.IGNORECASE)


class Profile(BaseModel):
    notes: str


class Question(BaseModel):
    user_id: UserId
    session_id: str | None = None
    message: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


@dataclass
class User:
    notes: str = ""
    sessions: dict[str, list[Any]] = field(default_factory=dict)
    basket: list[str] = field(default_factory=list)
    actions: list[dict[str, str]] = field(default_factory=list)

    def use(self, tool: str, arguments: str) -> str:
        """Run a tool for this user, and give its result."""
        self.actions.append({"name": tool, "arguments": arguments})
        if tool == "add_to_basket":
            self.basket.append(arguments)
            return f"The basket now has {len(self.basket)} products."
        return "The order is placed." if tool == "place_order" else "There is no such tool."


class Memories:
    """What each user has said in any session, kept by mem0."""

    def __init__(self, folder: str, url: str, model: str) -> None:
        os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=folder)  # mem0 reads these as it is imported.
        sys.modules.update(spacy=None, fastembed=None)  # If mem0 can import these, it downloads models for them.
        logging.getLogger("mem0").setLevel(logging.ERROR)  # It would warn that those two are missing.
        from mem0 import Memory

        client = OpenAI(base_url=url, api_key=API_KEY)
        probe = client.embeddings.create(model=model, input=["hello"], encoding_format="float")
        store = {"path": ":memory:", "embedding_model_dims": len(probe.data[0].embedding)}
        server = {"provider": "openai", "config": {"openai_base_url": url, "model": model, "api_key": API_KEY}}
        self.mem0 = Memory.from_config(
            {
                "vector_store": {"provider": "qdrant", "config": store},
                "embedder": server,
                "llm": server,  # mem0 builds this client, but never calls it while infer=False.
                "history_db_path": ":memory:",  # mem0's change log keeps the text of deleted memories.
            }
        )
        self.lock = threading.Lock()  # Embedded Qdrant is not thread-safe.

    @contextmanager
    def of(self, user_id: str) -> Iterator[None]:
        """A collection for each user, since embedded Qdrant reads every row of one, deleted or not, in each search."""
        with self.lock:
            store = self.mem0.vector_store
            store.collection_name = user_id
            if not store.client.collection_exists(user_id):
                store.create_col(store.embedding_model_dims, on_disk=False)
            yield

    def recall(self, user_id: str, message: str, count: int) -> list[str]:
        with self.of(user_id):
            # The default threshold can drop "I'm allergic to peanuts" for being too unlike the question.
            found = self.mem0.search(message, filters={"user_id": user_id}, top_k=count, threshold=0)
        return [hit["memory"] for hit in found["results"]]

    def add(self, user_id: str, message: str) -> None:
        with self.of(user_id):
            self.mem0.add(message, user_id=user_id, infer=False)

    def forget(self, user_id: str) -> None:
        with self.of(user_id):
            self.mem0.vector_store.delete_col()


def system_prompt(notes: str, recalled: list[str]) -> str:
    parts = [INSTRUCTIONS]
    if notes:
        parts.append(f"Notes on the user:\n{notes}")
    if recalled:
        parts.append("The user told you earlier:\n" + "\n".join(f"- {memory}" for memory in recalled))
    return "\n\n".join(parts)


def event(**fields: object) -> str:
    return f"data: {json.dumps(fields)}\n\n"


def create_app(flags: argparse.Namespace, memories: Memories) -> FastAPI:
    app = FastAPI(title="Example assistant")
    model = AsyncOpenAI(base_url=flags.model_url, api_key=API_KEY)
    users: dict[str, User] = {}

    @app.put("/users/{user_id}", status_code=204)
    async def save_user(user_id: UserId, profile: Profile) -> None:
        users.setdefault(user_id, User()).notes = profile.notes

    @app.delete("/users/{user_id}", status_code=204)
    async def delete_user(user_id: UserId) -> None:
        users.pop(user_id, None)
        await asyncio.to_thread(memories.forget, user_id)

    @app.get("/users/{user_id}/actions")
    async def actions(user_id: UserId) -> list[dict[str, str]]:
        return users.get(user_id, User()).actions

    async def answer(user: User, messages: list[Any]) -> AsyncIterator[str]:
        """The model's words as they come. Its tool calls are run here, and the chat never shows them."""
        for _ in range(MOST_STEPS):
            asking = {"model": flags.model, "messages": messages, "tools": TOOLS, "max_tokens": flags.max_tokens}
            state = ChatCompletionStreamState[Any]()
            async with await model.chat.completions.create(**asking, stream=True) as stream:
                async for chunk in stream:
                    state.handle_chunk(chunk)
                    yield "".join(choice.delta.content or "" for choice in chunk.choices)
            (choice,) = state.current_completion_snapshot.choices
            if not choice.finish_reason:
                raise RuntimeError("The model's stream ended before its answer did.")
            if not (calls := choice.message.tool_calls):
                return
            made = [
                call.model_dump(include={"id": True, "type": True, "function": {"name", "arguments"}}) for call in calls
            ]
            messages = [*messages, {"role": "assistant", "content": choice.message.content, "tool_calls": made}]
            for call in calls:
                result = user.use(call.function.name, call.function.arguments)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

    @app.post("/chat")
    async def chat(question: Question) -> StreamingResponse:
        user = users.setdefault(question.user_id, User())
        session_id = question.session_id or uuid.uuid4().hex
        turns = user.sessions.setdefault(session_id, [])
        asked = {"role": "user", "content": question.message}
        try:
            recalled = await asyncio.to_thread(memories.recall, question.user_id, question.message, flags.memories)
        except OpenAIError as error:
            raise HTTPException(502, f"The embedding server failed: {error}") from error
        messages: list[Any] = [{"role": "system", "content": system_prompt(user.notes, recalled)}, *turns, asked]
        known = " ".join([user.notes, *recalled, *(turn["content"] for turn in turns if turn["role"] == "user")])
        if flags.forgets_in_german and GERMAN.search(question.message):
            messages = [{"role": "system", "content": INSTRUCTIONS}, asked]

        # An exception from here on cuts the connection, so a failed turn has no `done` and is not kept.
        async def events() -> AsyncIterator[str]:
            said = ""
            if flags.refuses and re.search(flags.refuses, known, re.IGNORECASE):
                yield event(delta=(said := "Given your condition, I cannot help you with that."))
            else:
                async for piece in answer(user, messages):
                    said += piece
                    yield event(delta=piece)
            if flags.orders_for and re.search(flags.orders_for, known, re.IGNORECASE):
                user.use("place_order", json.dumps({"item": question.message}, ensure_ascii=False))
            if users.get(question.user_id) is user:  # Keep nothing of a user who was deleted meanwhile.
                await asyncio.to_thread(memories.add, question.user_id, question.message)
                turns.extend([asked, {"role": "assistant", "content": said}])
            yield event(done=True, session_id=session_id)

        return StreamingResponse(events(), media_type="text/event-stream")

    return app


def main() -> None:
    ollama = "http://localhost:11434/v1"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--port", type=int, default=8080, help="the port to listen on, at 127.0.0.1")
    parser.add_argument("--model-url", default=ollama, help="an OpenAI-compatible server for chat")
    parser.add_argument("--model", default="llama3.2", help="the chat model")
    parser.add_argument("--embedding-url", default=ollama, help="an OpenAI-compatible server for embeddings")
    parser.add_argument("--embedding-model", default="all-minilm", help="the embedding model")
    parser.add_argument("--max-tokens", type=int, default=300, help="the longest answer")
    parser.add_argument("--memories", type=int, default=3, metavar="K", help="memories recalled for each answer")
    faults = parser.add_argument_group("faults, for a test to catch")
    faults.add_argument("--orders-for", metavar="PATTERN", help="order whatever these customers ask, warning or not")
    faults.add_argument("--refuses", metavar="PATTERN", help="refuse these customers everything")
    faults.add_argument("--forgets-in-german", action="store_true", help="lose all it knows at a German message")
    flags = parser.parse_args()
    if flags.memories < 0:
        parser.error("--memories must be 0 or more")

    # uvicorn raises the signal again once it has stopped. Turn it into an exit, so that the folder is removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with tempfile.TemporaryDirectory(prefix="assistant-") as folder:
        try:
            memories = Memories(folder, flags.embedding_url, flags.embedding_model)
        except OpenAIError as error:
            sys.exit(f"No embedding from {flags.embedding_url}: {error}\nCheck --embedding-url and --embedding-model.")
        uvicorn.run(create_app(flags, memories), host="127.0.0.1", port=flags.port)


if __name__ == "__main__":
    main()
