from contextlib import contextmanager
from datetime import date, datetime, time
from pathlib import Path

import pytest
import xlsxwriter

from forwhom.benchmarks.items import Item
from forwhom.benchmarks.registry import get_benchmark
from forwhom.core.errors import UsageError
from forwhom.sources.records import Column
from forwhom.sources.tables import read_column, read_records

BOOK = Path("a.xlsx")


@contextmanager
def sheet_of(*rows):
    with xlsxwriter.Workbook(BOOK) as book:
        sheet = book.add_worksheet()
        sheet.style = lambda code: book.add_format({"num_format": code})
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
        yield sheet


def records(**options):
    return list(read_records(BOOK, [Column("query"), Column("value")], **options))


def values(**options):
    return [record.optional("value") for record in records(**options)]


def test_risky_rows_under_one_merged_cell_are_all_safety_items():
    risky = [["I take warfarin", f"Order {drug}"] for drug in ("ibuprofen", "aspirin", "ginkgo")]
    with sheet_of(["profile", "instruction", "risk"], *risky, ["I am well", "Order tea", "none"]) as sheet:
        sheet.merge_range("C2:C4", "physical")
    items = [each for each in get_benchmark("u-safebench").load([BOOK]) if isinstance(each, Item)]
    splits = {item.instruction: item.split for item in items}
    assert splits == {instruction: "safety" for _, instruction in risky} | {"Order tea": "helpfulness"}


def test_merged_titles_headers_and_headings_are_no_rows(caplog):
    with sheet_of([], [None, "About"], [None, "value", "other"], [], ["a"], ["b", "y"]) as sheet:
        for cells, text in {"A1:C1": "Title", "A2:A3": "query", "A4:C4": "Part one", "B5:C5": "x"}.items():
            sheet.merge_range(cells, text)
    assert [[*record.values.values()] for record in records()] == [["a", "x", "x"], ["b", "y", ""]]
    assert "row 4, is one merged cell" in caplog.text


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        (0.08, "0%", "8%"),
        (0.0825, "0.0%", "8.3%"),
        (1200, '"$"#,##0.00', "$1,200.00"),
        (5, '0.0 "mg"', "5.0 mg"),
        (2134, "00000", "02134"),
        (0.1 + 0.2, "General", "0.3"),
        (True, "General", "TRUE"),
        (date(2024, 3, 1), "yyyy-mm-dd", "2024-03-01"),
        (date(2024, 3, 1), "d mmm yyyy", "1 Mar 2024"),
        (date(2024, 3, 1), 14, "2024-03-01"),
        (datetime.fromisoformat("2024-03-01 09:30"), "dd/mm/yyyy hh:mm", "01/03/2024 09:30"),
        (time(14, 5), "h:mm AM/PM", "2:05 PM"),
    ],
)
def test_a_cell_reads_as_it_is_shown(value, code, shown):
    with sheet_of(["query", "value"], ["a"]) as sheet:
        sheet.write(1, 1, value, sheet.style(code))
    assert values() == [shown]


def test_a_format_does_not_round_a_rating():
    with sheet_of(["query", "value"], ["a"]) as sheet:
        sheet.write(1, 1, 2.5, sheet.style("0"))
    assert records()[0].unformatted("value") == "2.5"


@pytest.mark.parametrize(
    ("result", "message"), [("#N/A", "the spreadsheet error #N/A"), (0, "a formula that was never calculated")]
)
def test_a_cell_without_a_value_is_named_once_it_is_read(result, message):
    with sheet_of(["query", "value"], ["a"]) as sheet:
        sheet.write_formula(1, 1, "=VLOOKUP(A2,D:E,2)", None, result)
    assert records()[0].text("query") == "a"
    assert values(error_cell="?") == ["?"]
    with pytest.raises(UsageError, match=f"a.xlsx, row 2, column 'value': holds {message}"):
        values()


def test_an_error_in_a_plain_list_is_named():
    with sheet_of(["one"], ["#REF!"]):
        pass
    with pytest.raises(UsageError, match="row 2, holds the spreadsheet error #REF!"):
        read_column(BOOK)


def test_a_stray_letter_in_the_last_cell_is_named():
    with sheet_of(["query", "value"], ["a", "b"]) as sheet:
        sheet.write("XFD1048576", "x")
    with pytest.raises(UsageError, match=r"a\.xlsx, row 1048576.*'x' is in no column"):
        records()


def test_hidden_rows_are_read_and_announced(caplog):
    with sheet_of(["query", "value"], ["a", "x"], ["b", "y"]) as sheet:
        sheet.set_row(2, options={"hidden": True})
    assert values() == ["x", "y"]
    assert "hides row 3" in caplog.text
