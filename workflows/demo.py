"""`demo`: the whole path on text that every Python has. It learns to name a function from its summary line."""

import ast
import json
import logging
import re
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..infra.storage import write_text
from ..shards.schema import stored_name
from .following import Watcher
from .model import load
from .runs import Run
from .train import train

log = logging.getLogger(__name__)

SKIPPED_FOLDERS = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings"}
SAMPLES = 8

CONFIG = """\
name: demo
output: .
corpora:
  docstrings: {train: docstrings.jsonl, valid: 0.05, test: 0.05}
vocabs:
  default: {kind: subword, size: 1500, lowercase: true}
parts:
  reader: {width: 128, bidirectional: true, embedding_table: words, dropout: 0.2}
  namer: {width: 128, attention: true, embedding_table: words, dropout: 0.2}
  rebuilder: {width: 128, embedding_table: words, dropout: 0.2}
tasks:
  name: {objective: seq2seq, corpus: docstrings, source: summary, target: name, encoder: reader, decoder: namer}
  rebuild: {objective: autoencoder, corpus: docstrings, source: summary, encoder: reader, decoder: rebuilder,
            alpha: 0.25}
train: {updates: 1000, workers: 2, device: cpu, select: name.loss, validate_every: 200}
"""


def demo(folder: Path, *, watcher: Watcher | None = None) -> dict[str, Any]:
    """What `train` returns, with the `config` and a few held-out `samples`. Files already in the folder are kept."""
    config, corpus = folder / "demo.yaml", folder / "docstrings.jsonl"
    if not corpus.exists():
        log.info("Gathering the standard library's docstrings")
        write_text(corpus, "".join(json.dumps({"summary": s, "name": n}) + "\n" for s, n in dict(_functions()).items()))
    if not config.exists():
        write_text(config, CONFIG)
    result = train(config, watcher=watcher)
    rows = Run.open(result["run"]).prepared().rows("docstrings", "test")
    step = max(1, len(rows) // SAMPLES)
    summaries, names = (rows.texts(stored_name([column]))[::step][:SAMPLES] for column in ("summary", "name"))
    samples = list(zip(summaries, names, load(result["run"]).generate(summaries), strict=True))
    return result | {"config": str(config), "samples": samples}


def _functions() -> Iterator[tuple[str, str]]:
    """The first line of each function's docstring, and the words of its name."""
    root = Path(sysconfig.get_path("stdlib"))
    tops = [top for top in sorted(root.iterdir()) if top.name not in SKIPPED_FOLDERS]
    for path in (path for top in tops for path in (sorted(top.rglob("*.py")) if top.is_dir() else [top])):
        if path.suffix != ".py" or SKIPPED_FOLDERS.intersection(path.relative_to(root).parts):
            continue
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef) and not node.name.startswith("__"):
                summary = (ast.get_docstring(node) or "").partition("\n")[0].strip()
                words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", node.name)
                if words and len(summary.split()) >= 3 and summary.isprintable():
                    yield summary, " ".join(words).lower()
