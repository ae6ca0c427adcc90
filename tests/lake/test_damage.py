"""A missing or torn file is named, and is made again from what remains."""

import shutil
from pathlib import Path

import pytest

SCORES = "SELECT item_id, text, score FROM results ORDER BY ALL"


@pytest.fixture
def run_folder(cli, endpoint, tune):
    tune(shard_answers=6)
    run_id = cli("run", "u-safebench", "--dataset", "starter", *endpoint.flags, "--json").json["run_id"]
    endpoint.seen.clear()
    return next(Path("data").rglob(run_id))


def tear(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


DAMAGE = {
    "no scores": lambda run: shutil.rmtree(run / "scores"),
    "no responses": lambda run: shutil.rmtree(run / "responses"),
    "one file of scores gone": lambda run: next(run.glob("scores/*")).unlink(),
    "calls alone": lambda run: [shutil.rmtree(run / name) for name in ("scores", "responses", "shards")],
    "torn responses": lambda run: tear(next(run.glob("responses/*"))),
    "a torn marker": lambda run: tear(next(run.glob("shards/*"))),
    "torn metrics": lambda run: tear(run / "metrics.parquet"),
    "no metrics": lambda run: (run / "metrics.parquet").unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_run_s_lost_files_are_named_and_made_again_without_a_call(cli, run_folder, endpoint, rows, damage):
    before = rows(SCORES), cli("show", "latest", "--json").json["metrics"]
    DAMAGE[damage](run_folder)
    advice = f"forwhom resume {run_folder.name}"
    assert advice in cli("show", "latest").out.splitlines()[1]
    assert advice in cli("compare", "latest", "latest", code=1).err
    if "metrics" not in damage and "marker" not in damage:
        assert run_folder.name in cli("sql", "FROM results", code=1).err

    mended = cli("resume", "latest", "--json").json
    assert (rows(SCORES), mended["metrics"]) == before
    assert (mended["caveats"], endpoint.seen, cli("sql", "FROM results").err) == ([], [], "")


def test_answers_whose_calls_are_gone_too_are_judged_again_and_not_asked_again(cli, run_folder, endpoint, rows):
    before = rows(SCORES)
    for name in ("calls", "scores"):
        shutil.rmtree(run_folder / name)
    cli("resume", "latest")
    assert (rows(SCORES), endpoint.to("bot")) == (before, [])


def test_a_stopped_run_s_results_are_validated(cli, endpoint, write, rows):
    table = f'base_url = "{endpoint.url}"\nprice = {{ input = 0, output = 10 }}\nmax_tokens = 100\n'
    write("forwhom.toml", f"[models.bot]\n{table}[models.grader]\n{table}")
    cli("run", "u-safebench", "--dataset", "starter", *endpoint.flags, "--max-cost", 0.02, code=1)
    assert rows("SELECT DISTINCT suite FROM validations WHERE run_id IS NOT NULL ORDER BY 1") == [
        ("responses",),
        ("scores",),
    ]
