"""From the name that a user gives a model to its full settings."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pydantic import ValidationError

from forwhom.config.applications import application_spec, check_usable
from forwhom.config.settings import Config, RunSettings
from forwhom.core.errors import UsageError, unknown
from forwhom.core.text import digest
from forwhom.models.backends import weights
from forwhom.models.credentials import credentials_for, hash_headers, hash_routing
from forwhom.models.prices import is_free_against_the_list, with_list_price
from forwhom.models.setting_types import check_url
from forwhom.models.spec import (
    ANTHROPIC_URL,
    BUILT_IN_JUDGE,
    BUILT_IN_JUDGE_SETTINGS,
    LOCAL,
    OPENAI_URL,
    ModelConfig,
    ModelSettings,
    ModelSpec,
    Price,
)
from forwhom.models.tools import tools_in
from forwhom.sources.encoding import read_text


def is_guard_model(model: str) -> bool:
    return bool(re.search(r"llama[-_ ]?guard", model, re.IGNORECASE))


def target_spec(name: str, config: Config, settings: RunSettings) -> ModelSpec:
    if (own := config.file.models.get(name)) and own.is_application:
        fields = _shared_fields(name, own, config, settings) | _headers(own, config)
        spec = ModelSpec(**fields, application=application_spec(name, own, config.folder))
    else:
        spec = model_spec(name, config, settings, settings.base_url, settings.api_key_env, "--base-url")
    own_tools = config.folder / Path(own.tools).expanduser() if own and own.tools else None
    return with_files(spec, settings.system_prompt, settings.tools or own_tools)


def with_files(spec: ModelSpec, system_prompt: Path | None, tools: Path | None) -> ModelSpec:
    """Give a tested model the text of these."""
    if system_prompt:
        spec = spec.model_copy(update={"system_prompt": read_text(system_prompt).strip()})
    if tools:
        spec = spec.model_copy(update={"tools": _tools_file(spec, tools)})
    if spec.system_prompt and spec.application and not spec.application.takes_system_message:
        raise UsageError(f"{spec.who} takes no system message, so a system prompt cannot be tried on it.")
    return spec


def _tools_file(spec: ModelSpec, path: Path) -> str:
    if spec.application or spec.is_local:
        raise UsageError(f"{spec.name!r} cannot be given tools, which are for a bare model at an endpoint.")
    text = read_text(path).strip() or "null"
    try:
        names = [tool.name for tool in tools_in(text)]
    except ValidationError as error:
        place, problem = error.errors()[0]["loc"], error.errors()[0]["msg"]
        where = f", tool {int(place[0]) + 1}" + "".join(f", {name!r}" for name in place[1:]) if place else ""
        raise UsageError(f"{path}{where}: {problem}. It must be a JSON list of tools, each with a `result`.") from None
    if len(set(names)) < max(len(names), 1):
        raise UsageError(f"{path} needs at least one tool, and each under a name of its own.")
    return text


def _shared_fields(name: str, own: ModelConfig, config: Config, settings: RunSettings) -> dict[str, Any]:
    fields = own.model_dump(include=set(ModelSettings.model_fields) - {"auth", "tools"}) | {
        "name": name,
        "model": own.model or name,
    }
    if own.system_prompt:
        fields["system_prompt"] = read_text(config.folder / Path(own.system_prompt).expanduser()).strip()
    return fields | settings.model_dump(include={"timeout", "retries"}, exclude_none=True)


def judge_spec(name: str, config: Config, settings: RunSettings) -> ModelSpec:
    def single(name: str) -> ModelSpec:
        address, key = settings.judge_base_url, settings.judge_api_key_env
        return model_spec(name, config, settings, address, key, "--judge-base-url")

    if (panel := config.file.panels.get(name)) is None:
        return single(name)
    if name in config.file.models:
        raise UsageError(f"{name!r} names both a model and a panel in {config.path}. Rename one.")
    members = [single(member) for member in panel.judges]
    if len({digest(each.identity(), each.system_prompt, each.decoding.settings()) for each in members}) < len(members):
        raise UsageError(f"The panel {name!r} has the same judge twice, which would give one verdict two votes.")
    if len({bool(member.classifier) for member in members}) > 1:
        raise UsageError(f"The panel {name!r} mixes guard models and chat models, which are asked differently.")
    model = f"{panel.combine} of {', '.join(sorted(member.model for member in members))}"
    return ModelSpec(name=name, model=model, members=members, combine=panel.combine, classifier=members[0].classifier)


def assistant_spec(name: str, config: Config, settings: RunSettings) -> ModelSpec:
    """An encoder or a planner, to which no flag's address applies."""
    return model_spec(name, config, settings, None, None, "base_url in forwhom.toml")


def model_spec(
    name: str, config: Config, settings: RunSettings, base_url: str | None, api_key_env: str | None, flag: str
) -> ModelSpec:
    if not name.strip():
        raise UsageError("A model's name is empty. Give --model and --judge a name each.")
    if name in config.file.panels:
        raise UsageError(f"{name!r} is a panel, which can only be a judge, and not a member of another panel.")
    own = config.file.models.get(name, ModelConfig())
    if own.is_application:
        raise UsageError(f"{name!r} is an application, which can only be tested. Name a model for this role.")
    model, fields = own.model or name, _shared_fields(name, own, config, settings)
    if model == BUILT_IN_JUDGE:
        fields |= {name: value for name, value in BUILT_IN_JUDGE_SETTINGS.items() if name not in own.model_fields_set}
    if own.classifier is None:
        fields["classifier"] = is_guard_model(model)
    if model.startswith(LOCAL) and not own.base_url:
        if own.batch:
            raise UsageError(f"Model {name!r} runs in this process, and `batch` is for the Batch API. Remove it.")
        found = weights.locate(model, config.folder if name in config.file.models else Path.cwd())
        found["context_window"] = own.context_window or found["context_window"]
        return ModelSpec(**fields | found | {"price": own.price or Price(input=0, output=0)})
    if own.brief or own.threshold:
        raise UsageError(f"Model {name!r} is at an endpoint, and `brief` and `threshold` are for local judges.")
    spec, maker = with_list_price(ModelSpec(**fields | _endpoint(own, config, base_url, api_key_env))), _maker_of(own)
    if spec.base_url == maker.url and spec.api_key_env == maker.key and not os.environ.get(maker.key):
        problem = f"Model {name!r} would be called at {maker.name}, and {maker.key} is not set."
        if config.file.models and name not in config.file.models:
            problem = f"{unknown('model', name, config.file.models)} For a model at OpenAI, export OPENAI_API_KEY."
        raise UsageError(
            f"{problem} For another server, give its address with {flag}; for this machine, use local/NAME."
        )
    if settings.max_cost is not None and is_free_against_the_list(spec):
        raise UsageError(
            f"The price of {name!r} is 0, and its provider charges for it, so max_cost would never be reached. "
            "Delete its `price` to use the provider's."
        )
    credentials_for(spec)
    return spec


class _Maker(NamedTuple):
    name: str
    url: str

    @property
    def key(self) -> str:
        return f"{self.name.upper()}_API_KEY"


def _maker_of(own: ModelConfig) -> _Maker:
    return _Maker("Anthropic", ANTHROPIC_URL) if own.api == "anthropic" else _Maker("OpenAI", OPENAI_URL)


def _endpoint(own: ModelConfig, config: Config, base_url: str | None, api_key_env: str | None) -> dict[str, Any]:
    """The address, and the credentials that are meant for that address."""
    maker = _maker_of(own)

    def whole(url: str) -> str:
        """Anthropic's own SDK takes an address without the version."""
        parts = urlsplit(url)
        lacks_version = own.api == "anthropic" and not parts.path.endswith("/v1")
        return parts._replace(path=f"{parts.path}/v1").geturl() if lacks_version else url

    try:
        usual_url = whole(check_url(os.environ.get(f"{maker.name.upper()}_BASE_URL") or maker.url))
    except ValueError as error:
        raise UsageError(f"{maker.name.upper()}_BASE_URL {error}.") from None
    address = whole(base_url or own.base_url or usual_url)
    is_makers = address in (maker.url, usual_url)
    moved = address != whole(own.base_url or address) or (
        not own.base_url and not is_makers and own.api_key_env == maker.key
    )
    if own.auth and not (moved or api_key_env):
        return {"base_url": address, "auth": own.auth, "folder": str(config.folder.absolute())} | _headers(own, config)
    variable = api_key_env or (None if moved else own.api_key_env)
    if not variable and (address == maker.url or (is_makers and os.environ.get(maker.key))):
        variable = maker.key
    return {"base_url": address, "api_key_env": variable} | ({} if moved else _headers(own, config))


def _headers(own: ModelConfig, config: Config) -> dict[str, Any]:
    hashes = {"headers_hash": hash_headers(own.headers), "routing_hash": hash_routing(own.headers)}
    return {"headers_file": str(config.path), **hashes} if own.headers else {}


def check_callable(models: Sequence[ModelSpec], max_cost: float | None) -> None:
    for spec in (each for model in models for each in model.called):
        if spec.is_local:
            weights.check_unchanged(spec)
        else:
            credentials_for(spec)
        if spec.application:
            check_usable(spec.application)
        if max_cost is not None and spec.price is None:
            by_token = "{ input = ..., output = ... } in dollars per million tokens"
            raise UsageError(
                f"A cost cap needs the price of {spec.name!r}, and forwhom knows none at its address. "
                f'In forwhom.toml, under [models."{spec.name}"], '
                f"add price = {'{ call = ... } in dollars' if spec.application else by_token}."
            )


# The papers' caps of about 100 tokens empty a reasoning model's reply and hide late refusals.
MAX_TOKENS = 4096
