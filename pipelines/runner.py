"""Where Beam runs. Beam itself is imported only when there is work for it."""

import gc
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from ..errors import SeqloomError
from ..infra.places import Place
from ..infra.threads import IO_THREADS, threaded_map
from ..settings import Settings
from .surveys import SurveyWork
from .work import Work

log = logging.getLogger(__name__)


MOST_THREADS = 4  # parsing holds the interpreter lock, so more would add memory and no speed
COLLECT_AFTER_OBJECTS = 500_000  # rows form no cycles, and searching them for some takes a fifth of the time
RUNNERS = {
    "local": ("FnApiRunner", None),
    "dask": ("apache_beam.runners.dask.dask_runner.DaskRunner", "dask_client_address"),
    "portable": ("PortableRunner", "job_endpoint"),
    "flink": ("FlinkRunner", "flink_master"),
    "spark": ("SparkRunner", "spark_master_url"),
    "dataflow": ("DataflowRunner", None),
}
"""Beam's name for each, and the option that takes its address."""


class BeamSettings(Settings):
    runner: Literal["local", "dask", "portable", "flink", "spark", "dataflow"] = "local"
    address: str | None = None
    threads: PositiveInt | None = None
    options: dict[str, bool | str | list[str]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _can_start(self) -> Self:
        option = RUNNERS[self.runner][1]
        if self.address and not option:
            raise ValueError(f"`runner: {self.runner}` takes no address. Name the runner that it belongs to.")
        # Without one, Beam would start a cluster of its own that listens on every interface.
        if self.runner in ("dask", "portable") and not (
            self.address or {option, "dask_scheduler_file"} & {*self.options}
        ):
            raise ValueError(f"`runner: {self.runner}` needs the `address` of its cluster, as in HOST:PORT.")
        return self

    @property
    def in_process(self) -> bool:
        return self.runner == "local" and not {"direct_running_mode", "runner"} & {*self.options}

    @property
    def local_threads(self) -> int:
        return self.threads or min(os.cpu_count() or 1, MOST_THREADS)

    def flags(self) -> list[str]:
        name, address_option = RUNNERS[self.runner]
        options: dict[str, bool | str | list[str]] = {"runner": name, "no_pipeline_type_check": True}
        if self.runner == "local":  # Beam's default runner downloads a program, and this one's other modes open ports
            options["direct_running_mode"] = "in_memory"
        if self.runner == "dask" and "dask_npartitions" not in self.options:
            options["dask_partition_size"] = "1"
        if address_option and self.address:
            options[address_option] = self.address
        given = [(key.lstrip("-"), value) for key, value in (options | self.options).items() if value is not False]
        each = [(key, one) for key, value in given for one in (value if isinstance(value, list) else [value])]
        return [f"--{key}" if value is True else f"--{key}={value}" for key, value in each]


class Runner:
    def __init__(self, settings: BeamSettings, before_jobs: Callable[[], None] = lambda: None) -> None:
        self.settings, self._before_jobs = settings, before_jobs

    @staticmethod
    def unfinished[WorkT: Work](works: Sequence[WorkT], folder: Place) -> list[WorkT]:
        """Each distinct work that lacks a result. They all write under the folder."""
        exists = (
            Place.exists if folder.is_local else {entry.place for entry in folder.list(recursive=True)}.__contains__
        )
        distinct = {tuple(work.results): work for work in works}
        return [work for results, work in distinct.items() if not all(map(exists, results))]

    def run(self, doing: str, works: Sequence[Work]) -> None:
        if works:
            self._before_jobs()
            log.info("%s %d source%s", doing, len(works), "s" * (len(works) > 1))
            with self._beam([work.results[-1] for work in works]):
                from .jobs import run_works

                run_works(works, self.settings)

    def survey(self, doing: str, works: Sequence[SurveyWork]) -> None:
        if works:
            self._before_jobs()
            log.info("%s", doing)
            with self._beam([work.result for work in works]):
                from .jobs import run_surveys

                run_surveys(works, self.settings)

    @contextmanager
    def _beam(self, results: Sequence[Place]) -> Iterator[None]:
        if self.settings.runner == "dask" and not find_spec("distributed"):
            raise SeqloomError("beam.runner is dask, which is not installed. Install Seqloom with its `dask` extra.")
        handler = logging.NullHandler()  # finding none, Beam would install one in the caller's program
        logging.root.addHandler(handler)
        thresholds = gc.get_threshold()
        gc.set_threshold(COLLECT_AFTER_OBJECTS)
        try:
            yield
        finally:
            logging.root.removeHandler(handler)
            gc.set_threshold(*thresholds)
        # A runner may report success for a pipeline that did not run, or that wrote to its workers' own disks.
        for place, exists in zip(results, threaded_map(Place.exists, results, IO_THREADS), strict=True):
            if not exists:
                raise SeqloomError(
                    f"The {self.settings.runner} runner finished, but {place} is not there. Give an `output` that "
                    "this machine and all workers share."
                )
