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

from forwhom.errors import UsageError
from forwhom.sources import json_values
from forwhom.sources.records import Column, clean
from forwhom.sources.tables import read_records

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
        ("a.csv", "id,user_profile\n1,Привет мир\n".encode("cp1251"), "Save it as UTF-8"),
        ("a.csv", "id,user_profile\n1,café\n".encode("mac_roman"), "Save it as UTF-8"),
        ("a.csv", "id,user_profile\n1,café\n".encode() + "2,café\n".encode("cp1252"), "mixes"),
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


def test_an_entry_past_the_limit_is_refused(write, monkeypatch):
    monkeypatch.setattr(json_values, "MAX_ENTRY_CHARACTERS", 1 << 20)
    with pytest.raises(UsageError, match="limit of 1 MB"):
        read(write("a.json", [{"id": 1, "user_profile": "x" * (5 << 20)}]))


CELLS = st.text(st.characters(codec="utf-8", exclude_characters="\x00\x1a\ufeff"), min_size=1).map(clean).filter(bool)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5), st.sampled_from(",;\t"), st.integers(1, 40))
def test_any_text_survives_csv_and_json_across_read_buffers(table, delimiter, chunk):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows([("id", "user_profile"), *table])
    as_json = json.dumps([{"id": item, "user_profile": profile, "n": 1.5e10, "t": True} for item, profile in table])
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_values, "_CHUNK", chunk)
        for name, text in (("a.csv", buffer.getvalue()), ("a.json", as_json)):
            Path(folder, name).write_bytes(text.encode())
            assert read(Path(folder, name)) == table
