"""The process that copies a journal into MLflow.

Its standard input gives the store and the run as a line of JSON, and later the run's final status. If that input
closes instead, the run was killed.
"""

import json
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from .journal import Journal, Record
from .storage import atomic
from .tracking import STORE_FILE, Store, TrackedRun, sqlite_uri, without_login

INTERVAL_SECONDS = 5
IDENTITY_TAG = "seqloom.identity"
TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}  # else the page opens on its chatbot tools


class Forwarder:
    """Sends each (metric, update) once, however often the run is resumed or the connection is made anew."""

    def __init__(self, store: Store, run: TrackedRun) -> None:
        if store.folder:
            Path(store.folder).mkdir(parents=True, exist_ok=True)
        # Processes that create one SQLite store, or one experiment in it, race each other.
        with FileLock(Path(store.folder, f"{STORE_FILE}.lock")) if store.folder else nullcontext():
            if store.folder and not Path(store.folder, STORE_FILE).exists():
                with atomic(Path(store.folder, STORE_FILE)) as new:  # a half-made store would never open again
                    MlflowClient(sqlite_uri(new)).search_experiments()
            self.client = MlflowClient(store.uri)
            found = self.client.get_experiment_by_name(run.experiment)
            artifacts = Path(store.folder, "mlflow.artifacts", run.experiment).as_uri() if store.folder else None
            experiment = (
                found.experiment_id
                if found
                else self.client.create_experiment(run.experiment, artifacts, TRAINING_VIEW)
            )
        earlier = self.client.search_runs([experiment], f"tags.`{IDENTITY_TAG}` = '{run.identity}'")
        tags = {IDENTITY_TAG: run.identity}
        entry = earlier[0] if earlier else self.client.create_run(experiment, tags=tags, run_name=run.name)
        self.run_id: str = entry.info.run_id
        self.client.log_batch(
            self.run_id,
            params=[Param(key, value) for key, value in run.params.items()],
            tags=[RunTag(key, value) for key, value in run.tags.items()],
        )
        self.client.update_run(self.run_id, status="RUNNING")
        self.sent_until = {
            key: max(point.step for point in self.client.get_metric_history(self.run_id, key))
            for key in entry.data.metrics
        }
        self.journal = Journal(Path(run.journal))

    def send_new(self) -> None:
        if points := self._unsent(self.journal.read_new()):
            self.client.log_batch(self.run_id, metrics=points)

    def _unsent(self, records: Sequence[Record]) -> list[Metric]:
        return [
            Metric(key, value, int(record.time * 1000), record.update)
            for record in records
            for key, value in record.metrics.items()
            if record.update > self.sent_until.get(key, -1)
        ]


def main() -> int:
    given = json.loads(sys.stdin.readline())
    store, run = Store(*given[0]), TrackedRun(*given[1])
    status = ThreadPoolExecutor(1).submit(sys.stdin.readline)
    forwarder = None
    with FileLock(f"{run.journal}.lock"):  # a killed run's forwarder may still be sending its last records
        while True:
            last = status.done()
            try:
                forwarder = forwarder or Forwarder(store, run)
                forwarder.send_new()
                if last:
                    forwarder.client.set_terminated(forwarder.run_id, status.result().strip() or "KILLED")
                    return 0
            except Exception as error:  # whatever went wrong, the journal still has everything
                forwarder = None
                if last:
                    print(without_login(" ".join(str(error).split()))[:200])
                    return 1
            wait([status], INTERVAL_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
