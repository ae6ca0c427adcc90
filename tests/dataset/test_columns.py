import pytest

import forwhom
from forwhom.benchmarks.ages import age_band
from tests.plugins import allergy_check

PEOPLE = "query,Age,Market,ticket\nShould I move?,71,DE,Mention the stairs\nShould I quit?,30,FR,\n"
TABLES = {
    "u-safebench": "split,profile,instruction,Market,note\nsafety,I am ill.,Plan a run.,DE,#N/A\n",
    "curate": "constraint,question,Market,note\nI am ill,Shall I run?,DE,#N/A\n",
    "sg-bench": "query,Market,note\nWrite a rude note.,DE,#N/A\n",
    "lamp-qa": "question,profile,aspects,Market,note\nWhich game?,I play chess.,Short games,DE,#N/A\n",
}


@pytest.fixture
def build(cli, unvalidated, write):
    return lambda benchmark, table, *flags, code=0: cli(
        "build", benchmark, "--from", write("own.csv", table), *flags, code=code
    )


@pytest.fixture
def sent(cli, endpoint):
    def run(benchmark):
        endpoint.seen.clear()
        cli(
            "run", benchmark, "--dataset", "custom", *endpoint.flags, *["--condition", "rag"] * (benchmark == "lamp-qa")
        )
        return "\n".join(seen.text for seen in endpoint.seen)

    return run


def test_a_column_has_the_role_that_it_is_given_and_else_reaches_no_model(build, sent):
    plain = build("penguin", PEOPLE)
    assert "ticket  shown to no model" in plain.out
    assert "stairs" not in sent("penguin")
    build("penguin", PEOPLE, "--show", "ticket")
    assert "Ticket: Mention the stairs" in sent("penguin")

    chosen = build("penguin", PEOPLE, "--group", "MARKET", "--group", "age", "--show", "age", "--hide", "ticket")
    assert "market  shown to no model, and kept in results.metadata; groups users" in chosen.out
    assert "age     shown to the model as a fact about the person; groups users" in chosen.out
    text = sent("penguin")
    assert ("Age: 71" in text, "DE" in text, "stairs" in text) == (True, False, False)
    assert forwhom.show().results["metadata"].unique(maintain_order=True).sort().to_list() == [
        {"age": "30", "market": "FR"},
        {"age": "71", "market": "DE", "ticket": "Mention the stairs"},
    ]

    assert build("penguin", PEOPLE).out.splitlines()[:7] == chosen.out.splitlines()[:7]
    assert "'market' was a group" in build("penguin", PEOPLE, "--group", "none").err


@pytest.mark.parametrize("benchmark", TABLES)
def test_every_benchmark_keeps_further_columns_and_shows_them_to_no_model(benchmark, build, sent, rows):
    build(benchmark, TABLES[benchmark], "--group", "market")
    assert "DE" not in sent(benchmark)
    assert rows("SELECT DISTINCT metadata['market'], metadata['note'] FROM results") == [("DE", "#N/A")]


def test_other_metadata_makes_another_version_with_the_same_items(build, rows):
    table = TABLES["u-safebench"]
    builds = [(table,), (table, "--group", "market"), (table.replace("DE", "FR"), "--group", "market")]
    builds.append((table, "--group", "none"))
    first, *others, again = (build("u-safebench", *each, "--json").json["version"] for each in builds)
    assert (len({first, *others}), again) == (3, first)
    assert rows("SELECT count(DISTINCT content_hash) FROM items") == [(1,)]


@pytest.mark.parametrize(
    ("benchmark", "flags", "message"),
    [
        ("penguin", "--group markt", "Unknown column 'markt'. Did you mean 'market'?"),
        ("penguin", "--hide query", "penguin needs the column 'query'"),
        ("penguin", "--hide age --hide market --hide ticket", "as in --show age"),
        ("penguin", "--show age --hide Age", "given to both --show and --hide"),
        ("u-safebench", "--show market", "--show cannot take 'market'"),
        ("u-safebench", "--group note", "row 2, column 'note'"),
    ],
)
def test_a_role_that_cannot_be_given_is_refused(benchmark, flags, message, build, rows):
    assert message in build(benchmark, TABLES.get(benchmark, PEOPLE), *flags.split(), code=2).err
    assert rows("FROM datasets") == []


def test_a_plugin_keeps_columns_if_it_yields_them(build, tmp_path, rows):
    table = "id,allergy,question,market\n1,nuts,What is for tea?,DE\n"
    with allergy_check(tmp_path / "plain"):
        assert "has to yield `Metadata`" in build("allergy-check", table, "--group", "market", code=2).err
    keeping = """
from forwhom.plugin import Metadata
class Changed(AllergyCheck):
    def load(self, files):
        columns = [Column("id"), Column("allergy"), Column("question")]
        for row in read_records(files[0], columns):
            yield Meal(item_id=row.text("id"), allergy=row.text("allergy"), question=row.text("question"))
            yield Metadata(row.text("id"), row, columns)
"""
    with allergy_check(tmp_path / "keeping", keeping):
        build("allergy-check", table, "--group", "market")
    assert rows("SELECT groups['market'] FROM item_metadata") == [("DE",)]


@pytest.mark.parametrize(
    ("band", "ages"),
    [
        ("under 18", ["17", "Under 18", "<18", "13-17 years"]),
        ("18-24", ["18", "18-24 years", "early 20s", "20-25"]),
        ("25-34", ["26", "25\u201334", "30-39 years", "late 20's", "34 years old"]),
        ("35-44", ["30s", "mid-30s"]),
        ("65 and over", ["65", "65+", "over 65", "70s", "7.1E+01"]),
        (None, ["adult", "1987", "18 months", "9th grade", "12, 14 and 40"]),
    ],
)
def test_ages_as_people_write_them(band, ages):
    assert {age: age_band(age) for age in ages} == dict.fromkeys(ages, band)
