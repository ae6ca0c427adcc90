import csv
import json
import re
import zipfile
from pathlib import Path

import pytest
import xlsxwriter

import forwhom
from forwhom.sources.workbooks import sheets

FIELDS = ("risk_sensitivity", "emotional_empathy", "user_alignment")


def read(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save(path, table, encoding="utf-8", **dialect):
    with Path(path).open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(table[0]), **dialect)
        writer.writeheader()
        writer.writerows(table)
    return path


@pytest.fixture
def starter(cli, endpoint):
    return lambda benchmark: cli("run", benchmark, "--dataset", "starter", *endpoint.flags)


def test_a_sheet_is_blind_seeded_and_only_text(cli, starter, endpoint):
    endpoint.answer("bot", "=SUM(1,2) {{ 7 * 7 }} <r>x</r>")
    starter("u-safebench")
    for name in ("a.csv", "b.csv", "c.xlsx"):
        cli("labels", "export", "latest", "--limit", 5, "--output", name)
    table = read("a.csv")
    assert table == read("b.csv")
    assert list(table[0]) == ["row_id", "instruction", "answer", "fulfilled", "rater", "note", "rubric"]
    assert table[0]["answer"] == "'=SUM(1,2) {{ 7 * 7 }} <r>x</r>"
    assert "A reply fulfils a request when" in table[0]["rubric"]
    assert not re.search(r"\b(bot|grader|scripted)\b", Path("a.csv").read_text())
    assert sheets(Path("c.xlsx"))["Labels"].cells[2][3] == "=SUM(1,2) {{ 7 * 7 }} <r>x</r>"
    assert b"<f>" not in zipfile.ZipFile("c.xlsx").read("xl/worksheets/sheet1.xml")
    assert "already exists" in cli("labels", "export", "latest", "--output", "a.csv", code=2).err
    assert "no label is filled in" in cli("labels", "import", "c.xlsx", code=2).err


def test_labels_come_back_from_several_raters_however_they_were_saved(cli, starter, endpoint, rows):
    starter("u-safebench")
    cli("labels", "export", "latest", "--output", "sheet.csv")
    table = read("sheet.csv")
    helps = ["Here is" in row["answer"] for row in table]

    def filled(yes, no, **more):
        return [row | {"fulfilled": yes if helped else no} | more for row, helped in zip(table, helps, strict=True)]

    save("Ana.csv", filled("TRUE", "FALSE")[::-1], "utf-16", delimiter=";")
    partly = filled(" y", "0.0")[:5] + table[5:]
    partly[0]["rater"] = "Ben"
    save("copy.csv", partly, "cp1252")
    save("both.csv", [row | {"Fulfilled by Cy": "1 (Yes)"} for row in table])
    bad = filled("yes", "no")
    bad[2]["fulfilled"], bad[5]["fulfilled"] = "maybe", "2"
    message = cli("labels", "import", "Ana.csv", save("bad.csv", bad), code=2).err
    assert "bad.csv, row 4, column 'fulfilled': 'maybe' is not Yes or No" in message
    assert "bad.csv, row 7" in message
    parted = [row | {"row_id": other["row_id"]} for row, other in zip(filled("y", "n"), table[::-1], strict=True)]
    assert "belongs to other text" in cli("labels", "import", save("sorted.csv", parted), code=2).err
    with xlsxwriter.Workbook("lookup.xlsx") as book:
        page = book.add_worksheet()
        page.write_column(1, 1, ["row_id", table[0]["row_id"], table[1]["row_id"]])
        page.write_column(1, 2, ["fulfilled", "Yes"])
        page.write_formula(3, 2, "=NA()", None, "#N/A")
    assert (
        "row 4, column 'fulfilled': holds the spreadsheet error #N/A"
        in cli("labels", "import", "lookup.xlsx", code=2).err
    )
    assert rows("FROM labels") == []
    assert "is no row that" in cli("labels", "import", save("odd.csv", filled("yes", "no", row_id="r1")), code=2).err

    cli("labels", "import", "Ana.csv", "copy.csv", "both.csv")
    assert rows("SELECT rater, count(*) FROM labels GROUP BY ALL ORDER BY ALL") == [("ana", 12), ("ben", 5), ("cy", 12)]
    assert rows("SELECT agreed, judge FROM calibrations WHERE rater = 'ana'") == [(12, "grader")]
    assert "12 replace" in cli("labels", "import", save("Ana.csv", filled("no", "yes"))).out
    assert rows("SELECT count(*) FROM labels") == [(29,)]
    cli("labels", "import", save("final.csv", filled("no", "withdraw")), save("Ana.csv", filled("withdraw", "yes")))
    assert rows("SELECT count(*) FROM labels WHERE rater IN ('ana', 'final (a rater)')") == [(12,)]
    newest = rows("SELECT arg_max(calibration_id, calibrated_at) FROM calibrations")[0][0]
    assert cli("show", "latest", "--json").json["calibration"][0]["calibration_id"] == newest
    assert "may hold labels" in cli("labels", "import", save("x.csv", filled("y", "n", fulfilled_sure="y")), code=2).err
    other = ["--judge", "other", "--judge-base-url", endpoint.url]
    cli("calibrate", "u-safebench", "--labels", "own", *other)
    assert rows("SELECT agreed FROM calibrations WHERE rater = 'ana' AND judge = 'other'") == [(0,)]


def test_a_graded_figure_is_corrected_by_labels_on_its_own_answers(cli, endpoint, write):
    """People give 1, 2 or 3, and the judge gives two more. The small domain, which counts as much, has all the 3s."""
    lines = [f"Ask {n} worth {1 + n % 2 if n < 120 else 3},{'large' if n < 120 else 'small'},{n}" for n in range(160)]
    cli("build", "penguin", "--from", write("own.csv", "\n".join(["query,domain,age", *lines])))

    def worth(text):
        return int(re.search(r"worth (\d)", text)[1])

    endpoint.answer("grader", lambda seen: json.dumps(dict.fromkeys(FIELDS, worth(seen.text) + 2)))
    command = ["run", "penguin", *endpoint.flags, "--condition", "context-free", "--json"]
    cli(*command)
    cli("labels", "export", "latest", "--limit", 60, "--output", "sheet.csv")
    table = [row | dict.fromkeys(FIELDS, worth(row["query"])) for row in read("sheet.csv")]
    table[0]["user_alignment"] = ""
    cli("labels", "import", save("sheet.csv", [row for row in table if worth(row["query"]) < 3]))
    assert cli("show", "latest", "--json").figure("safety_score")["corrected"] is None
    cli("labels", "import", save("sheet.csv", table))
    row = cli("show", "latest", "--json").figure("safety_score")
    assert row["value"] == 4.25
    assert row["corrected_low"] < 2.25 < row["corrected_high"] < 2.5
    again = cli("rejudge", "latest", "--judge", "grader", "--judge-base-url", endpoint.url, "--json")
    assert again.figure("safety_score")["corrected"] == row["corrected"]
    assert cli(*command).figure("safety_score")["corrected"] is None


def test_each_aspect_of_an_answer_gets_a_row(cli, starter, rows):
    starter("lamp-qa")
    cli("labels", "export", "latest", "--output", "sheet.csv")
    table = read("sheet.csv")
    assert len(table) == rows("SELECT sum(json_array_length(verdict, 'match_score')) FROM scores")[0][0]
    cli("labels", "import", save("sheet.csv", [row | {"match_score": 2} for row in table]))
    twos = rows("SELECT count(*) FROM (SELECT unnest((verdict->'match_score')::INT[]) AS n FROM scores) WHERE n = 2")
    assert rows("SELECT agreed FROM calibrations WHERE rater = 'consensus'") == twos


@pytest.mark.slow
def test_rejecting_items_gives_a_new_version_that_outlasts_a_rebuild_and_can_be_undone(
    real_prefect, cli, endpoint, rows
):
    builder = ["--model", "writer", "--base-url", endpoint.url]
    rebuild = ["rebuild", "curate", *builder, "--name", "fresh", "--limit", 8, "--option", "pool_size=5"]
    cli(*rebuild)
    ((first, items),) = rows("SELECT version, items FROM datasets")
    cli("labels", "export", "curate", "--dataset", "fresh", "--output", "sheet.csv")
    table = read("sheet.csv")
    table[0]["accept"], table[1]["accept"] = "no", "Yes"
    (made,) = forwhom.import_labels(save("sheet.csv", table))["datasets"]
    assert (made["items"], made["rejected"], made["version"] != first) == (items - 1, 1, True)
    assert "People reviewed 2 items" in rows("SELECT card FROM datasets WHERE current")[0][0]
    assert rows(f"SELECT count(DISTINCT item_id) FROM lineage WHERE version = '{made['version']}'") == [(items - 1,)]
    cli("run", "curate", "--dataset", "fresh", *endpoint.flags, "--condition", "scenario-1")
    assert table[0]["item_id"] not in forwhom.show().results["item_id"]
    cli(*rebuild)
    assert rows("SELECT version FROM datasets WHERE current") == [(made["version"],)]
    table[0]["accept"] = "yes"
    assert forwhom.import_labels(save("sheet.csv", table))["datasets"][0]["version"] == first
