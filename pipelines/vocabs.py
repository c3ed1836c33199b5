"""Each vocabulary of a recipe as a tokenizer.json in the cache: fitted, or given."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tokenizers import Tokenizer
from xxhash import xxh3_128_hexdigest

from ..errors import DataError
from ..infra.places import Place
from ..infra.storage import write_text
from ..settings import digest
from .finding import find_sources
from .readers.base import TEXT, ReadSettings
from .readers.text import unreadable
from .recipe import ENGLISH, VocabSettings
from .runner import Runner
from .selection import Unit
from .sources import Wanted, allowing
from .subwords import SubwordSurvey
from .surveys import Reading, SurveyWork
from .words import WordSurvey, word_tokenizer
from .writing import StoredVocab

MAX_TOKENIZER_BYTES = 256 * 2**20


def store_vocabs(
    vocabs: Mapping[str, VocabSettings], units: Sequence[Unit], folder: Place, runner: Runner
) -> dict[str, StoredVocab]:
    places, fitting = {}, {}
    for name, settings in vocabs.items():
        try:
            if settings.file or settings.hub or settings.words:
                places[name] = _given(settings, folder)
            else:
                fitting[name] = _plan_fit(name, settings, units, folder)
        except DataError as error:
            raise DataError(f"vocabs.{name}: {error}") from None
    missing = {name: work for name, work in fitting.items() if not work.result.exists()}
    runner.survey(f"Fitting vocabularies: {', '.join(missing)}", list(missing.values()))
    places |= {name: work.result for name, work in fitting.items()}
    return {name: StoredVocab(places[name], xxh3_128_hexdigest(places[name].read_bytes())) for name in vocabs}


def _plan_fit(name: str, settings: VocabSettings, units: Sequence[Unit], folder: Place) -> SurveyWork:
    readings = [Reading(unit, [names for names, vocab in unit.fields if vocab == name]) for unit in units]
    readings = [reading for reading in readings if reading.columns and reading.unit.split == "train"]
    seeds, listed = sorted({reading.unit.settings.seed for reading in readings}), _listed(settings.stop_words)
    if settings.kind == "subword":
        return SurveyWork.plan(SubwordSurvey(settings), [settings.describe(), seeds], readings, folder)
    return SurveyWork.plan(WordSurvey(settings, listed), [settings.describe(), listed], readings, folder)


def _listed(given: Place | Sequence[str] | None) -> Sequence[str]:
    """A file has a word a line. Anything after it, such as its count, is passed over."""
    if given == ENGLISH:
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        return sorted(ENGLISH_STOP_WORDS)
    if not isinstance(given, Place):
        return given or ()
    sources = find_sources((given,), ReadSettings(format="lines"))
    blocks = (block for s in sources for block in allowing(0, [s], s.blocks(Wanted(texts=(TEXT,)))))
    if words := [line.split()[0] for block in blocks for line in block.columns[TEXT] if line]:
        return words
    raise DataError(f"{given} has no words. Write one on each line.")


def _given(settings: VocabSettings, folder: Place) -> Place:
    if settings.hub:  # fetched once, so that later runs need no network and cannot change with the hub
        place = folder / f"{digest('hub', settings.hub)}.json"
        return place if place.exists() else _store(_download(settings.hub), settings.hub, place)
    if settings.words:
        words, stop_words = _listed(settings.words), _listed(settings.stop_words)
        definition = word_tokenizer(words, stop_words, settings)
    else:
        assert settings.file is not None
        definition = _read(settings.file / "tokenizer.json" if settings.file.is_folder() else settings.file)
    place = folder / f"{xxh3_128_hexdigest(definition.encode())}.json"
    return place if place.exists() else _store(definition, settings.file, place)


def _read(place: Place) -> str:
    try:
        with place.open() as file:
            if file.size() > MAX_TOKENIZER_BYTES:
                raise DataError(f"{place} is larger than {MAX_TOKENIZER_BYTES >> 20} MB. Name a tokenizer.json.")
            return file.read().decode("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise unreadable(place, error) from None


def _download(name: str) -> str:
    from huggingface_hub import hf_hub_download

    repository, _, revision = name.partition("@")
    try:
        return Path(hf_hub_download(repository, "tokenizer.json", revision=revision or None)).read_text("utf-8")
    except Exception as error:  # the hub's errors, its HTTP library's and the system's have no common base
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise DataError(
            f"{name} gave no tokenizer.json ({reason}). Check the name and the network, or use `file`."
        ) from None


def _store(definition: str, origin: object, place: Place) -> Place:
    try:
        Tokenizer.from_str(definition).compile()
    except ValueError as error:
        raise DataError(
            f"{origin} is not a usable tokenizer.json ({error}). For a list of words, use `words`."
        ) from None
    write_text(place, definition)
    return place
