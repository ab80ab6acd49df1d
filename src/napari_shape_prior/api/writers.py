"""napari's writers, for formats that keep geometry, outlines, landmarks and models."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..compute.results import Result
from ..files.folders import OUTLINES, suffix_of
from ..files.images import write_image
from ..layers.reading import MODEL, RESULT
from ..layers.writing import with_points
from .images import Layout, opened, source_of
from .marks import grid_for, objects_on
from .measuring import save


def _snapshot(data: Any, attributes: dict[str, Any], kind: str) -> Any:
    from napari.layers import Layer

    wanted = "name scale translate rotate shear affine units axis_labels metadata multiscale "
    wanted += {"image": "rgb", "shapes": "shape_type features"}.get(kind, "")
    return opened(
        Layer.create(data, {k: attributes[k] for k in wanted.split() if k in attributes}, kind)
    )


def write_pixels(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """An Image or Labels layer with its geometry, or the objects of a Labels layer as outlines."""
    if suffix_of(Path(path)) in OUTLINES:
        return _write_objects(path, _snapshot(data, attributes, "labels"))
    raster = _snapshot(data, attributes, "image")
    source = source_of(raster, Layout())
    if source.shape != raster.data.shape:
        raise ValueError(f"{raster.name} has channels. Split it, and save them one by one.")
    write_image(Path(path), np.asarray(raster.data), source.raster)
    return [path]


def write_shapes(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """The pixels that shapes cover, as ImageJ ROIs or QuPath annotations."""
    return _write_objects(path, replace(_snapshot(data, attributes, "shapes"), affine=None))


def _write_objects(path: str, marks: Any) -> list[str]:
    source = source_of(grid_for(marks), Layout())
    save(Result(source.frames[0].shape, tuple(objects_on(source, marks)), source=source), path)
    return [path]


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
