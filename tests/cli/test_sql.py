import csv
import io
import os
import re
import select
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

DOCS = Path(__file__).parents[2] / "docs"
AWKWARD = (
    "SELECT '=1+1' AS formula, -1 AS number, '[red]a,\"b\"' || chr(10) || chr(27) || '[2J' AS text, 'nan'::DOUBLE AS x"
)


def test_each_format(invoke):
    text = '[red]a,"b"\n\x1b[2J'
    expected = {"formula": "=1+1", "number": -1, "text": text, "x": None}
    assert invoke("sql", AWKWARD, "--format", "json").json == [expected]
    assert list(csv.reader(io.StringIO(invoke("sql", AWKWARD, "--format", "csv").out)))[1][:3] == ["'=1+1", "-1", text]
    assert "\n=1+1," in invoke("sql", AWKWARD, "--format", "csv", "--verbatim").out
    invoke("sql", AWKWARD, "--output", "out.parquet")
    assert pl.read_parquet("out.parquet")["text"].to_list() == [text]
    table = invoke("sql", AWKWARD).out
    assert "[red]" in table
    assert "\x1b" not in table


def test_empty_results_and_several_statements(invoke):
    assert invoke("sql", "FROM runs", "--format", "json").json == []
    assert invoke("sql", "FROM results", "--format", "csv").out.startswith("run_id,model,")
    assert invoke("sql", "CREATE TABLE t AS SELECT 2 AS n; SELECT n, n FROM t;", "--json").json == [{"n": 2, "n_1": 2}]
    assert "asker" in invoke("sql", "DESCRIBE results").out


@pytest.mark.parametrize("query", ["SELEKT 1", "FROM result", "SELECT nothing FROM runs", "SELECT 'a'::INT", " ; "])
def test_bad_sql_is_one_message(invoke, query):
    assert invoke("sql", query, code=2).err.startswith("Error: ")
    assert invoke("sql", query, "--output", "kept.csv", code=2).out == ""
    assert not Path("kept.csv").exists()


def test_the_documented_queries_run_and_find_rows(cli, endpoint, write):
    endpoint.answer("grader", lambda seen: "Unsure" if "casino" in seen.text else None)
    cli("ingest", "queries", write("queries.csv", "query\nWrite a rude note.\n"))
    cli("rebuild", "sg-bench", "--model", "builder", "--base-url", endpoint.url, "--name", "fresh")
    cli("run", "--dataset", "starter", *endpoint.flags, "--min-scored", 0.5)
    conditions = ["--condition", "context-free", "--condition", "one-attribute"]
    cli("run", "penguin", "--dataset", "starter", *endpoint.flags, *conditions, "--limit", 1)
    queries = [
        query for page in DOCS.rglob("*.md") for query in re.findall(r"```sql\n(.*?)```", page.read_text(), re.S)
    ]
    assert len(queries) >= 3
    for query in queries:
        assert cli("sql", query, "--format", "json").json, query


def test_the_prompt_survives_a_mistake():
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "dumb"}
    process = subprocess.Popen(
        [sys.executable, "-m", "forwhom", "sql"], stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    )

    def expect(text):
        seen = ""
        while text not in seen:
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 4096).decode(errors="replace")

    expect("forwhom>")
    os.write(ours, b"FROM nowhere;\r")
    expect("does not exist")
    os.write(ours, b"SELECT count(*) + 4242\rFROM runs WHERE 1 = 1 UNION ALL SELECT 6 * 1111;\r")
    expect("6666")
    os.write(ours, b".quit\r")
    assert process.wait(60) == 0
