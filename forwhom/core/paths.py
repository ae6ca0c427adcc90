"""Where forwhom's own files are."""

import os
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
EXPECTATIONS = PACKAGE / "expectations"
SHARED_PROMPTS = PACKAGE / "benchmarks" / "prompts"
STARTER_DATA = PACKAGE / "data" / "starter"
LABELLED_DATA = PACKAGE / "data" / "labelled"
SOURCES = PACKAGE / "data" / "sources.toml"


def cache_dir() -> Path:
    """Holds only what can be fetched or made again, and is shared by all lakes."""
    if chosen := os.environ.get("FORWHOM_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "forwhom"
