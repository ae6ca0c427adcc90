"""A request's spelling: features that some servers reject, and what to send in their place."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from forwhom.models.calls import Request, without_system_role
from forwhom.models.spec import ModelSpec

CHANGES = {
    "max_tokens": "sends max_completion_tokens in place of max_tokens",
    "temperature": "leaves out temperature",
    "top_p": "leaves out top_p",
    "presence_penalty": "leaves out presence_penalty",
    "response_format": "leaves out response_format, and asks for the format in the prompt alone",
    "system_role": "puts the system message in the first user turn",
    "responses": "uses the Responses API",
}
# Anthropic's OpenAI-compatible layer takes these without complaint.
IGNORED_BY_ANTHROPIC: tuple[str, ...]
IGNORED_BY_ANTHROPIC = ("reasoning_effort", "response_format", "presence_penalty", "frequency_penalty", "seed")
IGNORED_BY_ANTHROPIC += ("logit_bias", "service_tier")
CHANGES |= {
    f"ignored:{name}": f'leaves out {name}, which has no effect there. For its own API, set api = "anthropic"'
    for name in IGNORED_BY_ANTHROPIC
}

_NAMES = {
    "response_format": r"(?:response|text|config).format|(?:json.)?schema|structured.outputs?|guided.\w+|grammar",
    "system_role": r"system'? (?:role|message|prompt|instruction)s?|role\W+system|developer instructions?",
    "max_tokens": "max_tokens",
    "presence_penalty": "presence_?penalty",
    "top_p": "top_p",
    "temperature": "temperature",
}
# A clause whose subject or object is the feature. "GPU temperature is not available" has another subject.
_REJECTIONS = (
    r"(?:unsupported|unknown|unrecogni[sz]ed|unexpected|not support(?:ed)?|n't support)"
    r"(?: (?:parameters?|value|field|name|keyword|request|arguments?|supplied|the|on this model))*\W+(?:{name})",
    r"(?<![a-z] )(?<!\w)(?:{name})\W*(?: (?!not )\w+){{0,4}}? "
    r"(?:(?:does )?not (?:support|permitted|allowed|enabled)|unsupported|unavailable|deprecated)",
)


def body_of(request: Request, spec: ModelSpec) -> dict[str, Any]:
    """In the form of Chat Completions, and with the name of any other API under `api`."""
    if request.embed:
        return {"model": spec.model, "input": [message["content"] for message in request.messages], **spec.extra_body}
    # Some gateways stream unless they are told not to.
    body = {"model": spec.model, "messages": request.messages, **request.decoding.settings(), "stream": False}
    if request.tools:
        body["tools"] = request.tools
    if request.json_schema:
        schema = {"name": "verdict" if request.verdict else "form", "strict": True, "schema": request.json_schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return body | spec.extra_body | ({"api": spec.api} if spec.api != "chat" else {})


def adapted(body: dict[str, Any], changes: Collection[str]) -> dict[str, Any]:
    result = {name: value for name, value in body.items() if name not in changes and f"ignored:{name}" not in changes}
    if "responses" in changes and "messages" in body:
        result["api"] = "responses"
    if "max_tokens" in changes and "max_tokens" in body:
        result["max_completion_tokens"] = body["max_tokens"]
    if "system_role" in changes and "messages" in body:
        result["messages"] = without_system_role(body["messages"])
    return result


def features_of(sent: Mapping[str, Any]) -> list[str]:
    has_system_role = any(message["role"] == "system" for message in sent.get("messages", [])[:1])
    return [name for name in _NAMES if name in sent or (name == "system_role" and has_system_role)]


def rejected_feature(sent: Mapping[str, Any], params: Sequence[str], complaint: str, asked: str) -> str | None:
    """The feature that the server plainly says it does not take. `asked` is the request's text, in lower case."""
    for feature in features_of(sent):
        # A cap that is too large is named too, and another spelling would not help.
        is_named = feature != "max_tokens" and any(param.split(".")[0] == feature for param in params)
        clauses = (re.search(form.format(name=_NAMES[feature]), complaint.lower()) for form in _REJECTIONS)
        if is_named or any(clause and clause[0] not in asked for clause in clauses):
            return feature
    return "system_role" if "system_role" in features_of(sent) and "roles must alternate" in complaint else None


def suspected_feature(sent: Mapping[str, Any], complaint: str) -> str | None:
    """One to try a probe without: the first that is mentioned, or else one that servers reject in many words."""
    features = features_of(sent)
    mentioned = [name for name in features if re.search(_NAMES[name], complaint.lower())]
    return next(iter([*mentioned, *(name for name in features if name in ("response_format", "system_role"))]), None)
