"""Digests, by which a results folder tells whether a file or an image is still the same."""

import hashlib
import math
from pathlib import Path

import numpy as np

from ..files.images import files_of
from ..files.raster import Raster

_MAX_HASHED_PIXELS = 1 << 24
"""A larger image is known by its central part, so that it need not be read whole."""


def digest_of_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def digest(path: Path | None) -> str:
    """Of a file's contents; of the names, sizes and times in a Zarr folder; empty for nothing."""
    if path is None or not path.exists():
        return ""
    if path.is_dir():
        entries = sorted(
            (str(p.relative_to(path)), p.stat().st_size, p.stat().st_mtime_ns)
            for p in path.rglob("*")
        )
        return digest_of_text(repr(entries))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def input_digest(path: Path | None) -> str:
    """Of all files that an image or its starts come from."""
    return "".join(map(digest, files_of(path))) if path else ""


def stamp_of(path: Path) -> str:
    """The sizes and times of an input's files. While they stay, its digest is taken to stay."""
    states = [part.stat() for part in files_of(path) if part.exists()]
    return " ".join(f"{state.st_size}:{state.st_mtime_ns}" for state in states)


def pixel_digest(raster: Raster) -> str:
    """Of an image's values alone. It stays when the file is saved again with another header."""
    shape = tuple(raster.data.shape)
    sizes = list(shape)
    while math.prod(sizes) > _MAX_HASHED_PIXELS:
        sizes[sizes.index(max(sizes))] //= 2
    centre = tuple(slice((n - size) // 2, (n + size) // 2) for n, size in zip(shape, sizes))
    values = np.ascontiguousarray(raster.data[centre], np.float32)
    return digest_of_text(f"{shape} {hashlib.sha256(values.data).hexdigest()}")
