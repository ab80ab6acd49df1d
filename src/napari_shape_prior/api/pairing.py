"""Match example images with their labels: folders by file name, lists by order."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from ..files import folders
from ..files.landmarks import Record, read_tps
from .images import opened


def paired(images: Any, labels: Any) -> tuple[list[tuple[Any, Any]], list[str]]:
    """Each image with its labels, and the names of files that have no partner."""
    if (
        isinstance(labels, str | PathLike)
        and len(inside := list(Path(labels).glob("[!.]*.[tT][pP][sS]"))) == 1
    ):
        labels = inside[0]
    if isinstance(labels, str | PathLike) and Path(labels).suffix.lower() == ".tps":
        return _paired_records(images, read_tps(Path(labels)))
    if isinstance(labels, str | PathLike) and isinstance(images, str | PathLike):
        pictures = folders.listed(Path(images), folders.IMAGES)
        others = folders.listed(Path(labels), folders.IMAGES + folders.OUTLINES)
        if len(pictures) == len(others) == 1:
            return [(pictures[0], others[0])], []
        if Path(images).resolve() == Path(labels).resolve():
            pictures = [
                path
                for path in others
                if path in pictures or folders.suffix_of(path) in folders.IMAGES
            ]
            pictures = [path for path in pictures if not folders.has_role(path)]
        found = folders.partners(pictures, others)
        if not any(found):
            raise ValueError(
                f"No file in {labels} has the name of an image in {images}. "
                "Name them alike, as a01.tif and a01_mask.png."
            )
        lone = [p for p, partner in zip(pictures, found) if not partner]
        lone += [p for p in others if p not in found and p not in pictures]
        return [pair for pair in zip(pictures, found) if pair[1]], [path.name for path in lone]
    marks = _several(labels, folders.IMAGES + folders.OUTLINES)
    given = [None] * len(marks) if images is None else _several(images, folders.IMAGES)
    if len(given) != len(marks) or not marks:
        raise ValueError(
            f"There are {len(given)} images and {len(marks)} sets of labels. "
            "Give one for each image."
        )
    return list(zip(given, marks)), []


def _several(value: Any, suffixes: Sequence[str]) -> list[Any]:
    if isinstance(value, str | PathLike):
        return folders.listed(Path(value), suffixes)
    values = value if isinstance(value, list | tuple) else [value]
    return [v if isinstance(v, str | PathLike) else opened(v) for v in values]


def _paired_records(images: Any, records: list[Record]) -> tuple[list[tuple[Any, Any]], list[str]]:
    pictures = _several(images, folders.IMAGES)
    if not all(isinstance(picture, str | PathLike) for picture in pictures):
        return paired(pictures, records)
    found = folders.partners(
        [Path(record.image or "-") for record in records], [Path(p).absolute() for p in pictures]
    )
    if not any(found):
        raise ValueError(
            "No IMAGE= line of the TPS file names one of the images. Check the folder."
        )
    lone = [record.image or "a specimen" for record, path in zip(records, found) if not path]
    return [pair for pair in zip(found, records) if pair[0]], lone
