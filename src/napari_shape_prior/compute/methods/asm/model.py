"""A trained active shape model (Cootes, Taylor, Cooper and Graham, 1995)."""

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
from .mesh import smoothing_matrix
from .pdm import PointModel, aligned_to, mirrored
from .profiles import Profiles

RECIPE = "active-shape-1"
"""Names the stencils of the profiles and of the landmarks' patches."""
SCALES = 3
_SMOOTH_MODES = {2: 16, 3: 30}
"""For each class and axis: the smooth deformations that are added to the model's own modes."""
_SMOOTH_WIDTH = 0.7
"""In radii of the shape: the width of the Gaussian kernel whose eigenvectors they are."""
_MIN_SMOOTH_SIGMA = 0.002
"""In radii: added to their standard deviation, so that a model of equal specimens can deform."""


@dataclass(frozen=True, eq=False)
class AsmModel:
    """``detector`` gives the search its templates, and outlines their learned appearance.

    point_classes
        (points,): the index of the detector's class that each point belongs to.
    faces
        (faces, ndim): the segments or triangles. There are none between given landmarks.
    semilandmarks
        How many of the last points lie along each traced curve.
    exemplar_points
        For each class, its points on its exemplars, (exemplars, points, ndim), in the canonical
        frame.
    sampling_steps
        (``SCALES``,): the distance between samples, coarse to fine, relative to the centroid size.
    patch_classifiers
        The learned appearance of given landmarks, at each scale.
    learned, freedom
        What did best on held-out specimens: learned appearance or profiles, and the share of the
        residual, from 0 to 1, by which the last step leaves the model's span.
    names, aligned, sizes, scales
        The specimens: their Procrustes coordinates, centroid sizes, and any TPS scales.
    """

    detector: Detector
    points: PointModel
    point_classes: Array
    faces: Array
    semilandmarks: tuple[int, ...]
    exemplar_points: tuple[Array, ...]
    sampling_steps: Array
    profiles: Profiles
    patch_classifiers: tuple[MLP, ...]
    learned: bool
    freedom: float
    names: tuple[str, ...]
    aligned: Array
    sizes: Array
    scales: Array

    @property
    def has_outline(self) -> bool:
        return len(self.faces) > 0

    def aligned_shape(self, points: Array, mirror: bool) -> Array:
        """The Procrustes coordinates of some points (points, ndim), or of their mirror image."""
        return aligned_to(mirrored(points) if mirror else points, self.points.mean)

    def is_mirrored(self, points: Array) -> bool:
        """Whether an outline's mirror image lies nearer to the mean."""
        plain, other = (self.aligned_shape(points, own) - self.points.mean for own in (False, True))
        return self.has_outline and bool(np.linalg.norm(other) < np.linalg.norm(plain))

    @cached_property
    def smoothing(self) -> csr_array:
        return smoothing_matrix(self.faces, len(self.point_classes))

    @cached_property
    def smooth_loadings(self) -> Array:
        """Smooth deformations (modes, points, ndim), as large as what the specimens do not span."""
        mean, classes = self.points.mean, self.point_classes
        count, ndim = mean.shape
        radius = float(np.sqrt(mean.var(0).sum()))
        kernel = np.exp(-cdist(mean, mean, "sqeuclidean") / (_SMOOTH_WIDTH * radius) ** 2)
        kernel *= classes[:, None] == classes
        modes = min(_SMOOTH_MODES[ndim] * (int(classes.max()) + 1), count)
        values, vectors = eigh(kernel, subset_by_index=(count - modes, count - 1))
        unexplained = np.sqrt(self.points.variances.sum() / mean.size * 2 / len(self.names))
        sigma = unexplained + _MIN_SMOOTH_SIGMA * radius
        waves = (vectors * np.sqrt(np.maximum(values, 0))).T * sigma
        return np.concatenate([waves[:, :, None] * axis for axis in np.eye(ndim)])

    @cached_property
    def loadings(self) -> Array:
        return np.concatenate([self.points.loadings, self.smooth_loadings])

    def write(self, archive: Archive) -> None:
        archive.put(recipe=RECIPE, point_classes=self.point_classes, faces=self.faces)
        archive.put(sampling_steps=self.sampling_steps, learned=self.learned, freedom=self.freedom)
        if self.semilandmarks:
            archive.put(semilandmarks=np.array(self.semilandmarks))
        self.detector.write(archive / "detector")
        points = self.points
        (archive / "point_model").put(
            mean=points.mean,
            components=points.components,
            variances=points.variances,
            noise=points.noise,
        )
        (archive / "profiles").put(mean=self.profiles.mean, precision=self.profiles.precision)
        for number, own in enumerate(self.exemplar_points):
            (archive / "exemplar_points" / number).put(points=own)
        for number, mlp in enumerate(self.patch_classifiers):
            mlp.write(archive / "patch_classifiers" / number)
        specimens = archive / "specimens"
        specimens.put(aligned=self.aligned, sizes=self.sizes, scales=self.scales)
        (specimens / "names").put(**{str(k): name for k, name in enumerate(self.names)})

    @classmethod
    def read(cls, archive: Archive, ndim: int) -> AsmModel:
        archive.check_recipe(RECIPE)
        detector = Detector.read(archive / "detector", ndim)
        point_classes = archive.indices("point_classes", None, below=len(detector.classes))
        count = len(point_classes)
        model, specimens = archive / "point_model", archive / "specimens"
        components = model.array("components", None, count, ndim)
        profiles = (archive / "profiles").array("mean", SCALES, count, None)
        aligned = specimens.array("aligned", None, count, ndim)
        semilandmarks = []
        if archive.has("semilandmarks"):
            semilandmarks = archive.indices("semilandmarks", None, below=count + 1).tolist()
        archive.require(sum(semilandmarks) <= count, "semilandmarks")
        return cls(
            detector=detector,
            points=PointModel(
                model.array("mean", count, ndim),
                components,
                model.array("variances", len(components)),
                model.number("noise"),
            ),
            point_classes=point_classes,
            faces=archive.indices("faces", None, ndim, below=count),
            semilandmarks=tuple(semilandmarks),
            exemplar_points=tuple(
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
            patch_classifiers=tuple(
                MLP.read(own, count) for own in archive.parts("patch_classifiers")
            ),
            learned=archive.flag("learned"),
            freedom=archive.number("freedom"),
            names=tuple((specimens / "names").text(str(k)) for k in range(len(aligned))),
            aligned=aligned,
            sizes=specimens.array("sizes", len(aligned)),
            scales=specimens.array("scales", len(aligned)),
        )
