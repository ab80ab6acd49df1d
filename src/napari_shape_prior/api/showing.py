"""Images and label files as napari layers, with labels on the image that they belong to."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ..compute.core.axes import arranged, arranged_affine
from ..compute.core.orientation import Reorientation
from ..files.folders import MEDICAL, stem_of, suffix_of
from ..files.raster import Raster
from ..layers.reading import DERIVED, SOURCE, Origin
from ..layers.writing import LayerData, origin_of
from .alignment import label_axes, matrix_onto
from .images import Layout, Source, axes_of, display_of, source_of, with_label_axes

_scans: WeakValueDictionary[int, Origin] = WeakValueDictionary()
"""The scans that have a layer, oldest first. A reader is not told which viewer it reads for, and
napari knows the current one only if it has a window."""
_scan_numbers = count()


def sources_of(images: Iterable[Any]) -> Iterator[Source]:
    """Those of some images whose axes and spacing are plain without the user's help."""
    for image in images:
        with suppress(ValueError):
            yield source_of(image, Layout())


def open_images(scans_too: bool = False) -> Iterator[Source]:
    """The images in napari's window, the topmost first.

    Without a window there are none; or, with ``scans_too``, the scans that have a layer.
    """
    napari = sys.modules.get("napari")
    viewer = napari.current_viewer() if napari else None
    if napari and viewer:
        return sources_of(
            layer
            for layer in reversed(viewer.layers)
            if isinstance(layer, napari.layers.Image) and DERIVED not in layer.metadata
        )
    return sources_of([origin.raster for origin in _scans.values()][::-1] if scans_too else [])


def _layer(data: Any, name: str, origin: Origin, as_labels: bool) -> LayerData:
    if isinstance(data, np.ndarray):
        native = np.uint8 if data.dtype == bool else data.dtype.newbyteorder("=")
        data = data.astype(native, copy=False)
    attributes = {"name": stem_of(Path(name)), "metadata": {SOURCE: origin}}
    attributes |= origin.display.attributes
    is_rgb = data.ndim > len(origin.display.axes)
    if as_labels and not is_rgb and data.dtype.kind in "iu":
        return data, attributes, "labels"
    return data, attributes | {"rgb": is_rgb}, "image"


def raster_layer(raster: Raster, as_labels: bool, layout: Layout | None = None) -> LayerData:
    """A layer in a place of its own. Channels stay in one layer, as a model needs them all."""
    layout = layout or Layout()
    ndim = len(raster.data.shape)
    # Axes that nobody named are shown as they come, and stay unnamed.
    is_named = bool(layout.axes or raster.axes)
    unnamed = ("TZYX" if ndim <= len("TZYX") else "TCZYX")[-ndim:]
    axes = axes_of(raster, layout.axes or raster.axes or unnamed, None)
    placed = with_label_axes(raster, axes, layout.spacing)
    display = display_of(placed, axes, raster.axes)
    layer_axes = display.axes if len(display.axes) == ndim else axes
    data = raster.data if layer_axes == axes else arranged(raster.data, axes, layer_axes)
    file = replace(
        origin_of(placed, display).raster,
        data=np.broadcast_to(np.zeros((), data.dtype), data.shape),
        axes=layer_axes if is_named else "",
    )
    origin = Origin(file, display)
    if raster.path and suffix_of(raster.path) in MEDICAL and not as_labels:
        _scans[next(_scan_numbers)] = origin
    return _layer(data, raster.name, origin, as_labels)


def labels_layer_on(labels: Raster, images: Iterable[Source]) -> LayerData:
    """A layer of labels on the first image that they fit, or else in a place of their own."""
    for image in images:
        with suppress(ValueError):
            axes = label_axes(image, labels)
            if "C" not in axes and set(image.object_axes) <= set(axes):
                return _layer_on(image, labels, axes)
    return raster_layer(labels, as_labels=True)


def _layer_on(image: Source, labels: Raster, axes: str) -> LayerData:
    """napari cannot slice a layer whose affine reorders axes, so the array itself is reordered."""
    own = image.object_axes
    matrix = matrix_onto(image, labels, axes)
    data = arranged(labels.data, axes, own)
    placed = with_label_axes(labels, axes, None)
    order = tuple(np.abs(matrix[:-1, :-1]).argmax(1).tolist())
    turn = None
    if list(order) != sorted(order):
        flips = tuple((matrix[:-1, :-1].sum(1) < 0).tolist())
        turn = Reorientation(order, flips, data.shape)
        data = turn.array(data)
        matrix = matrix @ turn.back.matrix
        back = arranged_affine(turn.back.matrix, own, placed.axes)
        affine, *others = (affine @ back for affine in (placed.affine, *placed.other_affines))
        placed = replace(placed, affine=affine, other_affines=tuple(others))
    display = image.display.for_all_channels()
    display = display.transformed(arranged_affine(matrix, own, display.axes))
    origin = replace(origin_of(placed, display), turn=turn)
    return _layer(arranged(data, own, display.axes), labels.name, origin, as_labels=True)
