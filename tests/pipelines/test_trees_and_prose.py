import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqloom.errors import DataError
from seqloom.pipelines.readers import prose, text
from support import prepare, read, saved, stored, table

ONE_LINE = (
    "( (S (NP-SBJ-1 (NNP John)) (VP (VBZ has) (S (NP (-NONE- *-1)) (SBAR (-NONE- 0) (S (-NONE- *T*)))) "
    "(NP=2 (-LRB- -LRB-) (CD 8\xa01/2))) (. .)) )\n(ROOT (NP (NN well-known)))\n"
)
TREES = [
    ("John has -LRB- 8\xa01/2 .", "(S (NP NNP )NP (VP VBZ (NP -LRB- CD )NP )VP . )S", None),
    ("well-known", "(NP NN )NP", None),
]


@pytest.fixture(params=[11, 2**20], autouse=True)
def block_bytes(request, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", request.param)


@pytest.mark.parametrize(
    "content",
    [ONE_LINE, ONE_LINE.replace(" (", "\r\n  (") + "\n\n", ONE_LINE.replace(" (", "\n("), ONE_LINE.replace("\n", " ")],
    ids=["one a line", "indented", "unindented", "all on one line"],
)
def test_trees_are_linearised_without_traces_and_function_tags(tmp_path, content):
    assert read(saved(tmp_path, "a.mrg", content), ("text", "tree")) == (TREES, [])


def test_part_of_speech_tags_can_all_be_one(tmp_path):
    rows, _ = read(saved(tmp_path, "a.txt", ONE_LINE), ("tree",), format="trees", pos_tags=False)
    assert rows[0][0] == "(S (NP XX )NP (VP XX (NP XX XX )NP )VP XX )S"


def test_a_broken_tree_does_not_swallow_the_next(tmp_path):
    lines = ["(S (A open)", "(S (A one))", "(S (A shut)))", "(S", "  (A open)", "(S", "  (A two))", "(S a b)", "(S (A"]
    file = saved(tmp_path, "a.trees", "\n".join(lines))
    assert read(file, max_bad_rows=5) == ([("one", None), ("two", None)], [1, 3, 4, 8, 9])
    with pytest.raises(DataError, match=r"a\.trees:1: the tree is never closed"):
        read(file)


def test_prose_is_unwrapped_and_split_into_sentences(tmp_path):
    content = (
        "CHAPTER I\r\n\r\nMr. Brown, a well-\r\nknown man, came\r\n  home. “Is it late?” he asked. “It is. Go\r\n"
        "to bed.”\r\n \r\n'No. It isn't,' said he"
    )
    assert [row[0] for row in read(saved(tmp_path, "a.txt", content), format="prose")[0]] == [
        *("CHAPTER I", "Mr. Brown, a well-known man, came home.", "“Is it late?” he asked."),
        *("“It is.", "Go to bed.”", "'No.", "It isn't,' said he"),
    ]
    assert list(prose.sentences("今日は\n晴れ。明日は雨。", "ja")) == ["今日は晴れ。", "明日は雨。"]


@given(st.lists(st.sampled_from([*"\"'“”_.?!()\n ", "A b. ", "Mr. ", "c"]), min_size=1).map("".join).filter(str.strip))
def test_splitting_loses_no_character(paragraph):
    assert "".join("".join(prose.sentences(paragraph, "en")).split()) == "".join(paragraph.split())


def test_a_paragraph_of_any_length_splits_as_a_short_one_does(monkeypatch):
    expected = [f"Sentence number {n} is by Dr. Jones." for n in range(50)]
    monkeypatch.setattr(prose, "WINDOW_CHARACTERS", 100)
    assert list(prose.sentences(" ".join(expected), "en")) == expected


@pytest.mark.parametrize("bundled", [False, True])
def test_sentences_keep_their_order_and_documents_are_held_out_whole(tmp_path, monkeypatch, bundled):
    monkeypatch.setattr("seqloom.pipelines.units.MOST_UNBUNDLED_FILES", 1 if bundled else 99)
    for n in range(12):
        saved(tmp_path, f"books/{n:02}.txt", f"Book {n} begins. It goes\non.\n\nBook {n} has no last stop")
    _, prepared = prepare(tmp_path, {"train": tmp_path / "books", "format": "prose", "valid": 0.4})
    training, held = stored(prepared), prepared.rows("pairs", "valid").texts("text@")
    assert len(training) + len(held) == 36
    for split, sentences in ("train", training), ("valid", held):
        numbers = [sentence.split()[1] for sentence in sentences[::3]]
        assert sentences == [
            s for n in numbers for s in (f"Book {n} begins.", "It goes on.", f"Book {n} has no last stop")
        ]
        assert table(prepared, split)["position"].to_pylist() == [0, 1, 2] * len(numbers)
        documents = table(prepared, split)["document"].to_pylist()
        assert documents[::3] == documents[2::3] and len(set(documents)) == (len(numbers) if bundled else 1)
