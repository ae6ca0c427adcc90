"""The types of the public functions' arguments.

A setting that is None comes from a FORWHOM_* variable or forwhom.toml. `**aliases` takes a setting's other spelling,
such as `models`, and is typed so that a type checker reports a name that is mistyped.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

PathLike: TypeAlias = str | Path
Paths: TypeAlias = PathLike | Sequence[PathLike]
Names: TypeAlias = str | Sequence[str]
Options: TypeAlias = Mapping[str, Any] | list[str]  # or NAME=VALUE each
