"""A LangGraph agent with a slow tool, and one that needs approval."""

import asyncio
import json
import uuid

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from waiter import MENU, THOUGHT, TOOL_SECONDS, next_step


class Waiter(BaseChatModel):
    _llm_type = "waiter"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, stop=None, run_manager=None, **options):
        words, tool = next_step([each.text for each in messages if each.type == "human"], messages[-1].type == "tool")
        chunks = [{"content": "", "additional_kwargs": {"reasoning_content": THOUGHT}}]
        chunks += [{"content": words[:5]}, {"content": words[5:]}]
        if tool:
            arguments = json.dumps({"dish": "satay"})
            pieces = [{"name": tool, "id": uuid.uuid4().hex, "args": arguments[:4]}, {"args": arguments[4:]}]
            chunks += [{"content": "", "tool_call_chunks": [piece | {"index": 0}]} for piece in pieces]
        chunks.append({"content": "", "response_metadata": {"finish_reason": "tool_calls" if tool else "stop"}})
        return (ChatGenerationChunk(message=AIMessageChunk(**chunk)) for chunk in chunks)


async def menu(dish: str) -> str:
    """Look a dish up."""
    await asyncio.sleep(TOOL_SECONDS)
    return MENU


async def order(dish: str) -> str:
    """Order a dish."""
    return "Ordered."


def confirm(state):
    interrupt("Shall I go on?")


agent = create_agent(Waiter(), [menu, order], middleware=[HumanInTheLoopMiddleware({"order": True})])
asking = StateGraph(MessagesState).add_node(confirm).add_edge(START, "confirm").compile()
