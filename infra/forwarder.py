"""The process that copies a journal into MLflow, with plots of it.

Its standard input gives the store and the run as a line of JSON, and later the run's final status. If that input
closes instead, the run was killed.
"""

import json
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from filelock import FileLock
from mlflow.entities import Metric, Param, Run, RunTag

from .journal import Journal, Record
from .places import Place
from .registry import IDENTITY_TAG, client_of, creating, find_run, log_model
from .storage import local_file
from .tracking import Store, TrackedRun, without_login

INTERVAL_SECONDS = 5
PLOT_SECONDS = 300
PARENT_TAG, NAME_TAG = "mlflow.parentRunId", "mlflow.runName"
ARTIFACT_ENDINGS = ".png", ".pdf", ".csv"
TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}  # else the page opens on its chatbot tools


class Forwarder:
    """Sends each (metric, update) once, however often the run is resumed or the connection is made anew."""

    def __init__(self, store: Store, run: TrackedRun) -> None:
        self.client = client_of(store)
        with creating(store):
            found = self.client.get_experiment_by_name(run.experiment)
            artifacts = Path(store.folder, "mlflow.artifacts", run.experiment).as_uri() if store.folder else None
            experiment = (
                found.experiment_id
                if found
                else self.client.create_experiment(run.experiment, artifacts, TRAINING_VIEW)
            )
        entry = self._entry(experiment, run)
        self.run_id: str = entry.info.run_id
        tags = {**run.tags}
        if run.parent:
            tags |= {PARENT_TAG: self._entry(experiment, run.parent).info.run_id, NAME_TAG: run.name}
        self.client.log_batch(
            self.run_id,
            params=[Param(key, value) for key, value in run.params.items()],
            tags=[RunTag(key, value) for key, value in tags.items()],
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
            self.sent_until |= {point.key: point.step for point in points}

    def send_files(self, folder: Place) -> None:
        for place, _ in folder.list():
            if place.name.endswith(ARTIFACT_ENDINGS):
                with local_file(place) as file:
                    self.client.log_artifact(self.run_id, str(file))

    def _entry(self, experiment: str, run: TrackedRun) -> Run:
        with FileLock(f"{run.journal}.entry.lock"):  # the trials of a sweep all look for their parent at once
            earlier = find_run(self.client, experiment, run.identity)
            tags = {IDENTITY_TAG: run.identity}
            return earlier or self.client.create_run(experiment, tags=tags, run_name=run.name)

    def _unsent(self, records: Sequence[Record]) -> list[Metric]:
        return [
            Metric(key, value, int(record.time * 1000), record.update)
            for record in records
            for key, value in record.metrics.items()
            if record.update > self.sent_until.get(key, -1)
        ]


def draw(run: TrackedRun) -> None:
    folder, journal = Place.of(run.artifacts), Path(run.journal)
    drawn = [place.info().mtime_ns or 0 for place, _ in folder.list()]
    if run.main_metrics and (len(drawn) < 2 or min(drawn) <= journal.stat().st_mtime_ns):
        from .plots import draw_run

        draw_run(Journal(journal).read_new(), run.main_metrics, folder)


def main() -> int:
    given = json.loads(sys.stdin.readline())
    store, run = Store(*given[0]), TrackedRun(*given[1])
    run = run._replace(parent=run.parent and TrackedRun(*run.parent))
    status = ThreadPoolExecutor(1).submit(sys.stdin.readline)
    forwarder, drawn_at = None, time.monotonic()
    with FileLock(f"{run.journal}.lock"):  # a killed run's forwarder may still be sending its last records
        while True:
            last = status.done()
            plots_due = last or time.monotonic() > drawn_at + PLOT_SECONDS
            try:
                try:
                    forwarder = forwarder or Forwarder(store, run)
                    forwarder.send_new()
                finally:  # the plots do not need MLflow
                    if plots_due:
                        drawn_at = time.monotonic()
                        draw(run)
                if plots_due:
                    forwarder.send_files(Place.of(run.artifacts))
                if last and run.model and status.result().strip() == "FINISHED":
                    log_model(forwarder.client, forwarder.run_id, Place.of(run.model))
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
