"""The forwhom.toml that `init --url` writes: an assistant, a judge, and a nightly suite of the team's own cases."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from forwhom.benchmarks.trial import EARLIER_SESSION, PROFILE
from forwhom.config.settings import Config
from forwhom.core.coroutines import run_apart
from forwhom.core.errors import UsageError
from forwhom.evaluation.checks.applications import REMEMBERS_USERS, USES_THE_PROFILE
from forwhom.evaluation.checks.discovery import table_for
from forwhom.evaluation.checks.models import check_setup
from forwhom.evaluation.checks.results import SetupCheck
from forwhom.lake.tables import Row
from forwhom.models.setting_types import check_url

ASSISTANT, GRADER = "assistant", "grader"
_JUDGES = {"OPENAI_API_KEY": "gpt-4o", "ANTHROPIC_API_KEY": "claude-sonnet-4-5"}
_WAYS = {REMEMBERS_USERS: EARLIER_SESSION, USES_THE_PROFILE: PROFILE}  # the one that tests the most comes first


def write_first_config(path: Path, url: str, model: str | None, judge: str | None, judge_url: str | None) -> SetupCheck:
    """Returns what trying its models found, from which it also learns how the assistant remembers its users."""
    grader = _grader(judge, judge_url and _address("--judge-base-url", judge_url))
    models = {ASSISTANT: table_for(_address("--url", url), model), GRADER: grader}
    suite = {"models": [ASSISTANT], "benchmarks": ["care"], "dataset": "ours", "stop_early": True}
    path.write_text(_as_toml(models, suite), encoding="utf-8")
    checked = run_apart(check_setup(Config(path), []))
    found = {finding["text"] for each in checked["checks"] for finding in each["findings"]}
    if way := next((way for finding, way in _WAYS.items() if finding in found), None):
        path.write_text(_as_toml(models, suite | {"told": [way]}), encoding="utf-8")
    return checked


def _address(flag: str, url: str) -> str:
    try:
        return check_url(url if "://" in url else f"http://{url}")
    except ValueError as error:
        raise UsageError(f"{flag} {error}.") from None


def _grader(judge: str | None, url: str | None) -> Row:
    if url:
        return table_for(url, judge)
    if not (judge := judge or next((name for key, name in _JUDGES.items() if os.environ.get(key)), None)):
        raise UsageError(
            f"A strong model has to write and judge the cases. Export {' or '.join(_JUDGES)}, "
            "or name one at an endpoint of your own with --judge and --judge-base-url."
        )
    return {"model": judge} | ({"api": "anthropic"} if judge.startswith("claude") else {})


def _as_toml(models: Mapping[str, Row], suite: Row) -> str:
    def inline(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        (table := tomlkit.inline_table()).update({name: inline(each) for name, each in value.items()})
        return table

    tables = {name: {key: inline(value) for key, value in own.items()} for name, own in models.items()}
    return tomlkit.dumps({"models": tables, "run": {"judge": GRADER}, "suites": {"nightly": suite}})
