"""Prose: a file is a document, and its rows are its sentences, in order."""

import re
from collections.abc import Iterator

from sentencex import segment  # pyright: ignore[reportAttributeAccessIssue]

from . import base
from .base import TEXT, BadRow, File, Raw, too_long
from .text import UNDECODED, TextLines, undecoded

WINDOW_CHARACTERS = 20_000  # the splitter's time grows with the square of what it is given
_UNSPACED = "\u0e00-\u0eff\u3000-\u30ff\u4e00-\u9fff\uff00-\uffef"  # Thai, Lao, kana, Han
_WRAP_IN_WORD = re.compile(rf"\n(?:(?<=\w-\n)(?=\w)|(?<=[{_UNSPACED}]\n)(?=[{_UNSPACED}]))")
_MARKS = re.compile(r"""["“”_]|['\u2018\u2019](?:(?<!\w.)|(?!\w))""")
_GOES_ON = re.compile(r"""(?:[?!]|[.,]?["”'\u2019])[^\w.]*$""")


def read_prose(file: File) -> Iterator[Raw]:
    count = 0
    for paragraphs, bad in _paragraphs(file):
        found = [(line, text) for line, joined in paragraphs for text in sentences(joined, file.settings.language)]
        lines, texts = [line for line, _ in found], [text for _, text in found]
        yield Raw(range(count + 1, count + len(found) + 1), {TEXT: texts}, lines, bad)
        count += len(found)


def _paragraphs(file: File) -> Iterator[tuple[list[tuple[int, str]], list[BadRow]]]:
    """Blank lines end paragraphs, and every other line break is a hard wrap."""
    reader, pending = TextLines(file), []
    start = size = 0
    for first, lines in reader:
        found, bad = [], []
        for number, line in enumerate(lines, first):
            if reader.damaged and (byte := UNDECODED.search(line)):
                bad.append(BadRow(number, undecoded(file, byte)))
            elif line := line.strip():
                start, size = (start, size + len(line)) if pending else (number, len(line))
                pending.append(line)
                continue
            if pending:
                found.append((start, "\n".join(pending)))
                pending = []
        if pending and size > base.MAX_ROW_BYTES:
            raise too_long(file, start, "the paragraph", "Put blank lines between paragraphs")
        yield found, bad
    yield [(start, "\n".join(pending))] if pending else [], []


def sentences(paragraph: str, language: str) -> Iterator[str]:
    text = " ".join(_WRAP_IN_WORD.sub("", paragraph).split())
    start = 0
    for end in _boundaries(text, language):
        # Blanked quotation marks went to the sentence before them, but an opening one belongs to the next.
        last_word = text.rfind(" ", start, end) + 1
        end = last_word if last_word and not _MARKS.sub("", text[last_word:end]) else end
        said_on = text[end : end + 1].islower() and _GOES_ON.search(text, max(start, end - 8), end)  # "Why?" he said
        if end < len(text) and not said_on and any(map(str.isalnum, text[start:end])):
            yield text[start:end].strip()
            start = end
    yield text[start:].strip()


def _boundaries(text: str, language: str) -> Iterator[int]:
    """The splitter keeps a quotation in one piece, even a speech of pages, so it is shown none of the marks."""
    plain, at = _MARKS.sub(" ", text), 0
    while at < len(plain):
        start, window = at, plain[at : at + WINDOW_CHARACTERS]
        *whole, _ = segment(language, window) or [""]
        for sentence in whole:
            at = plain.index(sentence, at) + len(sentence)
            yield at
        if start + len(window) == len(plain):
            return
        at = max(at, start + WINDOW_CHARACTERS // 2)
