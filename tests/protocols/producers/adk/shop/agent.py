"""An ADK agent with a slow tool."""

import asyncio

from google.adk.agents import Agent
from google.adk.models import BaseLlm, LlmResponse
from google.genai.types import Content, Part
from waiter import MENU, THOUGHT, TOOL_SECONDS, next_step


class Waiter(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        turns = llm_request.contents
        said = [turn.parts[0].text for turn in turns if turn.role == "user" and turn.parts[0].text]
        words, tool = next_step(said, turns[-1].parts[0].function_response is not None)
        for piece in (words[:5], words[5:]) if stream else ():
            yield LlmResponse(content=Content(role="model", parts=[Part(text=piece)]), partial=True)
        parts = [Part(text=THOUGHT, thought=True), Part(text=words)]
        if tool:
            parts.append(Part.from_function_call(name="menu", args={"dish": "satay"}))
        yield LlmResponse(content=Content(role="model", parts=parts), finish_reason="STOP")


async def menu(dish: str) -> str:
    """Look a dish up."""
    await asyncio.sleep(TOOL_SECONDS)
    return MENU


root_agent = Agent(name="shop", model=Waiter(model="waiter"), tools=[menu])
