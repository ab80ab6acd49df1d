"""ImageJ's ``.roi`` files and RoiSets: which plane each ROI is in, and which object it is of.

A ROI is tied to a plane of a plain stack by its ``position``, and to a plane of a hyperstack by
its channel, slice and frame. All count from 1, and 0 means any.

The ROI's name carries our object's number, because only the name outlasts redrawing a ROI in the
ROI Manager. It is the number, then any frame and slice, then any class: ``7-12 (Liver)``.
"""

import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np

from ...compute.core.results import Object
from ...compute.core.runtime import Array
from ...compute.shapes.polygons import Outline
from ..safety import MOST_TEXT_BYTES, replacing
from .coordinates import PIXEL_CENTRE, in_plane, traced_slices
from .imagej_shapes import curves_of, path_of

if TYPE_CHECKING:
    from roifile import ImagejRoi

_NUMBERED_NAME = re.compile(
    r"(?P<number>[1-9][0-9]{0,17})(?P<plane>(-[1-9][0-9]*){0,2})( \((?P<class>.+)\))?", re.DOTALL
)
_AUTOMATIC_NAME = re.compile(r"((?P<position>\d{4,6})-)?\d{4,6}-\d{4,6}(-\d{1,3})?")
"""ImageJ's own: the position in a stack, the y and x of the centre, and a count among equals."""
_NO_CLASS = re.compile(r"[\d-]*|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")
"""Digits, or the UUID that Cellpose's ROIs get."""
_TIE_BREAK = np.array([1e-7, 1e-10])
"""In x and y. A pixel whose centre is exactly on an edge is, for ImageJ, inside at the right and
bottom edges only. We fill the other way round, unless the ring is moved by this little."""
_COLOUR_SAMPLES = (3, 4)


def _stack_sizes(shape: tuple[int, ...], axes: str) -> dict[str, int]:
    """An image's frames, slices and channels in ImageJ, where RGB(A) is a single channel."""
    sizes = dict(zip(axes, shape))
    if axes.endswith("C") and shape[-1] in _COLOUR_SAMPLES:
        del sizes["C"]
    return {axis: sizes.get(axis, 1) for axis in "TZC"}


def plane_at(index: int, shape: tuple[int, ...], axes: str) -> dict[str, int]:
    """The ``T``, ``Z`` and ``C`` of a flat stack index, in an image with its channel axis.

    All count from 0. An index beyond the stack gives a ``T`` or ``Z`` beyond the image.
    """
    sizes = _stack_sizes(shape, axes)
    rest, channel = divmod(index, sizes["C"])
    frame, z = divmod(rest, sizes["Z"]) if "T" in axes else (0, rest)
    return {"T": frame, "Z": z, "C": channel}


def read_rois(path: Path) -> Iterator[Outline]:
    """The outlines of a ``.roi`` file or a RoiSet. Text and pasted images are no outlines."""
    from roifile import ImagejRoi

    if path.suffix.lower() == ".roi":
        roi = ImagejRoi.frombytes(path.read_bytes())
        roi.name = roi.name or path.stem
        if roi.name == path.stem and not _AUTOMATIC_NAME.fullmatch(roi.name):
            roi.name = ""  # ImageJ names a selection after the file that it is saved in
        yield from _outlines_of(roi)
        return
    with zipfile.ZipFile(path) as archive:
        entries = [entry for entry in archive.infolist() if _is_roi(PurePosixPath(entry.filename))]
        if sum(entry.file_size for entry in entries) > MOST_TEXT_BYTES:
            raise ValueError(f"it unpacks to more than {MOST_TEXT_BYTES >> 20} MB. Split it.")
        if archive.infolist() and not entries:
            raise ValueError("it holds no .roi files. Save a RoiSet from ImageJ's ROI Manager.")
        for entry in entries:
            roi = ImagejRoi.frombytes(archive.read(entry))
            roi.name = roi.name or PurePosixPath(entry.filename).stem
            yield from _outlines_of(roi)


def _is_roi(entry: PurePosixPath) -> bool:
    return entry.suffix.lower() == ".roi" and not entry.name.startswith(".")


def _outlines_of(roi: ImagejRoi) -> Iterator[Outline]:
    """The vertices of points and lines count from a pixel's centre; of areas, from its corner."""
    from roifile import ROI_SUBTYPE, ROI_TYPE

    if roi.subtype in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE):
        return
    plane = _plane_of(roi)
    axes = "".join(plane) + "YX"
    number, name = _number_and_class(roi)
    name = name or (f"group {roi.group}" if roi.group else "")
    if roi.roitype == ROI_TYPE.POINT:
        yield from _points_of(roi, plane, name)
    elif roi.roitype in (ROI_TYPE.LINE, ROI_TYPE.POLYLINE, ROI_TYPE.FREELINE, ROI_TYPE.ANGLE):
        (curve,) = curves_of(roi, closed=False)
        yield Outline("path", in_plane(curve, plane), name=name, axes=axes)
    else:
        first, *others = (
            in_plane(ring - PIXEL_CENTRE + _TIE_BREAK, plane)
            for ring in curves_of(roi, closed=True)
        )
        yield Outline("polygon", first, tuple(others), name, number, axes)


def _points_of(roi: ImagejRoi, plane: dict[str, int], name: str) -> Iterator[Outline]:
    """Each point of a multi-point may have a stack position of its own."""
    points = np.asarray(roi.coordinates(), float)
    positions = [0] * len(points) if roi.counter_positions is None else roi.counter_positions
    for point, position in zip(points, positions):
        own = {"P": int(position) - 1} if position else plane
        yield Outline("point", in_plane(point[None], own), name=name, axes="".join(own) + "YX")


def _plane_of(roi: ImagejRoi) -> dict[str, int]:
    """The index, from 0, on each axis that a ROI is tied to."""
    positions = {"T": roi.t_position, "Z": roi.z_position}
    # Older versions of ImageJ repeat a plain stack's position as the slice.
    is_repeated = roi.z_position == roi.position and not (roi.c_position or roi.t_position)
    if any(positions.values()) and not is_repeated:
        return {axis: position - 1 for axis, position in positions.items() if position > 0}
    if roi.position > 0:
        return {"P": roi.position - 1}
    automatic = _AUTOMATIC_NAME.fullmatch(roi.name)
    if automatic and (position := int(automatic["position"] or 0)):
        return {"P": position - 1}
    return {}


def _number_and_class(roi: ImagejRoi) -> tuple[int, str]:
    """What a ROI's name says of its object: the number or 0, and the class or nothing."""
    numbered = _NUMBERED_NAME.fullmatch(roi.name)
    if not numbered:
        return 0, "" if _NO_CLASS.fullmatch(roi.name) else roi.name
    suffixes = [f"-{n}" for n in (roi.position, roi.t_position, roi.z_position) if n > 0]
    if numbered["plane"] and not suffixes:  # such as 2-1, for the first cell of well 2
        return 0, numbered["class"] or ""
    # 1200-1034 is object 1200 only if it is in plane 1034. Otherwise these are its y and x.
    names_its_plane = numbered["plane"] in (*suffixes, "".join(suffixes))
    if _AUTOMATIC_NAME.fullmatch(roi.name) and not names_its_plane:
        return 0, ""
    return int(numbered["number"]), numbered["class"] or ""


def write_rois(
    path: Path,
    objects: Sequence[Object],
    names: Mapping[int, str],
    shape: tuple[int, ...],
    axes: str,
) -> None:
    """A RoiSet with each object's whole mask, plane by plane.

    ``names`` are the classes of the labels. ``shape`` and ``axes`` are the image's, with its
    channel axis, as ImageJ ties ROIs to a plain stack in another way than to a hyperstack.
    """
    sizes = _stack_sizes(shape, axes)
    is_hyperstack = sizes["C"] > 1 or (sizes["T"] > 1 and sizes["Z"] > 1)
    with (
        replacing(path) as temporary,
        zipfile.ZipFile(temporary, "w") as archive,
    ):
        for item in objects:
            for z, rings in traced_slices(item):
                roi = _roi_around(rings)
                frame = item.frame or 0
                parts = [item.label]
                if item.frame is not None:
                    parts.append(frame + 1)
                if item.mask.ndim > 2:
                    parts.append(z + 1)
                is_in_stack = len(parts) > 1
                if is_in_stack and is_hyperstack:
                    roi.t_position = frame + 1
                    roi.z_position = z + 1
                elif is_in_stack:
                    roi.position = frame * sizes["Z"] + z + 1
                name = "-".join(map(str, parts))
                if names.get(item.label):
                    name += f" ({names[item.label]})"
                _add(archive, roi, name)


def _roi_around(rings: list[Array]) -> ImagejRoi:
    """A polygon for one ring, and a composite for several."""
    from roifile import ROI_TYPE, ImagejRoi

    polygon = ImagejRoi.frompoints(np.concatenate(rings), name="")
    if len(rings) == 1:
        polygon.roitype = ROI_TYPE.POLYGON
        return polygon
    path = path_of(rings)
    return ImagejRoi(
        roitype=ROI_TYPE.RECT,
        multi_coordinates=path,
        shape_roi_size=len(path),
        left=polygon.left,
        top=polygon.top,
        right=polygon.right,
        bottom=polygon.bottom,
    )


def _add(archive: zipfile.ZipFile, roi: ImagejRoi, name: str) -> None:
    """Store a ROI under a name, with no date, so that equal objects give equal files."""
    # roifile gives the name's length in characters, where ImageJ counts 16-bit units.
    roi.name = name.ljust(len(name.encode("utf-16-be")) // 2)
    file_name = re.sub(r'[\\/:*?"<>|\x00-\x1f]', "_", name)
    archive.writestr(zipfile.ZipInfo(f"{file_name}.roi"), roi.tobytes(), zipfile.ZIP_DEFLATED)
