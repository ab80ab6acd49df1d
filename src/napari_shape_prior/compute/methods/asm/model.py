"""A trained active shape model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from ...appearance.mlp import MLP
from ...core.runtime import Array
from ...detection.model import ManifoldModel
from .mesh import averaging
from .pdm import PointModel
from .profiles import Profiles

SCALES = 3
_SMOOTH_MODES = {2: 16, 3: 30}


@dataclass(frozen=True, eq=False)
class AsmModel:
    """``finder`` gives the search its templates, and outlines their learned appearance.

    part
        For each point, the finder's family that it belongs to.
    faces
        The segments or triangles; there are none between given landmarks.
    anchored
        For each family, its points on each of its anchors, in the canonical frame.
    grains
        The unit of length at each scale, coarse to fine, relative to the centroid size.
    spots
        The learned appearance of given landmarks, at each scale.
    learned, freedom
        What did best on held-out specimens: learned appearance or profiles, and how far the
        last step may leave the model's span.
    names, aligned, sizes, scales
        The specimens: their Procrustes coordinates, centroid sizes, and any TPS scales.
    """

    finder: ManifoldModel
    points: PointModel
    part: Array
    faces: Array
    anchored: tuple[Array, ...]
    sampling_steps: Array
    profiles: Profiles
    spots: tuple[MLP, ...]
    learned: bool
    freedom: float
    names: tuple[str, ...]
    aligned: Array
    sizes: Array
    scales: Array

    @property
    def has_outline(self) -> bool:
        return len(self.faces) > 0

    @cached_property
    def smoothing(self) -> csr_array:
        return averaging(self.faces, len(self.part))

    @cached_property
    def slack(self) -> Array:
        """Loadings of smooth deformations, about as large as what a new specimen brings anew."""
        mean = self.points.mean
        (count, ndim), radius = mean.shape, float(np.sqrt(mean.var(0).sum()))
        kernel = np.exp(-cdist(mean, mean, "sqeuclidean") / (0.7 * radius) ** 2) * (
            self.part[:, None] == self.part
        )
        modes = min(_SMOOTH_MODES[ndim] * (int(self.part.max()) + 1), count)
        values, vectors = eigh(kernel, subset_by_index=(count - modes, count - 1))
        spread = (
            np.sqrt(self.points.variances.sum() / mean.size * 2 / len(self.names)) + 0.002 * radius
        )
        waves = (vectors * np.sqrt(np.maximum(values, 0))).T * spread
        return np.concatenate([waves[:, :, None] * axis for axis in np.eye(ndim)])

    @cached_property
    def loadings(self) -> Array:
        return np.concatenate([self.points.loadings, self.slack])
