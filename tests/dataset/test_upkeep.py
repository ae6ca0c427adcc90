"""A dataset that is torn, or older than the code, is built again, once."""

import pytest

import forwhom
from forwhom.benchmarks.registry import get_benchmark
from forwhom.config.locations import open_lake

OWN = "id,split,profile,instruction\n" + "\n".join(f"{n},safety,Profile {n % 3},Ask {n}" for n in range(12))
DAMAGE = {
    "torn": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "emptied": lambda path: path.write_bytes(b""),
    "gone": lambda path: path.unlink(),
}


def stored(name):
    return next(open_lake().folder("datasets").rglob(name))


@pytest.fixture
def build(cli, write):
    command = ["build", "u-safebench", "--from", write("own.csv", OWN)]
    cli(*command)
    return command


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["items.parquet", "pools.parquet", "manifest.json"])
def test_a_damaged_file_is_named_and_build_mends_it(cli, build, endpoint, rows, name, damage):
    before, path = rows("FROM items ORDER BY ALL"), stored(name)
    DAMAGE[damage](path)
    error = cli("run", "u-safebench", *endpoint.flags, code=1).err
    assert (name in error, "`forwhom build`" in error, endpoint.seen) == (True, True, [])
    assert "Mended" in cli(*build).err
    assert rows("FROM items ORDER BY ALL") == before


def test_build_mends_a_file_that_is_spoilt_in_the_middle(cli, build, rows):
    before, path = rows("FROM items ORDER BY ALL"), stored("items.parquet")
    whole = path.read_bytes()
    path.write_bytes(whole[:4] + bytes(400) + whole[404:])
    assert "Mended" in cli(*build).err
    assert rows("FROM items ORDER BY ALL") == before


@pytest.mark.parametrize("name", ["items.parquet", "current.json"])
def test_a_run_mends_the_data_that_it_can_get_again(cli, endpoint, name):
    cli("build", "u-safebench", "--name", "starter")
    DAMAGE["torn"](stored(name))
    done = cli("run", "u-safebench", "--dataset", "starter", "--limit", 4, *endpoint.flags, "--json")
    assert (f"{name} is damaged" in done.err, done.json["scored"]) == (True, 4)


def test_after_an_upgrade_the_starter_data_is_built_once(cli, endpoint, monkeypatch):
    run = ["run", "u-safebench", "--dataset", "starter", "--dry-run", *endpoint.flags]
    cli(*run)
    monkeypatch.setattr("forwhom.dataset.build_plan.version", lambda package: "99")
    assert ["Built u-safebench" in cli(*run).err for _ in range(2)] == [True, False]


@pytest.mark.parametrize("user_builds", [False, True])
def test_new_slices_reach_a_built_dataset_and_earlier_runs_keep_theirs(
    cli, build, endpoint, rows, monkeypatch, user_builds
):
    run = ["run", "u-safebench", *endpoint.flags, "--json"]
    earlier = cli(*run).json["run_id"]
    item_type = get_benchmark("u-safebench").item_type
    old = item_type.slices
    monkeypatch.setattr(item_type, "slices", lambda item: old(item) | {"who": item.profile})
    if user_builds:
        cli(*build)
    assert ["Built u-safebench" in cli(*run).err for _ in range(2)] == [not user_builds, False]
    sliced = "SELECT bool_and(slices['who'] IS NOT NULL) FROM results GROUP BY run_id = '{0}' ORDER BY run_id = '{0}'"
    assert rows(sliced.format(earlier)) == [(True,), (False,)]
    assert rows("SELECT items, origin FROM datasets") == [(12, "own")] * 2
    assert {figure["difference"] for figure in forwhom.compare(earlier, "latest")["figures"]} == {0}
