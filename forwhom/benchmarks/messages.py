"""A prompt as the messages of a request."""

from typing import Any

from forwhom.core.prompts import Prompts
from forwhom.models.calls import Message, system, user


def messages_of(prompts: Prompts, name: str, /, **values: Any) -> list[Message]:
    """The prompt as the user's message, after the system message NAME_system if the run has one."""
    asked = user(prompts.render(name, **values))
    return [system(prompts.render(f"{name}_system")), asked] if f"{name}_system" in prompts.texts else [asked]
