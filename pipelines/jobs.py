"""The Beam pipelines. Each is one chain whose results are files, written atomically, so a retry does no harm."""

import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.options.pipeline_options import PipelineOptions

from .. import errors
from ..errors import ConfigError, SeqloomError
from ..infra.places import Place
from ..infra.storage import write_text
from ..infra.threads import threaded_map
from .runner import BeamSettings
from .surveys import Reading, Survey, SurveyWork
from .work import Work

log = logging.getLogger(__name__)

FAN_IN = 16
LEAST_REDUCED_BYTES = 32 * 2**20
PROGRESS_SECONDS = 10

Key = tuple[int, int]
"""A survey's number, and a group of its readings."""

_in_process: dict[int, Sequence[Any]] = {}
"""Items that an element only refers to: Beam would take seconds to serialise those of many files."""


@dataclass(frozen=True)
class Summary:
    survey: Survey
    result: Place
    table: pa.Table

    @cached_property
    def size(self) -> int:
        """Arrow walks the table for this, and the combiner asks again with every input."""
        return self.table.nbytes


def run_works(works: Sequence[Work], settings: BeamSettings) -> None:
    _run(_run_work, works, settings)


def run_surveys(works: Sequence[SurveyWork], settings: BeamSettings) -> None:
    # Dask brings all of a key's values to one worker, so on a cluster they are combined in a tree.
    groups = 1 if settings.in_process else max(len(work.readings) for work in works)
    items = [
        ((number, index % groups), work.survey, work.result, reading)
        for number, work in enumerate(works)
        for index, reading in enumerate(work.readings)
    ]
    steps = []
    while groups > 1 or not steps:
        groups = -(-groups // FAN_IN)
        steps += [
            f"Group into {groups}" >> beam.MapTuple(_regroup),
            f"Reduce to {groups}" >> beam.CombinePerKey(Reduce()),
        ]
    _run(_summarise, items, settings, *steps, "Write result" >> beam.MapTuple(_finish))


def _run_work(work: Work) -> None:
    work.run()


def _summarise(item: tuple[Key, Survey, Place, Reading]) -> tuple[Key, Summary]:
    key, survey, result, reading = item
    return key, Summary(survey, result, survey.summarise(reading))


def _regroup(key: Key, summary: Summary) -> tuple[Key, Summary]:
    return (key[0], key[1] // FAN_IN), summary


def _finish(_: Key, summary: Summary) -> None:
    write_text(summary.result, summary.survey.finish(summary.table))


class Reduce(beam.CombineFn):
    """Gathers summaries until they outweigh the one already reduced, so that the whole costs linear time."""

    def create_accumulator(self) -> list[Summary]:
        return []

    def add_input(self, mutable_accumulator: list[Summary], element: Summary) -> list[Summary]:
        first, *others = gathered = [*mutable_accumulator, element]
        heavy = sum(other.size for other in others) > max(first.size, LEAST_REDUCED_BYTES)
        return self.compact(gathered) if heavy else gathered

    def merge_accumulators(self, accumulators: Iterable[list[Summary]]) -> list[Summary]:
        merged: list[Summary] = []
        for summary in (summary for accumulator in accumulators for summary in accumulator):
            merged = self.add_input(merged, summary)
        return merged

    def compact(self, accumulator: list[Summary]) -> list[Summary]:
        return [self.extract_output(accumulator)] if len(accumulator) > 1 else accumulator

    def extract_output(self, accumulator: list[Summary]) -> Summary:
        first = accumulator[0]
        table = first.survey.reduce(pa.concat_tables(summary.table for summary in accumulator))
        pa.default_memory_pool().release_unused()
        return replace(first, table=table)


def _each(element: int | Sequence[Any], function: Callable[[Any], Any], threads: int) -> Iterator[Any]:
    items = _in_process[element] if isinstance(element, int) else element
    noted = time.monotonic()
    for done, result in enumerate(threaded_map(function, items, threads), 1):
        if done < len(items) and time.monotonic() - noted > PROGRESS_SECONDS:
            noted = time.monotonic()
            log.info("%d of %d done", done, len(items))
        yield result


def _run(function: Callable[[Any], Any], items: Sequence[Any], settings: BeamSettings, *steps: Any) -> None:
    """A cluster gets an element an item. This process is one worker, so it gets one element, and threads."""
    local = settings.in_process
    elements = [id(items)] if local else [[item] for item in items]
    _in_process[id(items)] = items
    result = None
    try:
        pipeline = beam.Pipeline(options=PipelineOptions(settings.flags()))
        chain = pipeline | "Sources" >> beam.Create(elements, reshuffle=not local)
        for step in ("Read" >> beam.FlatMap(_each, function, settings.local_threads), *steps):
            chain |= step
        result = pipeline.run()
        result.wait_until_finish()
    except SystemExit:  # from argparse, which has said why
        raise ConfigError("beam.options: Beam refuses one of them. Correct it.") from None
    except Exception as error:
        raise _ours(error, settings) from None
    finally:
        _in_process.pop(id(items), None)
        pa.default_memory_pool().release_unused()
        if client := getattr(result, "client", None):  # Dask's runner leaves it open
            client.close()


def _ours(error: Exception, settings: BeamSettings) -> BaseException:
    """Some runners hand back an error as the text of its traceback, and all add the name of the step."""
    if str(error).startswith(KeyboardInterrupt.__name__):
        return KeyboardInterrupt()
    if isinstance(error, SeqloomError):
        return type(error)(str(error).split(" [while running ")[0])
    if found := re.findall(rf"{errors.__name__}\.(\w+Error): (.*?)(?: \[while running .*)?$", str(error), re.MULTILINE):
        return getattr(errors, found[-1][0])(found[-1][1])
    if settings.runner == "local":
        return error
    reason = str(error).strip()[-2000:] or type(error).__name__
    return SeqloomError(f"The {settings.runner} runner failed: {reason}\nCheck `beam`. Finished shards are kept.")
