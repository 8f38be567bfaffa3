"""Manifests in Excel's format."""

import datetime
import zipfile
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter

from fpkd import FpkdError
from fpkd.pipeline.corpora.formats import workbooks
from fpkd.pipeline.corpora.manifest import read_manifest

BOOK = Path("m.xlsx")
HEADER = ["dialogue", "text", "label"]


def read(sheets, **options):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(BOOK)
    return read_manifest(BOOK, **options)


def test_cells_are_read_as_they_were_meant():
    with xlsxwriter.Workbook(BOOK) as book:
        sheet = book.add_worksheet()

        def shown(pattern):
            return book.add_format({"num_format": pattern})

        sheet.merge_range("B1:H1", "Text")
        sheet.write_row("B3", ["ID", "Dialogue", "Speaker", "Text", "Start", "End", "Emotion", "day", "valence"])
        sheet.merge_range("C4:C5", "call")
        sheet.write("B4", 7, shown("000"))
        sheet.write_row("D4", [4.0, "Hello,\r\nyou."])
        sheet.write("F4", datetime.time(0, 1, 23, 500_000), shown("mm:ss.0"))
        sheet.write("G4", datetime.time(1, 25), shown("h:mm"))
        sheet.write_formula("H4", '=LOWER("JOY")', None, "joy")
        sheet.write("I4", datetime.date(2026, 3, 4), shown("dd/mm/yyyy"))
        sheet.write_formula("J4", "=0.1+0.2", None, 0.1 + 0.2)
        sheet.write("B5", 20260304001)
        sheet.write_row("D5", ["Ben", 42, 90.25])
        sheet.write("G5", datetime.timedelta(seconds=95), shown("[h]:mm:ss"))
        sheet.write_formula("H5", "=NA()", None, "#N/A")
    first, second = read_manifest(BOOK).turns
    assert (first.id, first.dialogue, first.speaker, first.label) == ("007", "call", "4", "joy")
    assert first.text.split() == ["Hello,", "you."]
    assert first.extra == {"day": "2026-03-04", "valence": "0.3", "start": "83.5", "end": "85"}
    assert (second.id, second.dialogue, second.text, second.label) == ("20260304001", "call", "42", None)
    assert (second.extra["start"], second.extra["end"]) == ("90.25", "95")


def test_sheets_with_the_same_columns_are_joined_and_may_name_the_splits():
    sheets = {"Read me": [["Notes"], ["By Jo"]], "Train": [HEADER, [1, "Hi.", "joy"]], "Test": [HEADER[:2], [2, "No."]]}
    assert [(turn.text, turn.split) for turn in read(sheets).turns] == [("Hi.", "train"), ("No.", "test")]
    assert [turn.text for turn in read(sheets, columns="sheet=test").turns] == ["No."]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"Jo": [HEADER, [1, "Hi.", "joy"]], "Al": [HEADER, [1, "Hi.", "awe"]]}, "'Jo' and 'Al' have much the same"),
        ({"a": [HEADER, [1, "Hi."]], "b": [HEADER, [1, "No."]]}, "sheet 'b', row 2: the dialogue '1' is in the sheet"),
        ({"a": [HEADER, [1, "Hi.", "=B2"]]}, "sheet 'a', row 2: the formula in C2 has no saved value"),
        ({"a": [[], ["id", "text"], [1, "a"], [1, "b"]]}, "row 4: the id '1' is also on sheet 'a', row 3"),
        ({"a": [["thing"], [1]]}, "no rows under a column named text"),
    ],
)
def test_faults_name_the_sheet_and_row(sheets, message):
    with pytest.raises(FpkdError, match=message):
        read(sheets)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"<worksheet", b'<!DOCTYPE a [<!ENTITY b "c">]><worksheet', "entities, and those are never expanded"),
        (b"</sheetData>", b'</sheetData><mergeCells><mergeCell ref="A1:XFD1048576"/></mergeCells>', "the limit"),
        (b"</sheetData>", b"</sheetData>" + b" " * 10**6, "unpacked, a workbook may have up to 1 MB"),
        (b"</sheetData>", b"", "as a workbook: mismatched tag"),
    ],
    ids=["entity", "merge", "size", "damage"],
)
def test_limits_hold_inside_the_archive(monkeypatch, old, new, message):
    monkeypatch.setattr(workbooks, "MAX_XML_BYTES", 10**6)
    read({"a": [HEADER, [1, "Hi.", "joy"]]})
    with zipfile.ZipFile(BOOK) as source, zipfile.ZipFile("bad.xlsx", "w", zipfile.ZIP_DEFLATED) as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(old, new) if "worksheets" in name else source.read(name))
    with pytest.raises(FpkdError, match=f"bad.xlsx.*{message}"):
        read_manifest(Path("bad.xlsx"))
