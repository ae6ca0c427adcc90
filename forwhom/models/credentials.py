"""Keys and headers. They are read when a run starts or resumes, and never stored."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from forwhom.core.errors import UsageError
from forwhom.core.text import digest
from forwhom.models.applications.templates import BLANK, blanks_in
from forwhom.models.setting_types import CREDENTIAL
from forwhom.models.spec import ModelSpec
from forwhom.sources.toml_files import read_toml

MASK = "[secret]"
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_ROUTING_KEY = re.compile(r"rout|virtual|model|deployment|provider|backend|variant", re.IGNORECASE)


@dataclass(frozen=True)
class Credentials:
    api_key: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)

    def redact(self, text: str, shortest: int = 4, tokens: Sequence[str] = ()) -> str:
        """Servers often quote the key that they reject. `tokens` are those issued since."""
        # Only letters can be an ordinary word.
        secrets = (each for each in self.secrets if len(each) >= (shortest if each.isalpha() else min(shortest, 8)))
        for secret in (*tokens, *secrets):
            in_json = json.dumps(secret)[1:-1]
            for spelling in {secret, quote(secret, safe=""), in_json, in_json.replace("/", "\\/")}:
                text = text.replace(spelling, MASK)
        return text


def masked(headers: Mapping[str, str], redact: Callable[[str], str]) -> dict[str, str]:
    return {name: MASK if CREDENTIAL.search(name) else redact(value) for name, value in headers.items()}


def hash_headers(headers: Mapping[str, str]) -> str:
    """A header can choose what answers, so it is part of a call's identity. A rotated key is not."""
    return digest({name.lower(): None if CREDENTIAL.search(name) else value for name, value in headers.items()})


def hash_routing(headers: Mapping[str, str]) -> str | None:
    """Of values that may choose what answers, and that `hash_headers` misses: variables, and keys that route."""
    routes = {
        name.lower(): _VARIABLE.sub(lambda match: os.environ.get(match[1], "").strip(), value)
        for name, value in headers.items()
        if (_ROUTING_KEY.search(name) if CREDENTIAL.search(name) else _VARIABLE.search(value))
    }
    return digest(routes) if routes else None


def read_variable(name: str, model: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        raise UsageError(f"Model {model!r} needs the environment variable {name}, which is not set. Export it.")
    return value


def variables_of(spec: ModelSpec) -> dict[str, str]:
    """Those in an application's requests, or in a model's `auth`, each by `$NAME`."""
    table = spec.application or spec.auth
    blanks = blanks_in(table.model_dump(exclude={"folder"})) if table else set()
    return {name: read_variable(name[1:], spec.name) for name in sorted(blanks) if name.startswith("$")}


def credentials_for(spec: ModelSpec) -> Credentials:
    secrets = list(variables_of(spec).values())
    if spec.application and any(call.python for call in spec.application.calls.values()):
        # A function reads its own keys, and its errors may quote them.
        secrets += [value for name, value in os.environ.items() if CREDENTIAL.search(name) and len(value) >= 8]

    def variable(name: str) -> str:
        secrets.append(read_variable(name, spec.name))
        return secrets[-1]

    api_key = variable(spec.api_key_env) if spec.api_key_env else None
    written = _written_headers(spec)
    headers = {name: _VARIABLE.sub(lambda match: variable(match[1]), value).strip() for name, value in written.items()}
    if spec.routing_hash not in (None, hash_routing(written)):
        raise UsageError(
            f"A header of model {spec.name!r} has another value than when the run began, and may now reach another "
            "model. Put the value back, or start a new run."
        )
    for name, value in [*headers.items(), ("Authorization", api_key or "")]:
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not (value.isascii() and value.isprintable()):
            raise UsageError(f"The {name!r} header of model {spec.name!r} has a line break or other odd character.")
    for name, value in headers.items():
        fixed = BLANK.sub("", value).strip() if spec.application else value
        if (CREDENTIAL.search(name) and fixed != "Bearer") or len(fixed) >= 16:
            secrets += [fixed, *fixed.split()[1:]]
    return Credentials(api_key, headers, tuple(secrets))


def _written_headers(spec: ModelSpec) -> Mapping[str, str]:
    if spec.headers_file is None:
        return {}
    try:
        headers: dict[str, str] = read_toml(Path(spec.headers_file))["models"][spec.name]["headers"]
        unchanged = hash_headers(headers) == spec.headers_hash
    except (UsageError, LookupError, TypeError, AttributeError):
        unchanged = False
    if not unchanged:
        raise UsageError(
            f"The headers of model {spec.name!r} in {spec.headers_file} are gone or changed since the run began. "
            "Headers are never stored, so put them back or start a new run."
        )
    return headers
