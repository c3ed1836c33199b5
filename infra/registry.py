"""MLflow's store from this process: its runs' models, their registered versions, and the alias `champion`."""

import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from filelock import FileLock

from ..errors import ConfigError, SeqloomError, suggest
from .cluster import environment
from .places import Place
from .storage import atomic, is_full_disk, local_file
from .tracking import STORE_FILE, Store, mlflow_environment, sqlite_uri, without_login

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

CHAMPION, MODEL, IDENTITY_TAG = "champion", "model", "seqloom.identity"
REGISTERED = re.compile(r"models:/+(?P<name>[^/@]+)(?:@(?P<alias>[\w-]+)|/(?P<version>\d+))/?")


def client_of(store: Store) -> "MlflowClient":
    from mlflow import MlflowClient

    with creating(store):
        if store.folder and not Path(store.folder, STORE_FILE).exists():
            with atomic(Path(store.folder, STORE_FILE)) as new:  # a half-made store would never open again
                MlflowClient(sqlite_uri(new)).search_experiments()
        return MlflowClient(store.uri, store.uri)


def creating(store: Store) -> Any:
    """Processes that create one SQLite store, or one experiment in it, race each other."""
    return FileLock(Path(store.folder, f"{STORE_FILE}.lock")) if store.folder else nullcontext()


def find_run(client: "MlflowClient", experiment_id: str, identity: str) -> "Run | None":
    return next(iter(client.search_runs([experiment_id], f"tags.`{IDENTITY_TAG}` = '{identity}'")), None)


def log_model(client: "MlflowClient", run_id: str, model: Place) -> None:
    """Copy the files of the model folder that the run's artifacts lack, or have only a part of."""
    files = [place for place, is_folder in model.list(recursive=True) if not (is_folder or place.name.startswith("."))]
    for folder in sorted({file.parent for file in files}):
        path = folder.path.replace(model.path, MODEL, 1)
        sizes = {Path(found.path).name: found.file_size for found in client.list_artifacts(run_id, path)}
        for file in (file for file in files if file.parent == folder and sizes.get(file.name) != file.info().size):
            with local_file(file) as copy:
                client.log_artifact(run_id, str(copy), path)


class Version(NamedTuple):
    number: int
    run_id: str | None
    source: str
    tags: Mapping[str, str]


class Registry:
    """One registered model."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        with self._errors():
            self._client = client_of(store)

    @classmethod
    def existing(cls, store: Store, name: str) -> "Registry":
        where = "Name the store with --tracking-uri or MLFLOW_TRACKING_URI."
        if store.folder and not Path(store.folder, STORE_FILE).exists():
            raise ConfigError(f"{store.folder} has no {STORE_FILE}, in which to look for the model {name!r}. {where}")
        registry = cls(store, name)
        if registry._aliases() is None:
            with registry._errors():
                known = [model.name for model in registry._client.search_registered_models()]
            raise ConfigError(f"{without_login(store.uri)} has no model {name!r}. {suggest(name, known)} {where}")
        return registry

    def champion(self) -> Version | None:
        number = (self._aliases() or {}).get(CHAMPION)
        return None if number is None else self.version(int(number))

    def aliased(self, alias: str) -> Version:
        if alias not in (aliases := self._aliases() or {}):
            raise ConfigError(f"The model {self.name!r} has no alias {alias!r}. {suggest(alias, aliases)}")
        return self.version(int(aliases[alias]))

    def version(self, number: int) -> Version:
        with self._errors(), self._if_it_exists():
            found = self._client.get_model_version(self.name, str(number))
            return Version(number, found.run_id or None, found.source or "", found.tags)
        raise ConfigError(f"The model {self.name!r} has no version {number}. `seqloom ui` lists them.")

    def tagged(self, key: str, value: str) -> Version | None:
        with self._errors():
            found = self._client.search_model_versions(f"name = '{self.name}' and tags.`{key}` = '{value}'")
        return self.version(int(found[0].version)) if found else None

    def register(
        self, experiment: str, identity: str, model: Place, tags: Mapping[str, str], notes: Mapping[str, Any]
    ) -> Version:
        """A version exists only once its run has the whole model, and the `notes`, which are JSON files by name."""
        with self._errors():
            found = self._client.get_experiment_by_name(experiment)
            if not (run := found and find_run(self._client, found.experiment_id, identity)):
                raise SeqloomError("MLflow has not got the run yet. The same command sends it, and goes on.")
            log_model(self._client, run_id := run.info.run_id, model)
            for name, content in notes.items():
                self._client.log_dict(run_id, content, name)
            if self._aliases() is None:
                self._client.create_registered_model(self.name)
            made = self._client.create_model_version(self.name, f"{run.info.artifact_uri}/{MODEL}", run_id, dict(tags))
        return self.version(int(made.version))

    def note(self, version: Version, name: str) -> Any:
        with self._errors(), tempfile.TemporaryDirectory(prefix="seqloom-") as scratch:
            return json.loads(Path(self._client.download_artifacts(str(version.run_id), name, scratch)).read_bytes())

    def tag(self, version: Version, key: str, value: str) -> None:
        with self._errors():
            self._client.set_model_version_tag(self.name, str(version.number), key, value)

    def crown(self, version: Version) -> None:
        with self._errors():
            self._client.set_registered_model_alias(self.name, CHAMPION, str(version.number))

    def download(self, version: Version, scratch: Path) -> Place:
        with self._errors():
            from mlflow.artifacts import download_artifacts

            uri = self._client.get_model_version_download_uri(self.name, str(version.number))
            return Place.of(download_artifacts(uri, dst_path=str(scratch), tracking_uri=self.store.uri))

    def run_tags(self, version: Version) -> Mapping[str, str]:
        with self._errors(), self._if_it_exists():
            return self._client.get_run(version.run_id).data.tags if version.run_id else {}
        return {}

    def _aliases(self) -> Mapping[str, Any] | None:
        """None if there is no such model."""
        with self._errors(), self._if_it_exists():
            return self._client.get_registered_model(self.name).aliases
        return None

    @contextmanager
    def _if_it_exists(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if getattr(error, "error_code", None) != "RESOURCE_DOES_NOT_EXIST":
                raise

    @contextmanager
    def _errors(self) -> Iterator[None]:
        quiet = {"MLFLOW_LOGGING_LEVEL": "ERROR", "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}
        try:
            with environment(quiet | mlflow_environment()):
                yield
        except Exception as error:  # MLflow's, its database's and its HTTP library's have no common base
            if isinstance(error, SeqloomError) or is_full_disk(error):
                raise
            problem = f"The MLflow store {self.store.uri} failed ({' '.join(str(error).split())})"
            raise SeqloomError(f"{without_login(problem)[:400]}. Nothing is lost; try again when it works.") from None
