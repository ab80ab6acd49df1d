"""Find the files in a folder, and pair them up by name."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from .metaimage import metaimage_data_files
from .nrrd import nrrd_data_files
from .safety import reading

NIFTI = (".nii.gz", ".nii")
NRRD = (".seg.nrrd", ".nrrd", ".nhdr")
METAIMAGE = (".mha", ".mhd")
MEDICAL = (*NIFTI, *NRRD, *METAIMAGE)
OME_TIFF = (".ome.tiff", ".ome.tif")
TIFF = (*OME_TIFF, ".tiff", ".tif")
ZARR = (".ome.zarr", ".zarr")
IMAGES = (*MEDICAL, *TIFF, *ZARR, ".png", ".jpg", ".jpeg", ".bmp")
OUTLINES = (".csv", ".roi", ".zip", ".geojson", ".json", ".pts")

_NOT_IMAGES = (
    *(".tps", ".shapeprior", ".obj", ".txt", ".md", ".log", ".xml", ".yaml", ".yml", ".ini", ".db"),
    *(".tsv", ".xls", ".xlsx", ".doc", ".docx", ".pdf", ".html", ".py", ".ipynb", ".ijm", ".sh"),
)
"""Kinds of file that lie beside images, and that nobody expects to be segmented."""
_ADVICE = {
    ".npy": "Files of the kind .npy, such as Cellpose's _seg.npy, can run code and are not read. "
    "Export the masks as PNG or TIFF.",
    ".h5": "Export it as TIFF, which ilastik offers under Export Image Settings.",
}

_LABEL_TAGS = (
    "cp_masks|masks?|labels?|seg|segmentation|gt|annotations?|starts?|roiset|rois?|points|shapes|"
    r"(simple|multicut)[ _]segmentation([ _]stage[ _]\d)?|object[ _](identities|predictions)|"
    "tracking-result"
)
"""The usual ones, Cellpose's and ilastik's."""
_LABEL_SUFFIX = re.compile(rf"[-_. ]+({_LABEL_TAGS})$")
_LABEL_PREFIX = re.compile(rf"^({_LABEL_TAGS})[-_. ]+")
_IMAGE_TAG = re.compile(r"^(img|image)[-_. ]+|[-_. ]+(img|image)$")
_CHANNEL = re.compile(r"_00\d\d$")
"""nnU-Net numbers the files of a case's channels from _0000."""


def suffix_of(path: Path) -> str:
    """The known suffix of a file in lower case, such as ``.nii.gz``, or its last one."""
    name = path.name.lower()
    return next((suffix for suffix in IMAGES if name.endswith(suffix)), path.suffix.lower())


def stem_of(path: Path) -> str:
    return path.name[: len(path.name) - len(suffix_of(path))]


def is_zarr(path: Path) -> bool:
    """Whether a path is a Zarr store, or a group or array in one, which has no suffix."""
    markers = ("zarr.json", ".zgroup", ".zarray")
    return suffix_of(path) in ZARR or any((path / marker).is_file() for marker in markers)


def in_natural_order(name: str) -> list[str | int]:
    """A sort key that puts 2 before 10."""
    return [int(p) if p.isdecimal() else p for p in re.split(r"(\d{1,18})", name.casefold())]


def _visible(folder: Path) -> list[Path]:
    found = [path for path in folder.iterdir() if not path.name.startswith(".")]
    return sorted(found, key=lambda path: in_natural_order(path.name))


def _kind(path: Path) -> str | None:
    """The suffix by which a folder's entry is read, or None for a subfolder."""
    if path.is_dir():
        return ".zarr" if is_zarr(path) else None
    return suffix_of(path)


def listed(place: Path, suffixes: Collection[str]) -> list[Path]:
    """A file, or those of some kinds in a folder, without hidden ones."""
    if not place.exists():
        raise ValueError(f"There is no file or folder {place}. Check the path.")
    if not place.is_dir() or is_zarr(place):
        return [place]
    found = [path for path in _visible(place) if _kind(path) in suffixes]
    if not found:
        cause = f"The folder {place} holds no file of these kinds: {' '.join(suffixes)}."
        raise ValueError(" ".join([cause, *left_out(place, suffixes)[:3]]))
    return found


def skipped(place: Path, suffixes: Collection[str]) -> list[Path]:
    """The subfolders, and the files of unknown kinds, that ``listed`` passes over."""
    if not place.is_dir() or is_zarr(place):
        return []
    paths = _visible(place)
    data: set[Path] = set()
    for path in paths:
        with suppress(ValueError), reading(path):  # a broken header is reported when it is read
            data.update(data_files_of(path))
    data |= {file.parent for file in data}
    known = {*suffixes, *IMAGES, *OUTLINES, *_NOT_IMAGES}
    return [path for path in paths if _kind(path) not in known and path not in data]


def left_out(place: Path, suffixes: Collection[str]) -> list[str]:
    """A message for each subfolder, and each file of an unknown kind, that ``listed`` skips."""
    return [f"{path.name} was left out. {advice_for(path)}" for path in skipped(place, suffixes)]


def advice_for(path: Path) -> str:
    """What to do about a subfolder, or a file of a kind that is not read."""
    if path.is_dir():
        return "Folders inside a folder are not searched, so give this one separately."
    return _ADVICE.get(suffix_of(path), "If it is an image, convert it to OME-TIFF or NIfTI.")


def data_files_of(header: Path) -> list[Path]:
    """The files that hold the voxels of an NRRD or MetaImage header, if it is detached."""
    if suffix_of(header) in NRRD:
        return nrrd_data_files(header)
    return metaimage_data_files(header) if suffix_of(header) in METAIMAGE else []


def has_role(path: Path) -> bool:
    """Whether a name says that the file holds labels or starts, as ``a01_mask.png`` does."""
    is_zarr_labels = path.parent.name == "labels" and is_zarr(path.parent)
    return suffix_of(path) == ".seg.nrrd" or is_zarr_labels or _untagged(path) != _name(path)


def images_among(paths: Sequence[Path]) -> list[Path]:
    """The images in a folder that also holds their labels or starts."""
    owners = {_untagged(path) for path in paths if _LABEL_SUFFIX.search(_name(path))}
    cases = {_case(path) for path in paths if _name(path) not in owners}

    def is_image(path: Path) -> bool:
        if suffix_of(path) in (*OUTLINES, ".seg.nrrd"):
            return False
        if _name(path) in owners:  # as seg_1.tif is, beside seg_1_masks.tif
            return not _LABEL_SUFFIX.search(_name(path))
        return not has_role(path) and _name(path) not in cases

    return list(filter(is_image, paths))


def _name(path: Path) -> str:
    return stem_of(path).casefold()


def _untagged(path: Path) -> str:
    """The name without its tag for labels."""
    name = _name(path)
    tag = _LABEL_SUFFIX if _LABEL_SUFFIX.search(name) else _LABEL_PREFIX
    return tag.sub("", name)


def _image_name(path: Path) -> str:
    """The name of the image that some labels are for. Programs may keep its suffix, or a part."""
    name = _untagged(path)
    kept = next((s for s in (*IMAGES, ".ome") if name.endswith(s)), "")
    return name.removesuffix(kept)


def _bare(path: Path) -> str:
    """What ``img_1`` and ``mask_1``, or ``a_image`` and ``a_label``, have in common."""
    return _IMAGE_TAG.sub("", _LABEL_PREFIX.sub("", _image_name(path)))


def _case(path: Path) -> str | None:
    """The case that a file is a channel of, as nnU-Net names them."""
    return _CHANNEL.sub("", _name(path)) if _CHANNEL.search(_name(path)) else None


def partners(images: Sequence[Path], others: Sequence[Path]) -> list[Path | None]:
    """For each image the file of the same stem, whatever its case or a tag such as ``_mask``."""
    # The keys of an image and of its partner, from the closest match to the loosest.
    rules: list[tuple[Callable[[Path], str | None], Callable[[Path], str]]] = [
        (stem_of, stem_of),
        (_name, _image_name),
        (_bare, _bare),
        (_case, _image_name),
    ]
    found: dict[Path, Path] = {}
    for image_key, partner_key in rules:
        free: dict[str | None, list[Path]] = {}
        for path in set(others) - set(images) - set(found.values()):
            free.setdefault(partner_key(path), []).append(path)
        for image in [image for image in dict.fromkeys(images) if image not in found]:
            matches = free.get(image_key(image), [])
            if len(matches) > 1:
                names = " and ".join(sorted(path.name for path in matches))
                raise ValueError(f"{names} both match the image {image.name}. Keep one of them.")
            if matches and image_key is _case:
                _check_one_channel(image, images)
            if matches:
                found[image] = matches[0]
    return [found.get(image) for image in images]


def _check_one_channel(image: Path, images: Sequence[Path]) -> None:
    channels = sorted({path.name for path in images if _case(path) == _case(image)})
    if len(channels) > 1:
        raise ValueError(
            f"{channels[0]} and {channels[1]} are named as channels of one image, as nnU-Net names "
            "them. Merge each image's channels into one file, or keep only one channel's files."
        )


def result_suffix(image: Path) -> str:
    """The kind of file in which the result for an image keeps its geometry."""
    suffix = suffix_of(image)
    own = {".nhdr": ".nrrd", ".mhd": ".mha", ".seg.nrrd": ".nrrd"}
    return own.get(suffix, suffix) if suffix in MEDICAL else ".tif"
