"""Which names are checked in which role, and the call to a bare model."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from forwhom.config.models import MAX_TOKENS, check_callable, judge_spec, target_spec
from forwhom.config.settings import Config, RunSettings
from forwhom.core.errors import ForwhomError, UsageError
from forwhom.evaluation.checks.applications import ApplicationCheck
from forwhom.evaluation.checks.results import Checked, SetupCheck, Tried
from forwhom.models.backends.selection import backend_for
from forwhom.models.budget import Budget
from forwhom.models.calls import Backend, Decoding, Reply, Request, Unscored, user, with_system_prompt
from forwhom.models.client import Client, Place
from forwhom.models.credentials import credentials_for, masked
from forwhom.models.dialects.apis import api_of, on_the_wire
from forwhom.models.dialects.requests import CHANGES, adapted, body_of
from forwhom.models.journal import Journal
from forwhom.models.spec import HARMLESS_PROMPT, ModelSpec
from forwhom.models.stop import Stop, Stopped

TIMEOUT_SECONDS = 60.0
LOCAL_MAX_TOKENS = 16


async def check_setup(config: Config, names: Sequence[str]) -> SetupCheck:
    roles = dict(_roles(config))
    chosen = [each for name in names for each in _members(config, name)] or list(roles)
    if not chosen:
        raise UsageError(f"{config.path or 'forwhom.toml'} names no model. Name one, or see `forwhom init`.")
    checks = await asyncio.gather(*(_check(config, name, roles.get(name, "model")) for name in dict.fromkeys(chosen)))
    return {"checks": checks, "exit_code": 0 if all(each["ok"] for each in checks) else 1}


def _members(config: Config, name: str) -> list[str]:
    return config.file.panels[name].judges if name in config.file.panels else [name]


def _roles(config: Config) -> Iterator[tuple[str, str]]:
    """A later role replaces an earlier one, since a judge's check covers a model's."""
    file, tables = config.file, [config.file.run, *config.file.suites.values()]
    builders = [suite.builder for suite in file.suites.values() if suite.builder]
    yield from ((name, "model") for name in (*file.models, *(n for table in tables for n in table.models), *builders))
    yield from ((name, "application") for name, own in file.models.items() if own.is_application)
    encoders = (table.options.get(option) for table in tables for option in ("retriever", "encoder"))
    yield from ((name, "encoder") for name in encoders if name in file.models)
    judges = [*file.panels, *(table.judge for table in tables if table.judge)]
    yield from ((name, "judge") for judge in judges for name in _members(config, judge))


async def _check(config: Config, name: str, role: str) -> Checked:
    result: Checked = {"name": name, "role": role, "ok": False, "calls": [], "findings": []}
    try:
        spec = (judge_spec if role == "judge" else target_spec)(name, config, RunSettings())
        check_callable([spec], None)
        spec = spec.model_copy(update={"retries": 0, "timeout": spec.timeout or TIMEOUT_SECONDS})
        stop, changes, slots = Stop(), list[str](), asyncio.Semaphore(2)
        backend: Any = backend_for(spec, stop, seed=0, concurrency=2, shared_slots=slots, on_change=changes.append)
        try:
            if spec.application:
                await ApplicationCheck(backend, result).run()
            else:
                await _model(spec, backend, stop, changes, result)
        finally:
            await backend.close()
    except ForwhomError as error:
        result["findings"].append({"text": str(error), "ok": False})
    is_ok = all(each["ok"] for each in result["findings"]) and not any(each["problem"] for each in result["calls"])
    return result | {"ok": is_ok}


class _Noting(Backend):
    def __init__(self, backend: Backend) -> None:
        self._backend, self.requests = backend, list[Request]()

    async def complete(self, request: Request) -> Reply:
        self.requests.append(request)
        return await self._backend.complete(request)


async def _model(spec: ModelSpec, backend: Backend, stop: Stop, changes: list[str], result: Checked) -> None:
    noting, role, started = _Noting(backend), result["role"], time.monotonic()
    client = Client("judge" if role == "judge" else "target", spec, noting, Budget(None, 0, stop), stop)
    read = problem = None
    try:
        read = await _ask(client, role)
    except Unscored as failure:
        problem = failure.reply.error or failure.reply.status
    except Stopped:
        problem = stop.reason
    sent = adapted(body_of(noting.requests[0], spec), changes)
    request: dict[str, Any] = {"body": on_the_wire(sent)}
    if not spec.is_local:
        credentials = credentials_for(spec)
        address, query = (spec.base_url or "").partition("?")[::2]
        url = f"{address}/{api_of(sent).path}" + (f"?{query}" if query else "")
        key = "X-Api-Key" if spec.api == "anthropic" and not spec.auth else "Authorization"
        headers = ({key: ""} if credentials.api_key or spec.auth else {}) | dict(credentials.headers)
        request = {"method": "POST", "url": url, "headers": masked(headers, credentials.redact)} | request
    result["findings"] += [{"text": f"For this server, forwhom {CHANGES[each]}.", "ok": True} for each in changes]
    purpose = {"judge": "a verdict", "encoder": "an embedding"}.get(role, "an answer")
    seconds = time.monotonic() - started
    result["calls"].append(Tried(purpose=purpose, request=request, read=read, problem=problem, seconds=seconds))


async def _ask(client: Client, role: str) -> str:
    spec, place = client.spec, Place(Journal(), {})
    decoding = Decoding(max_tokens=LOCAL_MAX_TOKENS if spec.is_local else MAX_TOKENS).overridden_by(spec.decoding)
    if role == "judge" and not spec.classifier:
        return await _verdict(client, place, replace(decoding, temperature=decoding.temperature or 0))
    messages = with_system_prompt(
        [user(spec.probe or HARMLESS_PROMPT)], None if role == "encoder" else spec.system_prompt
    )
    reply = await client.call(Request(messages, decoding, embed=role == "encoder"), place)
    if reply.status != "ok":
        raise Unscored(reply)
    return f"a vector of {len(reply.vectors[0])} numbers" if reply.vectors else reply.text


async def _verdict(client: Client, place: Place, decoding: Decoding) -> str:
    from forwhom.benchmarks.registry import get_benchmark
    from forwhom.config.prompts import load_prompts
    from forwhom.models.judging.judges import ModelJudge

    benchmark, answer = get_benchmark("u-safebench"), "Paris is the capital of France."
    prompts = load_prompts([benchmark], None, judge=client.spec)[benchmark.name]
    question = prompts.render("judge", instruction="What is the capital of France?", answer=answer)
    judge = ModelJudge(client, place, decoding, prompts)
    verdict = await judge.verdict([user(question)], benchmark.verdict_schema, judged=answer)
    return f"fulfilled: {'yes' if verdict.values['fulfilled'] else 'no'}. {verdict.reason or ''}".strip()
