"""Settings: flags first, then FORWHOM_* variables, then a suite, then the rest of forwhom.toml."""

import contextlib
import json
import os
import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PositiveFloat, PositiveInt, ValidationError

from forwhom.benchmarks.registry import benchmark_names
from forwhom.config.locations import config_file
from forwhom.config.suites import Names, NightSettings, RawSource
from forwhom.core.errors import UsageError, unknown
from forwhom.core.paths import EXPECTATIONS
from forwhom.lake.views import typed_view
from forwhom.models.spec import ModelConfig, PanelConfig, Price, Settings, Url, Variable
from forwhom.sources.encoding import read_text
from forwhom.sources.limits import parsed_within_depth
from forwhom.sources.published import is_url
from forwhom.sources.toml_files import read_toml

M = TypeVar("M", bound=BaseModel)


def _pairs(value: Any) -> Any:
    """Flags and variables give options as NAME=VALUE."""
    if not isinstance(value, list):
        return value
    if not all("=" in str(pair) for pair in value):
        raise ValueError("must each be NAME=VALUE")
    return {name.strip().replace("-", "_"): text for name, _, text in (pair.partition("=") for pair in value)}


def _scheduler(address: str | None) -> str | None:
    if address is None or address.lower() == "none":
        return None
    if not re.fullmatch(r"((tcp|tls|ws|wss|ucx)://)?[^\s/@]+:\d+", address):
        raise ValueError("must be a scheduler's address, such as tcp://10.0.0.5:8786, or none")
    require_dask()
    return address


class RunDefaults(Settings):
    """The `[run]` table."""

    models: Names = []
    judge: str | None = None
    benchmarks: Names = []
    dataset: str | None = None
    conditions: Names = []
    options: Annotated[dict[str, Any], BeforeValidator(_pairs)] = {}
    limit: PositiveInt | None = None
    repeats: PositiveInt = 1
    seed: int = Field(0, ge=0, lt=2**63)
    system_prompt: Path | None = None
    prompts: Path | None = None
    paper_settings: bool = False
    max_tokens: PositiveInt | None = None
    judge_max_tokens: PositiveInt | None = None
    concurrency: PositiveInt = 16
    timeout: PositiveFloat | None = None
    retries: int | None = Field(None, ge=0)
    max_cost: float | None = Field(None, ge=0)
    min_scored: float = Field(0.95, ge=0, le=1)
    no_cache: bool = False
    dask: Annotated[str | None, AfterValidator(_scheduler)] = None


class Suite(RunDefaults, NightSettings):
    """A `[suites.NAME]` table."""


class RunSettings(RunDefaults):
    """Everything that `run` takes. In a file, addresses and keys belong to a model's own table."""

    base_url: Url | None = None
    judge_base_url: Url | None = None
    api_key_env: Variable | None = None
    judge_api_key_env: Variable | None = None
    mirror: str | None = None
    suite: str | None = None


class ConfigFile(Settings):
    lake: str | None = None
    mirror: str | None = None
    expectations: Path | None = None
    run: RunDefaults = RunDefaults()
    models: dict[str, ModelConfig] = {}
    panels: dict[str, PanelConfig] = {}
    suites: dict[str, Suite] = {}


_SINGULAR = {"model": "models", "condition": "conditions", "benchmark": "benchmarks", "option": "options"}
_TABLES: dict[str, type[BaseModel]] = {
    "run": RunDefaults,
    "models": ModelConfig,
    "panels": PanelConfig,
    "suites": Suite,
}


class Config:
    def __init__(self, path: Path | str | None = None) -> None:
        self.path = config_file(path)
        self.folder = self.path.parent if self.path else Path.cwd()
        self.file = validated(ConfigFile, read_toml(self.path), str(self.path)) if self.path else ConfigFile()

    @classmethod
    def of(cls, file: ConfigFile) -> "Config":
        config = cls.__new__(cls)
        config.path, config.folder, config.file = None, Path.cwd(), file
        return config

    def settings(self, flags: Mapping[str, Any], *, evaluating: bool = True) -> RunSettings:
        """An evaluation that names nothing means the file's only suite. No other command does."""
        chosen = from_environment() | explicit(flags).model_dump(exclude_unset=True)
        merged = self._from_table(self.file.run)
        if mirror := self.file.mirror:
            is_address = is_url(mirror) or mirror.startswith("file:")
            merged["mirror"] = mirror if is_address else str(self.folder / Path(mirror).expanduser())
        if evaluating and not any(
            name in layer for layer in (chosen, merged) for name in ("suite", "models", "benchmarks", "dataset")
        ):
            chosen |= self._only_suite()
        if suite := chosen.get("suite"):
            if suite not in self.file.suites:
                raise unknown(f"suite in {self.path or 'forwhom.toml'}:", suite, self.file.suites)
            merged |= {"dataset": suite} if self.file.suites[suite].builder else {}
            merged |= self._from_table(self.file.suites[suite])
        options = merged.get("options", {}) | chosen.get("options", {})
        return RunSettings(**merged | chosen | {"options": options})

    def suite_named(self, given: str | None) -> str:
        suites = self.file.suites
        name = given or from_environment().get("suite") or self._only_suite().get("suite")
        if not name and "nightly" not in suites:
            if suites:
                raise UsageError(f"Name a suite: {', '.join(suites)}.")
            raise UsageError(f"{self.path or 'forwhom.toml'} has no [suites.NAME] table. `forwhom init` shows one.")
        return str(name or "nightly")

    def margin(self, given: float | None, suite: str | None) -> float:
        """For comparing a run of this suite."""
        text = os.environ.get("FORWHOM_MARGIN", "").strip()
        if given is None and not text:
            return self.file.suites.get(suite or "", Suite()).margin
        where = "FORWHOM_MARGIN" if given is None else "the arguments"
        return validated(Suite, {"margin": text if given is None else given}, where).margin

    def own_suites(self) -> Path | None:
        """The folder of the user's own expectation suites."""
        named = os.environ.get("FORWHOM_EXPECTATIONS")
        folder = Path(named).absolute() if named else self.file.expectations and self.folder / self.file.expectations
        if folder and not folder.is_dir():
            raise UsageError(f"The expectations folder {folder} does not exist. Create it, or remove the setting.")
        known = {path.name for path in EXPECTATIONS.glob("*.json")} | {
            f"{typed_view(n)}.json" for n in benchmark_names()
        }
        for path in folder.glob("[!.]*") if folder else []:
            if path.name not in known:
                raise unknown(f"suite in {folder}:", path.name, sorted(known))
            with contextlib.suppress(ValueError):  # validation names any other fault
                parsed_within_depth(json.loads, read_text(path), path)
        return folder

    def _only_suite(self) -> dict[str, str]:
        return {"suite": next(iter(self.file.suites))} if len(self.file.suites) == 1 else {}

    def _from_table(self, table: RunDefaults) -> dict[str, Any]:
        values = table.model_dump(exclude_unset=True, include=set(RunDefaults.model_fields))
        return {name: self.folder / v.expanduser() if isinstance(v, Path) else v for name, v in values.items()}


def explicit(flags: Mapping[str, Any]) -> RunSettings:
    """Flags, or a Python call's arguments. None means not given."""
    given = {_SINGULAR.get(name, name): value for name, value in flags.items() if value not in (None, [], ())}
    given |= {"mirror": str(given["mirror"])} if "mirror" in given else {}
    return validated(RunSettings, given, "the arguments")


def only(settings: Mapping[str, Any], *allowed: str) -> dict[str, Any]:
    for name in settings:
        if _SINGULAR.get(name, name) not in allowed:
            raise unknown("setting for this command:", name, allowed)
    return dict(settings)


def from_environment() -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name in [*RunSettings.model_fields, *_SINGULAR]:
        variable, field = f"FORWHOM_{name.upper()}", _SINGULAR.get(name, name)
        if text := os.environ.get(variable, "").strip():
            value = [part.strip() for part in text.split(",")] if field in _SINGULAR.values() else text
            found[field] = getattr(validated(RunSettings, {field: value}, variable), field)
    return found


def validated(model: type[M], values: Mapping[str, Any], where: str) -> M:
    """Report the first mistake, without echoing a value that might be a secret."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        mistake = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    *table, key = [str(part) for part in mistake["loc"] if part != "[key]"] or ["the set"]
    place = f"[{'.'.join(table)}] of {where}" if table else where
    if mistake["type"] != "extra_forbidden":
        problem = mistake["msg"].removeprefix("Value error, ").replace("Input should", "should")
        raise UsageError(f"In {place}, {key} {problem if problem[0].islower() else 'is wrong: ' + problem.lower()}.")
    if key == "api_key":
        raise UsageError(f"In {place}, api_key is not a setting. Export the key, and name its variable in api_key_env.")
    if not table and model is ConfigFile and key in RunDefaults.model_fields:
        raise UsageError(f"In {where}, {key} belongs under [run] or in a suite.")
    inner: type[BaseModel] | None = Price if table[2:] == ["price"] else RawSource if "sources" in table[2:] else None
    raise unknown(
        f"setting in {place}:", key, (inner or (_TABLES.get(table[0], model) if table else model)).model_fields
    )


def require_dask() -> None:
    if not find_spec("prefect_dask"):
        raise UsageError("A Dask cluster needs forwhom's `dask` extra: run `pip install '.[dask]'` in its checkout.")
