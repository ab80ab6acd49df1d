"""napari's writers, for formats that keep geometry, outlines, landmarks and models."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..compute.core.axes import UNUSED, arranged, arranged_affine, without
from ..compute.core.results import Result
from ..files.folders import OUTLINES, suffix_of
from ..files.images import write_image
from ..files.raster import Raster
from ..layers.reading import MODEL, RESULT, SOURCE, Drawing, LayerRaster
from ..layers.writing import origin_of, with_points
from .images import Layout, Source, axes_of, source_of, with_label_axes
from .marks import blank, grid_for, named_objects_on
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


def _image_under(layer: LayerRaster, is_labels: bool) -> Source | None:
    """The image that a layer was painted on, or is, which knows the layer's axes and header.

    napari gives a writer only the layer, and gives a new layer the shape and place of its image.
    """
    if layer.result is not None:
        return layer.result.source
    for image in open_images(scans_too=True):
        display = image.display
        is_alike = (
            tuple(image.sizes[axis] for axis in display.axes) == layer.data.shape
            and layer.axes in ("", display.axes)
            and np.allclose(display.affine, layer.viewer_affine)
        )
        if is_alike and (is_labels or image.raster.data is layer.data):
            return image
    return None


def _stack_under(drawing: Drawing) -> Source | None:
    """A blank stack like the one that shapes were drawn on, and large enough for all of them."""
    if not drawing.outlines:
        return None
    needed = np.concatenate([outline.vertices for outline in drawing.outlines]).max(0) + 1
    for image in open_images():
        axes = image.display.axes
        if len(axes) == len(needed) > 2 and drawing.outlines[0].axes in ("", axes):
            shape = np.maximum([image.sizes[axis] for axis in axes], np.ceil(needed).astype(int))
            return source_of(Raster(blank(shape.tolist()), axes), Layout())
    return None


def write_pixels(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """An Image or Labels layer with its geometry, or the objects of a Labels layer as outlines."""
    is_labels = "rgb" not in attributes
    raster = _snapshot(data, attributes, "labels" if is_labels else "image")
    image = _image_under(raster, is_labels)
    if suffix_of(Path(path)) in OUTLINES:
        _write_objects(path, image, raster)
        return [path]
    origin = attributes["metadata"].get(SOURCE)
    if image is not None and origin is None and raster.result is None:
        file = origin_of(image.raster, image.display).raster
        raster = raster.described_by(replace(file, names={}, lossy=False, verbatim=False))
    axes = axes_of(raster, None, None)
    like = with_label_axes(raster, axes, None)
    planes = arranged(np.asarray(raster.data), axes, "C" + like.axes)
    values = planes.max(0)
    # Labels that were painted in several channels become one label image, unless they overlap.
    if len(planes) > 1 and not (is_labels and ((planes == values) | (planes == 0)).all()):
        own = without(axes, UNUSED)
        values = arranged(np.asarray(raster.data), axes, own)
        affine = like.affine
        if affine is not None:
            affine = arranged_affine(affine, like.axes, without(own, "C"))
        like = replace(like, axes=own, affine=affine)
    if origin is not None and origin.turn is not None:
        values = origin.turn.back.array(values)
        like = replace(like, affine=like.affine @ origin.turn.matrix)
    write_image(Path(path), values, like)
    return [path]


def write_shapes(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """The pixels that shapes cover, as ImageJ ROIs or QuPath annotations, each in its plane."""
    drawing = _snapshot(data, attributes, "shapes")
    result = attributes["metadata"].get(RESULT)
    image = result.source if result else _stack_under(drawing)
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
