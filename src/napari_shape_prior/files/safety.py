"""What every reader and writer shares: limits, clear errors, and writing all or nothing."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_UNFINISHED = ".writing-"
MOST_BYTES = 16 << 30
"""Of an image that is read whole. Zarr and uncompressed TIFF are read piece by piece."""
MOST_TEXT_BYTES = 256 << 20
MOST_OUTLINES = 1_000_000
FARTHEST = 1e7
"""No coordinate, in pixels, is larger."""


def check_size(shape: tuple[int, ...], itemsize: int, most: int = MOST_BYTES) -> None:
    if math.prod(map(int, shape)) * itemsize > most:
        raise ValueError(
            f"it holds an array of shape {tuple(shape)}, more than the {most >> 30} GB that are "
            "read at once. Save it as OME-Zarr, or crop it."
        )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong. Libraries raise all kinds of error on a broken one."""
    if not path.exists():
        raise ValueError(f"There is no file {path}. Check the path.")
    try:
        yield
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[-1]
        raise ValueError(f"Cannot read {path.name}: {cause}") from error


def text_of(path: Path) -> str:
    if path.stat().st_size > MOST_TEXT_BYTES:
        raise ValueError(f"it is larger than {MOST_TEXT_BYTES >> 20} MB. Split it.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text. Save it with that encoding.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path of the same name, which takes the place of ``path`` once written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_UNFINISHED, dir=path.parent) as folder:
        yield Path(folder, path.name)
        Path(folder, path.name).replace(path)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, "utf-8", newline="")
