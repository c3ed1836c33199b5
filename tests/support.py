"""Small corpora, configs and readers that tests share."""

import json
import random
import shutil
import socket
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import torch
import yaml
from safetensors.torch import load_file

import seqloom as api
from seqloom.infra.journal import Journal
from seqloom.infra.places import Place
from seqloom.models.batch import Batch, Tokens
from seqloom.models.network import Network
from seqloom.models.settings.blueprint import Blueprint
from seqloom.models.settings.streams import Census
from seqloom.pipelines.finding import find_sources
from seqloom.pipelines.readers.base import ReadSettings
from seqloom.pipelines.sources import Wanted, allowing
from seqloom.shards.manifest import Prepared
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
TRANSFORMER = {"kind": "transformer", "width": 16, "layers": 2, "heads": 2, "dropout": 0}
PLUGINS = Path(__file__).parents[1] / "examples" / "plugins.py"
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


def read(location, wanted=("text",), **settings):
    """Each row's columns and then its label, and the lines of the bad rows. `location` may map columns to files."""
    settings, rows, bad = ReadSettings(**settings), [], []
    aligned = isinstance(location, dict) and {name: (Place.of(path),) for name, path in location.items()}
    for source in find_sources(aligned or (Place.of(location),), settings):
        for block in allowing(settings.max_bad_rows, [source], source.blocks(Wanted(texts=wanted, label="label"))):
            rows += zip(*(block.columns[column] for column in wanted), block.labels, strict=True)
            bad += [row.line for row in block.bad]
    return rows, bad


def saved(folder, name, content):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def corpus_config(folder, corpus, vocab=None, task=None, **more):
    task = task or {"objective": "language_model", "corpus": "pairs"}
    config = {"output": str(folder / "runs"), "corpora": {"pairs": corpus}, "tasks": {"t": task}}
    return config | {"vocabs": {"default": vocab or {"kind": "word"}}} | more


def prepare(*arguments, **options):
    report = api.prepare(corpus_config(*arguments, **options))
    return report, Prepared.open(report["prepared"])


def counts(report, split="train"):
    return {key: report["corpora"]["pairs"][split][key] for key in ("read", "kept", "dropped", "tokens")}


def vocabulary(prepared):
    return prepared.vocabularies(["default"])["default"]


def table(prepared, split="train"):
    shards = prepared.manifest.corpora["pairs"][split].shards
    return pa.concat_tables(pa.ipc.open_file((prepared.cache / shard).read_bytes()).read_all() for shard in shards)


def stored(prepared, split="train", column="text"):
    return list(map(vocabulary(prepared).decode, table(prepared, split)[f"{column}@default"].to_pylist()))


def shard_bytes(prepared):
    shards = [shard for split in prepared.manifest.corpora["pairs"].values() for shard in split.shards]
    return {name: (prepared.cache / name).read_bytes() for name in [*shards, *prepared.manifest.vocabs.values()]}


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


TOPICS = {"fruit": "apple pear plum fig lime", "metal": "iron zinc tin gold lead", "bird": "owl crow wren gull lark"}
PARAGRAPHS = {"objective": "paragraph_vector", "corpus": "topics", "dimensions": 12, "window": 2}


def topic_rows(count, seed=0):
    """Texts of filler and of one topic's words, sorted by their label."""
    rng, filler = random.Random(seed), ["the", "of", "and", "a", "to"]
    labels = sorted(rng.choices(list(TOPICS), [3, 2, 1], k=count))
    words = (rng.choices(TOPICS[label].split() + filler, k=rng.randint(6, 14)) for label in labels)
    return [{"text": " ".join(text), "label": label} for text, label in zip(words, labels, strict=True)]


def topics(folder, tasks, **train):
    counts = {"train": 240, "valid": 30, "test": 60}
    corpus = {s: write_jsonl(folder / f"{s}.jsonl", topic_rows(n, seed=n)) for s, n in counts.items()}
    return {
        "name": "topics",
        "output": str(folder / "runs"),
        "corpora": {"topics": corpus},
        "vocabs": {"default": {"kind": "word", "lowercase": True, "split_punctuation": True}},
        "tasks": tasks,
        "train": {"threads": 1, "device": "cpu"} | train,
        "tracking": {"enabled": False},
    }


def variational(folder):
    """The three variational objectives, each sharing a part with another."""
    tasks = {
        "vae": {
            "objective": "sentence_vae",
            "encoder": "reader",
            "decoder": "writer",
            "keep": 0.7,
            "anneal": "cyclical",
        },
        "nvdm": {"objective": "nvdm", "encoder": "counter", "alternate": 2},
        "sort": {"objective": "ssvae", "classifier": "counter", "encoder": "reader", "decoder": "writer", "labels": 12},
    }
    tasks["sort"] |= {"estimator": "sample", "labelled_batch": {"examples": 2}}
    tasks = {name: task | {"corpus": "topics", "latent": 2, "batch": {"examples": 7}} for name, task in tasks.items()}
    parts = {"reader": {"width": 8}, "writer": {"width": 8}, "counter": {"kind": "mlp", "width": 8}}
    return topics(folder, tasks, updates=12, checkpoint_every=5) | {"parts": parts}


def story(documents, sentences, seed=0):
    """Each sentence ends with the word that the next one is about."""
    rng, rows = random.Random(seed), []
    for document in range(documents):
        words = rng.choices(" ".join(TOPICS.values()).split(), k=sentences + 1)
        rows += [
            {"text": f"{a} {'so ' * rng.randint(0, 3)}{b}", "book": f"{seed}.{document}"} for a, b in pairwise(words)
        ]
    return rows


def with_plugins(config, file=PLUGINS):
    """The mixture with the example's policy, its part as the English encoder, and its objective."""
    count = {"objective": "length", "corpus": "pairs", "source": "en", "encoder": "english"}
    parts, tasks = config["parts"] | {"english": {"kind": "bag", "width": 16}}, config["tasks"] | {"count": count}
    return config | {"plugins": [str(file)], "mix": {"policy": "fade", "window": 6}, "parts": parts, "tasks": tasks}


def save(config, folder):
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return str(folder / "config.yaml")


def seqloom(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=240, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kill_when(arguments, reached):
    process = subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    deadline = time.monotonic() + 180
    try:
        while not reached():
            assert process.poll() is None, process.stderr.read().decode()
            assert time.monotonic() < deadline
            time.sleep(0.001)
    finally:
        process.kill()
        process.wait()
        process.stderr.close()


_NETWORK = "ip link set lo up && ip addr add 192.0.2.1/32 dev lo && ip route add default dev lo src 192.0.2.1"
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", f'{_NETWORK} && exec "$@"', "sh"]
"""The start of a command that gets a network of its own, so that a failure sends nothing anywhere.

It has an address besides loopback, since a program that finds none might bind loopback for that reason alone.
"""


def can_isolate():
    return all(map(shutil.which, ["unshare", "ip"])) and not subprocess.run([*ISOLATED, "true"]).returncode


def last_checkpoint(result):
    return Checkpoint.latest(Place.of(result["run"]) / "checkpoints")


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
    corpus = {"train": "unread", "images": {"conv": "unread"}, "image_size": 16, "vectors": {"projection": 5}}
    experiment = load_experiment({"corpora": {"c": corpus}, "parts": parts or {}, "tasks": tasks})
    census = Census(read=0, kept=0, dropped={}, cut=0, tokens_cut=0, examples=0, tokens=0, batches=0, stretch=0)
    census = census.model_copy(update={"read": 3, "classes": ("a", "b", "c")})
    sizes = {"rows": 0, "labelled": 3, "unlabelled": 9}
    census = {t: {s: census.model_copy(update={"examples": sizes[s]}) for s in experiment.streams(t)} for t in tasks}
    blueprint = Blueprint.model_construct(seed=seed, parts=experiment.parts, tasks=experiment.tasks, census=census)
    built = Network(blueprint, dict.fromkeys(blueprint.vocabs(), ToyVocab), torch.device("cpu"))
    for objective in built.objectives.values():
        objective.eval()
    return built


def tokens(rows):
    framed = [torch.tensor([ToyVocab.start, *row, ToyVocab.end]) for row in rows]
    return Tokens(torch.nn.utils.rnn.pad_sequence(framed, batch_first=True), torch.tensor([len(r) + 1 for r in rows]))


def batch(labels=None, **fields):
    rows = torch.arange(len(next(iter(fields.values()))))
    return Batch({role: tokens(given) for role, given in fields.items()}, rows, labels and torch.tensor(labels))
