"""The entries of napari's sample menu. Examples come as stacks, with one image in each frame."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..layers.writing import LayerData
from . import scenes, shapes

_STACK = {"axis_labels": ("frame", "y", "x")}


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
