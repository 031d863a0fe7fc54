import openpyxl

from nlichain.trainables.data.reading.reader import read_pairs

HEADER = ["patient_id", "premise", "hypothesis", "label"]


def sheet_of(tmp_path, rows, *merged):
    book = openpyxl.Workbook()
    book.active.merge_cells("A2:D9")  # of another sheet
    sheet = book.create_sheet()
    for row in rows:
        sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    book.save(tmp_path / "book.xlsx")
    return read_pairs(tmp_path / "book.xlsx")


def test_merged_cells_fill_their_range_and_no_more(tmp_path):
    rows = [[7, "p1", "a", "neutral"], [None, None, "b"], [None, "p2", "c", "entailment"], [None, "p3", "d", "neutral"]]
    pairs = sheet_of(tmp_path, [HEADER, *rows], "A2:A4", "B2:B3", "D2:D3")
    assert [(pair.group, *pair[1:4]) for pair in pairs.pairs] == [
        ("7", "p1", "a", "neutral"),
        ("7", "p1", "b", "neutral"),
        ("7", "p2", "c", "entailment"),
        ("p3", "p3", "d", "neutral"),
    ]
    assert "'patient_id' is blank in 1 of 4 rows" in pairs.leaks[0]


def test_titles_headings_and_tall_rows_are_no_pairs(tmp_path):
    rows = [["Ward study"], HEADER, [], ["Cardiology"], [7, "p", "h", "neutral"], [], [8, "q", "h", "neutral"]]
    tall = [f"{column}{top}:{column}{top + 1}" for column in "ABCD" for top in (2, 5)]
    pairs = sheet_of(tmp_path, rows, "A1:D1", "A4:D4", *tall)
    assert [pair[1:5] for pair in pairs.pairs] == [("p", "h", "neutral", "7"), ("q", "h", "neutral", "8")]


def test_escapes_are_the_characters_that_they_stand_for(tmp_path):
    pairs = sheet_of(tmp_path, [HEADER, [1, "HPI:_x000D_\nwell_x000D_Plan", "a_x0009_b tile_x1024_", "neutral_x000D_"]])
    assert pairs.pairs[0][1:4] == ("HPI:\nwell\nPlan", "a\tb tile_x1024_", "neutral")
