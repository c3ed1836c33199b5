"""`sweep` and `compare`, with real Ray and MLflow."""

import csv
import json
import statistics
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import stats

import seqloom
import support
from support import last_checkpoint, same_bits

RATES = [1e30, 1e-12, 0.02, -1]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """One rate diverges and one is no rate at all. The sweep is killed once, in the middle of a trial."""
    folder = tmp_path_factory.mktemp("sweep")
    config = support.mixture(folder)
    config["train"] |= {"updates": 60, "checkpoint_every": 5, "gradient_cosines": 20}
    grid = f"train.learning_rate={','.join(map(str, RATES))}"
    arguments = [
        "sweep",
        support.save(config, folder),
        grid,
        "tasks.model.source=[de]",
        "--seeds",
        "2",
        "--parallel",
        "2",
    ]

    def second_trial_has_saved():  # whichever trial began first
        saved = folder.glob("runs/numbers/*/checkpoints/[0-9]*/checkpoint.json")
        return any("1e-12" in (path.parents[2] / "run.json").read_text() for path in saved)

    support.kill_when(arguments, second_trial_has_saved)
    finished = support.seqloom(*arguments, "--json")
    assert finished.returncode == 1, finished.stderr
    return config, json.loads(finished.stdout)


def test_failed_trials_end_no_others_and_the_best_point_is_chosen_on_validation(swept):
    _, result = swept
    errors = [run["error"] for run in result["runs"]]
    assert ["not finite" in errors[0], errors[1], errors[2], "greater than 0" in errors[3]] == [True, None, None, True]
    assert (result["failed"], [len(point["runs"]) for point in result["points"]]) == (4, [0, 2, 2, 0])
    assert result["best"]["values"] == {"train.learning_rate": 0.02}
    scores = [result["runs"][n]["tasks"]["model"]["metrics"]["test"]["perplexity"] for n in (2, 6)]
    spread = {"mean": statistics.mean(scores), "sd": statistics.stdev(scores), "values": scores}
    assert result["best"]["tasks"]["model"]["test"] == spread


def test_a_killed_sweep_goes_on_and_each_trial_is_the_run_that_train_would_make(swept, tmp_path):
    config, result = swept
    assert result["runs"][1]["resumed_from"] > 0
    alone = seqloom.train(config, {"train.learning_rate": 1e-12, "output": tmp_path, "tracking.enabled": False})
    assert Path(alone["run"]).name == Path(result["runs"][1]["run"]).name
    assert same_bits(*(last_checkpoint(run).tensors("optimizer") for run in (alone, result["runs"][1])))
    assert len(list(Path(config["output"]).glob("shard.cache/sets/*"))) == 1


def test_the_files_and_the_nested_runs(swept):
    from mlflow import MlflowClient

    config = swept[0] | {"tracking": {}}
    result = seqloom.sweep(config, {"train.learning_rate": [1e-12, 0.02], "seed": 2})
    folder, trial = Path(result["sweep"]), result["runs"][1]
    assert (trial["run"], trial["resumed_from"]) == (swept[1]["runs"][6]["run"], 105)
    assert [(folder / name).read_bytes()[:4] for name in ("scores.png", "scores.pdf")] == [b"\x89PNG", b"%PDF"]
    results, curves = (
        list(csv.reader((folder / f"{name}.csv").read_text().splitlines())) for name in ("results", "curves")
    )
    bleu = trial["tasks"]["translate"]["metrics"]["valid"]["bleu"]
    assert ["0.02", "2", "translate", "valid", "bleu", str(bleu), trial["run"]] in results
    assert ["0.02", "2", "105", "translate/valid/bleu", str(bleu)] in curves

    client = MlflowClient(f"sqlite:///{config['output']}/mlflow.db")
    runs = {
        run.info.run_name: run for run in client.search_runs([client.get_experiment_by_name("numbers").experiment_id])
    }
    parent, child = runs.pop(folder.name), runs["train.learning_rate=0.02 seed=2"]
    assert [run.data.tags["mlflow.parentRunId"] for run in runs.values()] == [parent.info.run_id] * 2
    assert parent.data.metrics["best/translate/valid/bleu"] == result["best"]["tasks"]["translate"]["valid"]["mean"]
    files = [{file.path for file in client.list_artifacts(run.info.run_id)} for run in (parent, child)]
    assert files == [
        {Path(file).name for file in result["files"]},
        {"curves.png", "shares.png", "cosines.png", "model"},
    ]


def test_compare_agrees_with_scipy_and_needs_seeds_to_call_a_difference_real(swept):
    untrained, trained = (point["runs"] for point in swept[1]["points"][1:3])
    found = seqloom.compare(untrained[0], trained[0], task="translate", metric="nll", split="valid")["tasks"][
        "translate"
    ]
    nll = [
        [
            np.array(pq.read_table(Path(run, "outputs/translate.valid.parquet"))["counts/nll"].to_pylist())[:, 0]
            for run in side
        ]
        for side in (untrained, trained)
    ]
    theirs = stats.bootstrap((nll[1][0] - nll[0][0],), np.mean, method="percentile", rng=0).confidence_interval
    assert found["runs"]["difference"] == pytest.approx((nll[1][0] - nll[0][0]).mean())
    assert found["runs"]["interval"] == pytest.approx(theirs, abs=0.05 * (theirs.high - theirs.low))
    assert found["seeds"]["p_seeds"] == pytest.approx(stats.ttest_ind(*np.mean(nll, axis=2), equal_var=False).pvalue)
    assert (found["better"], found["runs"]["p"] < 0.002) == ("b", True)
    assert found["real"] is (found["seeds"]["p_seeds"] < 0.05)

    same = seqloom.compare(trained[0], trained[0])["tasks"]["translate"]
    assert (same["split"], same["runs"]["p"], same["seeds"], same["real"]) == ("test", 1, None, False)
    assert seqloom.compare(*untrained)["tasks"]["model"]["real"] is not True
    assert "2 and 2 seeds" in support.seqloom("compare", untrained[0], trained[1]).stdout


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        (["tasks.rebuild.alhpa=0,1"], "Did you mean 'alpha'"),
        (["tasks.rebuild.alpha=0,,1"], "an empty value"),
        (["tasks.rebuild.alpha=1,1"], "has one twice"),
        ({"train.updates": range(1, 2000)}, "the limit is 1,000"),
    ],
)
def test_a_grid_that_cannot_run_is_refused_before_any_work(config, grid, message):
    with pytest.raises(seqloom.ConfigError, match=message):
        seqloom.sweep(config, grid)
    assert not Path(config["output"]).exists()
