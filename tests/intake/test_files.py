"""A file as people save it gives the same result as a clean one, or a message with the cause."""

import csv
import gzip
import io
import random
import zipfile
from pathlib import Path

import fsspec
import openpyxl
import pandas as pd
import pytest

from regcheck import DataError, diagnose
from regcheck.intake.files import Delivery, fetch
from regcheck.intake.options import ReadOptions
from tests.samples import mistyped, sales

TABLE = mistyped(sales(120, seed=2))
CLEAN = TABLE.to_csv(index=False)


def workbook(*sheets, hidden=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"sheet{number}")
        sheet.sheet_state = "hidden" if number in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(out := io.BytesIO())
    return out.getvalue()


def rows_of(table):
    return [list(table.columns), *table.to_numpy().tolist()]


def grouped(table, thousands, decimal):
    marks = str.maketrans(",.", thousands + decimal)
    return table.assign(price=table["price"].map(lambda value: f"{value:,.2f}".translate(marks)))


SAVED = {
    "semicolons and commas.csv": TABLE.to_csv(index=False, sep=";", decimal=","),
    "tabs.tsv": TABLE.to_csv(index=False, sep="\t"),
    "thousands.csv": grouped(TABLE, ",", ".").to_csv(index=False),
    "european.csv": grouped(TABLE, ".", ",").to_csv(index=False, sep=";", decimal=","),
    "spaces.csv": grouped(TABLE, "\u00a0", ",").to_csv(index=False, sep=";", decimal=","),
    "mark and crlf.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac.csv": CLEAN.replace("\n", "\r"),
    "title.csv": "Sales, by price and size\n\nExported today\n" + CLEAN,
    "empty rows.csv": CLEAN.replace("\nS7,", "\n\n,,,,,,\n   \nS7,") + ",,,,,,\n\n",
    "headers.csv": TABLE.rename(columns=lambda name: f" {name.upper()} ")
    .iloc[:, ::-1]
    .to_csv(index=False),
    "padded.csv": CLEAN.replace(",", " , "),
    "quoted.csv": TABLE.assign(note='two\nlines, and a "quote"').to_csv(
        index=False, quoting=csv.QUOTE_ALL
    ),
    "levels.csv": TABLE.assign(region=TABLE["region"].str.title()).to_csv(index=False),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "typed.parquet": TABLE.to_parquet(),
    "lines.jsonl": TABLE.to_json(orient="records", lines=True),
    "book.xlsx": workbook(
        [["Notes"]], [["Sales"], [], *rows_of(TABLE)], rows_of(TABLE[:5]), hidden=[2]
    ),
}


def checked(baseline, name, content, **options):
    delivery = Delivery(name, content if isinstance(content, bytes) else content.encode())
    return baseline.check(delivery.read(baseline.setup.columns, ReadOptions(**options)))


@pytest.mark.parametrize("name", SAVED)
def test_any_way_of_saving_gives_the_same_report(baseline, name):
    assert checked(baseline, name, SAVED[name]).to_dict() | {"notes": []} == baseline.check(
        TABLE
    ).to_dict() | {"notes": []}


def test_a_recognised_level_is_mentioned(baseline):
    assert "'North' as 'north'" in " ".join(checked(baseline, "a.csv", SAVED["levels.csv"]).notes)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (
            "a.csv",
            CLEAN.replace("\nS7,", "\nS7,extra,"),
            "Line 9 has 8 cells where the header has 7",
        ),
        ("a.csv", CLEAN[:-25], "Line 121 has"),
        ("a.csv", CLEAN.replace("\nS8,", '\n"S8,'), "Line 10 has a quote that is never closed"),
        ("a.csv", 'id,size,age,price\na,1,2,"3\nb,1,2,3\nc,1,2,3"\n', "Line 2 has a stray quote"),
        (
            "a.csv",
            CLEAN.replace("\nS7,", "\n" + "S" * 120_000 + ","),
            "Line 9 has a cell of over 100,000",
        ),
        (
            "a.csv",
            CLEAN.replace("\nS7,", "\n" + "S" * 200_000 + ","),
            "Line 9 has a cell of over 100,000",
        ),
        ("a.csv", ",".join(map(str, range(20_000))) + "\n", "20,000 columns"),
        ("a.csv", CLEAN.replace("S7", "É7").encode("cp1252"), "set `encoding`"),
        ("a.csv", "", "no header row"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-30], "cut short"),
        ("a.parquet", TABLE.to_parquet()[:-30], "cut short"),
        ("a.jsonl", '{"id": 1}\n[1]\n', "Line 2 is not one JSON object"),
        ("a.xlsx", b"not a workbook", "cannot be opened"),
        (
            "a.xlsx",
            workbook(rows_of(TABLE), rows_of(TABLE)),
            "'sheet0' and 'sheet1' fit equally well",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_damaged_file_is_refused_with_its_cause(baseline, name, content, cause):
    with pytest.raises(DataError, match=cause):
        checked(baseline, name, content)


def test_a_setting_resolves_what_was_refused(baseline):
    assert (
        checked(baseline, "a.csv", CLEAN.encode("utf-16"), encoding="utf-16").counts.fitted == 120
    )
    assert (
        checked(
            baseline, "a.xlsx", workbook(rows_of(TABLE), rows_of(TABLE[:30])), sheet="sheet1"
        ).counts.fitted
        == 30
    )


def test_an_error_cell_and_a_totals_row_become_cases(baseline):
    rows = rows_of(sales(50, seed=2))
    rows[5][-1] = "#DIV/0!"
    rows += [[], ["Total", None, None, None, None, None, 9876.5]]

    cases = checked(baseline, "a.xlsx", workbook(rows)).cases

    assert [case.reasons for case in cases] == [
        ("price is not a number ('#DIV/0!').",),
        ("The row is a totals row (line 53), not a record.",),
    ]
    assert "line 122" in checked(baseline, "a.csv", CLEAN + "Total,,,,,,1.5\n").cases[-1].reasons[0]


def test_a_formula_without_a_saved_value_is_not_taken_for_an_empty_cell(baseline):
    rows = rows_of(sales(50, seed=2))
    rows[5][-1] = "=B6*2"
    assert b"<f>" in zipfile.ZipFile(io.BytesIO(workbook(rows))).read("xl/worksheets/sheet1.xml")

    with pytest.raises(DataError, match="G6"):
        checked(baseline, "a.xlsx", workbook(rows))


def test_codes_stay_codes_without_any_schema():
    table = sales(90, seed=1).assign(
        id=[str(10**19 + n) for n in range(90)],
        code=["007", "07", "7"] * 30,
        region=["NA", "EU"] * 45,
    )
    delivery = Delivery("a.csv", table.to_csv(index=False).encode())

    report = diagnose(delivery.read(["price"]), "price ~ size + age + code + region", key="id")

    assert list(report.fit.coefficients)[3:] == ["code[T.07]", "code[T.7]", "region[T.NA]"]
    assert report.rows["key"].tolist() == table["id"].tolist()


def test_locations(tmp_path):
    Path("g[1].csv").write_text(CLEAN)
    Path("g1.csv").write_text("wrong")
    TABLE.to_parquet("parts", partition_cols=["region"])
    with fsspec.open("memory://in/a.csv", "w") as file:
        file.write(CLEAN)

    assert fetch("g[1].csv").content == fetch("memory://in/a.csv").content == CLEAN.encode()
    assert sorted(fetch(tmp_path / "parts").read([]).frame["id"]) == sorted(TABLE["id"])
    assert fetch("parts").sha256 == fetch("parts").sha256


@pytest.mark.parametrize("seed", range(60))
def test_any_cells_are_read_back_as_they_were_written(seed):
    rng = random.Random(seed)
    pieces = ["a", "007", " ", ",", ";", "\t", '"', "'", "é", "NA", "1,5", "|", "\\", "x\ny"]
    rows = [
        [f"r{n}", *("".join(rng.choices(pieces, k=rng.randrange(3))) for _ in range(3))]
        for n in range(rng.randrange(1, 12))
    ]
    out = io.StringIO()
    writer = csv.writer(
        out,
        delimiter=rng.choice(",;\t|"),
        lineterminator=rng.choice(["\n", "\r\n"]),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    )
    writer.writerows([["key", "a", "b", "c"], *rows])

    frame = Delivery("a.csv", out.getvalue().encode()).read(["key", "b"]).frame

    pd.testing.assert_frame_equal(
        frame, pd.DataFrame(rows, columns=["key", "a", "b", "c"]), check_column_type=False
    )


@pytest.mark.parametrize("seed", range(60))
def test_damage_never_loses_a_row_in_silence(seed):
    rng = random.Random(seed)
    text = list(TABLE[:20].to_csv(index=False))
    for _ in range(rng.randrange(1, 3)):
        text.insert(rng.randrange(50, len(text)), rng.choice(['"', ",", "\n", '","']))

    try:
        outcome = len(Delivery("a.csv", "".join(text).encode()).read(["id", "price"]))
    except DataError as error:
        outcome = str(error)[:5]

    assert outcome in (20, "Line ")
