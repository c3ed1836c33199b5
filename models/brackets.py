"""Labelled brackets of linearised trees, counted as EVALB counts them with Collins's parameters.

Punctuation is left out of spans, a tag is not a bracket, and PRT equals ADVP. Where EVALB would skip a sentence,
its tree is repaired: a closing bracket closes the innermost open one whatever its label, one with nothing to close
is passed over, and open ones close at the end. A bracket that holds no word of the sentence is wrong.
"""

import re
from collections import Counter
from itertools import accumulate
from typing import NamedTuple

PUNCTUATION = frozenset({",", ":", "``", "''", "."})
WRAPPERS = frozenset({"", "ROOT", "TOP"})
SAME_LABEL = {"PRT": "ADVP"}

# A word with its tag, as a treebank writes it; an opening bracket; a closing bracket; a tag alone.
_TOKEN = re.compile(r"\(([^\s()]+)\s+[^\s()]+\)(?![^\s()])|(\([^\s()]*)|(\)[^\s()]*)|([^\s()]+)")

Bracket = tuple[str, int, int]


class Tree(NamedTuple):
    brackets: list[Bracket]
    tags: list[str]
    repaired: bool

    @classmethod
    def parse(cls, text: str) -> "Tree":
        brackets: list[Bracket] = []
        opened: list[tuple[str, int]] = []
        tags, repaired, roots = [], False, 0
        for tagged, opening, closing, tag in _TOKEN.findall(text):
            roots += not opened
            if opening:
                opened.append((opening[1:], len(tags)))
            elif not closing:
                tags.append(tagged or tag)
            elif opened:
                label, start = opened.pop()
                brackets.append((label, start, len(tags)))
                repaired |= closing[1:] not in ("", label) or start == len(tags)
            else:
                repaired = True
        brackets += [(label, start, len(tags)) for label, start in opened]
        return cls(brackets, tags, repaired or bool(opened) or roots != 1)


def bracket_counts(output: str, reference: str) -> tuple[int, int]:
    """Twice the brackets that match, and the brackets of both trees together: their ratio is F1."""
    gold = Tree.parse(reference)
    words_before = [0, *accumulate(tag not in PUNCTUATION for tag in gold.tags)]

    def spans(tree: Tree) -> Counter[Bracket]:
        found: Counter[Bracket] = Counter()
        for label, start, end in tree.brackets:
            start, end = min(start, len(gold.tags)), min(end, len(gold.tags))
            only_punctuation = start < end and words_before[start] == words_before[end]
            if label not in WRAPPERS and not only_punctuation:
                found[SAME_LABEL.get(label, label), words_before[start], words_before[end]] += 1
        return found

    proposed, wanted = spans(Tree.parse(output)), spans(gold)
    return 2 * (proposed & wanted).total(), proposed.total() + wanted.total()


def well_formed(output: str, reference: str) -> bool:
    """Whether the output is one tree that needs no repair and has a tag for each word."""
    tree = Tree.parse(output)
    return not tree.repaired and len(tree.tags) == len(Tree.parse(reference).tags)
