"""CSV, TSV, Parquet and Arrow."""

import csv
import gzip
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import seqloom
from seqloom.errors import DataError
from seqloom.pipelines.readers import delimited, text
from support import read, saved

ROWS = [("NA", "01"), ('say "hi", then;\tgo', "1"), ("two\nlines", "null"), ("a\u2028b\rc", None), ("None", "1")]


@pytest.fixture(params=[9, 2**20], autouse=True)
def block_bytes(request, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", request.param)


def written(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue()


TABLE = [("text", "label"), *ROWS]
SAVED = {
    "clean.csv": written(TABLE),
    "tabs.tsv": written(TABLE, delimiter="\t"),
    "tabs.csv": written(TABLE, delimiter="\t"),
    "semicolons.CSV": "\ufeff" + written(TABLE, delimiter=";").replace("two\n", "two\r\n"),
    "stated.csv": "sep=|\n" + written(TABLE, delimiter="|"),
    "quoted.tsv": written(TABLE, delimiter="\t", quoting=csv.QUOTE_ALL),
    "title.csv": written([("Text",), ("Exported", "Monday"), (), (" Text", "LABEL "), *ROWS[:2], (), *ROWS[2:], ()]),
    "padded-title.csv": written([("My texts", "", ""), ("", "", ""), *((*row, "") for row in TABLE)], delimiter=";"),
    "index.csv": written([("", *TABLE[0]), *((n, *row) for n, row in enumerate(ROWS))]),
    "joined.csv": written(TABLE[:3]) + "\ufeff" + written([TABLE[0], *ROWS[2:]]),
    "packed.csv.gz": gzip.compress(written(TABLE).encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name):
    assert read(saved(tmp_path, name, SAVED[name])) == (ROWS, [])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(cells=st.lists(st.text('a ,;\t|"\n').filter(str.strip), max_size=8), delimiter=st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_comes_back(tmp_path, monkeypatch, cells, delimiter):
    monkeypatch.setattr(delimited, "SAMPLE_LINES", 3)
    rows = [(cell, "x") for cell in cells]
    file = saved(tmp_path, "a.csv", written([("text", "label"), *rows], delimiter=delimiter))
    assert read(file, quoting=True) == (rows, [])


def test_quotation_marks_in_a_published_tsv_are_text(tmp_path):
    rows = [("plain", "0"), ('"Open', "1"), ('He said "no"', "0"), ('"Whole"', "1"), ('close"', "0")]
    assert read(saved(tmp_path, "a.tsv", "".join(f"{a}\t{b}\n" for a, b in [TABLE[0], *rows]))) == (rows, [])


def test_a_tsv_that_can_be_read_two_ways_is_not_guessed_at(tmp_path):
    file = saved(tmp_path, "a.tsv", 'text\tlabel\n"Open\t1\nclose"\t0\n')
    with pytest.raises(DataError, match="Set `quoting: true`"):
        read(file)
    assert read(file, quoting=False)[0] == [('"Open', "1"), ('close"', "0")]
    assert read(file, quoting=True)[0] == [("Open\t1\nclose", "0")]


def test_one_column_keeps_its_commas_and_a_file_without_a_header_needs_names(tmp_path):
    assert read(saved(tmp_path, "a.csv", 'text\na, b\n"c, d"\ne; f\n'))[0] == [
        (t, None) for t in ("a, b", "c, d", "e; f")
    ]
    file = saved(tmp_path, "a.csv", "pos;Good, really\nneg;Bad\n")
    assert read(file, columns=["label", "text"])[0] == [("Good, really", "pos"), ("Bad", "neg")]
    with pytest.raises(DataError, match=r"unknown column 'text'.* set `columns`"):
        read(file)


def test_a_broken_row_costs_one_line(tmp_path):
    file = saved(tmp_path, "a.csv", b'text,label\n"a\nb",1\n"open,2\nc,3\nd,e,4\nshort\n"f\n\xe9",5\n"g",6\n"end,7')
    assert read(file, max_bad_rows=5) == ([("a\nb", "1"), ("c", "3"), ("g", "6")], [4, 6, 7, 9, 11])
    with pytest.raises(DataError, match=r"a\.csv:4: a quotation mark is not closed"):
        read(file)
    with pytest.raises(DataError, match="two columns are called 'text'"):
        read(saved(tmp_path, "b.csv", "text,text\na,b\n"))


@pytest.mark.parametrize("name", ["a.parquet", "a.feather", "stream.arrow", "a.parquet.gz"])
def test_parquet_and_arrow_give_the_same_rows(tmp_path, name):
    texts, labels = zip(*ROWS, strict=True)
    table = pa.table({"Text": texts, "label": pa.array(labels).dictionary_encode(), "photo": [b"\xff"] * len(ROWS)})
    sink = pa.BufferOutputStream()
    if "parquet" in name:
        pq.write_table(table, sink, row_group_size=2)
    else:
        with (pa.ipc.new_stream if "stream" in name else pa.ipc.new_file)(sink, table.schema) as writer:
            writer.write_table(table, 2)
    content = sink.getvalue().to_pybytes()
    file = saved(tmp_path, name, gzip.compress(content) if name.endswith("gz") else content)
    assert read(file) == (ROWS, [])
    shown = seqloom.preview({"corpora": {"c": {"train": file}}}, "c", limit=1)
    assert shown == [{"text": "NA", "label": "01", "photo": "(1 bytes)"}]
    with pytest.raises(DataError, match=r"unknown column 'txt'\. Did you mean 'Text'"):
        read(file, ("txt",))
    with pytest.raises(DataError, match="cannot be read"):
        read(saved(tmp_path, name, file.read_bytes()[:-30]))
