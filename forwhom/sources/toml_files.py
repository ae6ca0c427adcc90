"""A TOML file as a user may have saved it."""

import tomllib
from pathlib import Path
from typing import Any

from forwhom.core.errors import UsageError
from forwhom.sources.encoding import read_text
from forwhom.sources.limits import parsed_within_depth


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return parsed_within_depth(tomllib.loads, read_text(path), path)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, and a Windows path single ones."
        ) from None
