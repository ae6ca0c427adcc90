import csv
import io
import json
import tempfile
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from forwhom.core.errors import UsageError
from forwhom.sources.delimited import delimited_records
from forwhom.sources.header import Header
from forwhom.sources.json_values import JsonStream, json_values
from forwhom.sources.records import Column, Record, clean
from forwhom.sources.spreadsheets import ERROR_TEXTS
from forwhom.sources.tables import read_records
from forwhom.sources.toml_files import read_toml

COLUMNS = [Column("item_id", ("id",)), Column("user_profile")]
EXPECTED = [("007", 'Zoë says "hi", twice'), ("2", "two\nlines; café")]
CSV = 'item_id,user_profile\n007,"Zoë says ""hi"", twice"\n2,"two\nlines; café"\n'
OBJECTS = [{"item_id": item, "user_profile": profile} for item, profile in EXPECTED]


def read(path):
    return [(record.text("item_id"), record.text("user_profile")) for record in read_records(path, COLUMNS)]


@pytest.mark.parametrize(
    "content",
    [
        *(CSV.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")),
        CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        CSV.replace("ë", "e\u0308"),
        *(CSV.replace("id,", f"id{mark}").replace(',"', f'{mark}"') for mark in (";", "\t", "|", ", ")),
        CSV.replace("item_id,user_profile", " ID , User Profile "),
        CSV.replace("item_id,user_profile", '"ItemID","userProfile"'),
        "Our scenarios, spring; v2\n\n" + CSV,
        "sep=,\n" + CSV,
        CSV.replace("\n2,", "\n2.0,").replace("says ", "says\xa0").replace("café", "café\0"),
        CSV.replace("\n2,", "\n,\n\nitem_id,user_profile\n2,") + ",,\n\x1a",
        CSV.replace("profile\n", "profile,,\n").replace('"\n', '",,\n'),
        json.dumps(OBJECTS, indent=2),
        json.dumps(OBJECTS, ensure_ascii=False).encode("utf-16"),
        json.dumps({"version": 2, "data": OBJECTS}),
        "\n\n".join(map(json.dumps, OBJECTS)),
    ],
)
def test_every_way_of_saving_text_gives_the_same_rows(write, content):
    assert read(write("table.txt", content)) == EXPECTED


def test_parquet_and_workbooks_give_the_same_rows():
    pl.DataFrame(OBJECTS).write_parquet("table.parquet")
    with xlsxwriter.Workbook("table.xlsx") as book:
        book.add_worksheet("Read me").write(0, 0, "Notes")
        sheet = book.add_worksheet()
        for number, row in {1: ["Title"], 3: ["ID", "User profile"], 4: EXPECTED[0], 6: [2, EXPECTED[1][1]]}.items():
            sheet.write_row(number, 1, row)
    assert read(Path("table.parquet")) == read(Path("table.xlsx")) == EXPECTED
    assert [record.place for record in read_records(Path("table.xlsx"), COLUMNS)] == ["row 5", "row 7"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "holds no rows"),
        ("a.csv", "id,user_profile\n", "holds no rows"),
        ("a.csv", "id,profile\n1,x\n", "no column 'user_profile'.*found id, profile"),
        ("a.csv", "id,user_profile\n1,x\n2,\n", "row 3, column 'user_profile': is empty"),
        ("a.csv", "id,user_profile\n1,x, and y\n", "row 2, has more cells"),
        ("a.csv", 'id,user_profile\n1,x\n2,"cut sho', "line 3, is not valid CSV"),
        ("a.csv", "id,user_profile,User Profile\n1,x,y\n", "two columns"),
        ("a.csv", "id,user_profile,mood\n1,x, and y,\n2,z,calm\n", "row 2, has more cells.*4 cells for 3 columns"),
        ("a.csv", "id,user_profile,mood\n1,x, and y,\n2,z, or w,\n", "row 2, has more cells"),
        ("a.csv", "id,user_profile,mood\n1,x,calm\n2,two\nlines,calm\n", "row 3, has fewer cells"),
        ("a.csv", "id;user_profile;mood\n1;x\n2;y\n", "row 2, has fewer cells.*2 cells for 3 columns"),
        ("a.csv", "id,user_profile,\n1,x, and y\n", "row 2, has more cells.*'and y' is in no column"),
        ("a.csv", "id,user_profile\n1,#REF!\n", "row 2, column 'user_profile': holds the spreadsheet error #REF!"),
        ("a.csv", b"\x1f\x8b\x08\x00", "compressed"),
        ("a.json", '[{"id": 1, "user_profile": "x"},\n{"id": 2, "user_pro', "line 2.*cut short"),
        ("a.json", '[{"id": 1, "user_profile": "x"}', "ends in mid-array"),
        ("a.json", '[{"id": 1, "user_profile": ["x"]}]', "entry 1, column 'user_profile': holds a list"),
        ("a.json", "[1]", "entry 1, is not an object"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.xlsx", b"PK\x03\x04 broken", "cannot be read as a workbook"),
        ("a.parquet", b"PAR1 broken", "cannot be read as Parquet"),
    ],
)
def test_a_fault_names_the_file_and_the_place(write, name, content, message):
    with pytest.raises(UsageError, match=f"{name}.*{message}"):
        read(write(name, content))


def test_an_entry_past_the_limit_is_refused():
    file = io.StringIO(json.dumps([{"id": 1, "user_profile": "x" * (5 << 20)}]))
    with pytest.raises(UsageError, match="limit of 1 MB"):
        list(JsonStream(Path("a.json"), file, limit=1 << 20))


@pytest.mark.parametrize("line", ["x" * 1024, "x" * 1023 + "\n"])
def test_a_cell_past_the_limit_is_refused(write, line):
    path = write("a.csv", f'id,user_profile\n1,"{line * 2048}"\n')
    with pytest.raises(UsageError, match=r"a\.csv, line 2.* over the limit of 1 MB"):
        list(delimited_records(Header(path, COLUMNS, on_damage=None, keeps_broken=False), limit=1 << 20))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ('[{"a": NaN}]', [""]),
        ('[{"a": "two\nlines"}]', ["two\nlines"]),
        (r'[{"a": "\ud83d\u00e9 \ude00"}]', ["\ufffdé \ufffd"]),
        ('[{"a": 12345678901234567890123},]', ["12345678901234567890123"]),
        ('[{"a": 1}]\n\ufeff{"a": 2}\x1a', ["1", "2"]),
    ],
)
def test_json_is_read_as_scripts_and_editors_write_it(write, text, values):
    assert [clean(entry["a"]) for entry in json_values(write("a.json", text))] == values


@pytest.mark.parametrize("text", [f"a = {'[' * 5000}{']' * 5000}", f"[{'a.' * 500}a]"])
def test_toml_nested_past_the_limit_is_refused(write, text):
    with pytest.raises(UsageError, match=r"forwhom\.toml is nested too deeply: the limit is 100"):
        read_toml(write("forwhom.toml", text))


@pytest.mark.parametrize(
    ("typed", "meant"), [("1.00", "1"), ("1.000e+00", "1"), ("\uff12", "2"), ("2.5", "2.5"), ("1.000", "1.000")]
)
def test_a_rating_is_read_by_its_value(typed, meant):
    assert Record(Path("a.csv"), "row 2", {"rating": typed}).unformatted("rating") == meant


CELLS = (
    st.text(st.characters(codec="utf-8", exclude_characters="\x00\x1a\ufeff"), min_size=1)
    .map(clean)
    .filter(lambda cell: cell and cell not in ERROR_TEXTS)
)


@given(st.lists(st.lists(st.sampled_from(["", "a", "b, c"]), min_size=1, max_size=5), max_size=6))
def test_each_ragged_row_is_counted_and_no_other(tails):
    table, damaged = [["0", "first", ""], *([str(n), *tail] for n, tail in enumerate(tails, 1))], []
    buffer = io.StringIO()
    csv.writer(buffer).writerows([("id", "user_profile", "mood"), *table])
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "a.csv")).write_bytes(buffer.getvalue().encode())
        kept = [[*record.values.values()] for record in read_records(path, COLUMNS, on_damage=damaged.append)]
    assert kept == [row for row in table if len(row) == 3]
    assert len(damaged) == len(table) - len(kept)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5), st.sampled_from(",;\t"), st.integers(1, 40))
def test_any_text_survives_csv_and_json_across_read_buffers(table, delimiter, chunk):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows([("id", "user_profile"), *table])
    as_json = json.dumps([{"id": item, "user_profile": profile, "n": 1.5e10, "t": True} for item, profile in table])
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (("a.csv", buffer.getvalue()), ("a.json", as_json)):
            Path(folder, name).write_bytes(text.encode())
            assert read(Path(folder, name)) == table
    assert list(JsonStream(Path("a.json"), io.StringIO(as_json), chunk)) == json.loads(as_json)
