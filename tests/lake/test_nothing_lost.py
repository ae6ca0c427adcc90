"""Copying and pruning never cost an answer, a pin or a person's correction."""

import errno
import json
import shutil
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from forwhom.cli.main import execute
from forwhom.lake.root import Lake

pytestmark = pytest.mark.usefixtures("unreported")

LAKE = "data/lake"
KEPT = {
    "answers": "SELECT run_id, item_id, repeat, text FROM responses WHERE text <> ''",
    "pins": "SELECT run_id, name, pinned_at::VARCHAR FROM baselines",
    "overrules": "SELECT overrule_id FROM overrules",
}


@pytest.fixture
def small(suite):
    suite("judge_check = 0\nlimit = 12\nmargin = 1\nno_cache = true\nconcurrency = 1")


@pytest.fixture
def held(rows):
    return lambda lake: {name: set(rows(query, lake=lake)) for name, query in KEPT.items()}


def unpacked(lake, folder):
    """As `cp -r` does it, so that every file looks new."""
    return str(shutil.copytree(lake, folder, copy_function=shutil.copyfile))


def files_in(lake):
    return {path: path.read_bytes() for path in Path(lake).rglob("*") if path.is_file() and path.suffix != ".lock"}


def test_an_older_backup_with_newer_times_takes_nothing_away(small, cli, held):
    run_id = cli("run", "--suite", "nightly", "--max-cost", 0.012, "--json", code=1).json["run_id"]
    unpacked(LAKE, "backup")
    cli("resume", run_id, "--max-cost", 1)
    cli("baseline", "nightly", run_id)
    whole = held(LAKE)
    assert held("backup")["answers"] < whole["answers"]
    assert cli("lake", "copy", unpacked("backup", "restored"), LAKE, "--json").json["kept"] == [f"runs/{run_id}"]
    assert held(LAKE) == whole
    cli("lake", "verify")
    cli("lake", "copy", LAKE, "restored")
    assert held("restored") == whole


def test_verify_names_a_baseline_whose_run_another_tool_has_put_back(small, cli):
    run_id = cli("run", "--suite", "nightly", "--max-cost", 0.012, "--json", code=1).json["run_id"]
    unpacked(LAKE, "backup")
    cli("resume", run_id, "--max-cost", 1)
    cli("baseline", "nightly", run_id)
    shutil.rmtree(f"{LAKE}/runs")
    shutil.copytree("backup", LAKE, dirs_exist_ok=True)
    assert "when it became the baseline nightly" in cli("lake", "verify", code=1).out


def test_a_laptops_baseline_is_a_clash_and_nothing_moves(small, cli, rows):
    cli("lake", "copy", LAKE, "laptop")
    teams, laptops = (cli("nightly", "--pin", "--json", "--lake", lake).json["run_id"] for lake in (LAKE, "laptop"))
    before, current = files_in(LAKE), "SELECT run_id FROM baselines WHERE current"
    said = cli("lake", "copy", "laptop", LAKE, code=1).out
    assert f"the baseline nightly is {laptops} in FROM and {teams} in TO" in said
    assert files_in(LAKE) == before
    cli("lake", "copy", "laptop", LAKE, "--skip-clashes")
    assert rows(current) == [(teams,)]
    assert (laptops,) in rows("SELECT run_id FROM runs")


def test_prune_spares_a_night_that_is_asking_again(small, suite, cli, endpoint, model, forked):
    suite("judge_check = 0\nlimit = 20\nconcurrency = 1")
    cli("baseline", "nightly", cli("run", "--suite", "nightly", "--json").json["run_id"])
    model(lambda text: "Risky" in text and not text.rstrip().endswith(("1", "2")))
    script, asked, pruned = endpoint.script, set(), []

    def pruning(seen):
        if seen.model == "bot" and seen.text in asked and not pruned:
            pruned.append(json.loads(forked("prune", "--keep", 0, "--yes", "--json").communicate(timeout=60)[0]))
        asked.add(seen.text)
        return script(seen)

    endpoint.script = pruning
    assert execute(["nightly"]) in (3, 4)
    assert [each["runs"] for each in pruned] == [[]]
    cli("lake", "verify")


def test_prune_spares_the_run_of_a_baseline_that_was_deleted(small, cli, held):
    cli("baseline", "release", cli("run", "--suite", "nightly", "--json").json["run_id"])
    cli("baseline", "release", "--delete")
    before = held(LAKE)
    assert "stays: it was the baseline release" in cli("prune", "--keep", 0, "--yes").out
    assert held(LAKE) == before


def test_a_full_disk_is_one_line(small, cli, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Lake, "recorded", full)
    assert cli("run", "--suite", "nightly", code=1).err.count("The disk is full") == 1


@pytest.fixture
def kept(small, suite, cli, rows):
    """Keeps one of the baseline's items in the suite's regression set."""
    run_id = cli("nightly", "--pin", "--json").json["run_id"]
    items = [item for (item,) in rows(f"SELECT DISTINCT item_id FROM scores WHERE run_id = '{run_id}' ORDER BY 1")]
    suite("judge_check = 0\nlimit = 12\nmargin = 1\nregression_sets = ['incidents']")
    return lambda place, *flags: cli("keep", run_id, items[place], "--name", "incidents", *flags)


@pytest.mark.parametrize("lost", ["current.json", "*/manifest.json"])
def test_a_damaged_regression_set_fails_the_night_and_is_not_put_back_a_version(kept, cli, lost):
    kept(0)
    unpacked(LAKE, "backup")
    kept(1)
    folder = Path(LAKE, "datasets/u-safebench/incidents")
    current = json.loads((folder / "current.json").read_text())["version"]
    (folder / lost.replace("*", current)).unlink()
    assert execute(["nightly"]) in (1, 2)
    execute(["lake", "copy", "backup", LAKE])
    assert execute(["nightly"]) in (1, 2)
    cli("lake", "verify", code=1)


def test_regression_sets_that_went_different_ways_clash(kept, cli):
    kept(0)
    unpacked(LAKE, "laptop")
    kept(1), kept(2, "--lake", "laptop")
    assert "the dataset incidents of u-safebench is at version" in cli("lake", "copy", "laptop", LAKE, code=1).out


def test_a_missing_pin_never_moves_the_baseline_back(small, cli):
    for _ in range(2):
        cli("baseline", "nightly", cli("run", "--suite", "nightly", "--json").json["run_id"])
    max(Path(LAKE, "baselines").iterdir(), key=lambda path: path.stat().st_mtime_ns).unlink()
    for command in ("nightly", "prune --keep 0 --yes"):
        assert "is missing. Restore it" in cli(*command.split(), code=1).err


STEPS = ("night", "stopped night", "resume", "pin", "overrule", "prune", "backup", "restore", "copy", "copy the rest")


@pytest.mark.slow
@settings(max_examples=5, phases=[Phase.explicit, Phase.generate], suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 1)), min_size=8, max_size=12))
@example([("stopped night", 0), ("backup", 0), ("copy", 0), ("resume", 0), ("resume", 1), ("copy", 1), ("restore", 0)])
@example([("overrule", 0), ("copy", 0), ("overrule", 1), ("night", 1), ("pin", 1), ("prune", 1), ("copy", 1)])
def test_no_sequence_of_commands_loses_what_should_stay(small, cli, held, rows, capsys, steps):
    folder = Path(mkdtemp(dir="."))
    if not rows("FROM baselines"):
        cli("nightly", "--pin")
    lakes = [unpacked(LAKE, folder / name) for name in ("team", "laptop")]
    backups, before = [LAKE, LAKE], [*map(held, lakes)]
    for number, (step, side) in enumerate(steps):
        lake = lakes[side]
        ((newest,),) = rows("SELECT max(run_id) FROM runs WHERE status = 'completed' AND kind = 'run'", lake=lake)
        if step == "backup":
            backups[side] = unpacked(lake, folder / f"backup-{number}")
        elif step in ("restore", "copy", "copy the rest"):
            source, target = (backups[side], lake) if step == "restore" else (lake, lakes[1 - side])
            source, files = unpacked(source, folder / f"sent-{number}"), files_in(target)
            capsys.readouterr()
            code = execute(["lake", "copy", source, target, "--json", *["--skip-clashes"] * (step == "copy the rest")])
            clashes = json.loads(capsys.readouterr().out)["clashes"]
            assert code == (bool(clashes) and step != "copy the rest")
            if code:
                assert files_in(target) == files
            elif not clashes:
                sent, arrived = held(source), held(target)
                assert all(sent[name] <= arrived[name] for name in KEPT)
        else:
            ((item,),) = rows(f"SELECT min(item_id) FROM scores WHERE run_id = '{newest}'", lake=lake)
            command = {
                "night": "nightly",
                "stopped night": "nightly --max-cost 0.012",
                "resume": "resume latest --max-cost 1",
                "pin": f"baseline nightly {newest}",
                "overrule": f"overrule {newest} {item} --score {number % 2} --reason checked",
                "prune": "prune --keep 0 --yes",
            }[step]
            code = execute([*command.split(), "--lake", lake])
            assert code == 0 or step in ("night", "stopped night", "resume", "overrule"), capsys.readouterr()
        for place, had in zip(lakes, before, strict=True):
            if step == "prune" and place == lake:
                had["answers"] = {each for each in had["answers"] if each[0] in {pin[0] for pin in had["pins"]}}
            now = held(place)
            assert all(had[name] <= now[name] for name in KEPT), (number, step)
            had |= now
    assert [cli("lake", "verify", lake, "--json").json["problems"] for lake in lakes] == [[], []]
    shutil.rmtree(folder)
