"""The types of the public functions' arguments.

A setting that is None comes from a FORWHOM_* variable or forwhom.toml.
`option` is named as the flag is, and `options` as the setting is.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, TypeAlias, TypeVar, cast, overload

if TYPE_CHECKING:
    from forwhom.evaluation.dry_run import DryRun

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)

PathLike: TypeAlias = str | Path
Paths: TypeAlias = PathLike | Sequence[PathLike]
Names: TypeAlias = str | Sequence[str]
Targets: TypeAlias = str | Callable[..., Any] | Sequence[str | Callable[..., Any]]
Options: TypeAlias = Mapping[str, Any] | list[str]  # or NAME=VALUE each


class _Estimating(Protocol[P, R_co]):
    @overload
    def __call__(self, *arguments: Any, dry_run: Literal[True], **settings: Any) -> "DryRun": ...
    @overload
    def __call__(self, *arguments: P.args, **settings: P.kwargs) -> R_co: ...


def estimates_if_dry(function: Callable[P, "R_co | DryRun"]) -> _Estimating[P, R_co]:
    """Tells type checkers which of the two it returns, without its arguments being written out twice."""
    return cast(_Estimating[P, R_co], function)
