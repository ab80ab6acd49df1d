"""napari's readers for the files that its own reader fails on, or strips of geometry."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ..compute.core.runtime import Array
from ..compute.shapes.polygons import Outline
from ..files import folders, models
from ..files.images import labels_in, read_image, series_in
from ..files.landmarks import read_tps
from ..files.outlines import read_outlines
from ..files.raster import Raster
from ..layers.reading import OUTLINE_FILE, STACK_INDEX, Drawing
from ..layers.writing import LayerData, model_layer
from .drawings import outlines_on, with_axes
from .images import Source
from .showing import labels_layer_on, open_images, raster_layer, sources_of

_MOST_LABEL_VALUES = 64


def reader_for(path: str | list[str]) -> Callable[..., list[LayerData]] | None:
    first = Path(path if isinstance(path, str) else path[0])
    return None if first.is_dir() and not folders.is_zarr(first) else read_layers


def read_layers(path: str | list[str]) -> list[LayerData]:
    """Open files of any kind that we read, as layers with their geometry.

    Every image in a file is opened, with its labels. Labels and outlines go on their image.
    """
    layers: list[LayerData] = []
    images: list[Raster] = []
    for one in map(Path, [path] if isinstance(path, str) else path):
        suffix = folders.suffix_of(one)
        if suffix == models.SUFFIX:
            layers.append(model_layer(models.load(one), one.stem))
        elif suffix == ".tps":
            layers += _specimens(one)
        elif suffix in folders.OUTLINES:
            layers += _drawings(read_outlines(one), one, _candidates(images))
        else:
            layers += _pixel_layers(one, images)
    return layers


def _candidates(images: list[Raster], scans_too: bool = False) -> Iterable[Source]:
    """The images that labels or outlines may belong to: those just read, then the open ones."""
    return chain(sources_of(reversed(images)), open_images(scans_too))


def _pixel_layers(path: Path, images: list[Raster]) -> list[LayerData]:
    """The layers of a file. Its images are added to ``images``, for later files to lie on."""
    layers = []
    is_medical = folders.suffix_of(path) in folders.MEDICAL
    for series in series_in(path):
        raster = read_image(series, folders.has_role(path))
        if folders.has_role(path) or raster.verbatim or _looks_labelled(raster.data):
            layers.append(labels_layer_on(raster, _candidates(images, is_medical)))
            continue
        groups = labels_in(series)
        if groups:  # the last note says that they were left out, but they are opened here
            raster = replace(raster, notes=raster.notes[:-1])
        layers.append(raster_layer(raster, as_labels=False))
        images.append(raster)
        for group in groups:
            layers.append(labels_layer_on(read_image(group, as_labels=True), sources_of([raster])))
    return layers


def _looks_labelled(data: Any) -> bool:
    if not isinstance(data, np.ndarray) or data.dtype.kind not in "biu":
        return False
    values, counts = np.unique(data.flat[:: data.size // 100_000 | 1], return_counts=True)
    return bool(
        len(values) <= _MOST_LABEL_VALUES and values[0] == 0 and counts[0] > counts.sum() / 2
    )


def _placed(
    outlines: list[Outline], images: Iterable[Source]
) -> tuple[list[Outline], dict[str, Any]]:
    """Outlines along the axes of their layer, and the attributes that place it.

    Outline files count in pixels, so they go on the topmost image that has their planes. Without
    one, the layer names the axes along which they differ from the first plane.
    """
    is_flat = all(outline.vertices.shape[1] == 2 for outline in outlines)
    for image in images:
        if is_flat:  # tied to no plane, and so shown in all
            return outlines, dict(image.display.with_axes("YX").attributes)
        try:
            found = outlines_on(image, Drawing(outlines))
        except ValueError:
            continue
        display = image.display.for_all_channels()
        return [with_axes(outline, display.axes) for outline in found], dict(display.attributes)
    if not all(outline.axes for outline in outlines):
        return outlines, {}
    used = {axis for o in outlines for axis, value in zip(o.axes, o.vertices[0]) if value}
    axes = "".join(axis for axis in "TZCP" if axis in used) + "YX"
    labels = tuple(STACK_INDEX if axis == "P" else axis.lower() for axis in axes)
    attributes = {"axis_labels": labels} if len(axes) > 2 else {}
    return [with_axes(outline, axes) for outline in outlines], attributes


def _joined(outline: Outline) -> Array:
    """napari takes holes as rings that are each closed, and joined to the first."""
    first = outline.vertices
    if not outline.rings:
        return first
    rings = (np.r_[first[:1], ring, ring[:1]] for ring in outline.rings)
    return np.concatenate([first, *rings, first[:1]])


def _drawings(outlines: Sequence[Outline], path: Path, images: Iterable[Source]) -> list[LayerData]:
    if not outlines:
        raise ValueError(f"There are no outlines in {path.name}.")
    outlines, placement = _placed(list(outlines), images)
    attributes = {"name": path.stem, "metadata": {OUTLINE_FILE: path}} | placement
    layers: list[LayerData] = []
    if points := [outline.vertices for outline in outlines if outline.kind == "point"]:
        layers.append((np.concatenate(points), attributes | {"size": 4}, "points"))
    if shapes := [outline for outline in outlines if outline.kind != "point"]:
        look = {
            "shape_type": [outline.kind for outline in shapes],
            "features": {"label": [o.number for o in shapes], "name": [o.name for o in shapes]},
            "feature_defaults": {"label": 0, "name": ""},
            "face_color": "transparent",
            "edge_color": "yellow",
        }
        layers.append((list(map(_joined, shapes)), attributes | look, "shapes"))
    return layers


def _specimens(path: Path) -> list[LayerData]:
    """Landmarks count from the bottom of their images, so these are opened too, as one stack.

    Curves may differ in their number of points, and are shown only if there are no landmarks.
    """
    records = read_tps(path)
    homes = [
        path.parent,
        *(p for p in sorted(path.parent.iterdir()) if p.is_dir() and not p.name.startswith(".")),
    ]
    nearby = {p.name.casefold(): p for home in homes[::-1] for p in home.iterdir()}
    # A specimen that nobody has digitised yet is shown for digitising, if its image is there.
    records = [r for r in records if len(r.all_points) or r.image.casefold() in nearby]
    found = [nearby.get(record.image.casefold()) for record in records]
    layers: list[LayerData] = []
    if all(found):
        rasters = [read_image(image) for image in found if image]
        shapes = [raster.data.shape for raster in rasters]
        if len({raster.axes for raster in rasters}) > 1:
            raise ValueError(
                f"The images of {path.name} mix grey and colour. Train from their folder."
            )
        size = np.max(shapes, 0)
        stack = np.array(
            [np.pad(r.data, np.c_[0 * size, size - r.data.shape], "edge") for r in rasters]
        )
        labels = ("frame", *"zyx"[-records[0].points.shape[1] :])
        layers.append((stack, {"name": f"{path.stem} images", "axis_labels": labels}, "image"))
        attributes: dict[str, Any] = {
            "name": path.stem,
            "metadata": {OUTLINE_FILE: path},
            "axis_labels": labels,
        }
    elif len(records) == 1 and (image := next(iter(open_images()), None)):
        axes = "ZYX"[-records[0].points.shape[1] :]
        shapes = [tuple(image.sizes.get(axis, 1) for axis in axes)]
        attributes = {"name": path.stem, "metadata": {OUTLINE_FILE: path}}
        attributes |= image.display.with_axes(axes).attributes
    else:
        raise ValueError(
            "TPS landmarks count from the bottom of their image, and "
            f"{records[found.index(None)].image or 'one'} "
            f"is not beside {path.name}. Put the images in its folder, or in a folder there."
        )
    rows = np.array([
        (number, frame, *point)
        for frame, (record, shape) in enumerate(zip(records, shapes))
        for number, point in enumerate(record.pixels(shape)[: len(record.points) or None], 1)
        if not np.isnan(point).any()
    ]).reshape(-1, 2 + records[0].points.shape[1])  # fmt: skip
    attributes |= {
        "features": {"landmark": rows[:, 0].astype(int)},
        "size": max(shapes[0]) / 90,
        "face_color": "yellow",
    }
    return [*layers, (rows[:, 1 if layers else 2 :], attributes, "points")]
