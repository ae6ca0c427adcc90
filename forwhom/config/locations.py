"""Finding the config file and the lake. Commands that only read need no more of the settings than this."""

import os
from pathlib import Path

from forwhom.lake.clouds import is_url
from forwhom.lake.root import Lake
from forwhom.sources.toml_files import read_toml

CONFIG_NAME = "forwhom.toml"
DEFAULT_LAKE = "data/lake"  # beside the config file, if there is one


def config_file(chosen: Path | str | None) -> Path | None:
    if named := chosen or os.environ.get("FORWHOM_CONFIG"):
        return Path(named).expanduser().absolute()
    return Path(CONFIG_NAME).absolute() if Path(CONFIG_NAME).exists() else None


def open_lake(chosen: Path | str | None = None, config: Path | str | None = None) -> Lake:
    if named := chosen or os.environ.get("FORWHOM_LAKE"):
        return Lake.open(named)
    if not (file := config_file(config)):
        return Lake.open(Path(DEFAULT_LAKE))
    configured = read_toml(file).get("lake") or DEFAULT_LAKE
    return Lake.open(configured if is_url(configured) else file.parent / Path(str(configured)).expanduser())
