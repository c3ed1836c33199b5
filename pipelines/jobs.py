"""The Beam pipelines. Each is one chain whose results are files, written atomically, so a retry does no harm."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.options.pipeline_options import PipelineOptions

from ..errors import SeqloomError
from ..infra.storage import write_text
from .work import ShardWork, SurveyWork


def run_surveys(works: Sequence[SurveyWork]) -> None:
    def summarise(element: tuple[int, int]) -> Iterator[tuple[int, tuple[int, pa.Table]]]:
        number, reading = element
        unit, columns = works[number].readings[reading]
        for block in filter(len, unit.training_blocks()):
            yield number, (number, works[number].survey.summarise(unit, block, columns))

    def reduce(summaries: Iterable[tuple[int, pa.Table]]) -> tuple[int, pa.Table]:
        numbers, tables = zip(*summaries, strict=True)
        reduced = works[numbers[0]].survey.reduce(pa.concat_tables(tables))
        # Beam pickles what it passes on, and each slice in a table would bring along the whole array behind it.
        return numbers[0], reduced.take(np.arange(len(reduced))).combine_chunks()

    def finish(_: int, reduced: tuple[int, pa.Table]) -> None:
        work = works[reduced[0]]
        write_text(work.path, work.survey.finish(reduced[1]))

    elements = [(number, reading) for number, work in enumerate(works) for reading in range(len(work.readings))]
    _run(
        elements,
        "Summarise blocks" >> beam.FlatMap(summarise),
        "Reduce" >> beam.CombinePerKey(reduce),
        "Write result" >> beam.MapTuple(finish),
    )


def write_shards(works: Sequence[ShardWork]) -> None:
    _run(works, "Tokenise and write" >> beam.Map(lambda work: work.write()))


def _run(elements: Sequence[Any], *steps: Any) -> None:
    # Beam's default runner downloads a program, and this one's other modes open ports. The libraries that the
    # steps call have threads of their own.
    options = PipelineOptions([], runner="FnApiRunner", direct_running_mode="in_memory", pipeline_type_check=False)
    try:
        with beam.Pipeline(options=options) as pipeline:
            chain = pipeline | "Sources" >> beam.Create(elements, reshuffle=False)
            for step in steps:
                chain |= step
    except SeqloomError as error:
        raise type(error)(str(error).split(" [while running ")[0]) from None
