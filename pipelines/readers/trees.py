"""Bracketed trees, as words and as the linearised tree of Vinyals et al. (2015), "Grammar as a Foreign Language".

( (S (NP-SBJ (NNP John)) (VP (VBZ sleeps) (NP (-NONE- *))) (. .)))
text: John sleeps .
tree: (S (NP NNP )NP (VP VBZ )VP . )S
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from . import base
from .base import TEXT, BadRow, File, Raw, too_long
from .text import TextLines

TRACE, WRAPPERS, ANY_TAG = "-NONE-", {"", "ROOT", "TOP"}, "XX"
_WORD = r"[^\s()]"  # under re.ASCII, so that a word may hold a no-break space
_TOKEN = re.compile(rf"\(\s*({_WORD}+)\s+({_WORD}+)\s*\)|(\(\s*{_WORD}*)|(\))|({_WORD}+)", re.ASCII)


def read_trees(file: File) -> Iterator[Raw]:
    reader, count = TextLines(file), 0
    for found in _balanced(file, reader):
        lines, texts, trees, bad = [], [], [], []
        for line, brackets in found:
            try:
                parsed = list(_linearise(brackets, tags=file.settings.pos_tags))
            except ValueError as error:
                bad.append(BadRow(line, f"{error}. A tree is written (S (NP (NN word)) ...), later lines indented"))
                continue
            for words, tree in parsed:
                lines.append(line)
                texts.append(words)
                trees.append(tree)
        yield Raw(range(count + 1, count + len(lines) + 1), {TEXT: texts, "tree": trees}, lines, bad, reader.damaged)
        count += len(lines)


def _balanced(file: File, reader: TextLines) -> Iterator[list[tuple[int, str]]]:
    """Runs of lines whose brackets close, each with its first line. An unclosed one ends where the next begins."""
    pending: list[str] = []
    start = depth = size = 0
    for first, lines in reader:
        found = []
        for number, line in enumerate(lines, first):
            # A bracket in the margin begins a tree, unless the open tree is spread over lines with no indentation.
            if pending and line.startswith("(") and (pending[0].endswith(")") or pending[-1][0].isspace()):
                found.append((start, "\n".join(pending)))
                pending = []
            if not line:
                continue
            if not pending:
                start, depth, size = number, 0, 0
            pending.append(line)
            depth, size = depth + line.count("(") - line.count(")"), size + len(line)
            if depth <= 0:
                found.append((start, "\n".join(pending)))
                pending = []
            elif size > base.MAX_ROW_BYTES:
                raise too_long(file, start, "the tree", "Close its brackets")
        yield found
    yield [(start, "\n".join(pending))] if pending else []


def _linearise(brackets: str, *, tags: bool) -> Iterator[tuple[str, str]]:
    """The words and the tree of each outermost bracket. A phrase that held nothing but traces goes with them."""
    words: list[str] = []
    tree: list[str] = []
    opened: list[str] = []
    for tag, word, opening, closing, stray in _TOKEN.findall(brackets):
        if opening:
            opened.append(label := _category(opening))
            tree.append(f"({label}")
            continue
        if stray:
            raise ValueError(f"{stray[:40]!r} is neither a label nor a tagged word")
        if closing:
            if not opened:
                raise ValueError("a bracket is closed that was never opened")
            label = opened.pop()
            if tree[-1].startswith("("):
                tree.pop()
            elif opened or label not in WRAPPERS:
                tree.append(f"){label}")
            else:
                del tree[0]
        elif tag != TRACE:
            words.append(word)
            tree.append(tag if tags else ANY_TAG)
        if not opened:
            yield " ".join(words), " ".join(tree)
            words, tree = [], []
    if opened:
        raise ValueError("the tree is never closed")


@lru_cache(maxsize=4096)
def _category(opening: str) -> str:
    """NP from `(NP-SBJ-1` or `(NP=2`. A label such as -LRB- stays whole."""
    label = opening[1:].strip()
    return re.split("[-=]", label)[0] or label
