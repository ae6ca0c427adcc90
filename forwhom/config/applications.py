"""From a `[models.NAME]` table that describes an application to the settings that a run records."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from forwhom.core.errors import UsageError, unknown
from forwhom.models.applications import functions
from forwhom.models.applications.settings import ApplicationSettings, ApplicationSpec, Call
from forwhom.models.applications.steps import ACTIONS, MESSAGE, OFFERED
from forwhom.models.applications.templates import BLANK, LISTS, blanks_in, texts_in
from forwhom.models.credentials import read_variable
from forwhom.models.setting_types import check_url
from forwhom.models.spec import ModelConfig
from forwhom.models.transcripts.own_fields import USUAL_TOOL_CALLS

_ADDRESSES = {
    "openai-chat": "/chat/completions",
    "openai-responses": "/v1/responses",
    "anthropic": "/v1/messages",
    "langgraph": "/runs/(wait|stream)",
    "dify": "/chat-messages",
    "rasa": "/webhooks/rest/webhook",
    "adk": "/run(_sse)?",
}


def application_spec(name: str, own: ModelConfig, folder: Path) -> ApplicationSpec:
    fields = own.model_dump(include=set(ApplicationSettings.model_fields))
    if "tool_calls" in own.model_fields_set and own.tool_calls == USUAL_TOOL_CALLS:
        fields["tool_calls"] = True
    app = ApplicationSpec(**_with_protocol(_with_addresses(name, fields)), folder=str(folder.absolute()))
    if app.session and app.python and "session" not in app.calls and app.session.header:
        raise UsageError(f"The application {name!r} is a function, which has no headers. Give its session a `reply`.")
    for call in ("profile", "forget", "memory_poll", ACTIONS):
        if getattr(app, call) and call not in app.calls:
            raise UsageError(f"The {call} call of the application {name!r} needs a `url`, or a `python` function.")
    taken = {call: _taken_by(name, app, call, each, own.headers) for call, each in app.calls.items()}
    takes = taken[MESSAGE] | (taken.get("session", set()) & {"user_id"})
    wanted = {
        MESSAGE: {"message", "messages"},
        "profile": {"profile"},
        "forget": {"user_id"},
    }
    for call in wanted.keys() & taken.keys():
        if not wanted[call] & taken[call]:
            where = "function" if app.calls[call].python else "body" if call == MESSAGE else f"{call} call"
            raise UsageError(
                f"The {where} of the application {name!r} never uses {{{{ {min(wanted[call])} }}}}. Add it."
            )
    if app.profile and "user_id" not in taken["profile"] & takes:
        raise UsageError(
            f"The application {name!r} could not tell whose profile is whose. "
            "Use {{ user_id }} both in its profile call and with each message."
        )
    if app.actions and not taken[ACTIONS] & takes & {"user_id", "session_id"}:
        raise UsageError(
            f"The application {name!r} could not tell whose actions are whose. "
            "Use {{ user_id }} or {{ session_id }} both in its actions call and with each message."
        )
    if app.session and (app.session.reply or app.session.header) and "session_id" not in takes:
        raise UsageError(
            f"The application {name!r} makes session ids, and is never sent one. Add {{{{ session_id }}}}."
        )
    return app.model_copy(update={"takes": sorted(takes)})


def _with_protocol(fields: dict[str, Any]) -> dict[str, Any]:
    """With the protocol that its address shows, and the way in which that protocol's sessions begin."""
    path, body = urlsplit(fields["url"] or "").path.rstrip("/"), fields["body"] or {}
    is_for_adk = bool(body.keys() & {"newMessage", "new_message"})
    shown = (
        name for name, ending in _ADDRESSES.items() if re.search(f"{ending}$", path) and (name == "adk") == is_for_adk
    )
    protocol = next(shown, None) if fields["protocol"] is None and not fields["reply"] else fields["protocol"]
    session, app_name = fields["session"], body.get("appName") or body.get("app_name")
    if protocol == "dify" and not session and "session_id" in blanks_in(body.get("conversation_id")):
        session = {"reply": "conversation_id"}
    elif protocol == "adk" and not session and app_name and re.search(f"{_ADDRESSES['adk']}$", path):
        ids = (body.get(f"{name}Id") or body.get(f"{name}_id") for name in ("user", "session"))
        root = fields["url"].partition("?")[0].rstrip("/").rpartition("/")[0]
        session = {"url": "{}/apps/{}/users/{}/sessions/{}".format(root, app_name, *ids), "body": {}}
    return fields | {"protocol": protocol, "session": session}


def _with_addresses(name: str, fields: Any) -> Any:
    """A variable that starts an address says which deployment is tested. So it is no secret, and is recorded."""

    def address(text: str) -> str:
        if not (variable := re.match(r"\$\{(\w+)\}", text)):
            return text
        value = read_variable(variable[1], name)
        try:
            check_url(value)
        except ValueError as error:
            raise UsageError(f"The variable {variable[1]} {error}.") from None
        return (value.rstrip("/") if text[variable.end() :].startswith("/") else value) + text[variable.end() :]

    def within(table: Mapping[str, Any]) -> dict[str, Any]:
        return {key: address(value) if key in ("url", "token_url") and value else value for key, value in table.items()}

    return {key: within(v) if isinstance(v, dict) and key != "body" else v for key, v in within(fields).items()}


def _taken_by(name: str, app: ApplicationSpec, role: str, call: Call, headers: Mapping[str, str]) -> set[str]:
    """The names of the values that a call is sent with."""
    if call.python:
        if call.url or call.body is not None:
            raise UsageError(f"The application {name!r} has both `python` and a request's url or body. Keep one.")
        return set(functions.parameters_of(functions.load(call.python, app.folder), role).values())
    offered = [*OFFERED[role], *(["token"] if app.auth else [])]
    own = [call.url, call.body, call.headers, *([headers] if role == MESSAGE else [])]
    used = {blank for blank in blanks_in(own) if not blank.startswith("$")}
    for blank in sorted(used - {*offered}):
        if blank == "token":
            raise UsageError(f"The application {name!r} has {{{{ token }}}}, and no `auth` to get one from. Add that.")
        if not blank.isidentifier():
            raise UsageError(f"The application {name!r} has {{{{ {blank} }}}}. Write just a name: forwhom escapes it.")
        raise unknown(f"value for the {role} call of the application {name!r}:", blank, offered)
    in_body = [text for _, text in texts_in(call.body)]
    for text in (text for _, text in texts_in(own) if blanks_in(text) & {*LISTS}):
        if text not in in_body or BLANK.sub("", text, count=1):
            raise UsageError(
                f"In the application {name!r}, {text!r} holds a list, which must be a whole value of `body`."
            )
    return used | (blanks_in(dict(headers)) & {*offered})


def check_usable(app: ApplicationSpec) -> None:
    from forwhom.models.applications.requests import certificates

    for call in app.calls.values():
        if call.python:
            functions.load(call.python, app.folder)
    if app.tls:
        certificates(app)
