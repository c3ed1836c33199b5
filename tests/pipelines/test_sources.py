"""Line files, JSON, and finding files."""

import bz2
import gzip
import json
import zlib

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import seqloom
from seqloom.errors import DataError
from seqloom.pipelines import scans
from seqloom.pipelines.readers import base, text
from support import prepare, read, saved

TEXTS = ["plain", "a\u2028b\x85c\x0cd", "lone\rreturn", "", "Grüße 😀", "NA"]
CLEAN = "".join(f"{line}\n" for line in TEXTS).encode()


@pytest.fixture(params=[7, 2**20], autouse=True)
def block_bytes(request, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", request.param)


def texts(folder, name, content, **options):
    return [row[0] for row in read(saved(folder, name, content), **options)[0]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", CLEAN),
        ("a.txt", CLEAN[:-1]),
        ("a.txt", CLEAN.replace(b"\n", b" \t\n")),
        ("a.txt", b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n")),
        ("a.TXT.GZ", gzip.compress(CLEAN[:9]) + gzip.compress(CLEAN[9:])),
        ("a.bz2", bz2.compress(CLEAN)),
        ("a.zst", pa.compress(CLEAN, "zstd", asbytes=True)),
    ],
)
def test_lines_end_at_lf_or_crlf_however_the_file_was_saved(tmp_path, name, content):
    assert texts(tmp_path, name, content) == TEXTS


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32-be", "gb18030", "utf-8-sig"])
def test_another_encoding_gives_the_same_text(tmp_path, encoding):
    assert texts(tmp_path, "a.gz", gzip.compress(CLEAN.decode().encode(encoding)), encoding=encoding) == TEXTS


def test_a_byte_that_the_given_encoding_lacks_is_a_bad_row(tmp_path):
    file = saved(tmp_path, "a.txt", b"caf\xe9\n\x81\n\x80\n")
    assert read(file, encoding="cp1252", max_bad_rows=1) == ([("café", None), ("€", None)], [2])


def aligned(folder, en, de, **options):
    return read({"en": saved(folder, "en", en), "de": saved(folder, "de", de)}, ("en", "de"), **options)


def test_aligned_files_pair_line_by_line_and_may_end_in_blank_lines(tmp_path):
    expected = [("a\u2028b", "x", None), ("", "y", None), ("c", "z", None)], []
    assert aligned(tmp_path, "a\u2028b\n\nc\n", "x\r\ny\r\nz\r\n\r\n") == expected
    assert aligned(tmp_path, "a\u2028b\n\nc\n\n", "x\ny\nz") == expected


def test_a_bad_line_takes_its_partner_with_it(tmp_path):
    files = b"a\nb\nc\n", b"x\n\xff\nz\n"
    assert aligned(tmp_path, *files, max_bad_rows=1) == ([("a", "x", None), ("c", "z", None)], [2])
    with pytest.raises(DataError, match="/de:2: byte 0xff"):
        aligned(tmp_path, *files)


@pytest.mark.parametrize(("en", "de"), [(3, 2), (2, 3), (0, 2)])
def test_unequal_aligned_files_are_refused_with_both_counts(tmp_path, en, de):
    with pytest.raises(DataError, match=f"en has {en} lines, .*de has {de} lines"):
        aligned(tmp_path, "word\n" * en, "Wort\n" * de)


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [("a.gz", "", "{}"), ("a.csv.gz", "text\n", '"{}"'), ("a.json.gz", "[\n", '"{}",'), ("a.mrg.gz", "", "(S (A {}))")],
)
def test_a_cut_off_gzip_names_the_line_and_keeps_what_came_before(tmp_path, name, head, row):
    cut = gzip.compress((head + "".join(row.format(f"word{n}") + "\n" for n in range(300))).encode())[:-100]
    lines = zlib.decompressobj(31).decompress(cut).count(b"\n")
    file = saved(tmp_path, name, cut)
    with pytest.raises(DataError, match=f"{name}:{lines + 1}: the compressed file is cut off"):
        read(file)
    assert read(file, max_bad_rows=1) == ([(f"word{n}", None) for n in range(lines - bool(head))], [lines + 1])


def test_json_lines_pass_over_blank_lines_and_match_a_column_in_any_case(tmp_path):
    content = b'{"Text": "a\\nb"}\r\n\r\n{"Text": null}\n{"text": 7}\n{"other": "x"}\n{"text": NaN}\n{"text": "null"}'
    assert (
        texts(tmp_path, "a.jsonl", content) == texts(tmp_path, "a.json", content) == ["a\nb", "", "7", "", "", "null"]
    )


def test_labels_are_text_and_nested_columns_have_dotted_names(tmp_path):
    rows = [{"pair": {"en": "a"}, "label": label} for label in ("01", "1", 1, 1.0, 2.5, "None", " ", None, False)]
    found, _ = read(saved(tmp_path, "a.jsonl", "\n".join(map(json.dumps, rows))), ("pair.en",))
    assert found == [("a", label) for label in ("01", "1", "1", "1", "2.5", "None", None, None, "false")]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(
    values=st.lists(st.text('a"\\],{\n\u2028😀').filter(str.strip), max_size=5),
    indent=st.sampled_from([None, 1]),
    escaped=st.booleans(),
)
def test_a_json_array_is_read_through_a_sliding_window(tmp_path, values, indent, escaped):
    rows = [{"n": [1.5e10, True, None], "text": value} for value in values]
    for array in rows, values:
        assert texts(tmp_path, "a.json", json.dumps(array, indent=indent, ensure_ascii=escaped)) == values


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"fine\nfine\ncaf\xe9\n", r"a\.txt:3: byte 0xe9 is not UTF-8.* `encoding`"),
        ("a.txt", "wide\n".encode("utf-16-le"), r"a\.txt:1: this looks like UTF-16"),
        ("a.txt", b"old\rmac\r", "CR alone"),
        ("a.txt", gzip.compress(CLEAN), "an archive"),
        ("a.gz", CLEAN, r"a\.gz cannot be read"),
        ("a.jsonl", b'{"text": "a"}\n{"text": \n', r"a\.jsonl:2: not valid JSON"),
        ("a.jsonl", b'{"text": "\\ud83d"}\n', r"a\.jsonl:1: not valid JSON"),
        ("a.jsonl", b'{"text": "a"}\n[1]\n', r"a\.jsonl:2: not a JSON object"),
        ("a.jsonl", b'{"text": ["a"]}\n', r"a\.jsonl:1: 'text' holds a list"),
        ("a.jsonl", b'{"txet": "a"}\n', "unknown column 'text'. Did you mean 'txet'"),
        ("a.json", b'[{"text": "a"},\n{"text":\n"\xe9"}]', r"a\.json:3: byte 0xe9"),
        ("a.json", b'[{"text": "a"},\n{"text"\n"b"}]', r"a\.json:3: not a valid JSON array"),
        ("a.json", b'[{"text": "a"},\n{"text": "b"}', r"a\.json:2: not a valid JSON array"),
        ("a.json", b'[{"text": "a"}]\n[{"text": "b"}]', r"a\.json:2: .*more follows"),
        ("a.xlsx", b"PK", "save it as CSV"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        texts(tmp_path, name, content)


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.txt", "short\n" + "x" * 99, {}),
        ("a.json", '[\n"' + "x" * 99, {}),
        ("a.csv", 'text\n"' + "x\n" * 999, {}),
        ("a.trees", "\n(S\n" + " (A b)\n" * 99, {}),
        ("a.txt", "\n" + "x\n" * 99, {"format": "prose"}),
    ],
)
def test_an_endless_row_is_refused_whatever_is_allowed(tmp_path, monkeypatch, name, content, options):
    monkeypatch.setattr(base, "MAX_ROW_BYTES", 50)
    monkeypatch.setattr(text, "BLOCK_BYTES", 16)
    with pytest.raises(DataError, match=f"{name}:2: the .* is longer"):
        texts(tmp_path, name, content, max_bad_rows=9, **options)


def test_an_endless_line_is_refused_while_its_file_is_hashed(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "MAX_ROW_BYTES", 50)
    monkeypatch.setattr(scans, "CHUNK_BYTES", 16)
    monkeypatch.setattr(scans, "SPAN_BYTES", 25)
    with pytest.raises(seqloom.DataError, match=r"a\.txt:31: the line is longer"):
        prepare(tmp_path, {"train": saved(tmp_path, "a.txt", "short\n" * 30 + "x" * 99)})
    assert not list(tmp_path.glob("runs/*/vocabs"))


def test_folders_and_globs_list_files_in_order(tmp_path):
    for name in ("b.txt", "a[1].txt", ".hidden", "Thumbs.db"):
        saved(tmp_path, f"flat/{name}", name)
    for name in ("year=2/part.jsonl", "year=1/day=1/part.jsonl", "_SUCCESS", ".git/x.jsonl"):
        saved(tmp_path, f"deep/{name}", json.dumps({"text": name[:6]}))
    expected = {
        **dict.fromkeys(("flat", "flat/*", "f?at/*.txt", "**/*.txt"), ("a[1].txt", "b.txt")),
        **dict.fromkeys(("deep", "deep/*", "deep/**", "deep/**/part.jsonl"), ("year=1", "year=2")),
        "flat/a[1].txt": ("a[1].txt",),
    }
    assert {pattern: tuple(row[0] for row in read(tmp_path / pattern)[0]) for pattern in expected} == expected


def test_a_folder_per_label_has_a_file_per_document(tmp_path):
    for name, content in {"01/a.txt": "one\r\n\r\ntwo\r\n", "1/b": "\ufeffthree", "1/old/c.csv": "x,y"}.items():
        saved(tmp_path, name, content)
    assert read(tmp_path)[0] == [("one\n\ntwo", "01"), ("three", "1"), ("x,y", "1")]
    saved(tmp_path, "urls.txt", "not a document")
    with pytest.raises(DataError, match=r"both folders and the file urls\.txt"):
        read(tmp_path)
    assert read(tmp_path / "01", format="documents")[0] == [("one\n\ntwo", "01")]


def test_a_readme_among_tables_is_not_taken_for_data(tmp_path):
    saved(tmp_path, "README.md", "About")
    saved(tmp_path, "a.csv", "text\na")
    with pytest.raises(DataError, match=r"different kinds, a\.csv and README\.md"):
        read(tmp_path)
