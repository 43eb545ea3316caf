"""Tables as people save them."""

import csv
import datetime
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data import StoreError
from data.tabular import records
from data.tabular.metadata import metadata_column
from data.tabular.records import read_records

TEXT = st.text(st.sampled_from('ab0 ,;|\t"\n\u2028é'), max_size=8).map("x{}".format)
CELL = st.sampled_from(["0012", "NA", "null", "1e5", "1,5"]) | TEXT


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(st.tuples(CELL, CELL), min_size=1, max_size=4),
    separator=st.sampled_from(",;\t|"),
    header=st.sampled_from([("query_id", "text"), ("QUERY_ID", "Text"), ("Query ID ", " text")]),
    above=st.lists(st.sampled_from([[], ["", ""], ["Queries"], ["Query ID", ""]]), max_size=3),
    gap=st.sampled_from([[], [[]], [["", ""]]]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_how_a_table_was_saved_changes_nothing(
    tmp_path_factory, rows, separator, header, above, gap, line_end, encoding
):
    text, path = io.StringIO(), tmp_path_factory.getbasetemp() / "table.csv"
    lines = [*above, header, *(line for row in rows for line in [row, *gap])]
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(lines)
    path.write_bytes(text.getvalue().replace("\n", line_end).encode(encoding))
    found = [record.fields for record in read_records(path, "query_id")]
    assert found == [{"query_id": label, "text": text} for label, text in rows]


def test_a_line_below_a_title_keeps_its_number(tmp_path):
    (tmp_path / "a.csv").write_text('My "best, queries\n\nid,text,n\n1,a,2\n')
    assert read_records(tmp_path / "a.csv", "id")[0].place.endswith("line 4")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("topic,kind\nlaw,answer\nart,id\n", {"topic": ["law", "art"], "kind": ["answer", "id"]}),
        ("topic\nlaw\nanswer\n", {"topic": ["law", "answer"]}),
        ("topic\nlaw; art\nwar; peace\n", {"topic": ["law; art", "war; peace"]}),
        ("topic\nid;a\nb\nc|d\n", {"topic": ["id;a", "b", "c|d"]}),
        ('answer\n"a, b"\n""\nc; d\n', {"answer": ["a, b", "", "c; d"]}),
        (",topic\n0,law\n1,answer\n", {"topic": ["law", "answer"]}),
        (",prefix_id\n0,a\n1,b\n", {"prefix_id": ["a", "b"]}),
        ("My rows\n\ntopic,n\nlaw,1\n", {"topic": ["law"], "n": ["1"]}),
        ("My rows;\ntopic;n\nlaw;1\n", {"topic": ["law"], "n": ["1"]}),
        ("My rows\nprefix_id\n0.0\n12.0\n", {"prefix_id": ["0", "12"]}),
        ("id\n1.0\n1.1\n", {"id": ["1.0", "1.1"]}),
    ],
)
def test_a_line_of_data_is_never_the_header(tmp_path, text, expected):
    (tmp_path / "a.csv").write_text(text)
    found = read_records(tmp_path / "a.csv", "prefix_id", "id", "answer", keyless=True)
    assert pd.DataFrame([record.fields for record in found]).to_dict("list") == expected


@pytest.mark.parametrize("options", [{}, {"orient": "records"}, {"orient": "records", "lines": 1}])
def test_json_in_its_usual_forms(tmp_path, options):
    rows = [{"id": "3.10", "n": 1}, {"id": "b", "n": 2}]
    pd.DataFrame(rows).to_json(tmp_path / "a.json", **options)
    assert [record.fields for record in read_records(tmp_path / "a.json", "id")] == rows


@pytest.mark.parametrize("form", [list, np.array])
@pytest.mark.parametrize(
    "value", [["it's", 'a "b",\n'], [{"role": "user", "n": None}] * 2, [1, -2]]
)
def test_a_list_that_to_csv_wrote_is_read(tmp_path, form, value):
    pd.DataFrame({"id": [1], "turns": [form(value)]}).to_csv(tmp_path / "a.csv")
    assert read_records(tmp_path / "a.csv", "id")[0].listed("turns") == value


def test_a_list_that_numpy_cut_short_is_refused(tmp_path):
    pd.DataFrame({"id": [1], "turns": [np.array(["a"] * 2000)]}).to_csv(tmp_path / "a.csv")
    with pytest.raises(StoreError, match="nor a whole Python list"):
        read_records(tmp_path / "a.csv", "id")[0].listed("turns")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.csv", 'v\n"3.1"\n"3.10"\n', ["3.1", "3.10"]),
        ("a.csv", "v\n3.9\n3.10\n", ["3.9", "3.10"]),
        ("a.csv", "v\n3.25\n3.10\n4\n", [3.25, 3.1, 4]),
        ("a.jsonl", '{"v": "3.1"}\n{"v": "3.10"}', ["3.1", "3.10"]),
        ("a.jsonl", '{"v": 3.1}\n{"v": 3.10}', [3.1, 3.1]),
    ],
)
def test_labels_that_look_like_numbers_stay_apart(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    assert metadata_column(read_records(tmp_path / name, "v"), "v").tolist() == expected


def test_parquet_keeps_its_index_its_bytes_and_its_whole_ids(tmp_path):
    columns = {"query_id": [0.0, 1.0], "hash": [b"\xff\x00", b"ab"]}
    pd.DataFrame(columns, pd.RangeIndex(4, 8, 2, name="id")).to_parquet(tmp_path / "a.parquet")
    found = read_records(tmp_path / "a.parquet", "id")
    cells = [[record.label(name) for name in ("id", "query_id", "hash")] for record in found]
    assert cells == [["4", "0", "ff00"], ["6", "1", "ab"]]


def test_parquet_cells_are_as_json_would_hold_them(tmp_path):
    columns = {
        "Query ID": ["0012", "NA"],
        "on": [datetime.date(2024, 1, 2), None],
        "n": [1.5, None],
    }
    pd.DataFrame(columns).to_parquet(tmp_path / "a.parquet")
    assert [record.fields for record in read_records(tmp_path / "a.parquet", "query_id")] == [
        {"query_id": "0012", "on": "2024-01-02", "n": 1.5},
        {"query_id": "NA", "on": None, "n": None},
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "1,a\nid,text\n2,b\n", "line 1 stands above the header"),
        ("a.csv", "id,text\n1," + "a" * 20_000, "line 2 has over 10,000 characters"),
        ("a.jsonl", '{"id": "' + "a" * 20_000, "line 1 has over 10,000 characters"),
        ("a.jsonl", "".join(f'{{"k{n}": 1}}\n' for n in range(1001)), "over 1,000 fields"),
        ("a.parquet", "id\n1\n", "cannot be read"),
    ],
    ids=["data above", "long cell", "long line", "many fields", "no parquet"],
)
def test_a_bad_table_is_refused(tmp_path, monkeypatch, name, text, message):
    monkeypatch.setattr(records, "LONGEST_LINE", 10_000)
    (tmp_path / name).write_text(text)
    with pytest.raises(StoreError, match=message):
        read_records(tmp_path / name, "id")


def test_a_parquet_file_that_unpacks_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "FREE_INFLATION_BYTES", 0)
    pd.DataFrame({"id": ["a" * 1000] * 5000}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(StoreError, match="unpacks to over"):
        read_records(tmp_path / "a.parquet", "id")


def test_a_lone_cell_may_resemble_its_header(tmp_path):
    (path := tmp_path / "queries.csv").write_text("text\nWhy?\nText?\n")
    assert [line.text("text") for line in read_records(path, "text")] == ["Why?", "Text?"]
