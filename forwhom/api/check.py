"""Trying a set-up before a run."""

from forwhom.api.arguments import PathLike, Targets
from forwhom.config.settings import Config
from forwhom.core.coroutines import run_apart
from forwhom.evaluation.checks.models import check_setup
from forwhom.evaluation.checks.results import SetupCheck


def check(models: Targets = (), *, config: PathLike | None = None) -> SetupCheck:
    """Try each of `models` with a call or two, or else every model, application and judge in forwhom.toml.

    Nothing is stored. A failure is not raised: `exit_code` is then 1, and `checks` says what failed.
    """
    configured = Config(config)
    names = configured.with_functions(models)
    return run_apart(check_setup(configured, [names] if isinstance(names, str) else names))
