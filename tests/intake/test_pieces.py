"""A file that is read in pieces gives what it gives in one."""

import csv
import gzip
import io
import os
import random
import sqlite3

import numpy as np
import pandas as pd
import pytest

from regcheck.errors import DataError, StoreError
from regcheck.intake.files import Delivery, fetch
from regcheck.intake.options import ReadOptions
from regcheck.intake.queries import run_query
from regcheck.intake.scratch import Folder
from regcheck.intake.writing import Edits, NewValue, rewrite

CELLS = ["a", "", "1.5", 'say "hi"', "two\nlines", "x;y,z", "é€", '"', "end\r\n", '5" pipe']


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("regcheck.intake.delimited.PIECE_BYTES", 100)
    monkeypatch.setattr("regcheck.intake.table.BLOCK_CELLS", 16 * 7)


def text_of(rows, separator, ending, rng):
    """As a program writes it, with some empty lines, and quotes inside bare cells."""
    lines = ["A title", separator.join(["id", "note"])]
    for row in rows:
        out = io.StringIO()
        csv.writer(out, delimiter=separator, lineterminator="\r\n").writerow(row)
        line = out.getvalue().removesuffix("\r\n").replace('"5"" pipe"', '5" pipe')
        lines += [line] + [""] * (rng.random() < 0.1)
    return ending.join(lines) + ending * rng.randrange(2)


@pytest.mark.parametrize("seed", range(40))
def test_pieces_end_only_between_records(seed):
    rng = random.Random(seed)
    rows = [[str(j), rng.choice(CELLS)] for j in range(120)]
    text = text_of(rows, rng.choice(",;\t"), rng.choice(["\n", "\r\n", "\r"]), rng)
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    delivery, options = Delivery("a.csv", text.encode(encoding)), ReadOptions(encoding=encoding)

    cut = delivery.cut(["id", "note"], options)

    assert len(cut.pieces.readers) > 5
    assert cut.whole().frame.to_numpy().tolist() == rows
    assert cut.pieces.most_rows >= len(rows)

    edits = Edits({77: {1: NewValue("new", "new")}}, {5, 119})
    released = rewrite(delivery, cut, ["id", "note"], edits, "b.csv.gz")
    rows[77][1] = "new"
    assert released.read(["id", "note"], options).frame.to_numpy().tolist() == [
        row for row in rows if row[0] not in ("5", "119")
    ]
    assert gzip.decompress(released.content).startswith(text[:20].encode(encoding))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"1,2,3", "Line 152 has 3 cells"),
        (b'1,"open', "Line 152 has a quote that is never closed"),
        (b"1,caf\xe9", "not utf-8 text"),
    ],
)
def test_trouble_in_a_late_piece_is_placed_in_the_whole_file(ending, line, message):
    lines = [b"id,note", *[b"12,ab"] * 150, line, *[b"12,ab"] * 150]
    content = ending.encode().join(lines)

    with pytest.raises(DataError, match=message) as raised:
        Delivery("a.csv", content).read(["id"])

    if b"\xe9" in line:
        assert f"at byte {content.index(0xE9):,}" in str(raised.value)


@pytest.mark.parametrize("row_group_size", [1, 10, 1000])
def test_parquet_in_any_row_groups_keeps_its_index_and_categories(tmp_path, row_group_size):
    table = pd.DataFrame(
        {"level": pd.Categorical(["b", "a"] * 10 + ["c"] * 30), "n": [None, *range(49)]},
        pd.RangeIndex(100, 200, 2, name="id"),
    )
    table.to_parquet("a.parquet", row_group_size=row_group_size)

    frame = fetch("a.parquet").read([]).frame

    pd.testing.assert_frame_equal(
        frame, table.reset_index(), check_dtype=False, check_categorical=False
    )
    assert frame["level"].dtype == "category"


def test_the_same_rows_give_the_same_bytes_however_they_are_split_into_files(tmp_path):
    table = pd.DataFrame({"id": range(50), "day": [1] * 20 + [2] * 30})
    for folder, cut in (("one", 3), ("two", 31)):
        (tmp_path / folder).mkdir()
        table[:cut].to_parquet(f"{folder}/a.parquet", index=False)
        table[cut:].to_parquet(f"{folder}/b.parquet", index=False)
    table.to_parquet("by-day", partition_cols=["day"])

    assert fetch("one").sha256 == fetch("two").sha256
    assert fetch("by-day").read([]).frame.astype(int).equals(table)


def test_a_large_file_is_copied_so_that_a_later_change_does_not_reach_it(tmp_path, monkeypatch):
    monkeypatch.setattr("regcheck.intake.scratch.MOST_IN_MEMORY", 10)
    (tmp_path / "a.csv").write_text("id\n" + "1\n" * 50)

    delivery = fetch("a.csv", tmp_path / "scratch")
    (tmp_path / "a.csv").write_text("id\n2\n")

    assert len(delivery.read(["id"])) == 50
    (folder,) = (tmp_path / "scratch").iterdir()
    assert folder.stat().st_mode & 0o077 == 0
    del delivery
    assert not folder.exists()
    with pytest.raises(StoreError, match="REGCHECK_SCRATCH"):
        fetch(__file__, tmp_path / "a.csv" / "scratch")


def test_only_abandoned_scratch_folders_are_cleared(tmp_path):
    in_use, abandoned, foreign = (
        Folder(tmp_path),
        tmp_path / "regcheck-dead",
        tmp_path / "regcheck-exports",
    )
    for path in (abandoned, foreign):
        path.mkdir()
    (abandoned / "regcheck-scratch.lock").touch()
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, 0))

    Folder(tmp_path)

    assert [path.exists() for path in (in_use.path, abandoned, foreign)] == [True, False, True]


def test_files_whose_categories_are_many_between_them_become_one(tmp_path):
    (tmp_path / "parts").mkdir()
    codes = [f"{part}{j}" for part in "ab" for j in range(100)]
    for part, own in (("a", codes[:100]), ("b", codes[100:])):
        pd.DataFrame({"code": pd.Categorical(own)}).to_parquet(f"parts/{part}.parquet")

    table = fetch("parts").read([])

    assert table.frame["code"].tolist() == codes
    assert table.take(np.array([0, 150])).frame["code"].cat.categories.tolist() == ["a0", "b50"]


@pytest.mark.parametrize("cells_at_once", [1, 100])
def test_a_querys_mixed_column_is_spelt_the_same_however_it_is_fetched(monkeypatch, cells_at_once):
    monkeypatch.setattr("regcheck.intake.queries._CELLS_AT_ONCE", cells_at_once)
    sqlite3.connect("a.db").close()

    rows = run_query("sqlite:///a.db", "VALUES (5.0), (6.5), (7), (NULL), ('x'), (5.0)", "m")

    cells = rows.delivery("q").read([]).frame.iloc[:, 0].fillna("")
    assert cells.tolist() == ["5.0", "6.5", "7", "", "x", "5.0"]
