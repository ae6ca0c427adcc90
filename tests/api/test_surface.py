"""The public functions, as their callers meet them."""

import inspect
import pkgutil
import subprocess
import sys

import pytest

import forwhom
from forwhom.config.settings import flags_of

FUNCTIONS = [each for name in forwhom.__all__ if inspect.isfunction(each := getattr(forwhom, name))]


def test_no_package_hides_a_public_name_once_it_is_imported():
    assert not {module.name for module in pkgutil.iter_modules(forwhom.__path__)} & set(forwhom.__all__)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_each_has_a_docstring_and_names_what_it_takes(function):
    assert function.__doc__
    for parameter in inspect.signature(function).parameters.values():
        assert parameter.annotation is not parameter.empty
        assert parameter.kind is not parameter.VAR_KEYWORD


def test_a_setting_that_repeats_takes_one_value_or_a_list(cli, endpoint):
    shared = {"judge": "grader", "base_url": endpoint.url, "judge_base_url": endpoint.url, "dataset": "starter"}
    one = forwhom.run("lamp-qa", model="bot", condition="rag", option={"top_k": 1}, dry_run=True, **shared)
    other = forwhom.run("lamp-qa", model=["bot"], condition=["rag"], options={"top_k": 1}, dry_run=True, **shared)
    assert one == other != forwhom.run("lamp-qa", model="bot", condition="rag", dry_run=True, **shared)


@pytest.mark.parametrize("command", ["run", "resume", "rejudge", "import", "rebuild", "calibrate", "train", "build"])
def test_a_function_takes_each_setting_that_is_a_flag_of_its_command(command):
    function = getattr(forwhom, {"import": "import_responses"}.get(command, command))
    assert flags_of(command).keys() <= inspect.signature(function).parameters.keys()


def test_a_bad_row_is_refused_before_prefect_is_imported(write):
    write("bad.csv", "split,profile,instruction\nneither,Someone,Something\n")
    script = "import sys; from forwhom.cli.main import execute; print(execute(sys.argv[1:]), 'prefect' in sys.modules)"
    command = [sys.executable, "-c", script, "build", "u-safebench", "--from", "bad.csv"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "2 False\n"
