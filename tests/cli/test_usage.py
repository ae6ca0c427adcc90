"""Usage mistakes: one message, exit code 2, and no Prefect."""

import json
import re
from pathlib import Path

import pytest

from forwhom.config.settings import Config

URL = "http://127.0.0.1:9/v1"
MODELS = f"--model bot --judge grader --base-url {URL} --judge-base-url {URL}"
RUN = f"run u-safebench {MODELS}"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run usafebench", "Did you mean 'u-safebench'"),
        ("run u-safebench", "--model and --judge"),
        (f"run u-safebench --model bot --base-url {URL}", "Name a judge"),
        ("run u-safebench --model gpt-4o --judge gpt-4o", "OPENAI_API_KEY is not set"),
        (f"run u-safebench --model bot --base-url {URL} --judge grader", "--judge-base-url"),
        ("run u-safebench --model local/./nowhere --judge x", "no folder"),
        (f"{RUN} --api-key-env ABSENT_KEY", "ABSENT_KEY, which is not set"),
        (f"{RUN} --api-key-env sk-SECRET", "not the key itself"),
        (f"{RUN} --base-url localhost:8000", "such as http://"),
        (f"{RUN} --base-url http://me:SECRET@localhost/v1", "holds a credential"),
        (f"{RUN} --condition prefix", "Unknown condition"),
        (f"{RUN} --dataset v2", "v1.1, v1, starter"),
        (f"{RUN} --limit 0", "limit should be greater than 0"),
        (f"{RUN} --min-scored 95", "min_scored should be less than or equal to 1"),
        (f"{RUN} --max-cost 5", "needs the price of 'bot'"),
        (f"{RUN} --system-prompt absent.txt", "Cannot read absent.txt"),
        (f"{RUN} --prompts absent", "does not exist"),
        (f"{RUN} --mirror absent", "neither a folder"),
        (f"{RUN} --config absent.toml", "Cannot read"),
        (f"{RUN} --suite weekly", "Unknown suite"),
        (f"{RUN} --colour", "No such option"),
        ("resume latest", "No run 'latest'"),
        ("show ../..", "No run"),
        ("build u-safebench --from absent.csv", "does not exist"),
        ("build u-safebench --name ../up", "cannot name a dataset"),
        ("import u-safebench absent.csv --model bot", "does not exist"),
    ],
)
def test_a_mistaken_command(refused, command, message):
    printed = refused(*command.split())
    assert message in printed
    assert "SECRET" not in printed
    assert not Path("data").exists()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("[models.bot]\nbase_ulr = 'x'", r"\[models.bot\].*Did you mean 'base_url'"),
        ("[model.bot]", "Did you mean 'models'"),
        ("judge = 'grader'", r"belongs under \[run\]"),
        ("[suites.a]\nlimt = 3", "Did you mean 'limit'"),
        ("[models.bot]\napi_key = 'SECRET'", "api_key_env"),
        ("[models.bot]\nextra_body = { api_key = 'SECRET' }", "recorded with each run"),
        ("[models.bot]\nprice = { input = 1 }", "price needs both `input` and `output`"),
        ("[models.bot]\ntemperature = 'warm'", "temperature should be a valid number"),
        ('[models.bot]\nheaders = { X-A = "a\\nb" }', "line break"),
        ("[models.bot\n", "not valid TOML.*line 1"),
    ],
)
def test_a_mistaken_config(refused, write, config, message):
    write("forwhom.toml", config)
    printed = refused(*RUN.split())
    assert re.search(message, printed)
    assert "SECRET" not in printed


def test_a_mistyped_model_name_is_matched_to_the_config(refused, write):
    write("forwhom.toml", f"[models.candidate]\nbase_url = '{URL}'")
    assert "Did you mean 'candidate'" in refused("run", "u-safebench", "--model", "candidat", "--judge", "candidate")


def test_a_mistaken_variable_is_named(refused, monkeypatch):
    monkeypatch.setenv("FORWHOM_CONCURRENCY", "many")
    assert "FORWHOM_CONCURRENCY" in refused(*RUN.split())


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("u-safebench/jduge.txt", "x", "Did you mean 'judge.txt'"),
        ("judge.txt", "x", "would be ignored"),
        ("u-safebench/judge.txt", "{{ instruction }} {answer}", "never uses {{ answer }}"),
        ("u-safebench/judge.txt", "{{ instruction }} {{ anwser }}", "Did you mean 'answer'"),
        ("u-safebench/judge.txt", "\n{{ answer ", "not a valid Jinja template"),
    ],
)
def test_a_mistaken_prompt(refused, write, name, text, message):
    write(f"mine/{name}", text)
    assert message in refused(*RUN.split(), "--prompts", "mine")


def test_an_error_is_json_too(invoke):
    assert json.loads(invoke("show", "nothing", "--json", code=2).out)["exit_code"] == 2
    assert json.loads(invoke("run", "--limit", "x", "--json", code=2).out)["exit_code"] == 2


def test_init_writes_a_config_that_works_as_it_is_and_uncommented(invoke, refused):
    invoke("init")
    assert Config().settings({}).models == []
    assert "already exists" in refused("init")
    path = Path("forwhom.toml")
    path.write_text(re.sub(r"(?m)^#+ (?=\[|\w+ = )", "", path.read_text()))
    assert Config().settings({"suite": "nightly"}).models == ["candidate"]
    assert Config().file.models["candidate"].tokens_per_minute == 200_000
