"""`models:/NAME@ALIAS` and `models:/NAME/VERSION` as model folders."""

import atexit
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from ..errors import ConfigError, InputError
from ..infra.places import Place, Where
from ..infra.registry import IDENTITY_TAG, MODEL, REGISTERED, Registry, Version
from ..infra.storage import read_marker
from ..infra.tracking import Store

_downloads: dict[tuple[str, str | None, str, int], Place] = {}


def is_registered(model: Where) -> bool:
    return isinstance(model, str) and model.startswith("models:")


def located(model: Where, base: Place | None = None, store: Store | None = None) -> Place:
    """A registered model is read in its run while that exists, so that its splits are there. Else it is downloaded."""
    if not is_registered(model):
        return Place.of(model, base)
    if not (uri := REGISTERED.fullmatch(str(model))):
        raise ConfigError(f"{model} is neither models:/NAME@ALIAS nor models:/NAME/VERSION. Correct it.")
    registry = Registry.existing(store or Store.find(None, Place.of("runs")), uri["name"])
    version = registry.aliased(uri["alias"]) if uri["alias"] else registry.version(int(uri["version"]))
    tags = registry.run_tags(version)
    with suppress(KeyError, OSError, InputError):
        run = Place.of(tags["seqloom.run"])
        same = read_marker(run / "run.json", 1)["identity"] == tags[IDENTITY_TAG]
        if same and version.source.endswith(f"/{MODEL}") and (run / MODEL).exists():
            return run / MODEL
    return downloaded(registry, version)


def downloaded(registry: Registry, version: Version) -> Place:
    """A copy that lasts as long as this process."""
    key = registry.store.uri, version.run_id, registry.name, version.number
    if key not in _downloads:
        atexit.register(shutil.rmtree, scratch := tempfile.mkdtemp(prefix="seqloom-"), ignore_errors=True)
        (inside := Path(scratch, MODEL)).mkdir()
        _downloads[key] = registry.download(version, inside)
    return _downloads[key]
