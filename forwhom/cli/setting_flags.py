"""A command's flags for the settings, made from the settings' own declarations."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from pydantic.fields import FieldInfo

from forwhom.cli.options import option
from forwhom.config.settings import RunSettings, flags_of
from forwhom.models.setting_types import descriptions

_LAST = ("failed", "where", "dry_run", "details", "lake", "config", "as_json")


def with_setting_flags(name: str, command: Callable[..., None]) -> Callable[..., None]:
    """The command, with a flag for each of its settings in place of `**settings`."""
    declared = [each for each in inspect.signature(command).parameters.values() if each.kind is not each.VAR_KEYWORD]
    texts, parameters = descriptions(RunSettings), [each for each in declared if each.name not in _LAST]
    for argument, (setting, flag) in flags_of(name).items():
        field = RunSettings.model_fields[setting]
        spelling = f"--{argument}".replace("_", "-")
        text = _help(texts[setting], field, is_recorded=name == "resume") + (" Repeats." if flag.repeats else "")
        kind = list[str] if flag.repeats else _plain_type(field.annotation)
        hint = Annotated[kind | None, option(flag.value, text, spelling)]  # type: ignore[valid-type]
        parameters.append(inspect.Parameter(argument, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint))
    parameters += [each.replace(kind=each.KEYWORD_ONLY) for each in declared if each.name in _LAST]

    def call(**arguments: Any) -> None:
        command(**arguments)

    call.__doc__, call.__annotations__ = command.__doc__, {each.name: each.annotation for each in parameters}
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call


def _plain_type(hint: Any) -> Any:
    while get_origin(hint):  # optional or annotated
        hint = get_args(hint)[0]
    return hint if hint in (bool, int, float, Path) else str


def _help(description: str, field: FieldInfo, *, is_recorded: bool) -> str:
    text = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", description)
    if is_recorded:
        return f"{text.partition(' Default:')[0]} Default: as the run recorded."
    return f"{text} Default: {field.default}." if type(field.default) in (int, float) else text
