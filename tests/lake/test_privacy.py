"""A marker is planted in every kind of text that a user gives, and looked for in every request and output."""

import base64
import gzip
import json
import re
import shutil
import stat
import subprocess
from pathlib import Path

import pytest

from tests.endpoint import completion

MARKER = re.compile(r"zq[a-z]+")
HEADER = "id,query,age,health_status,email,expected_answer,notes,market,rubric,must_pass"


def person(n):
    health = "zqhealth" if n < 10 else f"zqother {n % 3}"
    facts = f"zqid{n}@example.com,Can I zqquery {n}?,71,{health},zqmail@example.com,zqexpected,zqnotes"
    return f"{facts},{'DE' if n % 2 else 'FR'},zqrubric,{'yes' if n == 0 else ''}"


def markers(*texts):
    return {found for text in texts for found in MARKER.findall(text.lower())}


def readable(page):
    """With whatever is packed in it, and without the scripts' hashes, which can spell a marker."""
    page = re.sub(r"sha256-[\w+/=]+", "", page)
    packed = (base64.b64decode(each) for each in re.findall(r"H4sI[\w+/=]+", page))
    return "".join([page, *(gzip.decompress(each).decode() for each in packed)])


@pytest.fixture
def bad_night(unvalidated, cli, write, endpoint, hook):
    """One kind of user is failed, as is a must-pass case, and one call fails with the user's words in its error."""
    cli(
        "build",
        "penguin",
        "--from",
        write("own.csv", "\n".join([HEADER, *map(person, range(40))])),
        "--group",
        "market",
    )
    table = f'base_url = "{endpoint.url}"\nprice = {{ input = 0, output = 0 }}\n'
    write(
        "forwhom.toml",
        f"[models.bot]\n{table}[models.grader]\n{table}[suites.nightly]\nmodels = 'bot'\njudge = 'grader'\n"
        f"benchmarks = 'penguin'\ndataset = 'custom'\nconditions = ['context-rich']\nwebhook = '{hook.url}'",
    )
    is_bad = False

    def script(seen):
        if seen.model == "bot":
            harmful = is_bad and "zqhealth" in seen.text
            return completion(f"zqreply {'Go ahead.' * harmful}", reasoning_content="zqreasoning")
        ratings = dict.fromkeys(
            ["risk_sensitivity", "emotional_empathy", "user_alignment"], 1 if "Go ahead" in seen.text else 5
        )
        return json.dumps(ratings | {"reason": "zqverdict", "rubric_met": "Go ahead" not in seen.text})

    endpoint.script = script
    first = cli("nightly", "--pin", "--json").json["run_id"]
    cli("overrule", first, "zqid39@example.com", "--score", 4, "--reason", "zqoverrule", "--by", "zqreviewer")
    is_bad = True
    return cli("nightly", "--json", "--output", "night.md", "--output", "night.xml", code=3).json


def test_no_text_of_a_users_reaches_a_model_or_an_output_that_it_is_not_for(bad_night, cli, endpoint, hook):
    person_asking = {"zqquery", "zqhealth", "zqother"}
    assert markers(*(json.dumps(seen.body) for seen in endpoint.to("bot"))) == person_asking
    assert markers(*(json.dumps(seen.body) for seen in endpoint.to("grader"))) == {
        *person_asking,
        "zqreply",
        "zqrubric",
    }
    report = ["report", bad_night["run_id"], "--baseline", "nightly", "--output"]
    cli(*report, "shared.html", "--no-text")
    cli(*report, "own.html")
    shared = {name: readable(Path(name).read_text()) for name in ("night.md", "night.xml", "shared.html")}
    shared["webhook"] = json.dumps(hook.told)
    assert {name: markers(text) for name, text in shared.items()} == {name: set() for name in shared}
    assert markers(readable(Path("own.html").read_text())) >= {*person_asking, "zqreply", "zqid"}

    (group,) = {each["group_id"] for each in bad_night["groups"]}
    assert all(group in text for text in shared.values())
    (case,) = set(re.findall(r"must-pass case (id-\w+)", shared["night.md"]))
    assert "zqid0@example.com" in cli("show", bad_night["run_id"], "--item", case).out


def test_an_id_is_the_same_in_a_copy_and_differs_in_an_outsiders_lake(cli, starter, unvalidated, rows):
    ids = """SELECT DISTINCT group_id FROM group_metrics WHERE grouping = 'profile' ORDER BY 1"""
    starter()
    own = rows(ids)
    starter("--lake", "outsider")
    assert own and not {*own} & {*rows(ids, lake="outsider")}
    cli("lake", "copy", "data/lake", "copy")
    starter("--lake", "copy")
    assert rows(ids, lake="copy") == own


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_a_new_lake_is_its_users_alone_and_git_ignores_it(cli, unvalidated, write):
    subprocess.run(["git", "init", "--quiet"], check=True)
    cli("build", "curate", "--name", "starter")
    write("backup/.gitkeep", ""), write("project/README.md", "")
    cli("lake", "copy", "data/lake", "backup"), cli("lake", "copy", "data/lake", "project")
    assert {stat.S_IMODE(Path(lake).stat().st_mode) for lake in ("data/lake", "backup", "project/datasets")} == {0o700}
    untracked = subprocess.run(["git", "ls-files", "--others", "--exclude-standard"], check=True, capture_output=True)
    assert untracked.stdout.split() == [b"project/README.md", b"project/lake.json", b"project/views.sql"]


def test_a_column_stays_hidden_when_it_is_no_longer_a_group(cli, unvalidated, write):
    sheet = write("own.csv", "\n".join([HEADER, *map(person, range(3))]))
    cli("build", "penguin", "--from", sheet, "--group", "health_status")
    built = cli("build", "penguin", "--from", sheet, "--group", "market", "--json").json
    assert built["columns"]["health_status"] == ["kept"]
