"""Reorder and flip axes, so that a volume stored as LPS is seen like one stored as RAS."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from .image import Image
from .results import Object, Result
from .runtime import Array


@dataclass(frozen=True)
class Reorientation:
    """New axis k is old axis ``order[k]``, reversed if ``flips[k]``. ``shape`` is the old one."""

    order: tuple[int, ...]
    flips: tuple[bool, ...]
    shape: tuple[int, ...]

    @classmethod
    def facing(cls, image: Image, direction: Array | None) -> Reorientation:
        """The reorientation that brings an image's axes nearest to the columns of ``direction``."""
        if direction is None or image.direction is None:
            return cls(tuple(range(image.ndim)), (False,) * image.ndim, image.shape)
        cosines = direction.T @ image.direction
        rows, order = linear_sum_assignment(-np.abs(cosines))
        return cls(tuple(order.tolist()), tuple((cosines[rows, order] < 0).tolist()), image.shape)

    @property
    def is_identity(self) -> bool:
        return not any(self.flips) and list(self.order) == sorted(self.order)

    @property
    def back(self) -> Reorientation:
        """The inverse."""
        order = np.argsort(self.order).tolist()
        shape = tuple(self.shape[k] for k in self.order)
        return Reorientation(tuple(order), tuple(self.flips[k] for k in order), shape)

    @property
    def matrix(self) -> Array:
        """The affine from an old index to the new one."""
        ndim = len(self.order)
        shift = self.points(np.zeros(ndim))
        out = np.eye(ndim + 1)
        out[:-1, :-1] = (self.points(np.eye(ndim)) - shift).T
        out[:-1, -1] = shift
        return out

    def array(self, array: Array) -> Array:
        """Reorient the first axes of an array."""
        reoriented = array.transpose(*self.order, *range(len(self.order), array.ndim))
        return reoriented[tuple(slice(None, None, -1 if flip else 1) for flip in self.flips)]

    def points(self, pixels: Array) -> Array:
        """Old indices (..., ndim) as new ones."""
        reoriented = pixels[..., list(self.order)]
        return np.where(self.flips, np.array(self.back.shape) - 1 - reoriented, reoriented)

    def image(self, image: Image) -> Image:
        if self.is_identity or image.direction is None:
            return image
        order = list(self.order)
        direction = image.direction[:, order] * np.where(self.flips, -1, 1)
        data = self.array(image.data)
        return replace(image, data=data, spacing=image.spacing[order], direction=direction)

    def object(self, item: Object) -> Object:
        if self.is_identity:
            return item
        spans = [(item.box[k], self.shape[k], flip) for k, flip in zip(self.order, self.flips)]
        box = tuple(slice(n - s.stop, n - s.start) if flip else s for s, n, flip in spans)
        reoriented = replace(item, box=box, mask=self.array(item.mask).copy())
        return reoriented.with_points_mapped(self.points)

    def result(self, result: Result) -> Result:
        if self.is_identity:
            return result
        maps = {name: self.array(values) for name, values in result.maps.items()}
        objects = tuple(map(self.object, result.objects))
        return replace(result, shape=self.back.shape, objects=objects, maps=maps)
