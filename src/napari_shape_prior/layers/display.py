"""Where napari shows an image, and so where the layers of its results must go."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..compute.core.axes import arranged_affine, axis_aligned, spacing_of, without
from ..compute.core.runtime import Array

_PER_AXIS = {"units": "pixel", "axis_labels": ""}
"""The attributes of a layer that have an entry for each axis, with that of a new axis."""


@dataclass(frozen=True, eq=False)
class Display:
    """The ``axes`` of a layer, and the ``affine`` from its data to the viewer's world.

    ``attributes`` are the keyword arguments that place the layer. ``channels`` is the length of
    its C axis. The colours of an RGB layer are no axis of it.
    """

    axes: str
    affine: Array
    attributes: Mapping[str, Any]
    channels: int = 1

    @classmethod
    def of_geometry(cls, axes: str, affine: Array, unit: str, labels: str) -> Display:
        """Place an image by an affine over its layer's ``axes``. ``labels`` may name those.

        napari cannot slice a layer whose slices are tilted in the world. So a sagittal, coronal or
        oblique scan is shown along its own axes.
        """
        linear = affine[:-1, :-1]
        mixed = linear - np.diag(np.diag(linear))
        if mixed[:-2].any() or mixed[:, :-2].any():
            affine = axis_aligned(affine)
        attributes = _transform_attributes(affine)
        if unit:
            attributes["units"] = tuple(unit if axis in "ZYX" else "pixel" for axis in axes)
        if labels:
            attributes["axis_labels"] = tuple(labels.lower())
        return cls(axes, affine, attributes)

    def with_axes(self, axes: str) -> Display:
        """The same place, for a layer with fewer axes or with another order of them."""
        if axes == self.axes:
            return self
        affine = arranged_affine(self.affine, self.axes, axes)
        attributes = _transform_attributes(affine)
        for name in _PER_AXIS.keys() & self.attributes.keys():
            entries = dict(zip(self.axes, self.attributes[name]))
            attributes[name] = tuple(entries.get(axis, _PER_AXIS[name]) for axis in axes)
        if "axis_labels" in attributes:
            # napari's default labels count back from the last axis, so they do not carry over.
            attributes["axis_labels"] = tuple(
                label if label.lstrip("-0123456789") else str(index - len(axes))
                for index, label in enumerate(attributes["axis_labels"])
            )
        return Display(axes, affine, attributes, self.channels)

    def transformed(self, matrix: Array) -> Display:
        """The place of a layer whose indices ``matrix`` takes to those of this one."""
        if np.array_equal(matrix, np.eye(len(matrix))):
            return self
        affine = self.affine @ matrix
        kept = {name: self.attributes[name] for name in _PER_AXIS.keys() & self.attributes.keys()}
        return replace(self, affine=affine, attributes=_transform_attributes(affine) | kept)

    def for_all_channels(self) -> Display:
        """The place of a layer without channels, such as labels, that shows in every channel.

        napari lines layers up by their last axes, and repeats them along the axes before those.
        So a first channel axis is left out. A later one gets a single plane, which is made thick
        enough to reach from the first channel to the last.
        """
        if "C" not in self.axes[1:]:
            return self.with_axes(without(self.axes, "C"))
        thickness = [2 * self.channels if axis == "C" else 1 for axis in self.axes]
        return self.transformed(np.diag([*thickness, 1.0]))


def _transform_attributes(affine: Array) -> dict[str, Any]:
    """An affine as a layer's attributes. The spacing is its ``scale``, for users to correct."""
    if np.array_equal(affine, np.eye(len(affine))):
        return {}
    scale = spacing_of(affine)
    rest = affine / [*scale, 1]
    if np.allclose(rest[:-1, :-1], np.eye(len(scale)), atol=0):
        return {"scale": scale, "translate": affine[:-1, -1].copy()}
    return {"scale": scale, "affine": rest}
