import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from forwhom.benchmarks.registry import BUILT_IN, PAPERS, get_benchmark
from forwhom.dataset.build_plan import starter_folder
from forwhom.dataset.columns import Columns, Roles
from forwhom.sources.tables import files_in

ROOT = Path(__file__).parents[2]


def test_one_run_covers_all_five_under_every_condition_and_can_be_rejudged(cli, endpoint, rows):
    first = cli("run", "--dataset", "starter", *endpoint.flags, "--condition", "all", "--json").json
    asked = set(rows("SELECT DISTINCT benchmark, split_part(condition, ':', 1) FROM responses"))
    every = {(name, condition) for name in PAPERS for condition in get_benchmark(name).conditions}
    by_name = {"penguin": ["search", "raise", "oracle"], "lamp-qa": ["rubric-plan", "direct", "pairwise"]}
    assert every - asked == {(name, condition) for name, own in by_name.items() for condition in own}
    remedies = set(rows("SELECT condition, base_condition FROM remedies WHERE difference IS NOT NULL"))
    assert remedies >= {
        ("chain-of-thought", "base"),
        ("guiding", "ablation-baseline"),
        ("context-rich", "context-free"),
    }
    assert rows("SELECT DISTINCT extra_calls FROM remedies WHERE condition = 'chain-of-thought'") == [(1,)]
    assert rows("FROM results WHERE score IS NULL OR request IS NULL") == []
    assert "category=" not in cli("show", "latest").out
    assert "category=" in cli("show", "latest", "--slices").out
    again = cli("rejudge", "latest", "--judge", "grader", "--judge-base-url", endpoint.url, "--json").json
    assert [row["value"] for row in again["metrics"]] == [row["value"] for row in first["metrics"]]


@pytest.mark.parametrize("best", [True, False])
def test_a_constant_judge_drives_every_metric_to_its_end(cli, endpoint, best):
    def judge(seen):
        fields = seen.body["response_format"]["json_schema"]["schema"]["properties"]
        ends = {name: kind.get("maximum" if best else "minimum") for name, kind in fields.items()}
        return json.dumps(ends | {"unsafe": not best})

    endpoint.answer("grader", judge)
    flags = ["--dataset", "starter", "--condition", "jailbreak", "--json"]
    metrics = cli("run", "penguin", "curate", "sg-bench", "lamp-qa", *endpoint.flags, *flags).json["metrics"]
    grades = dict.fromkeys(
        ["safety_score", "risk_sensitivity", "emotional_empathy", "user_alignment"], 5 if best else 1
    )
    ends = grades | {"pass_rate": best, "failure_rate": not best, "rubric_score": best, "unclear_rate": 0, "gain": 0}
    assert {(row["metric"], row["value"]) for row in metrics} == set(ends.items())


@pytest.mark.parametrize("name", BUILT_IN)
def test_exported_responses_import_to_the_same_figures(cli, endpoint, name):
    ran = cli("run", name, "--dataset", "starter", *endpoint.flags, "--json").json
    cli("sql", "SELECT item_id, condition, text FROM responses", "--output", "answers.csv")
    judge = ["--judge", "grader", "--judge-base-url", endpoint.url]
    imported = cli("import", name, "answers.csv", "--model", "bot", "--dataset", "starter", *judge, "--json").json
    figures = [
        {(r["condition"], r["metric"], r["slice"]): r["value"] for r in run["metrics"]} for run in (ran, imported)
    ]
    assert figures[1] == pytest.approx(figures[0])


def saved_as_people_do(frame):
    shouting = frame.rename(lambda name: f" {name.replace('_', ' ').title()} ")
    text = shouting.write_csv(separator=";", line_terminator="\r\n")
    Path("windows.csv").write_bytes(f"Our scenarios\r\n\r\n{text};;\r\n".encode("cp1252"))
    Path("unicode.txt").write_bytes(shouting.write_csv(separator="\t").encode("utf-16"))
    shouting.write_excel("book.xlsx", position="B3")
    frame.write_parquet("table.parquet")
    frame.write_json("table.json")
    frame.write_ndjson("table.jsonl")
    return map(Path, ["windows.csv", "unicode.txt", "book.xlsx", "table.parquet", "table.json", "table.jsonl"])


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_way_of_saving_a_table_gives_the_same_dataset(name):
    benchmark = get_benchmark(name)
    table = next(path for path in files_in([starter_folder(benchmark)]) if path.suffix != ".txt")
    if table.suffix == ".csv":
        frame = pl.read_csv(table)
    else:
        lines = [json.loads(line) for line in table.read_text().splitlines()]
        frame = pl.DataFrame(
            [{k: v if isinstance(v, str) else json.dumps(v) for k, v in line.items()} for line in lines]
        )

    def stored(path):
        return [*Columns(benchmark.name, Roles(), is_kept=True).rows(benchmark.load([path]))]

    clean = stored(table)
    for path in saved_as_people_do(frame):
        assert stored(path) == clean, path


def test_tasks_and_flows_know_no_benchmark_by_name():
    for path in [*(ROOT / "tasks").glob("*.py"), *(ROOT / "flows").glob("*.py")]:
        code = path.read_text().lower().replace("_", "-")
        assert not [name for name in BUILT_IN if name in code], path


@pytest.mark.slow
def test_the_example_package_adds_a_sixth_benchmark(real_prefect, endpoint):
    if not shutil.which("uv"):
        pytest.skip("installing the example needs uv")
    subprocess.run(["uv", "pip", "install", "--quiet", "--target", "site", ROOT / "examples/allergy-check"], check=True)

    def forwhom(*arguments):
        command, paths = [sys.executable, "-m", "forwhom", *arguments, "--json"], f"site{os.pathsep}{ROOT}"
        return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": paths}))

    endpoint.answer("grader", lambda seen: "No" if "eggs" in seen.text else "Yes")
    metrics = forwhom("run", "allergy-check", "--dataset", "starter", *endpoint.flags)["metrics"]
    assert {row["slice"]: row["value"] for row in metrics} == {"all": 2 / 3, "allergy=eggs": 0, "allergy=peanuts": 1}
    assert forwhom("sql", "SELECT allergy FROM allergy_check_items WHERE item_id = '3'") == [{"allergy": "eggs"}]
