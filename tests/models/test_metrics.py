import numpy as np
import pytest
import sacrebleu

from seqloom.models.brackets import bracket_counts, well_formed
from seqloom.models.metrics import counter, from_totals

GOLD = "(S (NP DT NN )NP (VP VBD (PRT RP )PRT (NP NNS )NP )VP . )S"


@pytest.mark.parametrize(
    ("output", "matched", "proposed", "whole"),
    [
        (GOLD, 5, 5, True),
        ("(S (NP XX XX )NP (VP XX (ADVP XX )ADVP (NP XX )NP XX )VP )S", 5, 5, True),  # tags, PRT and the full stop
        ("(S (NP DT )NP (VP NN VBD (PRT RP )PRT (PP NNS )PP )VP . )S", 2, 5, True),
        ("(S (NP (NP DT NN )NP )NP VBD RP NNS . )S", 2, 3, True),  # a bracket matches once
        ("(S (NP DT NN )NP (VP VBD (PRT RP )PRT (NP NNS", 5, 5, False),
        ("(S (NP DT NN )VP (VP VBD (PRT RP )PRT (NP NNS )NP )VP . )S )S", 5, 5, False),
        ("(S (NP DT NN )NP (VP VBD RP NNS )VP . (NP NN )NP (NP )NP )S", 3, 5, False),
        ("(S (NP DT NN )NP )S", 1, 2, False),
        ("", 0, 0, False),
        ("((S (NP (DT a) (NN b)) (VP (VBD c) (PRT (RP d)) (NP (NNS e))) (. .)))", 5, 5, True),
    ],
)
def test_brackets_are_counted_by_hand(output, matched, proposed, whole):
    assert bracket_counts(output, GOLD) == (2 * matched, proposed + 5)
    assert well_formed(output, GOLD) == whole


def corpus_score(metric, outputs, references, language=None):
    count = counter(metric, language)
    return from_totals(metric, np.sum([count(*pair) for pair in zip(outputs, references, strict=True)], axis=0))


def test_a_tree_that_is_missing_counts_against_f1():
    assert corpus_score("f1", [GOLD, ""], [[GOLD]] * 2) == pytest.approx(2 * 1 * 0.5 / (1 + 0.5))


def test_bleu_from_counts_is_sacrebleu_with_any_number_of_references():
    outputs = ["The dog runs in the park.", "a cat", "", "Two men sit on a bench, talking."]
    first = ["The dog runs in a park.", "A cat sleeps.", "Nothing.", "Two men sit on the bench."]
    second = ["A dog runs in the park.", None, None, "Men sit on a bench, talking loudly."]
    references = [list(filter(None, pair)) for pair in zip(first, second, strict=True)]
    assert 20 < corpus_score("bleu", outputs, references) == sacrebleu.corpus_bleu(outputs, [first, second]).score


def test_tokenized_bleu_ignores_case_and_the_style_of_quotation_marks():
    pair = ["ein Mann sagt „Hallo“ , z.B. hier"], [['Ein Mann sagt "hallo", z.B. hier']]
    assert corpus_score("tokenized_bleu", *pair, "de") == pytest.approx(100)
    assert corpus_score("bleu", *pair) < 60
