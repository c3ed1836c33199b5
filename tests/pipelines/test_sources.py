import bz2
import gzip

import pyarrow as pa
import pytest

from seqloom.errors import DataError
from seqloom.pipelines import lines
from seqloom.pipelines.sources import find_sources

TEXTS = ["plain", "a\u2028b\x85c\x0cd", "lone\rreturn", "", "Grüße 😀", "NA"]
CLEAN = "".join(f"{text}\n" for text in TEXTS).encode()


@pytest.fixture(params=[7, 2**20], autouse=True)
def block_bytes(request, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", request.param)


def read(folder, columns=("text",), **files):
    paths = {}
    for name, content in files.items():
        paths[name] = (str(folder / name.replace("_", ".")),)
        (folder / name.replace("_", ".")).write_bytes(content)
    [source] = find_sources(paths if len(paths) > 1 else next(iter(paths.values())))
    return [text for block in source.blocks(columns) for text in block.texts(columns)]


@pytest.mark.parametrize(
    "file",
    [
        {"a_txt": CLEAN},
        {"a_txt": CLEAN[:-1]},
        {"a_txt": CLEAN.replace(b"\n", b" \t\n")},
        {"a_txt": b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n")},
        {"a_TXT_GZ": gzip.compress(CLEAN[:9]) + gzip.compress(CLEAN[9:])},
        {"a_bz2": bz2.compress(CLEAN)},
        {"a_zst": pa.compress(CLEAN, "zstd", asbytes=True)},
    ],
)
def test_lines_end_at_lf_or_crlf_however_the_file_was_saved(tmp_path, file):
    assert read(tmp_path, **file) == TEXTS


def test_aligned_files_pair_line_by_line_and_may_end_in_blank_lines(tmp_path):
    expected = ["a\u2028b x", "y", "c z"]
    assert read(tmp_path, ("en", "de"), en="a\u2028b\n\nc\n".encode(), de=b"x\r\ny\r\nz\r\n\r\n") == expected
    assert read(tmp_path, ("en", "de"), en="a\u2028b\n\nc\n\n".encode(), de=b"x\ny\nz") == [*expected, ""]


@pytest.mark.parametrize(("en", "de"), [(3, 2), (2, 3), (0, 2)])
def test_unequal_aligned_files_are_refused_with_both_counts(tmp_path, en, de):
    with pytest.raises(DataError, match=f"en has {en} lines, .*de has {de} lines"):
        read(tmp_path, ("en",), en=b"word\n" * en, de=b"Wort\n" * de)


def test_json_lines_pass_over_blank_lines_and_match_a_column_in_any_case(tmp_path):
    content = b'{"Text": "a\\nb"}\r\n\r\n{"Text": null}\n{"Text": 7}\n{"other": "x"}\n'
    assert read(tmp_path, a_jsonl=content) == ["a\nb", "", "7", ""]


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ({"a_txt": b"fine\nfine\ncaf\xe9\n"}, r"a\.txt:3: byte 0xe9 is not UTF-8"),
        ({"a_txt": "wide\n".encode("utf-16-le")}, r"a\.txt:1: .* Save the file as UTF-8"),
        ({"a_txt": b"old\rmac\r"}, "CR alone"),
        ({"a_gz": gzip.compress(CLEAN * 50)[:-20]}, r"a\.gz cannot be read"),
        ({"a_jsonl": b'{"text": "a"}\n{"text": \n'}, r"a\.jsonl:2: not valid JSON"),
        ({"a_jsonl": b'{"text": "\\ud83d"}\n'}, r"a\.jsonl:1: not valid JSON"),
        ({"a_json": b'[{"text": "a"}]\n'}, r"a\.json:1: not a JSON object"),
        ({"a_jsonl": b'{"text": ["a"]}\n'}, r"a\.jsonl:1: 'text' holds a list"),
        ({"a_jsonl": b'{"txet": "a"}\n'}, "unknown column 'text'. Did you mean 'txet'"),
        ({"a_csv": b"text,label\n"}, "Convert it to JSON Lines"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(tmp_path, file, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, **file)


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 50)
    monkeypatch.setattr(lines, "BLOCK_BYTES", 16)
    with pytest.raises(DataError, match=r"a\.txt:2: the line is longer"):
        read(tmp_path, a_txt=b"short\n" + b"x" * 99)


def test_folders_and_globs_list_files_in_order(tmp_path):
    for name in ("b.txt", "a[1].txt", ".hidden"):
        (tmp_path / name).touch()
    for pattern in (tmp_path, tmp_path / "*.txt"):
        assert [source.paths[0].name for source in find_sources((str(pattern),))] == ["a[1].txt", "b.txt"]
    assert len(find_sources((str(tmp_path / "a[1].txt"),))) == 1
