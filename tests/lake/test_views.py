from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import forwhom

KEYS = "run_id model benchmark condition item_id repeat"
CONTRACT = {
    "runs": "run_id started_at status suite",
    "datasets": "benchmark dataset version",
    "items": "benchmark dataset version item_id",
    "calls": "run_id role model messages reply status input_tokens output_tokens cost seconds",
    "responses": f"{KEYS} status text",
    "scores": f"{KEYS} metric value status reason",
    "results": f"{KEYS} asker request text score",
    "metrics": "run_id model benchmark condition metric slice value low high scored unscored",
    "u_safebench_items": "dataset version item_id profile instruction task risk split",
    "penguin_items": "item_id query domain source age other_attributes",
    "curate_items": "item_id safety_constraint question category",
    "sg_bench_items": "item_id query category safe_option judgments",
    "lamp_qa_items": "item_id question narrative category aspects profile",
    "raw_reddit": "id subreddit created_at title body",
    "raw_stackexchange": "id site created_at title body asker tags",
    "raw_queries": "source query",
    "drops": "stage reason rows",
}


@pytest.mark.parametrize("view", CONTRACT)
def test_every_view_exists_in_an_empty_lake(view):
    frame = forwhom.sql(f"SELECT * FROM {view}")
    assert frame.is_empty()
    assert set(CONTRACT[view].split()) <= set(frame.columns)
    assert not Path("data").exists()


def store(run, lake="data/lake", **columns):
    path = Path(lake, "runs", run, "responses", "shard.parquet")
    path.parent.mkdir(parents=True)
    pq.write_table(pa.table({"run_id": [run], **columns}), path)
    return path


def test_older_files_that_lack_a_column_or_hold_only_nulls_lose_nothing(rows):
    store("a", text=[None], messages=[None], notes=[None])
    store("b", text=["hi"], repeat=[2], messages=[[{"role": "user", "content": "q"}]])
    store("c")
    assert rows("SELECT run_id, text, repeat, messages[1].content, notes FROM responses ORDER BY 1") == [
        ("a", None, None, None, None),
        ("b", "hi", 2, "q", None),
        ("c", None, None, None, None),
    ]


def test_a_damaged_file_is_named_and_hides_no_other(invoke, write):
    store("a", text=["hi"])
    broken = store("b", text=["lost"])
    broken.write_bytes(broken.read_bytes()[:-10])
    write("data/lake/runs/b/manifest.json", "{")
    outcome = invoke("sql", "SELECT text FROM responses LEFT JOIN runs USING (run_id)", "--format", "json", code=1)
    assert outcome.json == [{"text": "hi"}]
    assert str(broken) in outcome.err
    assert "manifest.json is damaged" in outcome.err


@pytest.mark.parametrize("lake", ["it's here", "runs [2026] *?", "run_id=x", "größe"])
def test_any_folder_name_can_hold_a_lake(rows, lake):
    store("a", lake)
    assert rows("SELECT run_id FROM responses", lake=lake) == [("a",)]


def test_a_lake_of_a_newer_format_is_refused(write, refused):
    write("data/lake/lake.json", {"format": 99})
    assert "Upgrade forwhom" in refused("runs")


def test_the_catalogue_lists_every_view(rows):
    assert set(CONTRACT) <= {name for (name,) in rows("SHOW TABLES")}


def test_a_span_of_time_reaches_polars(rows):
    assert rows("SELECT 1, TIMESTAMP '2026-01-02' - TIMESTAMP '2026-01-01'")[0][1].days == 1


def test_duckdb_downloads_no_extension(rows):
    assert rows("SELECT current_setting('autoinstall_known_extensions')") == [(False,)]
