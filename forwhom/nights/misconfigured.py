"""A mistake in the config stops every night, so it is told to whatever webhook can still be made out."""

from pathlib import Path

from forwhom.config.settings import Config, ConfigFile, Suite
from forwhom.core.errors import UsageError
from forwhom.lake.root import Lake
from forwhom.nights.night import Night
from forwhom.sources.toml_files import read_toml


def fail_misconfigured(config: Path, lake: Lake, suite: str | None, error: UsageError, night_id: str | None) -> None:
    try:
        suites = read_toml(config)["suites"]
        suite = suite or (next(iter(suites)) if len(suites) == 1 else "nightly")
        settings = Suite(webhook=suites[suite]["webhook"])
    except (UsageError, LookupError, TypeError, ValueError):
        settings = Suite()
    name = suite or "nightly"
    lake.create()
    night = Night(Config.of(ConfigFile(suites={name: settings})), lake, name, night_id)
    night.fail(error)
    night.close()
