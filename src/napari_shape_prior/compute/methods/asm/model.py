"""A trained active shape model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from ...appearance.mlp import MLP
from ...core.archive import Archive
from ...core.runtime import Array
from ...detection.model import Detector
from .mesh import averaging
from .pdm import PointModel
from .profiles import Profiles

RECIPE = "active-shape-1"
"""Names the stencils of the profiles and of the landmarks' patches."""
SCALES = 3
_SMOOTH_MODES = {2: 16, 3: 30}


@dataclass(frozen=True, eq=False)
class AsmModel:
    """``detector`` gives the search its templates, and outlines their learned appearance.

    part
        For each point, the detector's family that it belongs to.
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

    detector: Detector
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

    def write(self, archive: Archive) -> None:
        archive.put(recipe=RECIPE, point_classes=self.part, faces=self.faces)
        archive.put(sampling_steps=self.sampling_steps, learned=self.learned, freedom=self.freedom)
        self.detector.write(archive / "detector")
        points = self.points
        (archive / "point_model").put(
            mean=points.mean,
            components=points.components,
            variances=points.variances,
            noise=points.noise,
        )
        (archive / "profiles").put(mean=self.profiles.mean, precision=self.profiles.precision)
        for number, own in enumerate(self.anchored):
            (archive / "exemplar_points" / number).put(points=own)
        for number, mlp in enumerate(self.spots):
            mlp.write(archive / "patch_classifiers" / number)
        specimens = archive / "specimens"
        specimens.put(aligned=self.aligned, sizes=self.sizes, scales=self.scales)
        (specimens / "names").put(**{str(k): name for k, name in enumerate(self.names)})

    @classmethod
    def read(cls, archive: Archive, ndim: int) -> "AsmModel":
        archive.check_recipe(RECIPE)
        detector = Detector.read(archive / "detector", ndim)
        part = archive.indices("point_classes", None, below=len(detector.classes))
        count, model, specimens = len(part), archive / "point_model", archive / "specimens"
        components = model.array("components", None, count, ndim)
        profiles = (archive / "profiles").array("mean", SCALES, count, None)
        aligned = specimens.array("aligned", None, count, ndim)
        return cls(
            detector=detector,
            points=PointModel(
                model.array("mean", count, ndim),
                components,
                model.array("variances", len(components)),
                model.number("noise"),
            ),
            part=part,
            faces=archive.indices("faces", None, ndim, below=count),
            anchored=tuple(
                (archive / "exemplar_points" / k).array(
                    "points", len(own.prior.templates.exemplars), None, ndim
                )
                for k, own in enumerate(detector.classes)
            ),
            sampling_steps=archive.array("sampling_steps", SCALES),
            profiles=Profiles(
                profiles,
                (archive / "profiles").array("precision", *profiles.shape, profiles.shape[-1]),
            ),
            spots=tuple(MLP.read(own, count) for own in archive.parts("patch_classifiers")),
            learned=archive.flag("learned"),
            freedom=archive.number("freedom"),
            names=tuple((specimens / "names").text(str(k)) for k in range(len(aligned))),
            aligned=aligned,
            sizes=specimens.array("sizes", len(aligned)),
            scales=specimens.array("scales", len(aligned)),
        )
