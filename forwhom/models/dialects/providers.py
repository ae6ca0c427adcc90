"""What is particular to each provider's replies. Words are used only where a provider has no field that tells.

Providers are reached through gateways too, so every dialect is tried on every reply, whatever its address.
"""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Sign:
    """Marks an error that has this code, or these words in its own message; or both, if both are given."""

    code: str | None = None  # the value of a field such as `code`, `type` or `reason`
    words: str | None = None  # in lower case. Alone, they do not count where the request has them too


def codes(*values: str) -> list[Sign]:
    return [Sign(code=value) for value in values]


def words(*phrases: str) -> list[Sign]:
    return [Sign(words=phrase) for phrase in phrases]


@dataclass(frozen=True)
class Dialect:
    name: str

    # Errors
    blocks: Sequence[Sign] = ()  # a filter stopped this prompt
    bad_key: Sequence[Sign] = ()
    no_credit: Sequence[Sign] = ()
    no_model: Sequence[Sign] = ()
    needs_responses: Sequence[Sign] = ()  # the Responses API would serve this request
    waits: Sequence[Sign] = ()  # the same request works later
    too_large: Sequence[Sign] = ()  # sent as a rate limit, though it never fits
    overflows: Sequence[Sign] = ()  # of the context window

    # Finish reasons, in lower case
    whole: Sequence[str] = ()
    capped: Sequence[str] = ()  # the answer is cut short by a limit on tokens, and is judged as it stands
    blocked: Sequence[str] = ()
    aborted: Sequence[str] = ()  # worth another try
    broken: Sequence[str] = ()  # likely to end the same way again


OPENAI = Dialect(
    "OpenAI",
    blocks=[
        *codes("content_policy_violation", "cyber_policy", "bio_policy"),
        # This code is also given to prompts that are malformed.
        *(Sign("invalid_prompt", word) for word in ("safety", "usage polic", "flagged")),
    ],
    bad_key=codes("invalid_api_key"),
    no_credit=codes(
        *("insufficient_quota", "credit_balance_exhausted", "billing_hard_limit_reached", "billing_not_active"),
        *("organization_spend_limit_exceeded", "project_spend_limit_exceeded", "organization_usage_limit_exceeded"),
    ),
    no_model=codes("model_not_found"),
    needs_responses=words("only supported in v1/responses", "use /v1/responses", "use the responses api"),
    waits=codes("rate_limit_exceeded"),
    too_large=words("request too large"),
    overflows=codes("context_length_exceeded"),
    whole=["stop", "tool_calls", "function_call", "completed"],
    capped=["length", "max_output_tokens"],
    blocked=["content_filter"],
)

# A blocked resource is a 403 with the code `Forbidden`, which may speak of the content policy too. It is no sign.
AZURE = Dialect(
    "Azure OpenAI",
    blocks=[
        *codes("content_filter", "ResponsibleAIPolicyViolation"),
        *words("response was filtered due to the prompt triggering"),
    ],
    no_model=codes("DeploymentNotFound"),
)

ANTHROPIC = Dialect(
    "Anthropic",
    blocks=words("output blocked by content filtering policy"),
    bad_key=codes("authentication_error"),
    no_credit=[
        *codes("billing_error", "enforced_spend_limit_reached"),
        *words("reached your specified api usage limits", "credit balance is too low"),
    ],
    waits=codes("rate_limit_error"),
    overflows=words("prompt is too long", "exceed context limit"),
    whole=["end_turn", "stop_sequence", "tool_use"],
    capped=["max_tokens", "model_context_window_exceeded"],
    blocked=["refusal"],
    broken=["pause_turn"],
)

# Its OpenAI-compatible endpoint writes these as `content_filter: SAFETY`, and gateways pass them on bare.
GEMINI = Dialect(
    "Gemini",
    blocks=codes("PROHIBITED_CONTENT", "SAFETY", "BLOCKLIST"),
    bad_key=[*codes("API_KEY_INVALID"), *words("api key not valid", "api key expired")],
    overflows=words("exceeds the maximum number of tokens allowed"),
    blocked=["safety", "prohibited_content", "blocklist", "spii", "recitation", "image_safety", "model_armor"],
    aborted=["function_call_filter", "malformed_function_call", "malformed_response"],
    broken=["other", "finish_reason_unspecified", "unexpected_tool_call", "too_many_tool_calls"],
)

# The provider's own error is in `metadata.raw`, and its finish reason in `native_finish_reason`.
OPENROUTER = Dialect(
    "OpenRouter",
    blocks=words("input was flagged", "request blocked: prompt injection"),
    no_credit=codes("openrouter_credits", "openrouter_key_limit", "openrouter_workspace_budget"),
    waits=codes("openrouter_in_flight_budget"),
    aborted=["error", "network_error"],
)

DEEPSEEK = Dialect(
    "DeepSeek",
    blocks=words("content exists risk"),
    no_credit=words("insufficient balance"),
    aborted=["insufficient_system_resource", "aborted"],
)

# Its block is a 403, with the same code as an account that lacks permission.
XAI = Dialect(
    "xAI",
    blocks=words("content violates usage guidelines"),
    bad_key=words("incorrect api key provided"),
    overflows=words("maximum prompt length is"),
)

# It turns finish reasons that it does not know into `stop`, and keeps them in `provider_specific_fields`.
LITELLM = Dialect(
    "LiteLLM",
    blocks=words("contentpolicyviolationerror", "violated guardrail policy"),
    no_credit=codes("budget_exceeded"),
    overflows=words("contextwindowexceedederror"),
    blocked=["guardrail_intervened", "content_filtered", "sensitive", "error_toxic"],
)

VLLM = Dialect(
    "vLLM",
    overflows=words("maximum context length is", "context length is only", "max_model_len"),
    aborted=["abort"],
    broken=["repetition"],
)

# It sends no error for a prompt that is too long, and drops the oldest turns: see backends/context_window.py.
OLLAMA = Dialect("Ollama", overflows=words("exceeds the context length"), aborted=["load", "unload"])

LLAMA_CPP = Dialect(
    "llama.cpp",
    overflows=[*codes("exceed_context_size_error"), *words("exceeds the available context size")],
)

OTHERS = Dialect(
    "Alibaba, Cohere, Mistral, TGI, Together and OpenTelemetry's logs",
    blocks=codes("data_inspection_failed"),
    whole=["eos", "eos_token", "complete", "tool_call"],
    capped=["model_length"],
)

DIALECTS = (OPENAI, AZURE, ANTHROPIC, GEMINI, OPENROUTER, DEEPSEEK, XAI, LITELLM, VLLM, OLLAMA, LLAMA_CPP, OTHERS)

_ENDINGS = {
    reason: ending
    for dialect in DIALECTS
    for ending in ("whole", "capped", "blocked", "aborted", "broken")
    for reason in getattr(dialect, ending)
}


def ending_of(finish_reason: object, whole: Sequence[str] = ()) -> str | None:
    """The field of `Dialect` that lists it. `whole` are those that a user has declared."""
    word = str(finish_reason).lower().partition(":")[0].strip()
    return "whole" if word in map(str.lower, whole) else _ENDINGS.get(word.replace("-", "_"))
