"""The example benchmark, installed for the length of a test as another package would be."""

import contextlib
import importlib
import shutil
import sys
from pathlib import Path

import pytest

from forwhom.benchmarks import registry

EXAMPLE = Path(__file__).parents[1] / "examples/allergy-check/allergy_check"


@contextlib.contextmanager
def allergy_check(folder, changes="Changed = AllergyCheck"):
    """Yields its module, to which `changes` is added. That code defines the benchmark as `Changed`."""
    site = folder / "site"
    with (shutil.copytree(EXAMPLE, site / "allergy_check") / "__init__.py").open("a") as source:
        source.write(f"\n{changes}\n")
    (metadata := site / "allergy_check-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: allergy-check\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[forwhom.benchmarks]\nallergy-check = allergy_check:Changed\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        _forget_benchmarks()
        try:
            yield importlib.import_module("allergy_check")
        finally:
            del sys.modules["allergy_check"]
            _forget_benchmarks()


def _forget_benchmarks():
    """A process looks for them only once."""
    for each in vars(registry).values():
        if hasattr(each, "cache_clear"):
            each.cache_clear()
