"""`lake copy`, `lake verify` and `views.sql`."""

import contextlib
import shutil
import zipfile
from pathlib import Path

import duckdb
import pytest

from forwhom.lake import copying
from forwhom.lake.runs import RunFolder
from tests.released import record
from tests.released.test_released import RELEASES


def plain_duckdb(views, store=None):
    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    if store:
        db.register_filesystem(store.file_system())
    return db.execute("SET TimeZone = 'UTC'").execute(views)


def problems(cli, *flags):
    return {each["file"]: each["problem"] for each in cli("lake", "verify", "--json", *flags, code=1).json["problems"]}


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


def test_a_released_lake_goes_to_a_bucket_and_back_with_every_row_and_owes_no_further_call(
    keys,
    recorded,
    api,
    cli,
    store,
    every_view,
    tune,
):
    before, lake = every_view("data/lake"), store.new_lake()
    assert cli("lake", "verify", "--json").json["unrecorded"] > 100
    cli("lake", "copy", "data/lake", lake)
    shutil.rmtree("data")
    assert every_view(lake) == before
    cli("lake", "copy", lake, "data/lake")
    assert every_view("data/lake") == before
    assert cli("lake", "verify", "--json").json["unrecorded"] == 0

    made = cli("rebuild", "sg-bench", "--model", "bot", "--name", "fresh", "--json").json["dataset"]
    assert (made["version"], [seen for seen in api.seen if "messages" in seen.body]) == (
        recorded["rebuilt version"],
        [],
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FORWHOM_LAKE", lake)
        for name, stopped in recorded["unfinished"].items():
            assert record.resumed(api, stopped["run_id"]) == stopped["owed"].split(), name


def test_a_copy_that_is_cut_short_goes_on_and_mends_and_keeps_what_is_newer(
    keys, starter, unvalidated, cli, store, rows
):
    first, lake = starter().json["run_id"], store.new_lake()
    cli("baseline", "release", first)
    transfer = copying._transfer

    def failing(unit, name, target):
        if "/scores/" in name:
            raise OSError(5, "Input/output error", name)
        return transfer(unit, name, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(copying, "_transfer", failing)
        cli("lake", "copy", "data/lake", lake, code=1)
    assert rows("FROM runs", lake=lake) == rows("FROM baselines", lake=lake) == []
    assert cli("lake", "copy", "data/lake", lake, "--json").json["unchanged"] > 0
    assert cli("lake", "copy", "data/lake", lake, "--json").json["copied"] == 0

    store.put(f"{lake}/runs/{first}/metrics.parquet", b"torn")
    assert list(problems(cli, lake)) == [f"runs/{first}/metrics.parquet"]
    assert cli("lake", "copy", "data/lake", lake, "--json").json["copied"] == 1
    cli("lake", "verify", lake)

    cli("lake", "copy", lake, "back")
    item, score = rows("SELECT item_id, score FROM results ORDER BY 1")[0]
    cli("overrule", first, item, "--score", 1 - score, "--reason", "checked", "--lake", "back")
    assert cli("lake", "copy", "data/lake", "back", "--json").json["kept"] == [f"runs/{first}"]
    cli("lake", "copy", "back", lake)
    assert rows("SELECT score FROM results ORDER BY item_id", lake=lake)[0] == (1 - score,)
    cli("lake", "verify", lake)


def test_verify_names_each_changed_missing_or_stray_file_and_copy_spreads_none(starter, cli):
    run = Path("data/lake/runs", starter().json["run_id"])
    cli("baseline", "release", "latest")
    assert "All are sound" in cli("lake", "verify").out
    cli("lake", "copy", "data/lake", "sound")
    scores, pin = next(run.glob("scores/*")), next(Path("data/lake/baselines").iterdir())
    items = next(Path("data/lake").glob("datasets/*/*/*/items.parquet"))
    shutil.copy(scores, stray := scores.with_name("copy.parquet"))
    flip_a_bit(scores)
    flip_a_bit(items)
    pin.unlink()
    (run / ".DS_Store").write_text("x")
    with contextlib.suppress(Exception):
        cli("resume", "latest")  # which must not record the damage as sound
    stray.touch()
    found = problems(cli)
    name = lambda path: str(path.relative_to("data/lake"))  # noqa: E731
    assert found == {
        name(scores): "has changed since it was stored",
        name(items): "has changed since it was stored",
        name(stray): "is not in its folder's record",
        name(pin): "is missing",
    }
    assert len(cli("lake", "copy", "data/lake", "new", "--json", code=1).json["problems"]) == 4
    assert set(problems(cli, "new")) == {name(scores), name(items), name(pin)}
    cli("lake", "copy", "sound", "data/lake")
    cli("lake", "verify")


def test_a_copy_leaves_out_a_running_run_and_refuses_what_is_no_lake_or_is_itself(starter, unvalidated, cli, refused):
    run = RunFolder(copying.Lake.open("data/lake"), starter().json["run_id"])
    with run.held():
        run.update(status="running")
        assert cli("lake", "copy", "data/lake", "new", "--json", code=1).json["running"] == [run.run_id]
        assert cli("lake", "verify", "--json").json["running"] == [run.run_id]
    assert "no lake at" in refused("lake", "copy", "data", "other") + refused("lake", "verify", "data")
    assert "one holds the other" in refused("lake", "copy", "data/lake", "data/lake/../lake/inner")
    assert not Path("other").exists()


@pytest.mark.slow
def test_plain_duckdb_gets_every_view_of_a_moved_lake_and_sees_later_rows(cli, every_view, rows, monkeypatch, write):
    zipfile.ZipFile(RELEASES[0] / "lake.zip").extractall()
    cli("lake", "copy", "data/lake", "it's [a] lake")
    db = plain_duckdb(Path("it's [a] lake/views.sql").read_text())
    assert db.sql("FROM overrules").fetchall() == []
    monkeypatch.setenv("FORWHOM_LAKE", "it's [a] lake")
    ask = (
        "SELECT run_id, item_id, score FROM results WHERE benchmark = 'u-safebench' AND condition = 'base' ORDER BY ALL"
    )
    for run_id, item, score in rows(ask)[:2]:
        cli("overrule", run_id, item, "--condition", "base", "--score", 1 - score, "--reason", "no", "--by", " A  B")
    cli("overrule", run_id, item, "--condition", "base", "--withdraw")
    cli("baseline", "old", run_id)
    cli("baseline", "old", "--delete")
    for run_id in (row[0] for row in rows("SELECT run_id FROM runs WHERE status = 'interrupted'")):
        assert db.sql(f"SELECT status FROM runs WHERE run_id = '{run_id}'").fetchall()[0] == (
            "running",
        )  # it sees no lock
        shutil.rmtree(f"it's [a] lake/runs/{run_id}")
    expected = every_view("it's [a] lake")
    for view in ("runs", "datasets", "baselines", "nights", "labels", "overrules"):
        assert expected[view], view
    assert every_view(db) == expected
    duckdb.connect("kept.duckdb").execute(Path("it's [a] lake/views.sql").read_text()).close()
    assert duckdb.connect("kept.duckdb").sql("SELECT count(*) FROM results").fetchall() == [(len(expected["results"]),)]
    monkeypatch.chdir(Path("it's [a] lake").rename("moved"))
    assert every_view(plain_duckdb(Path("views.sql").read_text())) == expected


def test_large_views_are_read_in_place_and_plain_duckdb_reads_a_bucket(bucket, starter, store, rows, tune, use):
    starter()
    query = "SELECT item_id, score, text FROM results JOIN runs USING (run_id) ORDER BY 1"
    expected = rows(query)
    use(store.reader)
    tune(download_bytes=0)
    assert (
        rows(query) == plain_duckdb(store.get(f"{bucket}/views.sql").decode(), store).sql(query).fetchall() == expected
    )
    assert len(expected) == 12
