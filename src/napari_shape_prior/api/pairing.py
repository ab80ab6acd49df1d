"""Match example images with their labels: folders by file name, lists by order."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from ..files import folders
from ..files.images import image_files, labels_in, series_or_whole
from ..files.landmarks import Record, read_tps
from ..files.raster import Series
from .opening import opened

type Pairs = list[tuple[Any, Any]]

_LABELS = folders.IMAGES + folders.OUTLINES


def paired(images: Any, labels: Any) -> tuple[Pairs, list[str]]:
    """Each image with its labels, and the names of what was left out.

    From a dictionary of labels by class, or a folder with a subfolder for each, an image gets a
    dictionary of those that it has.
    """
    if isinstance(labels, str | PathLike) and (classes := _class_folders(images, Path(labels))):
        labels = classes
    if isinstance(labels, dict):
        return _paired_by_class(images, labels)
    if (
        isinstance(labels, str | PathLike)
        and len(inside := list(Path(labels).glob("[!.]*.[tT][pP][sS]"))) == 1
    ):
        labels = inside[0]
    if isinstance(labels, str | PathLike) and Path(labels).suffix.lower() == ".tps":
        return _paired_records(images, read_tps(Path(labels)))
    if isinstance(labels, str | PathLike) and isinstance(images, str | PathLike):
        return _paired_files(Path(images), Path(labels))
    marks = _several(labels, _LABELS)
    given = [None] * len(marks) if images is None else _several(images, folders.IMAGES)
    if len(given) != len(marks) or not marks:
        raise ValueError(
            f"There are {len(given)} images and {len(marks)} sets of labels. "
            "Give one for each image."
        )
    return list(zip(given, marks)), _unread(images, labels)


def _class_folders(images: Any, labels: Path) -> dict[str, Path]:
    """The subfolders of a folder that holds no labels itself."""
    others = folders.skipped(labels, _LABELS)
    if not labels.is_dir() or len(others) < len(list(labels.glob("[!.]*"))):
        return {}
    own = Path(images).resolve() if isinstance(images, str | PathLike) else None
    found = {path.name: path for path in others if path.is_dir() and path.resolve() != own}
    return found if len(found) > 1 else {}


def _paired_by_class(images: Any, labels: dict[str, Any]) -> tuple[Pairs, list[str]]:
    by_image: dict[Any, tuple[Any, dict[str, Any]]] = {}
    lone: list[list[str]] = []
    for name, own in labels.items():
        pairs, skipped = paired(images, own)
        lone.append(skipped)
        for number, (image, marks) in enumerate(pairs):
            key = image if isinstance(image, str | PathLike | Series) else number
            by_image.setdefault(key, (image, {}))[1][name] = marks
    used = {Path(getattr(key, "path", str(key))).name for key in by_image}
    return list(by_image.values()), sorted({n for own in lone for n in own} - used)


def _several(value: Any, suffixes: Sequence[str]) -> list[Any]:
    if isinstance(value, str | PathLike):
        return folders.listed(Path(value), suffixes)
    values = value if isinstance(value, list | tuple) else [value]
    return list(map(_held, values))


def _held(value: Any) -> Any:
    """Layers are opened at once, since they may change. Files are read when they are needed."""
    if isinstance(value, dict):
        return {name: _held(own) for name, own in value.items()}
    return value if isinstance(value, str | PathLike | Series) else opened(value)


def _unread(*places: Any) -> list[str]:
    """The subfolders and the files of unknown kinds in those of the places that are folders."""
    given = dict.fromkeys(Path(p).resolve() for p in places if isinstance(p, str | PathLike))
    return [
        f"{path.name} ({'a subfolder' if path.is_dir() else 'a kind of file that is not read'})"
        for place in given
        for path in folders.skipped(place, _LABELS)
        if not any(other.is_relative_to(path) for other in given)
    ]


def _paired_files(images: Path, labels: Path) -> tuple[Pairs, list[str]]:
    pictures = image_files(images)
    others = folders.listed(labels, _LABELS)
    is_shared = images.resolve() == labels.resolve() and images.is_dir()
    if is_shared:
        others = folders.listed(images, _LABELS)  # spelled as the pictures are
        pictures = folders.images_among(pictures)
        others = [path for path in others if path not in pictures]
    if len(pictures) == len(others) == 1:
        found: list[Path | None] = [others[0]]
    else:
        found = folders.partners(pictures, others)
    unused = [path for path in others if path not in found]
    pairs: Pairs = []
    lone: list[str] = []
    for picture, partner in zip(pictures, found):
        for name, image, marks in _paired_series(picture, partner, unused, is_shared):
            if marks is None:
                lone.append(name)
            else:
                pairs.append((image, marks))
    if not pairs:
        cause = f"No file in {labels} has the name of an image in {images}."
        cure = "Name them alike, as a01.tif and a01_mask.png."
        raise ValueError(" ".join([cause, cure, *folders.left_out(labels, _LABELS)[:1]]))
    used = {marks for _, marks in pairs}
    lone += [path.name for path in unused if path not in used]
    return pairs, lone + _unread(images, labels)


def _paired_series(
    path: Path, partner: Path | None, unused: Sequence[Path], is_shared: bool
) -> list[tuple[str, Path | Series, Path | Series | None]]:
    """The name of each image in a file, the image, and its labels if it has any.

    They are the same series of the file's partner, or a file named for the series as its result
    would be, or the labels inside an OME-Zarr that is given as both image and labels.
    """
    series = series_or_whole(path)
    if len(series) == 1:
        has_own = is_shared and partner is None and labels_in(path)
        return [(path.name, path, path if has_own else partner)]
    names = [f"{path.name} ({one.name})" for one in series]
    marks: Sequence[Path | Series | None]
    if partner is None:
        stems = [Path(f"{folders.stem_of(path)}_{one.name}.tif") for one in series]
        marks = [
            one if file is None and is_shared and labels_in(one) else file
            for one, file in zip(series, folders.partners(stems, unused))
        ]
    elif len(marks := series_or_whole(partner)) != len(series):
        example = f"{folders.stem_of(path)}_{series[0].name}_mask.tif"
        raise ValueError(
            f"{path.name} holds {len(series)} series, but {partner.name} holds {len(marks)}. "
            f"Name each series' labels for it, as {example}."
        )
    return list(zip(names, series, marks))


def _paired_records(images: Any, records: list[Record]) -> tuple[Pairs, list[str]]:
    pictures = _several(images, folders.IMAGES)
    found: Sequence[Any]
    if all(isinstance(picture, str | PathLike) for picture in pictures):
        named = [Path(record.image or "-") for record in records]
        found = folders.partners(named, [Path(picture).absolute() for picture in pictures])
        if not any(found):
            raise ValueError(
                "No IMAGE= line of the TPS file names one of the images. Check the folder."
            )
    else:
        found = [image for image, _ in paired(pictures, records)[0]]
    pairs: Pairs = []
    lone = []
    for image, record in zip(found, records):
        if image is not None and len(record.all_points):
            pairs.append((image, record))
        else:
            lone.append(record.image or "a specimen")
    return pairs, lone
