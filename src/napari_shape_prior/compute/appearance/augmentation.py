"""Random crops of outlined images, turned, scaled, relit and partly hidden."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..core.filters import blur
from ..core.interpolation import sample
from ..core.runtime import Array, floats
from ..shapes.alignment import rotation_matrices
from .annotations import Annotation
from .network import NetworkGeometry
from .normalisation import as_network_input
from .occluders import random_marking, random_occluder_mask, random_occluder_place, random_texture
from .targets import TrainingImage

_BACKGROUND_SHARE = 0.18
"""Of crops that lie anywhere, not at an object."""
_BEYOND_OBJECT = 0.2
"""Of its extent: how far outside an object's box a crop may be centred. In a volume, this shows
the slices just beyond the object, where it is hardest to tell that it has ended."""
_STROKE_SHARE = 0.5
"""Of the crops that lie anywhere in an image with strokes on its background, those on a stroke."""
_DRAWN_SHARE = 0.85
"""In a volume with few outlined slices, the share of crops that are moved onto one of them."""
_OCCLUDED_SHARE, _MARKED_SHARE = 0.25, 0.15
"""Of crops with an occluder on their object, and of the others with a marking anywhere."""
_MIN_ROTATION, _ROTATION_SHARE = 0.3, 0.6
"""Upright objects are turned by at least so many radians, or this share of their own range."""
_TURNED_SHARE, _TURNED_ROTATION = 0.4, 1.75
"""This share of them is turned by up to a good quarter turn, as scans are often stored. More would
take left structures to the right."""
_SCALE, _STRETCH = 0.3, 0.08
"""The largest logarithms of the change in scale, and of that along one axis."""
_GAIN, _GAMMA, _OFFSET = 0.22, 0.13, 0.09
"""Standard deviations: of the logarithms of gain and gamma, and of the offset."""
_NOISY_SHARE, _MAX_NOISE = 0.25, 0.18
_BLURRED_SHARE, _BLURS = 0.15, (0.5, 1.3)
"""In network pixels: as an image of half the magnification looks when it is enlarged."""


@cache
def _pixels(side: int) -> Array:
    """The offsets (side, side, 2) of a crop's pixels from its middle."""
    return floats(np.moveaxis(np.indices((side, side)), 0, -1) - (side - 1) / 2)


@dataclass(frozen=True, eq=False)
class Batch:
    """Arrays (n, ..., side, side): the network's inputs, its true outputs, and each pixel's weight.

    ``targets`` has probabilities where the outputs are logits. ``completeness`` is, for each
    class, the probability that an object at a pixel would have been outlined. ``images`` (n,) says
    which image each crop is from.
    """

    inputs: Array
    targets: Array
    weights: Array
    completeness: Array
    images: Array


class CropSampler:
    """Draws batches. Without a ``max_rotation`` of the examples, crops are turned and mirrored."""

    def __init__(
        self, images: Sequence[TrainingImage], geometry: NetworkGeometry, max_rotation: float | None
    ) -> None:
        self.images, self._geometry, self._max_rotation = list(images), geometry, max_rotation
        self._random = np.random.default_rng(0)

    def batch(self, size: int, side: int, use_held_out: bool) -> Batch:
        everything = [(image, a) for image in self.images for a in image.annotations]
        objects = [pair for pair in everything if use_held_out or not pair[1].held_out]
        use_held_out = use_held_out or not objects
        objects = objects or everything
        crops = []
        for row in self._random.integers(len(objects), size=size):
            image, annotation = objects[row]
            crops.append(self._crop(image, annotation, side, use_held_out))
        inputs, *rest = map(np.array, zip(*crops))
        return Batch(as_network_input(inputs), *rest)

    def _crop(
        self, image: TrainingImage, annotation: Annotation, side: int, use_held_out: bool
    ) -> tuple[Array, Array, Array, Array, int]:
        random, geometry, shape = self._random, self._geometry, annotation.shape
        axes = geometry.views[random.integers(len(geometry.views))]
        frame = self._frame(axes)
        scales = np.exp(random.uniform(-_SCALE, _SCALE) + random.uniform(-_STRETCH, _STRETCH, 2))
        in_plane = frame[:, -2:] * geometry.step * scales

        occluded = random.random() < _OCCLUDED_SHARE
        occluder, radius = random_occluder_place(shape, random)
        if random.random() < _BACKGROUND_SHARE:
            images = [one for one in self.images if not one.annotations or len(one.background)]
            images.append(image)
            image = images[random.integers(len(images))] if random.random() < 0.5 else image
            centre = random.uniform(image.grid.origin, image.grid.end)
            if len(image.background) and random.random() < _STROKE_SHARE:
                centre = random.choice(image.background)
        elif occluded:
            centre = occluder
        else:
            low, high = shape.boundary.min(0), shape.boundary.max(0)
            beyond = _BEYOND_OBJECT * (high - low)
            low = np.maximum(low - beyond, image.grid.origin - image.grid.step)
            high = np.minimum(high + beyond, image.grid.end + image.grid.step)
            centre = random.uniform(low, high)
        shift = random.uniform(-side / 4, side / 4, 2)
        grid = image.grid
        middle = grid.indices(centre + in_plane @ shift).astype(float)
        if geometry.ndim == 3:  # on a slice that was really taken
            middle[axes[0]] = self._slice_near(middle[axes[0]], image, axes[0])
        indices = _pixels(side) @ floats(in_plane.T / grid.step) + floats(middle)

        gap = geometry.slice_gaps.get(axes[0], 0.0)
        across = floats(np.outer(geometry.neighbours, frame[:, 0] * gap / grid.step))
        around = indices + across[:, None, None]
        inputs = self._relit(np.array([sample(channel, around) for channel in image.channels]))
        visible = np.ones((1, side, side), np.float32)
        regions = np.array([sample(region, indices) for region in image.regions])
        if occluded:
            inside = regions[annotation.class_index]
            own = inputs[:, len(across) // 2, inside >= inside.max()]
            mask = random_occluder_mask(
                (_pixels(side) + floats(shift)) * (geometry.step / radius), random
            )
            visible[0] = 1 - blur(mask, np.full(2, random.uniform(0, 0.8)))
            texture = random_texture((side, side), own, random)[:, None]
            inputs = texture + visible * (inputs - texture)
        elif random.random() < _MARKED_SHARE:
            mask, intensity, is_margin = random_marking(_pixels(side), random)
            visible[0] = 1 - blur(mask, np.full(2, random.uniform(0, 0.8)))
            inputs = intensity + visible * (inputs - intensity)
            regions = regions * visible if is_margin else regions

        targets = [regions, visible]
        if geometry.has_flows:
            flows = np.array([sample(flow, indices) for flow in image.flows])
            targets.append(np.tensordot(floats(frame.T), flows, 1))
        weights, completeness = image.labelled_at(indices, use_held_out)
        inputs, number = inputs.reshape(-1, side, side), self.images.index(image)
        return inputs, np.concatenate(targets), weights[None], completeness, number

    def _slice_near(self, index: float, image: TrainingImage, axis: int) -> int:
        """The nearest slice along an axis, or at times the nearest that was outlined."""
        slices, drawn = image.coverage.slices, image.drawn
        if slices and drawn is not None and slices.axis == axis:
            nearest = drawn[np.abs(drawn - index).argmin()]
            if abs(nearest - index) <= slices.gap / 2 and self._random.random() < _DRAWN_SHARE:
                return int(nearest)
        return int(np.clip(np.round(index), 0, image.grid.shape[axis] - 1))

    def _frame(self, axes: list[int]) -> Array:
        """An orthogonal matrix whose columns are the crop's axes, in the image's."""
        random, gaps = self._random, self._geometry.slice_gaps
        # A plane that cuts across thick slices is blurred one way, and must keep that direction.
        isotropic = len({gaps.get(axis) for axis in axes[-2:]}) == 1
        if not isotropic:
            limit = _MIN_ROTATION
        elif self._max_rotation is None:
            limit = np.pi
        elif random.random() < _TURNED_SHARE:
            limit = _TURNED_ROTATION
        else:
            limit = max(_MIN_ROTATION, _ROTATION_SHARE * self._max_rotation)
        rotation = np.eye(len(axes))
        rotation[-2:, -2:] = rotation_matrices(random.uniform(-limit, limit, (1, 1)))[0]
        if self._max_rotation is None:
            rotation *= random.choice([-1, 1], len(axes))
        return np.eye(len(axes))[:, axes] @ rotation

    def _relit(self, intensities: Array) -> Array:
        """Change the gamma, gain, offset, focus and noise of (channels, slices, side, side)."""
        random, each = self._random, (len(intensities), 1, 1, 1)
        gamma = np.float32(np.exp(random.normal(0, _GAMMA)))
        out = np.copysign(np.abs(intensities) ** gamma, intensities)
        out *= floats(np.exp(random.normal(0, _GAIN) + random.normal(0, _GAIN / 3, each)))
        out += floats(random.normal(0, _OFFSET, each))
        if random.random() < _BLURRED_SHARE:
            sigma = np.full(2, random.uniform(*_BLURS))
            out = np.array([[blur(plane, sigma) for plane in channel] for channel in out])
        if random.random() < _NOISY_SHARE:
            out += random.standard_normal(out.shape, np.float32) * random.uniform(0, _MAX_NOISE)
        return out
