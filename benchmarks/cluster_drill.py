"""A mixture on two Ray nodes that share only S3. MLflow is down for a minute, a node dies, and another joins.

Run it as root: `python benchmarks/cluster_drill.py [UPDATES]`. It exits 1 if a check fails.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import testbed
from testbed import BIN, MLFLOW_PASSWORD, RAY_PORT, SECRETS, TRACKING_URI, Host, until

from seqloom.infra.journal import Journal, Record
from seqloom.infra.places import Place

BUCKET, OUTAGE_SECONDS, ALPHAS = "drill", 60, {"translate": 1, "rebuild": 0.3, "model": 0.07}


def config(head: Host, updates: int) -> dict[str, object]:
    data, batch = f"{os.environ['SEQLOOM_DATA']}/multi30k", {"corpus": "m30k", "batch": {"examples": 64}}
    splits = {"train": "train", "valid": "val"}
    tasks = {
        "translate": {"objective": "seq2seq", "source": "en", "target": "de", "encoder": "en", "decoder": "de"},
        "rebuild": {"objective": "autoencoder", "source": "en", "encoder": "en"},
        "model": {"objective": "language_model", "source": "de", "decoder": "de"},
    }
    return {
        "name": "drill",
        "output": f"s3://{BUCKET}/runs",
        "cluster": {"address": f"{head.address}:{RAY_PORT}"},
        "tracking": {"uri": "${DRILL_STORE}"},
        "corpora": {"m30k": {s: {c: f"{data}/{n}.{c}.gz" for c in ("en", "de")} for s, n in splits.items()}},
        "vocabs": {"default": {"size": 2000}},
        "parts": {"en": {"width": 128}, "de": {"width": 128, "attention": True}},
        "tasks": {name: task | batch | {"alpha": ALPHAS[name]} for name, task in tasks.items()},
        "train": {"updates": updates, "workers": [1, 2], "checkpoint_every": 400, "validate_every": updates // 2},
    }


def speed(records: list[Record], start: float, end: float) -> float:
    """Updates a second by the clock, so that any waiting counts."""
    first, *_, last = (r for r in records if r.kind == "train" and start <= r.time <= end)
    return (last.update - first.update) / (last.time - first.time)


def everything_written(folder: Path) -> Iterator[tuple[object, bytes]]:
    """Logs, Ray's own among them, MLflow's database, and every object in the bucket."""
    yield from ((file, file.read_bytes()) for file in folder.rglob("*") if file.is_file())
    yield from ((p, p.read_bytes()) for p, is_dir in Place.of(f"s3://{BUCKET}").list(recursive=True) if not is_dir)


def drill(folder: Path, updates: int) -> dict[str, bool]:
    _, mlflow = testbed.start_services(folder, BUCKET)
    head, second = Host(folder, 2), Host(folder, 3)
    head.start_ray(head, "--include-dashboard=false")
    second.start_ray(head)
    (head.tmp / "drill.yaml").write_text(json.dumps(config(head, updates)))
    log, command = head.tmp / "train.log", ["env", f"DRILL_STORE={TRACKING_URI}", BIN / "seqloom"]

    began = time.monotonic()
    unshared = head.start(*command, "train", "drill.yaml", "output=/tmp/runs", stderr=subprocess.PIPE)
    refusal = unshared.communicate()[1]
    print(f"An output that one node cannot see: exit {unshared.returncode} in {time.monotonic() - began:.0f} s")

    train = head.start(*command, "train", "drill.yaml", "--json", stdout=subprocess.PIPE, stderr=log.open("w"))

    def records() -> list[Record]:
        if train.poll() is not None:
            sys.exit(f"The run ended before the drill did. Give more updates.\n{log.read_text()}")
        return [record for file in head.tmp.glob("home/**/journal.jsonl") for record in Journal(file).read_new()]

    def trains_again(starts: int) -> float:
        seconds = until("a restart", lambda: records() and log.read_text().count("Starting Ray Train") >= starts)
        now = time.time()
        return seconds + until("training", lambda: any(record.time > now for record in records()))

    until("training", lambda: len(records()) > 20)
    time.sleep(OUTAGE_SECONDS)
    mlflow.kill()
    down = time.time()
    time.sleep(OUTAGE_SECONDS)
    before, during = (speed(records(), start, start + OUTAGE_SECONDS) for start in (down - OUTAGE_SECONDS, down))
    print(f"Updates a second in the minute before MLflow went down: {before:.1f}; in the minute after: {during:.1f}")
    mlflow.start()
    second.pull_plug()
    print(f"Training again {trains_again(2):.0f} s after a node died")
    Host(folder, 4).start_ray(head)
    print(f"Training on two nodes again {trains_again(3):.0f} s after another joined")
    printed = train.communicate()[0]
    print(*(line for line in log.read_text().splitlines() if not line.startswith("update")), sep="\n")
    result = json.loads(printed)

    from mlflow import MlflowClient

    client = MlflowClient(TRACKING_URI)
    [run] = client.search_runs([client.get_experiment_by_name("drill").experiment_id])
    (stored := folder / "journal.jsonl").write_bytes((Place.of(result["run"]) / "journal.jsonl").read_bytes())
    points = sorted((key, r.update) for r in Journal(stored).read_new() for key in r.metrics)
    logged = sorted((k, p.step) for k in run.data.metrics for p in client.get_metric_history(run.info.run_id, k))
    plan = json.loads(head.start(*command, "plan", "drill.yaml", "--json", stdout=subprocess.PIPE).communicate()[0])
    counts = [
        {t: [r[key] for key in ("updates", "examples", "tokens")] for t, r in x["tasks"].items()}
        for x in (result, plan)
    ]
    secrets, files = (
        [secret.encode() for secret in (*SECRETS.values(), MLFLOW_PASSWORD)],
        list(everything_written(folder)),
    )
    leaks = [str(file) for file, content in files if any(secret in content for secret in secrets)]
    print(
        f"Updates, examples and tokens: {counts[0]}\n{len(logged):,} points in MLflow, {len(points):,} in the journal"
    )
    print(f"{len(files):,} files searched for credentials; found in: {leaks or 'none'}")
    return {
        "unshared output refused": unshared.returncode == 2 and second.address in refusal,
        "2, 1 and 2 workers": [line.split()[4] for line in log.read_text().splitlines() if "Ray Train with" in line]
        == ["2", "1", "2"],
        "exact counts": counts[0] == counts[1]
        and all(counts[0][t][0] == round(updates * a) for t, a in ALPHAS.items()),
        "throughput holds": during > 0.9 * before,
        "every metric once": logged == points and run.info.status == "FINISHED",
        "no credentials": not leaks,
    }


if __name__ == "__main__":
    testbed.isolate()
    with tempfile.TemporaryDirectory(prefix="drill-", ignore_cleanup_errors=True) as scratch:
        checks = drill(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 6000)
    for name, passed in checks.items():
        print("passed" if passed else "FAILED", name)
    sys.exit(not all(checks.values()))
