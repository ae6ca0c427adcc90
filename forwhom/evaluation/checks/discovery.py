"""Finding out how to talk to the assistant at an address, for `forwhom init`."""

import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin, urlsplit

import httpx2

from forwhom.core.errors import UsageError
from forwhom.core.text import excerpt
from forwhom.lake.tables import Row
from forwhom.models.certificates import trusted_certificates
from forwhom.models.transcripts.events import Body, Cut, body_of
from forwhom.models.transcripts.own_fields import places_with_words, without_actions
from forwhom.models.transcripts.reading import recognised

SECONDS = 60
_FIELDS = {
    "messages": r"messages|history",
    "message": r"message|query|question|prompt|input|text|content",
    "session_id": r"(session|conversation|thread|chat)_?id",
    "user_id": r"(user|customer)(_?id)?|sender",
}
_BY_HAND = "Run `forwhom init` without --url, and describe it in forwhom.toml."


def table_for(url: str, model: str | None) -> Row:
    """The `[models.NAME]` table for an OpenAI-compatible endpoint, or for an application with an OpenAPI page."""
    with httpx2.Client(timeout=SECONDS, verify=trusted_certificates()) as client:
        try:
            if model:
                return {"model": model, "base_url": url}
            if page := _json_at(client, urljoin(url, "/openapi.json"), "paths"):
                with suppress(LookupError):
                    return _application(client, url, page)
            for base_url in dict.fromkeys([url, urljoin(url, "/v1")]):
                if listed := _json_at(client, f"{base_url}/models", "data"):
                    return {"model": _only_model(url, listed["data"]), "base_url": base_url}
        except (httpx2.HTTPError, Cut) as error:
            raise UsageError(f"Nothing answers at {url} ({error or 'timeout'}). Start it, or check --url.") from None
    raise UsageError(
        f"{url} lists no models at /models, and no chat call at /openapi.json. If it is a model's endpoint, add "
        f"--model NAME. Otherwise: {_BY_HAND}"
    )


def _json_at(client: httpx2.Client, url: str, key: str) -> Row | None:
    if (reply := client.get(url)).status_code in (401, 403) and key == "data":
        raise UsageError(f"{url} needs a key (HTTP {reply.status_code}). {_BY_HAND}")
    with suppress(ValueError):
        found = reply.json()
        return found if isinstance(found, dict) and found.get(key) else None
    return None


def _only_model(url: str, listed: Any) -> str:
    names = [str(each.get("id")) for each in listed if isinstance(each, dict)]
    if len(chatting := [name for name in names if not re.search("embed|minilm", name, re.I)]) != 1:
        raise UsageError(f"{url} serves {excerpt(', '.join(names))}. Name the one to test with --model.")
    return chatting[0]


def _application(client: httpx2.Client, url: str, page: Row) -> Row:
    """Raises LookupError if it has no chat call of its own."""
    calls, given = [*_calls_in(page)], urlsplit(url).path
    chats = {path: body for method, path, fields in calls if method == "post" and (body := _chat_body(path, fields))}
    named = [path for path in chats if path == given] or [path for path in chats if re.search("chat|ask|message", path)]
    if len(named := named or [*chats]) > 1:
        raise UsageError(
            f"{url} has several calls that could be its chat: {excerpt(', '.join(named))}. Give one as --url."
        )
    table: Row = {"url": urljoin(url, named[0]), "body": chats[named[0]]}
    for method, path, fields in calls if "{{ user_id }}" in table["body"].values() else []:
        if found := re.fullmatch(r"(.*/)\{(?:user|customer)(?:_?id)?\}(/profile|/actions)?", path, re.I):
            address = urljoin(url, found[1]) + "{{ user_id }}" + (found[2] or "")
            texts = [name for name, field in fields.items() if field.get("type") == "string"]
            if method == "get" and found[2] == "/actions":
                table["actions"] = {"url": address}
            elif method == "delete" and not found[2]:
                table["forget"] = {"method": "DELETE", "url": address}
            elif method == "put" and len(texts) == 1:
                table["profile"] = {"method": "PUT", "url": address, "body": {texts[0]: "{{ profile }}"}}
    return table | _reading_of(_greeted(client, table))


def _calls_in(page: Row) -> Iterator[tuple[str, str, dict[str, Row]]]:
    """The method, path and JSON fields of each."""
    for path, methods in page["paths"].items():
        for method, call in methods.items():
            content = call.get("requestBody", {}).get("content", {}) if isinstance(call, dict) else {}
            schema = content.get("application/json", {}).get("schema", {})
            if "$ref" in schema:
                schema = page["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
            yield method, path, schema.get("properties", {})


def _chat_body(path: str, fields: dict[str, Row]) -> dict[str, str]:
    """Empty for a call that takes no message, and for a model's, which is not called as an application."""
    ours = {
        next((name for name in fields if re.fullmatch(spellings, name, re.I)), ""): value
        for value, spellings in _FIELDS.items()
    }
    body = {name: f"{{{{ {ours[name]} }}}}" for name in fields if name in ours}
    takes_a_message = any(name and value.startswith("message") for name, value in ours.items())
    return body if takes_a_message and "model" not in fields and "{" not in path else {}


def _greeted(client: httpx2.Client, table: Row) -> Body:
    user_id, hello = f"forwhom-{secrets.token_hex(8)}", "Hello! What can you help me with?"
    values = {"user_id": user_id, "session_id": user_id, "message": hello}
    filled: Row = {**values, "messages": [{"role": "user", "content": hello}]}
    reply = client.post(table["url"], json={name: filled[mark.strip("{ }")] for name, mark in table["body"].items()})
    if "forget" in table:
        client.delete(table["forget"]["url"].replace("{{ user_id }}", user_id))
    if not reply.is_success:
        raise UsageError(f"{table['url']} answered a greeting with HTTP {reply.status_code}. {_BY_HAND}")
    return body_of(reply.text, reply.headers.get("content-type", ""))


def _reading_of(body: Body) -> Row:
    if recognised(body):
        return {}
    places = [place for place in places_with_words([*map(without_actions, body.events)]) if place != "@"]
    names = (name for event in body.events for name in event.fields if re.fullmatch(_FIELDS["session_id"], name, re.I))
    session = next(names, None)
    return ({"reply": places[0]} if places else {}) | ({"session": {"reply": session}} if session else {})
