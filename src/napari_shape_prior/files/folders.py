"""Find the files in a folder, and pair them up by name."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

MEDICAL = (".nii.gz", ".nii", ".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")
TIFF = (".ome.tiff", ".ome.tif", ".tiff", ".tif")
ZARR = (".ome.zarr", ".zarr")
IMAGES = (*MEDICAL, *TIFF, *ZARR, ".png", ".jpg", ".jpeg", ".bmp")
OUTLINES = (".csv", ".roi", ".zip", ".geojson", ".json", ".pts")

_ROLES = (
    "masks?|labels?|seg|segmentation|gt|annotations?|starts?|roiset|rois?|points|shapes|img|image"
)
_ROLE = re.compile(rf"^({_ROLES})[-_. ]+|[-_. ]+({_ROLES})$")


def suffix_of(path: Path) -> str:
    """The known suffix of a file in lower case, such as ``.nii.gz``, or its last one."""
    name = path.name.lower()
    return next((suffix for suffix in IMAGES if name.endswith(suffix)), path.suffix.lower())


def stem_of(path: Path) -> str:
    return path.name[: len(path.name) - len(suffix_of(path))]


def in_natural_order(name: str) -> list[str | int]:
    """A sort key that puts 2 before 10."""
    return [int(p) if p.isdecimal() else p for p in re.split(r"(\d{1,18})", name.casefold())]


def listed(place: Path, suffixes: Collection[str]) -> list[Path]:
    """A file, or those of some kinds in a folder, without hidden ones."""
    if not place.exists():
        raise ValueError(f"There is no file or folder {place}. Check the path.")
    if not place.is_dir() or suffix_of(place) in ZARR:
        return [place]
    found = [p for p in place.iterdir() if suffix_of(p) in suffixes and not p.name.startswith(".")]
    if not found:
        raise ValueError(f"The folder {place} holds no file of these kinds: {' '.join(suffixes)}.")
    return sorted(found, key=lambda path: in_natural_order(path.name))


def left_out(place: Path, suffixes: Collection[str]) -> list[str]:
    """A message for each subfolder, and each file of an unknown kind, that ``listed`` skips."""
    if not place.is_dir() or suffix_of(place) in ZARR:
        return []
    return [
        f"{path.name} was left out."
        for path in sorted(place.iterdir())
        if suffix_of(path) not in (*suffixes, *IMAGES, *OUTLINES, ".txt", ".raw")
        and not path.name.startswith(".")
    ]


def has_role(path: Path) -> bool:
    """Whether a name says that the file holds labels or starts, as ``a01_mask.png`` does."""
    role = _ROLE.search(stem_of(path).casefold())
    return suffix_of(path) == ".seg.nrrd" or bool(
        role and (role[1] or role[2]) not in ("img", "image")
    )


def partners(images: Sequence[Path], others: Sequence[Path]) -> list[Path | None]:
    """For each image the file of the same stem, whatever its case or a tag such as ``_mask``."""
    exact: dict[str, list[Path]] = {}
    loose: dict[str, list[Path]] = {}
    for path in set(others) - set(images):
        exact.setdefault(stem_of(path), []).append(path)
        loose.setdefault(_key(path), []).append(path)
    found: list[Path | None] = []
    for image in images:
        matches = exact.get(stem_of(image)) or loose.get(_key(image), [])
        if len(matches) > 1:
            names = " and ".join(sorted(path.name for path in matches))
            raise ValueError(f"{names} both match the image {image.name}. Keep one of them.")
        found.append(matches[0] if matches else None)
    return found


def _key(path: Path) -> str:
    return _ROLE.sub("", stem_of(path).casefold())


def result_suffix(image: Path) -> str:
    """The kind of file in which the result for an image keeps its geometry."""
    suffix = suffix_of(image)
    own = {".nhdr": ".nrrd", ".mhd": ".mha", ".seg.nrrd": ".nrrd"}
    return own.get(suffix, suffix) if suffix in MEDICAL else ".tif"
