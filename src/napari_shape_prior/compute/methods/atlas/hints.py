"""What a user says about a target that came out wrong: a rough pose, pins, or corrected slices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ...core.grid import Box, Grid, bounds, enclosing, pad_box
from ...core.interpolation import sample
from ...core.results import Object, Result, union
from ...core.runtime import Array, floats
from ...registration.texture import Level
from ...shapes.starts import Start
from .label_classes import class_masks
from .library import AtlasSet
from .network_guide import ClassProbabilities
from .posteriors import LabelPosteriors

_ROUNDS = 4
"""Of matching points with their nearest, and warping."""
_REACH = 0.9
"""How far around a hint the labels move with it, in radii of the structures."""
_NOISE = 0.02
"""The variance of a hint, relative to that of the displacement. It lets close ones disagree."""
_MAX_POINTS = 300
_FIELD_STEPS = 4
"""The displacement is computed on a grid with so many steps in that reach."""
_MAX_SECTION_SHARE = 0.34
"""Labels in no more than this share of the slices that they span are corrected slices."""


@dataclass(frozen=True, eq=False)
class Hints:
    """Objects have the indices of their labels, and lie in the pixels of the image.

    rough
        Clicks in structures, or rough outlines. They say where and how the anatomy lies.
    sections
        Outlines in a few slices of a volume along ``axis``. Those slices are right as they are.
    pins
        Positions (n, ndim) that an outline must pass through.
    """

    rough: Sequence[Object]
    sections: Sequence[Object]
    axis: int
    pins: Array

    @classmethod
    def of(cls, starts: Sequence[Start], pins: Array, values: Array) -> Hints:
        if unknown := [start.label for start in starts if start.label not in values]:
            raise ValueError(
                f"The atlases have no label {unknown[0]}. Give each start the value of its "
                f"structure: {', '.join(map(str, values[1:21]))}."
            )
        items = [replace(s.item, label=int(np.searchsorted(values, s.label))) for s in starts]
        drawn = [item for item in items if item.mask.size > 1]
        if drawn and drawn[0].mask.ndim == 3:
            mask = union(drawn).mask
            for axis in range(3):
                used = np.moveaxis(mask, axis, 0).any((1, 2))
                if used.sum() <= max(1, _MAX_SECTION_SHARE * len(used) + 1) < max(mask.shape):
                    return cls([item for item in items if item not in drawn], drawn, axis, pins)
        return cls(items, [], 0, pins)

    @property
    def are_exact(self) -> bool:
        """Whether any of them says where an outline runs."""
        return bool(self.sections or len(self.pins))

    def rough_probabilities(
        self, library: AtlasSet, view: Level, spacing: Array
    ) -> ClassProbabilities:
        """Those of the rough starts, on an overview. A click is a ball of its class's volume."""
        template, grid = library.pyramid[-1], view.grid
        values = np.zeros((library.classes.max(), *grid.shape), np.float32)
        for item in self.rough:
            row, pixels = library.classes[item.label] - 1, grid.positions() / floats(spacing)
            if item.mask.size == 1:
                volume = template.guides[row].sum() * template.grid.step.prod()
                distances = np.linalg.norm((pixels - bounds(item.box)[0]) * spacing, axis=-1)
                share = min(volume / grid.step.prod() / distances.size, 1)
                values[row] += distances <= np.quantile(distances, share)
            else:
                values[row] += sample(
                    floats(np.pad(item.mask, 1)), floats(pixels - bounds(item.box)[0] + 1)
                )
        return ClassProbabilities(values / np.maximum(values.sum(0), 1), grid)

    def followed(self, posteriors: LabelPosteriors, box: Box, grid: Grid) -> LabelPosteriors:
        """Posteriors in a ``box`` of the image, warped smoothly to meet the pins and sections."""
        drawn, known = self._drawn(box)
        for _ in range(_ROUNDS):
            winner = posteriors.most_probable()[0]
            if pairs := list(self._pairs(winner, drawn, known, grid)):
                wanted, now = map(np.concatenate, zip(*pairs))
                inside = grid.positions(np.argwhere(winner))
                reach = _REACH * float(np.sqrt(inside.var(0).sum()))
                posteriors = _warped(posteriors, grid, wanted, now, reach)
        parts = {}
        for index, (own, values) in posteriors.parts.items():
            wide = enclosing([own, *ndimage.find_objects((drawn == index).view(np.uint8))])
            values = np.where(known[wide], drawn[wide] == index, posteriors.of(index)[wide])
            parts[index] = wide, values.astype(np.float16)
        return LabelPosteriors(posteriors.shape, parts)

    def _drawn(self, box: Box) -> tuple[Array, Array]:
        """In a box: the labels of the sections, and which pixels lie in their slices."""
        low, high = bounds(box)
        items = (Object(own.label, box, own.within(box)).moved(-low) for own in self.sections)
        drawn = Result(tuple((high - low).tolist()), tuple(items)).labels
        others = tuple(axis for axis in range(drawn.ndim) if axis != self.axis)
        return drawn, np.broadcast_to(drawn.any(others, keepdims=True), drawn.shape)

    def _pairs(
        self, winner: Array, drawn: Array, known: Array, grid: Grid
    ) -> Iterator[tuple[Array, Array]]:
        """Positions at which an outline should be, and those of the nearest outline that is."""
        if len(self.pins) and len(outlines := _faces(winner, grid, None)):
            yield self.pins, _nearest(outlines, self.pins)
        for index in np.intersect1d(drawn, winner)[1:]:
            wanted = _faces(drawn == index, grid, self.axis)
            yield wanted, _nearest(_faces(winner == index, grid, None), wanted)
            if len(now := _faces((winner == index) & known, grid, self.axis)):
                yield _nearest(wanted, now), now


def _faces(labels: Array, grid: Grid, skipped_axis: int | None) -> Array:
    """The positions (n, ndim) between neighbouring pixels that differ."""
    axes = [axis for axis in range(labels.ndim) if axis != skipped_axis]
    halves = np.eye(labels.ndim) / 2
    faces = [np.argwhere(np.diff(labels, axis=axis)) + halves[axis] for axis in axes]
    return grid.positions(np.concatenate(faces))


def _nearest(candidates: Array, positions: Array) -> Array:
    return candidates[KDTree(candidates).query(positions)[1]]


def _warped(
    posteriors: LabelPosteriors, grid: Grid, wanted: Array, now: Array, reach: float
) -> LabelPosteriors:
    """Take positions from where they are ``now`` to where they are ``wanted``.

    The displacement is the mean of a Gaussian process with those observations.
    """
    some = slice(None, None, len(wanted) // _MAX_POINTS + 1)
    wanted, now = wanted[some], now[some]

    def kernel(positions: Array) -> Array:
        return np.exp(-cdist(positions, wanted, "sqeuclidean") / (2 * reach**2))

    covariance = kernel(wanted)
    weights = np.linalg.solve(covariance + _NOISE * np.diag(covariance.sum(1)), now - wanted)
    step = np.maximum(grid.step, reach / _FIELD_STEPS)
    coarse = Grid(grid.origin, step, tuple(int(n) + 2 for n in (grid.end - grid.origin) / step))
    field = kernel(coarse.positions().reshape(-1, len(step))) @ weights / grid.step
    margin, parts = np.abs(field).max(0), {}
    for index, (box, values) in posteriors.parts.items():
        wide = pad_box(box, margin, grid.shape)
        part = grid.part(wide)
        moves = [coarse.resample(floats(own.reshape(coarse.shape)), part) for own in field.T]
        indices = grid.part(box).indices(part.positions()) + np.stack(moves, -1)
        # Beyond its box a label is absent, but beyond the grid it goes on as it ends.
        low, high = bounds(box)
        padding = np.c_[low > 0, high < grid.shape].astype(int)
        moved = sample(np.pad(floats(values), padding), floats(indices + padding[:, 0]))
        parts[index] = wide, moved.astype(np.float16)
    return LabelPosteriors(posteriors.shape, parts)


def probabilities_of(posteriors: LabelPosteriors, classes: Array, grid: Grid) -> ClassProbabilities:
    """The classes of the most probable labels."""
    return ClassProbabilities(np.array(class_masks(posteriors.most_probable()[0], classes)), grid)
