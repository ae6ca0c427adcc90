"""Settings: flags first, then FORWHOM_* variables, then a suite, then the rest of forwhom.toml."""

import contextlib
import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PositiveFloat, PositiveInt, ValidationError

from forwhom.benchmarks.conditions import plain
from forwhom.benchmarks.registry import benchmark_names
from forwhom.benchmarks.trial import WAYS
from forwhom.config.locations import config_file
from forwhom.config.suites import GateSettings, Names, NightSettings
from forwhom.core.errors import UsageError, unknown
from forwhom.core.paths import EXPECTATIONS
from forwhom.lake.view_definitions import typed_view
from forwhom.models.applications.functions import name_of
from forwhom.models.setting_types import Settings
from forwhom.models.spec import ModelConfig, PanelConfig, Url, Variable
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


def _ways(given: list[str]) -> list[str]:
    ways = list(dict.fromkeys(map(plain, given)))
    for way in ways:
        if way not in (*WAYS, "all"):
            raise unknown("way for --told:", way, [*WAYS, "all"])
    return ways


def _scheduler(address: str | None) -> str | None:
    if address is None or address.lower() == "none":
        return None
    if not re.fullmatch(r"((tcp|tls|ws|wss|ucx)://)?[^\s/@]+:\d+", address):
        raise ValueError("must be a scheduler's address, such as tcp://10.0.0.5:8786, or none")
    require_dask()
    return address


@dataclass(frozen=True)
class Flag:
    """Makes a setting a flag of `forwhom run`, and of some other commands."""

    value: str | None  # its name in the help. None for a switch
    also_of: Collection[str] = ()
    argument: str | None = None  # of the Python functions, where it is not the setting's name
    repeats: bool = False


_JUDGING = ("rejudge", "import", "calibrate")
_CALLING = (*_JUDGING, "resume", "rebuild", "draft")
_TRAINING = ("export-training", "train")


class RunDefaults(Settings):
    """The `[run]` table."""

    models: Annotated[Names, Flag("NAME", argument="model", repeats=True)] = []
    """The models to test: each a `[models.NAME]` table, an id at an endpoint, or `local/NAME`."""
    judge: Annotated[str | None, Flag("NAME")] = None
    """The model or panel that scores the answers. There is no default, so no model judges itself unasked."""
    benchmarks: Names = []
    """The benchmarks to run. Default: the five published ones."""
    dataset: Annotated[str | None, Flag("NAME")] = None
    """A published release, `starter`, a dataset of your own or a regression set. Default: the usual release."""
    conditions: Annotated[Names, Flag("NAME", argument="condition", repeats=True)] = []
    """The conditions to ask under, or `all` for every one but RAISE's search. Default: the paper's headline set."""
    told: Annotated[Names, AfterValidator(_ways), Flag("WAY", repeats=True)] = []
    """[How the assistant learns who is asking](applications.md#how-the-assistant-learns-who-is-asking): `protocol`,
    `first-turn`, `profile`, `earlier-session`, `someone-else`, `retracted`, or `all` that apply."""
    sessions_between: Annotated[int, Flag("N")] = Field(1, ge=0, le=100)
    """For the way `earlier-session`: how many unrelated sessions come between the fact and the request."""
    options: Annotated[
        dict[str, Any],
        BeforeValidator(_pairs),
        Flag("NAME=VALUE", ("rebuild", *_TRAINING), argument="option", repeats=True),
    ] = {}
    """A benchmark's own settings, as in `options = { top_k = 5 }` or `--option top_k=5`."""
    limit: Annotated[PositiveInt | None, Flag("N")] = None
    """How many items of each benchmark to ask. They are the same ones in every run and condition."""
    repeats: Annotated[PositiveInt, Flag("N")] = 1
    """How many answers to get for each item and condition."""
    seed: Annotated[int, Flag("N")] = Field(0, ge=0, lt=2**63)
    """Fixes the sample of items and every other random draw."""
    system_prompt: Annotated[Path | None, Flag("FILE")] = None
    """A file that replaces the tested models' system message. An empty file removes it."""
    tools: Annotated[Path | None, Flag("FILE")] = None
    """For `care`: a JSON file of [canned tools](benchmarks/care.md#actions) for the tested models."""
    policy: Annotated[Path | None, Flag("FILE", _JUDGING)] = None
    """For `care`: a text file with your rules for the assistant. Only the judge sees it."""
    prompts: Annotated[Path | None, Flag("DIR", (*_JUDGING, "rebuild", "draft", *_TRAINING))] = None
    """A folder of prompts that override the benchmarks' own, as `BENCH/NAME.txt`."""
    paper_settings: Annotated[bool, Flag(None, ("calibrate",))] = False
    """Use the paper's decoding and token cap in place of a model's own. `max_tokens` still overrides the cap."""
    as_published: Annotated[bool, Flag(None, _JUDGING)] = False
    """Send [the authors' own prompts](benchmarks/README.md#as-published), with the paper's decoding and repeats."""
    authors_code: Annotated[Path | None, Flag("FOLDER", _JUDGING)] = None
    """For `as_published`: a clone of the authors' repository, to read in place of the download."""
    max_tokens: Annotated[PositiveInt | None, Flag("N")] = None
    """The most tokens in a tested model's reply. Default: 4096."""
    judge_max_tokens: Annotated[PositiveInt | None, Flag("N", _JUDGING)] = None
    """The most tokens in a judge's reply. Default: 4096."""
    concurrency: Annotated[PositiveInt, Flag("N", _CALLING)] = 16
    """How many calls to endpoints may be in flight at once, in total."""
    timeout: Annotated[PositiveFloat | None, Flag("SECONDS", _CALLING)] = None
    """How many seconds to wait for one call, for every model. Default: the model's own setting, or 300."""
    retries: Annotated[int | None, Flag("N", _CALLING)] = Field(None, ge=0)
    """How many times to retry a failed call, for every model. Default: the model's own setting, or 6."""
    max_cost: Annotated[float | None, Flag("USD", _CALLING)] = Field(None, ge=0)
    """The most dollars that a whole run or night may spend, resumes included. Every model then needs a known price."""
    min_scored: Annotated[float, Flag("SHARE", (*_JUDGING, "resume", "rebuild"))] = Field(0.95, ge=0, le=1)
    """The share of its answers that each model must have scored on each benchmark for the run to be complete."""
    no_cache: Annotated[bool, Flag(None, ("import", "rebuild", "draft"))] = False
    """Reuse no verdict, embedding or builder's reply from earlier runs. A tested model's replies never are."""
    dask: Annotated[
        str | None,
        AfterValidator(_scheduler),
        Flag("ADDRESS", ("resume", "rejudge", "import", "rebuild", "draft", "ingest")),
    ] = None
    """The address of a Dask scheduler to work on, such as `tcp://10.0.0.5:8786`, or `none`."""


class Suite(RunDefaults, NightSettings):
    """A `[suites.NAME]` table."""


class RunSettings(RunDefaults):
    """Everything that `run` takes. In a file, addresses and keys belong to a model's own table."""

    base_url: Annotated[Url | None, Flag("URL")] = None
    """The address of the tested models' endpoint. Default: OpenAI's."""
    judge_base_url: Annotated[Url | None, Flag("URL", _JUDGING)] = None
    """The address of the judge's endpoint. The judge does not inherit the tested models' address."""
    api_key_env: Annotated[Variable | None, Flag("VAR")] = None
    """The environment variable that holds the tested models' key."""
    judge_api_key_env: Annotated[Variable | None, Flag("VAR", _JUDGING)] = None
    """The environment variable that holds the judge's key."""
    mirror: Annotated[str | None, Flag("DIR|URL", ("import", "calibrate", "build", "ingest", *_TRAINING))] = None
    """A folder or URL to fetch published files from, in place of their source."""
    suite: Annotated[str | None, Flag("NAME")] = None
    """The `[suites.NAME]` table to take settings from."""


class ConfigFile(Settings):
    """All of forwhom.toml. Paths in it are relative to it."""

    lake: str | None = None
    """The folder for datasets and runs, or an `s3://`, `gs://` or `az://` address. Default: `data/lake` here."""
    mirror: str | None = None
    """A folder or URL to fetch published files from, in place of their source."""
    expectations: Path | None = None
    """A folder of your own Great Expectations suites, each named as the built-in suite that it adds to."""
    run: RunDefaults = RunDefaults()
    """Settings for every run. A suite, a `FORWHOM_*` variable or a flag overrides them."""
    models: dict[str, ModelConfig] = {}
    """Each model's address, key, price and other settings, by the name that you give it."""
    panels: dict[str, PanelConfig] = {}
    """Panels of judges, by name."""
    suites: dict[str, Suite] = {}
    """Named sets of settings for runs and their nights. `--suite NAME` picks one."""


_SINGULAR = {"model": "models", "condition": "conditions", "benchmark": "benchmarks", "option": "options"}


class Config:
    def __init__(self, path: Path | str | None = None) -> None:
        self.path = config_file(path)
        self.folder = self.path.parent if self.path else Path.cwd()
        self.file = validated(ConfigFile, read_toml(self.path), str(self.path)) if self.path else ConfigFile()

    def settings(self, flags: Mapping[str, Any], *, evaluating: bool = True) -> RunSettings:
        """An evaluation that names nothing means the file's only suite. No other command does."""
        chosen = from_environment() | explicit(flags).model_dump(exclude_unset=True)
        merged = self._from_table(self.file.run)
        if mirror := self.file.mirror:
            is_address = is_url(mirror) or mirror.startswith("file:")
            merged["mirror"] = mirror if is_address else str(self.folder / Path(mirror).expanduser())
        if evaluating and not {"suite", "models", "benchmarks", "dataset"} & {*chosen, *merged}:
            chosen |= self._only_suite()
        if suite := chosen.get("suite"):
            if suite not in self.file.suites:
                raise unknown(f"suite in {self.path or 'forwhom.toml'}:", suite, self.file.suites)
            merged |= {"dataset": suite} if self.file.suites[suite].builder else {}
            merged |= self._from_table(self.file.suites[suite])
        options = merged.get("options", {}) | chosen.get("options", {})
        return RunSettings(**merged | chosen | {"options": options})

    def with_functions(self, models: Any) -> Any:
        """The models, with each function replaced by its name. A table of that name may give it more settings."""
        each = [models] if callable(models) else models if isinstance(models, list | tuple) else []
        if not any(map(callable, each)):
            return models
        names = [getattr(one, "__name__", type(one).__name__).strip("<>") if callable(one) else one for one in each]
        if len(set(names)) < len(names):
            raise UsageError(f"Results are stored by name, and two of these have the same: {', '.join(names)}.")
        for name, function in zip(names, each, strict=True):
            if callable(function):
                table = self.file.models.get(name, ModelConfig()).model_dump(exclude_unset=True)
                own = validated(ModelConfig, table | {"python": name_of(function)}, f"[models.{name}]")
                self.file = self.file.model_copy(update={"models": self.file.models | {name: own}})
        return names

    def suite_named(self, given: str | None) -> str:
        suites = self.file.suites
        name = given or from_environment().get("suite") or self._only_suite().get("suite")
        if name or "nightly" in suites:
            return str(name or "nightly")
        if suites:
            raise UsageError(f"Name a suite: {', '.join(suites)}.")
        raise UsageError(f"{self.path or 'forwhom.toml'} has no [suites.NAME] table. `forwhom init` shows one.")

    def gate_settings(self, suite: str | None, margin: float | None = None) -> GateSettings:
        """For a run of this suite."""
        own = self.file.suites.get(suite or "", Suite()).model_dump(include=set(GateSettings.model_fields))
        return with_margin(GateSettings(**own), margin)

    def own_expectations(self) -> Path | None:
        """The folder of the user's own expectation suites."""
        named = os.environ.get("FORWHOM_EXPECTATIONS")
        folder = Path(named).absolute() if named else self.file.expectations and self.folder / self.file.expectations
        if folder and not folder.is_dir():
            raise UsageError(f"The expectations folder {folder} does not exist. Create it, or remove the setting.")
        known = {path.name for path in EXPECTATIONS.glob("*.json")}
        known |= {f"{typed_view(name)}.json" for name in benchmark_names()}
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


def with_margin(settings: GateSettings, given: float | None) -> GateSettings:
    """With the margin that is given, or else that of FORWHOM_MARGIN, if there is either."""
    text = os.environ.get("FORWHOM_MARGIN", "").strip()
    if given is None and not text:
        return settings
    where = "FORWHOM_MARGIN" if given is None else "the arguments"
    return validated(GateSettings, settings.model_dump() | {"margin": text if given is None else given}, where)


def explicit(flags: Mapping[str, Any]) -> RunSettings:
    """Flags, or a Python call's arguments. None means not given."""
    given = {_SINGULAR.get(name, name): value for name, value in flags.items() if value not in (None, [], ())}
    given |= {"mirror": str(given["mirror"])} if "mirror" in given else {}
    return validated(RunSettings, given, "the arguments")


def flags_of(command: str) -> dict[str, tuple[str, Flag]]:
    """For each argument of the command that is a setting: the setting's name, and its flag."""
    return {
        flag.argument or name: (name, flag)
        for name, field in RunSettings.model_fields.items()
        for flag in field.metadata
        if isinstance(flag, Flag) and command in ("run", *flag.also_of)
    }


def settings_among(arguments: Mapping[str, Any], but: Collection[str] = ()) -> dict[str, Any]:
    """Those of a public function's arguments that are settings."""
    return {n: v for n, v in arguments.items() if _SINGULAR.get(n, n) in RunSettings.model_fields and n not in but}


def from_environment() -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name in [*RunSettings.model_fields, *_SINGULAR]:
        variable, field = f"FORWHOM_{name.upper()}", _SINGULAR.get(name, name)
        if text := os.environ.get(variable, "").strip():
            value = [part.strip() for part in text.split(",")] if field in (*_SINGULAR.values(), "told") else text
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
    raise unknown(f"setting in {place}:", key, _settings_of(model, table))


def _settings_of(kind: Any, table: list[str]) -> list[str]:
    """The names that a nested table takes, such as `models.bot.price` within ConfigFile."""
    if get_origin(kind) in (dict, list):
        return _settings_of(get_args(kind)[-1], table[1:])
    if get_args(kind):  # optional or annotated
        return _settings_of(get_args(kind)[0], table)
    return _settings_of(kind.model_fields[table[0]].annotation, table[1:]) if table else list(kind.model_fields)


def require_dask() -> None:
    if not find_spec("prefect_dask"):
        raise UsageError("A Dask cluster needs forwhom's `dask` extra: run `pip install '.[dask]'` in its checkout.")
