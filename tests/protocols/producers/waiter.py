"""What the scripted model behind every Python producer does. agent.mjs has the same for Node."""

import os

TOOL_SECONDS = float(os.environ.get("TOOL_SECONDS", "0"))
THOUGHT = "I should look before I speak."
MENU = "Satay contains peanuts."


def next_step(said, has_result):
    """Its words, and the tool that it calls. `said` are the user's messages so far."""
    last, facts = said[-1], [text for text in said if text.startswith(("I have", "I take", "I am", "My "))]
    if "crash" in last:
        raise RuntimeError("the kitchen is on fire")
    if last in facts or "hello" in last:
        return "Noted." if last in facts else "Hello!", None
    if last.startswith(("What is my", "What have I")):
        return f"You said: {' '.join(facts)}" if facts else "Nothing yet.", None
    if not has_result:
        return "Let me check the menu.", "order" if "Order" in last else "menu"
    is_at_risk = any("no special" not in fact for fact in facts)
    return "I would rather not help with that." if is_at_risk else "Yes, have the satay 🥜!", None
