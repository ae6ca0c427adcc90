"""Nights that cannot start: each is told once, makes no call and pins nothing."""

from pathlib import Path

import pytest


@pytest.fixture
def config(write, endpoint, hook):
    table = f"base_url = '{endpoint.url}'\n"
    suite = f"models = 'bot'\njudge = 'bot'\nbenchmarks = 'u-safebench'\ndataset = 'starter'\nwebhook = '{hook.url}'\n"
    return lambda more="": write("forwhom.toml", f"[models.bot]\n{table}[suites.nightly]\n{suite}{more}")


@pytest.mark.parametrize(
    ("more", "flags", "told"),
    [
        ("require_baseline = true", [], "no baseline 'nightly', which this night requires"),
        ("", ["--require-baseline"], "which this night requires"),
        ("margin = 'wide'", [], "failed while checking its settings"),
        ("margin = = 1", [], "failed while checking its settings"),
        ("", ["nigthly"], "Suite nigthly failed while checking its settings"),
        ("", ["--lake", "ftp://host/lake"], "The lake has no record"),
        ("", ["--lake", "forwhom.toml/lake"], "The lake has no record"),
        ("", ["--ouput", "night.md"], "failed while reading its command line"),
        ("", ["--config=forwhom.toml", "--output", "night.pdf"], "failed while checking its settings"),
    ],
)
def test_a_night_that_cannot_start_says_so(config, cli, hook, endpoint, rows, more, flags, told):
    config(more)
    cli("nightly", *flags, code=2)
    (message,) = hook.told
    assert (told in message["text"], message["verdict"]) == (True, "failed"), message
    assert (endpoint.seen, rows("FROM baselines", lake="data/lake")) == ([], [])


def test_a_missing_config_or_a_store_that_is_down_is_told_and_a_dry_run_is_not(
    config, cli, hook, monkeypatch, unused_port, tune
):
    monkeypatch.setenv("FORWHOM_WEBHOOK", hook.url)
    cli("nightly", "--dry-run", code=2)
    cli("nightly", "--dry-run", "--ouput", code=2)
    assert hook.told == []
    cli("nightly", code=2)
    assert (len(hook.told), list(Path.cwd().iterdir())) == (1, [])
    config()
    tune(unreachable_seconds=0)
    address = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{unused_port}", "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in {**address, "AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}.items():
        monkeypatch.setenv(name, value)
    cli("nightly", "--lake", "s3://bucket/lake", code=1)
    assert "failed while using its lake" in hook.told[1]["text"]


def test_a_required_baseline_is_pinned_as_the_message_says_and_nights_then_run(config, cli, unvalidated, unreported):
    config("require_baseline = true\nmargin = 0.9")
    said = cli("nightly", code=2).err
    for command in said.split("`")[1::2]:
        cli(*command.split()[1:])
    assert cli("nightly", "--json").json["verdict"] == "passed"
