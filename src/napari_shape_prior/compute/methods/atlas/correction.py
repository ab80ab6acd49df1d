"""Correct the systematic errors of fusion, with the learner of boundary appearance.

For a cell near a label's border it sees the image along the border's normal, the label's
probabilities along it, which label it is, and where in the template it lies.
"""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from scipy.special import expit

from ...appearance.boundary import Probes, describe, sampling_step
from ...appearance.mlp import CHUNK, MLP
from ...appearance.pyramid import Pyramid
from ...core.filters import blur
from ...core.grid import Grid, bounds
from ...core.interpolation import gradient_at, sample, unit_vectors
from ...core.runtime import Array, floats, in_threads
from ...registration.transforms import Affine
from .beliefs import LabelPosteriors

RECIPE = "atlas-1"
"""Names the normalisation of the atlases, and the features of the correction."""

_ALONG = floats([-4, -2, -1, 1, 2, 4])
_MOST_LABELS = 64


class Border:
    """The cells around one label's border that are open to correction."""

    def __init__(
        self,
        pyramid: Pyramid,
        beliefs: LabelPosteriors,
        index: int,
        grid: Grid,
        to_template: Affine,
        count: int,
    ) -> None:
        self.box, values = beliefs.parts[index]
        self._scene, self._index, self._count, self._to_template = (
            pyramid,
            index,
            count,
            to_template,
        )
        self._grid, self._values = grid.part(self.box), values.astype(np.float32)
        inside = self._values > 0.5
        edge = inside ^ ndimage.binary_erosion(inside, border_value=1)
        self._grain = float(
            sampling_step(
                np.array(inside.ndim * inside.sum() * grid.step.min() / max(edge.sum(), 1))
            )
        )
        self._smooth = blur(self._values, 1.3 * self._grain * grid.step.min() / grid.step)
        self.cells = np.argwhere(((self._smooth > 0.04) & (self._smooth < 0.96)) | edge)

    def features(self, cells: Array, random: np.random.Generator | None = None) -> Array:
        """With ``random``, the view is disturbed a little, for training."""
        cells, grid = cells.astype(np.float32), self._grid
        normals, sampling = (
            unit_vectors(-gradient_at(self._smooth, cells) / np.float32(grid.step)),
            np.full(len(cells), self._grain),
        )
        positions = grid.positions(cells)
        place = np.c_[self._to_template(positions), normals]
        along = (
            cells[:, None]
            + _ALONG[:, None] * np.float32(self._grain / grid.step) * normals[:, None]
        )
        shares = np.c_[
            sample(self._values, cells), sample(self._smooth, cells), sample(self._values, along)
        ]
        if random:
            normals = unit_vectors(normals + random.normal(0, 0.15, normals.shape))
            sampling *= np.exp(random.normal(0, 0.08, len(cells)))
            place += random.normal(0, 0.05, place.shape)
        which = np.zeros((len(cells), min(self._count, _MOST_LABELS)), np.float32)
        which[:, self._index % which.shape[1]] = 1
        return np.c_[
            describe(self._scene, Probes(positions, normals, sampling, place)), shares, which
        ]


def borders(
    pyramid: Pyramid, beliefs: LabelPosteriors, grid: Grid, to_template: Affine, count: int
) -> Iterator[tuple[int, Border]]:
    for index in beliefs.parts:
        border = Border(pyramid, beliefs, index, grid, to_template, count)
        if len(border.cells):
            yield index, border


def lesson(
    border: Border, truth: Array, most: int, random: np.random.Generator
) -> tuple[Array, Array]:
    """Features and classes for some cells of a border, given where the label truly is."""
    cells = random.choice(border.cells, min(most, 4 * len(border.cells)))
    return border.features(cells, random), truth[tuple((cells + bounds(border.box)[0]).T)]


def corrected(
    network: MLP, trust: float, beliefs: LabelPosteriors, found: Iterator[tuple[int, Border]]
) -> LabelPosteriors:
    """Move each probability near a border the share ``trust`` of the way to the network's."""
    parts = dict(beliefs.parts)
    for index, border in found:
        chunks = np.array_split(border.cells, len(border.cells) // CHUNK + 1)
        odds = np.concatenate(
            in_threads(lambda cells, b=border: network(b.features(cells))[:, 0], chunks)
        )
        values, cells = parts[index][1].copy(), tuple(border.cells.T)
        values[cells] += trust * (expit(odds) - values[cells])
        parts[index] = border.box, values
    total = np.zeros(beliefs.shape, np.float32)
    for box, values in parts.values():
        total[box] += values
    scaled = {
        k: (box, (v / np.maximum(total[box], 1)).astype(np.float16))
        for k, (box, v) in parts.items()
    }
    return LabelPosteriors(beliefs.shape, scaled)
