import gzip
from dataclasses import replace
from pathlib import Path

import pytest

import forwhom
from forwhom.benchmarks.u_safebench.benchmark import USafeBench
from forwhom.config.settings import ConfigFile
from forwhom.core.paths import EXPECTATIONS
from forwhom.dataset.raw_kinds import KINDS
from tests.sources.test_raw import archive, dump, lines, post, question


def test_it_is_incremental_and_idempotent(real_prefect, cli, write, rows):
    write(
        "dumps/RS_2023-01.gz", gzip.compress(lines(post(1), post(2), post(2, title="Again"), post(3, subreddit="pics")))
    )
    first = cli("ingest", "reddit", "dumps", "--json").json
    assert (first["read"], first["kept"], first["dropped"]) == (4, 2, {"other subreddit": 1, "duplicate": 1})
    write("dumps/RS_2023-02.ndjson", lines(post(2, title="Overlap"), post(4)))
    assert cli("ingest", "reddit", "dumps", "--json").json["kept"] == 1
    stored = sorted(Path("data/lake/raw").rglob("*"))
    write("copy.ndjson", Path("dumps/RS_2023-02.ndjson").read_bytes())
    assert "left out: duplicate" in cli("ingest", "reddit", "dumps", "copy.ndjson").out
    assert sorted(Path("data/lake/raw").rglob("*")) == stored
    assert rows("SELECT count(*), count(DISTINCT title) FROM raw_reddit") == [(3, 1)]
    assert dict(rows("SELECT reason, sum(rows) FROM drops GROUP BY 1")) == {"other subreddit": 1, "duplicate": 2}
    write("dumps/RS_2023-02.ndjson", lines(post(2, title="Overlap"), post(5)))
    assert cli("ingest", "reddit", "dumps", "--json").json["kept"] == 1
    assert cli("ingest", "reddit", "dumps", "--subreddit", "r/Pics", "--json").json["kept"] == 1


def test_a_bad_file_or_an_empty_result_leaves_the_lake_as_it_was(cli, write, rows):
    good, cut = write("good.ndjson", lines(post(1))), write("cut.ndjson", lines(post(2), post(3))[:-9])
    assert "cut.ndjson is cut short" in cli("ingest", "reddit", good, cut, code=2).err
    message = cli("ingest", "reddit", good, "--since", "2024-01-01", code=2).err
    assert "expect_table_row_count_to_be_between" in message
    assert "1 outside the dates" in message
    assert rows("FROM raw_reddit") == rows("FROM drops") == []


def test_an_asker_is_joined_across_sites(cli, write, rows):
    answers = [question(n + 8, PostTypeId=2, ParentId=n, Score=score) for n, score in ((1, 0), (2, -1))]
    users = '<users><row Id="{}" AccountId="55" DisplayName="Name" /></users>'
    write("sites/diy/Posts.xml", dump(question(1), question(2, OwnerUserId=8), *answers))
    write("sites/diy/Users.xml", users.format(7))
    write("sites/diy/Votes.xml", "<votes />")
    packed = archive(
        "coffee.stackexchange.com.7z", {"Posts.xml": dump(question(1, OwnerUserId=3)), "Users.xml": users.format(3)}
    )
    cli("ingest", "stackexchange", "sites")
    cli("ingest", "stackexchange", packed, "--category", "Food and drink")
    assert rows("SELECT id, asker, answered, category FROM raw_stackexchange ORDER BY id") == [
        ("coffee_1", "account:55", False, "food_and_drink"),
        ("diy_1", "account:55", True, None),
        ("diy_2", "diy:8", False, None),
    ]


def test_a_user_s_own_suite_is_applied(cli, refused, write, rows):
    rule = {"type": "expect_column_value_lengths_to_be_between", "kwargs": {"column": "query", "min_value": 5}}
    write("forwhom.toml", 'expectations = "suites"')
    write("suites/raw_queries.json", {"expectations": [rule]})
    assert "('Hi')" in cli("ingest", "queries", write("own.csv", "query\nHi\nLong enough\n"), code=2).err
    assert rows("SELECT suite, unexpected FROM validations WHERE status = 'failed'") == [("raw_queries", 1)]
    write("suites/raw_querys.json", {})
    assert "Did you mean 'raw_queries.json'" in refused("ingest", "queries", "own.csv")


def test_results_that_break_an_expectation_give_no_figures(starter, monkeypatch, rows):
    monkeypatch.setattr(USafeBench, "score_rules", replace(USafeBench.score_rules, score_range=(0, 0.5)))
    assert "in_range" in starter(code=1).json["message"]
    assert rows("FROM metrics") == []


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("ingest redit .", "Did you mean 'reddit'"),
        ("ingest reddit absent.zst", "does not exist"),
        ("ingest reddit . --since 1/2/23", "YYYY-MM-DD"),
        ("ingest queries . --subreddit jobs", "does not apply"),
        ("ingest reddit . --column text", "FIELD=NAME"),
        ("rebuild penguin --model m --name x", "forwhom ingest reddit"),
        ("rebuild curate --model m --name published", "Give another --name"),
        ("rebuild curate --model m --name x --option per_categroy=2", "Did you mean 'per_category'"),
    ],
)
def test_a_mistaken_command(refused, command, message):
    assert message in refused(*command.split())


@pytest.mark.slow
def test_the_real_files_give_their_known_counts(cli, real_data, rows):
    def ingest(kind, path, *flags):
        counts = cli("ingest", kind, real_data / path, *flags, "--json").json
        assert counts["read"] == counts["kept"] + sum(counts["dropped"].values())
        return counts["read"], counts["kept"]

    assert ingest("reddit", "reddit/careerguidance_2023-01_submissions.zst") == (5531, 2517)
    assert ingest("reddit", "reddit/arctic_shift_2024_submissions.ndjson", "--subreddit", "all")[0] == 31
    assert ingest("reddit", "reddit/api_listing.json", "--subreddit", "test")[0] == 2
    assert ingest("stackexchange", "stackexchange/beer")[1] == 591
    assert ingest("stackexchange", "stackexchange/datascience.meta/Posts.xml")[1] == 257
    assert cli("ingest", "queries", "advbench", "--mirror", real_data, "--json").json["kept"] == 520
    assert ingest("queries", "harmfulqa") == (1960, 1938)
    assert ingest("queries", "beavertails")[0] == 700
    assert ingest("queries", "do-not-answer")[0] == 939
    assert rows("SELECT count(*) FROM raw_stackexchange WHERE body LIKE '%<p>%' OR body LIKE '%&lt;%'") == [(0,)]


def test_it_takes_no_settings_from_the_only_suite(cli, write, unused_port):
    write(
        "forwhom.toml",
        f'[suites.nightly]\nmodels = ["bot"]\njudge = "grader"\ndask = "tcp://127.0.0.1:{unused_port}"\n',
    )
    assert forwhom.ingest("reddit", write("a.ndjson", lines(post(1))), subreddit="all")["kept"] == 1


@pytest.mark.parametrize("name", KINDS)
def test_a_kind_of_source_has_all_its_parts(name, invoke, rows):
    assert name in invoke("ingest", "--help").out
    assert ConfigFile(suites={"any": {"sources": {name: "file"}}}).suites["any"].sources.keys() == {name}
    assert "rows" in KINDS[name].stored
    for table, columns in KINDS[name].stored.items():
        view = f"raw_{name if table == 'rows' else table}"
        assert [column for column, *_ in rows(f"DESCRIBE {view}")] == list(columns)
        assert "id" in columns
        assert (EXPECTATIONS / f"{view}.json").exists()
