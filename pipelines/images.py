"""Image columns: a row names a file in a folder or a tar, and its shard holds the pixels."""

import io
import posixpath
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from ..errors import DataError
from ..infra.places import Place
from ..settings import digest
from .finding import files_under, is_content
from .readers import base
from .scans import scan_files

FORMATS = "JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF"
ENDINGS = ".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"
UNREADABLE = OSError, ValueError, SyntaxError  # Pillow raises all three

Extent = tuple[Place, int, int | None]
"""A file, and the start and size of the image in it."""


@dataclass(frozen=True)
class ImageStore:
    place: Place
    content: str

    @classmethod
    def scan(cls, place: Place, cache: Place) -> "ImageStore":
        files = files_under(place) if place.is_folder() else [place]
        scans = scan_files([(file, False) for file in files], str(place), cache)
        return cls(place, digest([(scan.place.seen_from(place), scan.content) for [scan] in scans]))

    def read(self, names: Sequence[str], size: int) -> tuple[pa.Array, dict[int, str]]:
        """Each row's pixels, and by row the problem with each image that cannot be read."""
        distinct = {name: number for number, name in enumerate(dict.fromkeys(names))}
        pixels_BHWC, problems = np.zeros((len(distinct), size, size, 3), np.uint8), {}
        for name, number in distinct.items():
            try:
                pixels_BHWC[number] = decode_image(self._bytes(name), size)
            except UNREADABLE as error:
                problems[name] = f"the image {name!r} in {self.place} cannot be read ({error}). Correct the row"
        offsets = np.array([distinct[name] for name in names], np.int64) * size * size * 3
        array = pa.LargeListViewArray.from_arrays(offsets, np.full(len(names), size * size * 3), pixels_BHWC.ravel())
        return array, {row: problems[name] for row, name in enumerate(names) if name in problems}

    def _bytes(self, name: str) -> bytes:
        """A name is looked up and never opened as a path, so no row can reach a file outside the store."""
        found = _index(self).get(posixpath.normpath(name.strip().replace("\\", "/")))
        if found is None:
            raise ValueError("no such file")
        place, start, size = found
        with place.open() as file:
            if (size := file.size() if size is None else size) > base.MAX_ROW_BYTES:
                raise ValueError(f"it is larger than {base.MAX_ROW_BYTES >> 20} MB")
            return file.read_at(size, start)


@lru_cache(maxsize=4)
def _index(store: ImageStore) -> dict[str, Extent]:
    """By path; also by the path within a folder that holds everything, as in a tar that was made of one."""
    if store.place.is_folder():
        found: dict[str, Extent] = {file.seen_from(store.place): (file, 0, None) for file in files_under(store.place)}
    else:
        try:
            with store.place.open() as file, tarfile.open(fileobj=io.BufferedReader(file), mode="r:") as tar:
                found = {posixpath.normpath(m.name): (store.place, m.offset_data, m.size) for m in tar if m.isfile()}
        except tarfile.TarError as error:
            raise DataError(f"{store.place} is not a whole, uncompressed tar ({error}). Unpack it.") from None
        found = {name: extent for name, extent in found.items() if all(map(is_content, name.split("/")))}
    common = posixpath.commonpath([posixpath.dirname(name).lstrip("/") for name in found] or [""])
    inner = {name.lstrip("/").removeprefix(f"{common}/"): extent for name, extent in found.items()}
    return {f"{store.place.name}/{name}": extent for name, extent in found.items()} | inner | found


def decode_image(data: bytes, size: int) -> np.ndarray:
    """Upright, on white where it is transparent, and squeezed to a square so that none of it is lost."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        raise ValueError(f"it is none of {', '.join(FORMATS)}") from None
    except Image.DecompressionBombError as error:
        raise ValueError(str(error)) from None
    image.draft("RGB", (2 * size, 2 * size))
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # which convert() would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BICUBIC))
