import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

import support
from seqloom.workflows.demo import CONFIG
from seqloom.workflows.experiment import load_experiment
from support import save, seqloom, write_lines


def test_help_and_prepare_import_nothing_heavy_that_they_do_not_need(config, tmp_path):
    def imported(*arguments):
        command = [sys.executable, "-X", "importtime", *support.COMMAND[1:], *arguments]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        return {line.split("|")[-1].strip() for line in log.splitlines()}

    assert imported("--help") & {"typer", "torch", "pyarrow", "pydantic", "numpy"} == {"typer"}
    heavy = {"apache_beam", "torch", "ray", "mlflow"}
    assert [imported("prepare", save(config, tmp_path)) & heavy for _ in range(2)] == [{"apache_beam"}, set()]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("corpora.pairs.test.de=missing.de", "missing.de: no such file"),
        ("corpora.pairs.train.de=valid.de", "train.en has 150 lines"),
        ("corpora.pairs.test.de=train.de", "test.en has 12 lines"),
        ("train.udpates=3", "unknown key 'udpates'. Did you mean 'updates'?"),
        ("tasks.translate.target=fr", "unknown column 'fr'"),
        ("corpora.pairs.train={en: empty, de: empty}", "corpora.pairs.train is empty"),
        ("corpora.pairs.train={en: blank, de: blank}", "corpora.pairs.train is empty"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_writes_nothing(config, tmp_path, override, message):
    write_lines(tmp_path / "empty", [])
    write_lines(tmp_path / "blank", ["", " "])
    finished = seqloom("train", save(config, tmp_path), override, "--json")
    assert (finished.returncode, finished.stdout) == (2, "")
    [line] = finished.stderr.splitlines()
    assert message in line
    assert not Path(config["output"]).exists()


def test_results_go_to_stdout_as_one_json_object(config, tmp_path):
    file = save(config, tmp_path)
    assert json.loads(seqloom("prepare", file, "--json").stdout)["corpora"]["pairs"]["train"]["kept"] == 150
    assert len(json.loads(seqloom("plan", file, "--order", "--json", "train.updates=4").stdout)["order"]) == 7
    rows = seqloom("preview", file, "pairs", "--limit", 3).stdout.splitlines()
    assert [tuple(json.loads(row).values()) for row in rows] == support.pairs(3)
    trained = seqloom("train", file, "--json")
    assert json.loads(trained.stdout)["tasks"]["rebuild"]["updates"] == 12
    assert "update 42/42 | translate loss" in trained.stderr
    assert "\x1b" not in trained.stderr


def test_a_terminal_gets_a_live_display_and_tables(config, tmp_path):
    ours, theirs = pty.openpty()
    command, shown = [*support.COMMAND, "train", save(config, tmp_path)], b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        with suppress(OSError):  # Linux reports the end of a terminal's output as an error
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert all(text in shown.decode() for text in ("━", "24/24", "valid bleu", "left", "57.14%"))


@pytest.mark.parametrize("example", sorted(Path(__file__).parents[2].glob("examples/*.yaml")), ids=lambda p: p.name)
def test_every_example_is_a_valid_config(example, monkeypatch):
    monkeypatch.setenv("SEQLOOM_DATA", "/data")
    assert load_experiment(example).active_tasks


def test_the_demo_gathers_its_own_corpus_and_shows_shares_scores_and_outputs(tmp_path):
    short = yaml.safe_load(CONFIG) | {"train": {"updates": 8, "device": "cpu"}, "tracking": {"enabled": False}}
    (tmp_path / "demo.yaml").write_text(yaml.safe_dump(short, sort_keys=False))
    finished = seqloom("demo", tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert all(text in finished.stdout for text in ("80.00%", "perplexity", "the model's name"))
    assert len((tmp_path / "docstrings.jsonl").read_text().splitlines()) > 2000
