"""napari's readers for the files that its own reader fails on, or strips of geometry."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..compute.runtime import Array
from ..compute.shapes.polygons import Outline
from ..files import folders, models
from ..files.images import read_image
from ..files.landmarks import read_tps
from ..files.outlines import read_outlines
from ..files.raster import Raster
from ..layers.reading import SOURCE, affine_of
from ..layers.writing import LayerData, kept_of, model_layer

_MOST_LABEL_VALUES = 64


def reader_for(path: str | list[str]) -> Callable[..., list[LayerData]] | None:
    first = Path(path if isinstance(path, str) else path[0])
    return None if first.is_dir() and folders.suffix_of(first) not in folders.ZARR else read_layers


def read_layers(path: str | list[str]) -> list[LayerData]:
    """Open files of any kind that we read, as layers with their geometry."""
    paths = map(Path, [path] if isinstance(path, str) else path)
    return [layer for one in paths for layer in _layers(one)]


def _layers(path: Path) -> list[LayerData]:
    suffix = folders.suffix_of(path)
    if suffix == models.SUFFIX:
        return [model_layer(models.load(path), path.stem)]
    if suffix == ".tps":
        return _specimens(path)
    if suffix in folders.OUTLINES:
        return _drawings(read_outlines(path), path)
    raster = read_image(path)
    return [raster_layer(raster, folders.has_role(path) or _looks_labelled(raster.data))]


def _looks_labelled(data: Any) -> bool:
    if not isinstance(data, np.ndarray) or data.dtype.kind not in "biu":
        return False
    values, counts = np.unique(data.flat[:: data.size // 100_000 | 1], return_counts=True)
    return bool(
        len(values) <= _MOST_LABEL_VALUES and values[0] == 0 and counts[0] > counts.sum() / 2
    )


def raster_layer(raster: Raster, as_labels: bool) -> LayerData:
    """Channels other than RGB stay in one layer, on a first axis, as a model needs them all."""
    data, axes, name = raster.data, raster.axes, folders.stem_of(Path(raster.name))
    rgb = axes.endswith("C") and data.shape[-1] in (3, 4) and data.dtype == np.uint8
    attributes = raster.layer_attributes
    if "C" in axes and not rgb:
        data = np.moveaxis(data, axes.index("C"), 0)
        affine = np.eye(data.ndim + 1)
        affine[1:, 1:] = affine[1:, 1:] if raster.affine is None else raster.affine
        attributes = replace(raster, affine=affine).placing("C" + axes.replace("C", ""))
    if isinstance(data, np.ndarray):
        data = data.astype(
            np.uint8 if data.dtype == bool else data.dtype.newbyteorder("="), copy=False
        )
    attributes |= {"name": name, "metadata": kept_of(raster)}
    if as_labels and not rgb and data.dtype.kind in "iu":
        return data, attributes, "labels"
    return data, attributes | {"rgb": rgb}, "image"


def _image_on_top() -> Any:
    napari = sys.modules.get("napari")
    viewer = napari and napari.current_viewer()
    layers = (
        [layer for layer in viewer.layers if isinstance(layer, napari.layers.Image)]
        if napari and viewer
        else []
    )
    return layers[-1] if layers else None


def _placing(path: Path, ndim: int) -> dict[str, Any]:
    """Outline files count in pixels, so they go where the pixels of the topmost image are."""
    attributes = {"name": path.stem, "metadata": {SOURCE: {"path": path}}}
    if (image := _image_on_top()) is None or image.ndim < ndim:
        return attributes
    return attributes | {
        "affine": affine_of(image)[-ndim - 1 :, -ndim - 1 :],
        "units": image.units[-ndim:],
    }


def _drawings(outlines: Sequence[Outline], path: Path) -> list[LayerData]:
    if not outlines:
        raise ValueError(f"There are no outlines in {path.name}.")
    ndim = max(outline.vertices.shape[1] for outline in outlines)
    layers: list[LayerData] = []

    def vertices(outline: Outline) -> Array:
        """napari takes holes as rings that are each closed, and joined to the first."""
        first = outline.vertices
        parts = [first, *(np.r_[first[:1], ring, ring[:1]] for ring in outline.rings)]
        joined = np.concatenate([*parts, first[: bool(outline.rings)]])
        return np.pad(joined, ((0, 0), (ndim - joined.shape[1], 0)))

    if points := [vertices(o) for o in outlines if o.kind == "point"]:
        layers.append((np.concatenate(points), _placing(path, ndim) | {"size": 4}, "points"))
    if shapes := [o for o in outlines if o.kind != "point"]:
        look = {
            "shape_type": [o.kind for o in shapes],
            "face_color": "transparent",
            "edge_color": "yellow",
        }
        layers.append(([vertices(o) for o in shapes], _placing(path, ndim) | look, "shapes"))
    return layers


def _specimens(path: Path) -> list[LayerData]:
    """Landmarks count from the bottom of their images, so these are opened too, as one stack."""
    records = read_tps(path)
    homes = [
        path.parent,
        *(p for p in sorted(path.parent.iterdir()) if p.is_dir() and not p.name.startswith(".")),
    ]
    nearby = {p.name.casefold(): p for home in homes[::-1] for p in home.iterdir()}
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
            "metadata": {SOURCE: {"path": path}},
            "axis_labels": labels,
        }
    elif len(records) == 1 and (image := _image_on_top()):
        ndim = records[0].points.shape[1]
        shapes, attributes = [tuple(image.level_shapes[0][-ndim:])], _placing(path, ndim)
    else:
        raise ValueError(
            "TPS landmarks count from the bottom of their image, and "
            f"{records[found.index(None)].image or 'one'} "
            f"is not beside {path.name}. Put the images in its folder, or in a folder there."
        )
    rows = np.array([
        (number, frame, *point)
        for frame, (record, shape) in enumerate(zip(records, shapes))
        for number, point in enumerate(record.pixels(shape), 1)
        if not np.isnan(point).any()
    ])  # fmt: skip
    attributes |= {
        "features": {"landmark": rows[:, 0].astype(int)},
        "size": max(shapes[0]) / 90,
        "face_color": "yellow",
    }
    return [*layers, (rows[:, 1 if layers else 2 :], attributes, "points")]
