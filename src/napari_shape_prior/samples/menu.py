"""The entries of napari's sample menu. Examples come as stacks, with one image in each frame."""

from collections.abc import Callable
from typing import Any

import numpy as np
from skimage.measure import approximate_polygon, find_contours

from ..compute.core.runtime import Array
from ..layers.writing import LayerData
from . import figure_3, scenes, shapes

_STACK = {"axis_labels": ("frame", "y", "x")}
_FISH_SEED = 5
_TOLERANCE = 0.6
"""In pixels: how far a drawn outline may cut across the stairs of its mask."""


def _family(name: str, masks: Any, unseen: Any) -> list[LayerData]:
    return [
        (masks.astype(np.uint8), {"name": name, **_STACK}, "labels"),
        (
            2 * shapes.damaged(unseen).astype(np.uint8),
            {"name": "damaged shape", "visible": False},
            "labels",
        ),
    ]


def crosses() -> list[LayerData]:
    return _family("150 crosses", shapes.crosses(), shapes.crosses(1, seed=1)[0])


def fishes() -> list[LayerData]:
    return _family("100 fish", shapes.fishes(), shapes.fishes(1, seed=1)[0])


def _outline(name: str, rings: list[Array], colour: str) -> LayerData:
    style = {"edge_color": colour, "face_color": "transparent", "edge_width": 0.7, "opacity": 1}
    return rings, {"name": name, "shape_type": "polygon", **style}, "shapes"


def _rings(mask: Array) -> list[Array]:
    return [approximate_polygon(ring, _TOLERANCE)[:-1] for ring in find_contours(mask, 0.5)]


def hidden_fish() -> list[LayerData]:
    """The four panels of the paper's figure 3, which are computed now."""
    sample = scenes.hidden_fish(_FISH_SEED)
    found = figure_3.outcomes(sample, figure_3.fish_manifold())
    return [
        (sample.image, {"name": "partly hidden fish"}, "image"),
        (sample.labels, {"name": "whole fish", "visible": False}, "labels"),
        _outline("reprojected", _rings(found.reprojected), "cyan"),
        _outline("with the prior", _rings(found.with_prior), "lime"),
        _outline("without the prior", _rings(found.without_prior), "magenta"),
        _outline("initial contour", [sample.points], "yellow"),
    ]


def _study(
    name: str, make: Callable[[int], scenes.Sample], count: int, landmarks: bool = False
) -> list[LayerData]:
    """Outlined examples, hidden, and a new image on top."""
    examples, hidden = [make(seed) for seed in range(count)], {"visible": False, **_STACK}
    marks: LayerData = (
        np.array([e.labels for e in examples]),
        {"name": "example labels", **hidden},
        "labels",
    )
    if landmarks:
        points = np.concatenate([np.insert(e.points, 0, k, 1) for k, e in enumerate(examples)])
        marks = (points, {"name": "example landmarks", "size": 3, **hidden}, "points")
    images: LayerData = (
        np.array([e.image for e in examples]),
        {"name": "example images", **hidden},
        "image",
    )
    return [images, marks, (make(100).image, {"name": name}, "image")]


def _clicks(sample: scenes.Sample) -> LayerData:
    return sample.points, {"name": "clicks", "size": 4, "face_color": "yellow"}, "points"


def cells() -> list[LayerData]:
    return [*_study("cells", scenes.cells, 4), _clicks(scenes.cells(100))]


def organs() -> list[LayerData]:
    return _study("new scan", scenes.organs, 10)


def specimens() -> list[LayerData]:
    return _study("new specimen", scenes.fish, 24, landmarks=True)


def lobed() -> list[LayerData]:
    sample = scenes.lobed((64, 64, 64))
    return [(sample.image, {"name": "lobed object"}, "image"), _clicks(sample)]


def filament() -> list[LayerData]:
    sample = scenes.filament()
    start = {"name": "rough line", "shape_type": "path", "edge_color": "yellow"}
    return [(sample.image, {"name": "filament"}, "image"), ([sample.points[::33]], start, "shapes")]
