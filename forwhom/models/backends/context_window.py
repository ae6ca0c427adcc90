"""Fitting a request to a context window, and noticing a server that cuts prompts in silence, as Ollama does."""

from dataclasses import replace

from forwhom.models.calls import Message, Reply, Request, user

PROMPT_CUT = (
    "the server dropped the start of the prompt. Raise its context length: OLLAMA_CONTEXT_LENGTH or num_ctx for "
    "Ollama, --ctx-size for llama.cpp, --max-model-len for vLLM"
)
SLACK_TOKENS = 8  # a text's tokens differ a little when it is read back
TEMPLATE_TOKENS = 20  # of a turn with next to no text


def fitted(request: Request, window: int | None) -> Request:
    """With a cap that leaves room for the prompt. Where next to none is left, the server's own count decides."""
    if not (window and (cap := request.decoding.max_tokens)):
        return request
    room = max(window - sum(_most_tokens(message["content"]) + 8 for message in request.messages) - 32, window // 16)
    return request if cap <= room else replace(request, decoding=replace(request.decoding, max_tokens=room))


def _most_tokens(text: str) -> int:
    return len(text.encode()) // 3


def _fewest_tokens(messages: list[Message]) -> int:
    """No tokenizer makes fewer tokens than there are words."""
    return sum(max(len(message["content"].split()), len(message["content"]) // 12) for message in messages)


def is_counted_short(request: Request, counted: int) -> bool:
    """Too few for the words sent, or for a conversation that has grown."""
    fewest, before = _fewest_tokens(request.messages), request.follows and request.follows.input_tokens
    if before and counted != before and counted < before + 0.75 * _fewest_tokens(request.messages[-2:]):
        return True
    return fewest >= 100 and counted < 0.75 * fewest


def may_be_cut(request: Request, counted: int, most_counted: int, window: int | None) -> bool:
    """Worth a second call to find out. `most_counted` is the longest prompt that this server has been seen to read."""
    if is_counted_short(request, counted):
        return True
    # A prompt that is cut to fit fills the window, whose size is a power of two unless the user has said otherwise.
    if any(size in (counted, counted + 1) for size in (window, 2048, 4096, 8192, 16384, 32768)):
        return True
    if not (before := request.follows) or not before.input_tokens or counted == before.input_tokens:
        return False
    # The last reply's own count tells of the loss of one short turn, unless it includes hidden reasoning.
    grown = min(before.output_tokens or 0, _most_tokens(before.text)) + _fewest_tokens(request.messages[-1:])
    expected = before.input_tokens + grown
    return counted < expected - SLACK_TOKENS and expected + _most_tokens(request.messages[-1]["content"]) > most_counted


def without_its_start(request: Request) -> Request:
    """With little of the first user turn left, or of a lone one its first half gone. A whole reading counts fewer."""
    place, first = next((n, message) for n, message in enumerate(request.messages) if message["role"] == "user")
    is_last = place == len(request.messages) - 1
    start = user(first["content"][min(len(first["content"]) // 2, 400) :] if is_last else "Hi.")
    messages = [*request.messages[:place], start, *request.messages[place + 1 :]]
    return replace(request, messages=messages, decoding=replace(request.decoding, max_tokens=16))


def was_cut(request: Request, counted: int, check: Reply) -> bool:
    """`check` is the reply to the request without its start."""
    if check.input_tokens is None:
        return is_counted_short(request, counted)
    return 0 <= check.input_tokens - counted <= TEMPLATE_TOKENS
