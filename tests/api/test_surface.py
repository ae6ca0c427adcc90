"""The public functions, as their callers meet them."""

import inspect
import pkgutil
from typing import Never

import pytest

import forwhom

FUNCTIONS = [each for name in forwhom.__all__ if inspect.isfunction(each := getattr(forwhom, name))]


def test_no_package_hides_a_public_name_once_it_is_imported():
    assert not {module.name for module in pkgutil.iter_modules(forwhom.__path__)} & set(forwhom.__all__)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_each_has_a_docstring_and_names_what_it_takes(function):
    assert function.__doc__
    for parameter in inspect.signature(function).parameters.values():
        assert parameter.annotation is not parameter.empty
        assert (parameter.kind is parameter.VAR_KEYWORD) == (parameter.annotation is Never)


def test_a_setting_may_be_spelled_in_the_plural_or_the_singular(cli, endpoint):
    shared = {"judge": "grader", "base_url": endpoint.url, "judge_base_url": endpoint.url, "dataset": "starter"}
    one = forwhom.run(benchmark="lamp-qa", model="bot", condition="rag", option={"top_k": 1}, dry_run=True, **shared)
    other = forwhom.run("lamp-qa", model=["bot"], condition=["rag"], options={"top_k": 1}, dry_run=True, **shared)
    assert one == other != forwhom.run("lamp-qa", model="bot", condition="rag", dry_run=True, **shared)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: forwhom.run(limt=3), "Did you mean 'limit'"),
        (lambda: forwhom.run(api_key="secret"), "name its variable in api_key_env"),
        (lambda: forwhom.resume("latest", limit=3), "Unknown setting for this command: 'limit'"),
        (lambda: forwhom.rejudge("latest", judge="grader", models="bot"), "Unknown setting for this command: 'models'"),
    ],
)
def test_a_setting_that_a_function_does_not_take_is_a_usage_error(call, message):
    with pytest.raises(forwhom.UsageError, match=message):
        call()
