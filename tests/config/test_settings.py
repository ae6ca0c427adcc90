import ast
import inspect

import pytest

from forwhom.config.settings import Config, ConfigFile, RunDefaults, RunSettings
from forwhom.config.suites import NightSettings, RawSource
from forwhom.core.errors import UsageError

LAYERS = """
[run]
limit = 1
repeats = 1
seed = 1
retries = 1
options = { run = 1, shared = 1 }

[suites.nightly]
limit = 2
repeats = 2
seed = 2
options = { suite = 2, shared = 2 }
"""


def test_a_flag_beats_a_variable_a_suite_and_the_run_table_in_that_order(write, monkeypatch):
    write("forwhom.toml", LAYERS)
    monkeypatch.setenv("FORWHOM_LIMIT", "3")
    monkeypatch.setenv("FORWHOM_REPEATS", "3")
    settings = Config().settings({"limit": 4, "seed": None, "option": ["shared=4"]})
    assert (settings.limit, settings.repeats, settings.seed, settings.retries) == (4, 3, 2, 1)
    assert settings.options == {"suite": 2, "shared": "4"}


@pytest.mark.parametrize(
    ("variable", "text", "models"),
    [("FORWHOM_MODELS", "a, b", ["a", "b"]), ("FORWHOM_MODEL", "a", ["a"]), ("FORWHOM_MODELS", " ", [])],
)
def test_a_variable_is_spelled_as_its_setting_or_its_flag(monkeypatch, variable, text, models):
    monkeypatch.setenv(variable, text)
    assert Config().settings({}).models == models


@pytest.mark.parametrize(
    ("table", "typed", "meant"),
    [
        ("run", "limt", "limit"),
        ("models.price", "base_ulr", "base_url"),
        ("models.bot.price", "inptu", "input"),
        ("models.bot.guardrail", "statsu", "status"),
        ("panels.jury", "jugdes", "judges"),
        ("suites.sources", "marign", "margin"),
        ("suites.a.sources.reddit", "snice", "since"),
    ],
)
def test_a_mistyped_key_is_matched_within_its_own_table(write, table, typed, meant):
    with pytest.raises(UsageError, match=f"Did you mean '{meant}'"):
        Config(write("forwhom.toml", f"[{table}]\n{typed} = 1"))


@pytest.mark.parametrize("model", [ConfigFile, RunDefaults, RunSettings, NightSettings, RawSource])
def test_each_setting_is_described_for_the_reference(model):
    body = ast.parse(inspect.getsource(model)).body[0].body
    followed = zip(body, [*body[1:], None], strict=True)
    bare = [each for each, after in followed if isinstance(each, ast.AnnAssign) and not isinstance(after, ast.Expr)]
    assert [field.target.id for field in bare] == []
