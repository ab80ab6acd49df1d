"""napari's writers, for formats that keep geometry, outlines, landmarks and models."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..compute.axes import arranged, arranged_affine, without
from ..compute.results import Result
from ..files.folders import OUTLINES, suffix_of
from ..files.images import write_image
from ..files.raster import Raster
from ..layers.reading import MODEL, RESULT, SOURCE, Drawing, LayerRaster
from ..layers.writing import origin_of, with_points
from .images import Layout, Source, axes_of, source_of, with_label_axes
from .marks import grid_for, named_objects_on
from .measuring import save
from .opening import opened
from .showing import open_images


def _snapshot(data: Any, attributes: dict[str, Any], kind: str) -> Any:
    from napari.layers import Layer

    wanted = "name scale translate rotate shear affine units axis_labels metadata multiscale "
    wanted += {"image": "rgb", "shapes": "shape_type features ndim"}.get(kind, "")
    return opened(
        Layer.create(data, {k: attributes[k] for k in wanted.split() if k in attributes}, kind)
    )


def _image_under(attributes: dict[str, Any], ndim: int, shape: Any = None) -> Source | None:
    """The stack that a layer was drawn on, which knows what the layer's axes are.

    napari gives a writer only the layer, and gives a new layer the axes of its image.
    """
    if RESULT in attributes["metadata"]:
        return attributes["metadata"][RESULT].source
    for image in open_images():
        if len(image.display.axes) == ndim > 2 and shape in (None, image.raster.data.shape[:ndim]):
            return image
    return None


def write_pixels(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """An Image or Labels layer with its geometry, or the objects of a Labels layer as outlines."""
    is_labels = "rgb" not in attributes
    raster = _snapshot(data, attributes, "labels" if is_labels else "image")
    image = _image_under(attributes, len(raster.viewer_affine) - 1, raster.data.shape)
    if suffix_of(Path(path)) in OUTLINES:
        _write_objects(path, image, raster)
        return [path]
    origin = attributes["metadata"].get(SOURCE)
    if image is not None and origin is None and raster.result is None:
        raster = _with_axes_of(image, raster)
    axes = axes_of(raster, None, None)
    like = with_label_axes(raster, axes, None)
    values = arranged(np.asarray(raster.data), axes, "C" + like.axes)
    if is_labels or len(values) == 1:
        values = values.max(0)  # labels may have been painted in any channel
    else:
        like = replace(like, axes="C" + like.axes)
    if origin is not None and origin.turn is not None:
        values = origin.turn.back.array(values)
        like = replace(like, affine=like.affine @ origin.turn.matrix)
    write_image(Path(path), values, like)
    return [path]


def _with_axes_of(image: Source, layer: LayerRaster) -> LayerRaster:
    """A layer that napari made, with the axes of its image, and its header if it lies on it."""
    axes = image.display.axes
    if np.allclose(image.display.affine, layer.viewer_affine):
        file = origin_of(image.raster, image.display).raster
        return layer.described_by(replace(file, names={}, lossy=False, verbatim=False))
    affine = arranged_affine(layer.viewer_affine, axes, without(axes, "C"))
    return replace(layer, axes=axes, affine=affine)


def write_shapes(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """The pixels that shapes cover, as ImageJ ROIs or QuPath annotations, each in its plane."""
    drawing = _snapshot(data, attributes, "shapes")
    image = _image_under(attributes, attributes["ndim"])
    _write_objects(path, image, replace(drawing, affine=None))
    return [path]


def _write_objects(path: str, image: Source | None, marks: Raster | Drawing) -> None:
    source = image or source_of(grid_for(marks), Layout())
    objects, names = named_objects_on(source, marks)
    frames = len(source.frames) if source.timed else None
    source = source.with_names(names)
    save(Result(source.frames[0].shape, tuple(objects), frames=frames, source=source), path)


def write_landmarks(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """Fitted landmarks as they lie now. TPS counts from the image's bottom, which a fit knows."""
    if RESULT not in attributes["metadata"]:
        raise ValueError(
            "Only the points of a fitted shape model can be saved as TPS. Save others as CSV."
        )
    save(with_points(attributes["metadata"][RESULT], data), path)
    return [path]


def write_model(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    if MODEL not in attributes["metadata"]:
        raise ValueError(
            f"{attributes['name']!r} is no model. Select the layer that training added."
        )
    attributes["metadata"][MODEL].save(path)
    return [path]
