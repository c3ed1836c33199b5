"""Small corpora, configs and readers that tests share."""

import json
import random
import subprocess
import sys
from pathlib import Path

import torch
import yaml
from safetensors.torch import load_file

from seqloom.infra.journal import Journal
from seqloom.models.batch import Batch, Tokens
from seqloom.models.network import Network
from seqloom.models.settings.streams import Census
from seqloom.models.settings.tasks import Blueprint
from seqloom.trainers.checkpoint import Checkpoint
from seqloom.workflows.experiment import load_experiment

NUMBERS = dict(
    zip(
        ["one", "two", "three", "four", "five", "six", "seven", "eight"],
        ["eins", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht"],
        strict=True,
    )
)
COMMAND = [sys.executable, "-P", "-m", "seqloom"]
TRANSLATE = {"objective": "seq2seq", "corpus": "pairs", "source": "en", "target": "de"}


def pairs(count, seed=0):
    rng = random.Random(seed)
    rows = [rng.choices(list(NUMBERS), k=rng.randint(1, 7)) for _ in range(count)]
    return [(" ".join(row), " ".join(NUMBERS[word] for word in row)) for row in rows]


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return str(path)


def write_jsonl(path, rows):
    return write_lines(path, map(json.dumps, rows))


def mixture(folder, *, dropout=0.0, rows=150):
    """Translation of number words, mixed with an autoencoder and a language model that share its parts."""
    corpus = {}
    for seed, (split, count) in enumerate({"train": rows, "valid": 20, "test": 12}.items()):
        english, german = zip(*pairs(count, seed), strict=True)
        corpus[split] = {
            "en": write_lines(folder / f"{split}.en", english),
            "de": write_lines(folder / f"{split}.de", german),
        }
    part, batch = {"width": 16, "dropout": dropout}, {"batch": {"examples": 7}}
    return {
        "name": "numbers",
        "output": str(folder / "runs"),
        "corpora": {"pairs": corpus},
        "vocabs": {"default": {"kind": "word"}},
        "parts": {
            "english": part | {"bidirectional": True},
            "german": part | {"attention": True},
            "rebuilder": part | {"kind": "gru"},
        },
        "tasks": {
            "translate": TRANSLATE | batch | {"encoder": "english", "decoder": "german"},
            "rebuild": {"objective": "autoencoder", "corpus": "pairs", "source": "en", "alpha": 0.5}
            | {"encoder": "english", "decoder": "rebuilder", "batch": {"examples": 2}},
            "model": {"objective": "language_model", "corpus": "pairs", "source": "de", "alpha": 0.25}
            | {"decoder": "german", "batch": {"tokens": 30}, "max_tokens": 4},
        },
        "train": {"updates": 24, "threads": 1, "device": "cpu"},
        "tracking": {"enabled": False},
    }


def save(config, folder):
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return str(folder / "config.yaml")


def seqloom(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=240, **options)


def last_checkpoint(result):
    return Checkpoint.latest(Path(result["run"], "checkpoints"))


def model_weights(result):
    return load_file(Path(result["run"], "model", "weights.safetensors"))


def journal(result, kind):
    return [record for record in Journal(Path(result["run"], "journal.jsonl")).read_new() if record.kind == kind]


def same_bits(a, b):
    return a.keys() == b.keys() and len(a) > 0 and all(torch.equal(a[name], b[name]) for name in a)


class ToyVocab:
    size, pad, unknown, start, end = 12, 0, 1, 2, 3


def network(tasks, parts=None, seed=1):
    """A network in evaluation mode over ToyVocab, with no corpus behind it."""
    tasks = {name: {"corpus": "c"} | task for name, task in tasks.items()}
    experiment = load_experiment({"corpora": {"c": {"train": "unread"}}, "parts": parts or {}, "tasks": tasks})
    census = Census(read=0, kept=0, dropped={}, cut=0, tokens_cut=0, examples=0, tokens=0, batches=0, stretch=0)
    blueprint = Blueprint.model_construct(
        seed=seed, parts=experiment.parts, tasks=experiment.tasks, census={name: {"rows": census} for name in tasks}
    )
    built = Network(blueprint, {"default": ToyVocab}, torch.device("cpu"))
    for objective in built.objectives.values():
        objective.eval()
    return built


def tokens(rows):
    framed = [torch.tensor([ToyVocab.start, *row, ToyVocab.end]) for row in rows]
    return Tokens(torch.nn.utils.rnn.pad_sequence(framed, batch_first=True), torch.tensor([len(r) + 1 for r in rows]))


def batch(**fields):
    return Batch({role: tokens(rows) for role, rows in fields.items()}, torch.arange(len(fields["target"])))
