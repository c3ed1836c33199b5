import json
import os
import random
from collections import Counter

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import Tokenizer, Truncation, decoders, models, pre_tokenizers

import seqloom
import support
from seqloom.shards.vocabulary import CONTROL_TOKENS, STOP_WORDS, Vocabulary
from support import corpus_config, counts, pairs, prepare, saved, stored, table, vocabulary, write_lines


def test_word_vocabularies_rank_by_count_and_obey_their_limits(tmp_path):
    file = write_lines(tmp_path / "a.txt", ["B b b a\ta", " c d c </s> </s>"])

    def round_trip(**settings):
        vocab = vocabulary(prepare(tmp_path, {"train": file}, {"kind": "word", **settings})[1])
        return vocab.decode(vocab.encode(["B a c d </s>"])[0].as_py())

    assert round_trip() == "B a c d </s>"
    assert round_trip(min_count=2) == "<unk> a c <unk> </s>"
    assert round_trip(size=5, lowercase=True) == "b <unk> <unk> <unk> <unk>"


@pytest.fixture(scope="module")
def subwords(tmp_path_factory):
    folder = tmp_path_factory.mktemp("subwords")
    texts = [de for _, de in pairs(200)] + [" ".join([*CONTROL_TOKENS, "<unk> <s> <0x41> ▁"])] * 50
    return vocabulary(prepare(folder, {"train": write_lines(folder / "a.txt", texts)}, {"size": 400})[1])


@given(st.text())
@example(" ".join(CONTROL_TOKENS))
@example("  eins\tzwei ▁ <0x41> 漢字 😀 \n")
def test_subwords_give_back_any_text_and_never_a_control_token(subwords, text):
    ids = subwords.encode([text])[0].as_py()
    assert subwords.decode(ids) == text
    assert not {subwords.pad, subwords.unknown, subwords.start, subwords.end} & set(ids)


def test_subwords_learn_whole_words_and_fit_any_allowed_size(subwords, tmp_path):
    assert len(subwords.encode(["sieben fünf"])[0]) == 2
    file = write_lines(tmp_path / "a.txt", [de for _, de in pairs(200)])
    for size in (262, 270, 290):
        assert prepare(tmp_path, {"train": file}, {"size": size})[0]["vocabs"]["default"]["size"] == size


@pytest.mark.parametrize("lowercase", [False, True])
def test_word_counts_agree_with_the_tokenizer_on_every_kind_of_space_and_letter(tmp_path, lowercase):
    rng = random.Random(0)
    letters = [*"abAB", "\u0130", "\u03a3", "\x1c", "long-enough", *" " * 4, "\t", "\xa0", "\x85", "\u2028", "\u3000"]
    texts = ["a" + "".join(rng.choices(letters, k=20)) + "b" for _ in range(300)]
    files = [write_lines(tmp_path / f"{n}.txt", texts[n::3]) for n in range(3)]
    report, prepared = prepare(tmp_path, {"train": files}, {"kind": "word", "lowercase": lowercase})
    assert report["corpora"]["pairs"]["train"]["unknown_rate"] == 0
    found = Counter(id_ for row in table(prepared)["text@default"].to_pylist() for id_ in row)
    by_id = [found[id_] for id_ in range(4, vocabulary(prepared).size)]
    assert by_id == sorted(by_id, reverse=True) and by_id[-1] > 0


@pytest.mark.parametrize("given", ["english", "list", "file"])
def test_stop_words_leave_the_text_and_take_no_place(tmp_path, given):
    listed = {"english": "english", "list": ["the", "of"], "file": saved(tmp_path, "stop", "\ufeffthe\r\n\r\nof\r\n")}
    file = write_lines(tmp_path / "a.txt", ["The tail of the cat", "of THE", "cat dog"])
    report, prepared = prepare(tmp_path, {"train": file}, {"kind": "word", "size": 6, "stop_words": listed[given]})
    assert stored(prepared) == ["<unk> cat", "cat dog"]
    assert counts(report) == {"read": 3, "kept": 2, "dropped": {"empty": 1}, "tokens": 4}
    assert report["vocabs"]["default"]["size"] == 6
    assert vocabulary(prepared).encode([STOP_WORDS, "dog of " * 100]).to_pylist() == [[1, 1], [5] * 100]


def test_a_given_word_list_keeps_its_order(tmp_path):
    words = saved(tmp_path, "vocab.txt", "Zebra 10\nnull\nzebra\nant\t3\n")
    file = write_lines(tmp_path / "a.txt", ["ant ant ZEBRA null cat"])
    report, prepared = prepare(tmp_path, {"train": file}, {"words": words, "lowercase": True})
    assert table(prepared)["text@default"].to_pylist() == [[6, 6, 4, 5, 1]]
    assert report["corpora"]["pairs"]["train"]["unknown_rate"] == 0.2


def foreign():
    """As other people's tokenizers come: with special tokens of their own, and truncation."""
    pieces = ["<unk>", *"ab <>/s[]notex", "ab", " ab"]
    merges = [("a", "b"), (" ", "ab")]
    tokenizer = Tokenizer(models.BPE({p: n for n, p in enumerate(dict.fromkeys(pieces))}, merges, unk_token="<unk>"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Split(" ", "merged_with_next"), decoders.Fuse()
    tokenizer.add_special_tokens(["</s>"])
    plain = tokenizer.compile()
    tokenizer.truncation = Truncation(max_length=3)
    return tokenizer.to_str(), plain


def test_a_given_tokenizer_keeps_its_ids_and_text_cannot_spell_a_control_token(tmp_path):
    definition, plain = foreign()
    texts = ["ab " * 60 + "ba", "a </s> [no text]"]
    corpus, file = {"train": write_lines(tmp_path / "a.txt", texts)}, saved(tmp_path, "t/tokenizer.json", definition)
    report, prepared = prepare(tmp_path, corpus, {"file": file})
    ids, vocab = table(prepared)["text@default"].to_pylist(), vocabulary(prepared)
    assert ids[0] == plain.encode(texts[0]).ids
    assert plain.token_to_id("</s>") not in ids[1]
    assert stored(prepared) == texts
    assert (vocab.unknown, vocab.pad, vocab.size) == (0, plain.get_vocab_size(), plain.get_vocab_size() + 4)
    assert prepare(tmp_path, corpus, {"file": file.parent})[0]["prepared"] == report["prepared"]


def test_a_model_trains_on_a_given_tokenizer_and_needs_it_no_longer(tmp_path):
    file = saved(tmp_path, "tokenizer.json", foreign()[0])
    task = {"objective": "language_model", "corpus": "pairs", "width": 16, "dropout": 0}
    config = corpus_config(tmp_path, {"train": write_lines(tmp_path / "a.txt", ["ab ba ab"] * 8)}, {"file": file}, task)
    run = seqloom.train(config | {"train": {"updates": 60, "learning_rate": 0.05}, "tracking": {"enabled": False}})[
        "run"
    ]
    file.unlink()
    assert seqloom.load(run).generate(["ab b"]) == ["ab ba ab"]


def test_a_hub_name_is_fetched_once(tmp_path):
    repository, commit = tmp_path / "hub" / "models--someone--tiny", "0" * 40
    saved(repository, "refs/v1", commit)
    file = saved(repository, f"snapshots/{commit}/tokenizer.json", foreign()[0])
    config = corpus_config(tmp_path, {"train": write_lines(tmp_path / "a.txt", ["ab ab"])}, {"hub": "someone/tiny@v1"})
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}

    def run(*overrides):
        return support.seqloom("prepare", support.save(config, tmp_path), "--json", *overrides, env=environment)

    assert counts(json.loads(run().stdout))["tokens"] == 2
    file.unlink()
    assert json.loads(run().stdout)["shards"] == {"built": 0, "reused": 1}
    failed = run("vocabs.default.hub=someone/else")
    assert failed.returncode == 2 and "vocabs.default: someone/else gave no tokenizer.json" in failed.stderr


@pytest.mark.parametrize(
    ("vocab", "message"),
    [
        ({"file": "a.txt"}, r"a\.txt is not a usable tokenizer\.json"),
        ({"file": "absent.json"}, r"absent\.json cannot be read"),
        ({"file": "a.txt", "size": 300}, "size does not apply"),
        ({"file": "a.txt", "hub": "b"}, "alternatives"),
        ({"stop_words": "english"}, "`kind: word` alone"),
        ({"kind": "word", "stop_words": ["a", None]}, "None is not one word"),
    ],
)
def test_a_wrong_vocabulary_is_explained(tmp_path, monkeypatch, vocab, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(seqloom.InputError, match=message):
        prepare(tmp_path, {"train": write_lines(tmp_path / "a.txt", ["a"])}, vocab)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, subwords):
    folder = tmp_path_factory.mktemp("words")
    corpus = {"train": write_lines(folder / "a.txt", ["a b eins abcdefgh abcdefghi \u03c3"])}
    words = vocabulary(prepare(folder, corpus, {"kind": "word", "lowercase": True, "stop_words": ["b"]})[1])
    return [Vocabulary(vocab.definition) for vocab in (subwords, words)]


FRAGMENTS = st.sampled_from([*"aAb  !\t\0\xa0\u03a3", "eins", "abcdefg", "h", "i", "abcdefghabcdefgh", "\U0001f600"])


@given(texts=st.lists(st.lists(FRAGMENTS).map("".join)))
@example(texts=["", " ", "  a  b ", "", "abcdefgh abcdefghi abcdefgh"])
def test_the_word_cache_gives_the_tokenizers_own_ids(fitted, texts):
    for vocab in fitted:
        assert [a.tolist() for a in vocab._encode_cached(texts)] == [a.tolist() for a in vocab._encode(texts)]


def test_the_word_cache_takes_over_on_much_text_and_survives_growing_and_forgetting(subwords, monkeypatch):
    rng = random.Random(0)
    batches = [[" ".join(f"{rng.randrange(10**5):0{rng.choice([1, 9])}}" for _ in range(20)) for _ in range(1000)]] * 2
    batches += [[text[::-1] for text in batches[0]], batches[0]]
    expected = [subwords.encode(texts) for texts in batches]
    monkeypatch.setattr("seqloom.shards.vocabulary.CACHE_AFTER_CHARACTERS", 0)
    monkeypatch.setattr("seqloom.shards.word_cache.MOST_WORDS", 30_000)
    cached = Vocabulary(subwords.definition)
    assert [cached.encode(texts) for texts in batches] == expected
    assert 2**14 < cached._idle_caches[0]._table.size < 30_000


def test_punctuation_is_split_alike_in_fitting_and_in_both_ways_of_encoding(tmp_path, monkeypatch):
    texts = ["Don't stop\u2014'ever'!<br />", "\u0939\u093f\u0902\u0926\u0940, 3.5\u00a0it\u2019s a_b \U0001f600x"]
    settings = {"kind": "word", "lowercase": True, "split_punctuation": True}
    _, prepared = prepare(tmp_path, {"train": write_lines(tmp_path / "a.txt", texts)}, settings)
    expected = [
        "don't stop \u2014 ' ever ' ! < br / >",
        "\u0939\u093f\u0902\u0926\u0940 , 3 . 5 it\u2019s a _ b \U0001f600 x",
    ]
    assert stored(prepared) == expected
    assert vocabulary(prepared).size == 4 + len(set(" ".join(expected).split()))
    monkeypatch.setattr("seqloom.shards.vocabulary.CACHE_AFTER_CHARACTERS", 0)
    assert list(map(vocabulary(prepared).decode, vocabulary(prepared).encode(texts).to_pylist())) == expected
