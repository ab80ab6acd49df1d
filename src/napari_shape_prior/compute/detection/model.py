"""A trained detector: for each class of objects its shapes and boundaries, and their appearance."""

from dataclasses import dataclass
from functools import cached_property

from ..appearance import boundary, filter_bank
from ..appearance.filter_bank import FilterBank
from ..appearance.mlp import MLP
from ..appearance.network import NetworkAppearance
from ..appearance.prediction import Appearance
from ..core.archive import Archive
from .prior import ShapePrior
from .search import Search

_CONTEXT_WITHOUT_APPEARANCE = 40.0
"""In pixels: the background around an object from which its contrast is estimated."""


@dataclass(frozen=True)
class Expectations:
    """What true objects that were held out of training are like.

    quality
        Three quarters of them have an outline of at least this quality, from 0 to 1.
    template_quality
        The median quality of the templates that were fitted to them.
    residual
        Nearly all lie this close to their projection everywhere, in inradii.

    The defaults are for a model of shapes alone, which must accept templates over hidden parts.
    """

    quality: float = 0.6
    template_quality: float = 0.85
    residual: float = 0.5


@dataclass(frozen=True, eq=False)
class ObjectClass:
    """One kind of object: a recurring structure with its ``label``, or instances with 0.

    core_margin
        The depth at which an object's core begins, in the model's pixels.
    min_volume
        A smaller proposal is taken for debris.
    connected
        Whether nearly all examples were in one piece.
    boundary_mlp
        None for a model that was trained on shapes alone.
    """

    label: int
    prior: ShapePrior
    core_margin: float
    min_volume: float
    connected: bool
    expected: Expectations = Expectations()
    boundary_mlp: MLP | None = None

    @property
    def is_structure(self) -> bool:
        return self.label != 0

    @cached_property
    def search(self) -> Search:
        """Only a structure that was learned from images is taken to face the examples' way."""
        prior, upright = self.prior, self.is_structure and self.boundary_mlp is not None
        return Search(prior.templates, prior.radii, prior.max_rotation if upright else None)

    def write(self, archive: Archive) -> None:
        archive.put(label=self.label, core_margin=self.core_margin)
        archive.put(min_volume=self.min_volume, connected=self.connected)
        (archive / "expected").put(
            quality=self.expected.quality,
            template_quality=self.expected.template_quality,
            residual=self.expected.residual,
        )
        self.prior.write(archive / "prior")
        if self.boundary_mlp is not None:
            (archive / "boundary").put(recipe=boundary.RECIPE)
            self.boundary_mlp.write(archive / "boundary")

    @classmethod
    def read(cls, archive: Archive, ndim: int) -> ObjectClass:
        expected, mlp = archive / "expected", None
        if archive.has("boundary"):
            (archive / "boundary").check_recipe(boundary.RECIPE)
            mlp = MLP.read(archive / "boundary", 1)
        return cls(
            archive.integer("label"),
            ShapePrior.read(archive / "prior", ndim),
            archive.number("core_margin"),
            archive.number("min_volume"),
            archive.flag("connected"),
            Expectations(
                expected.number("quality"),
                expected.number("template_quality"),
                expected.number("residual"),
            ),
            mlp,
        )


@dataclass(frozen=True, eq=False)
class Detector:
    """``appearance`` is None for a model that was trained on shapes alone.

    ``step`` is the finest length that the boundary classifiers read, in the model's pixels.
    ``overlapping`` says whether objects may share pixels.
    """

    classes: tuple[ObjectClass, ...]
    appearance: Appearance | None
    step: float
    overlapping: bool

    @property
    def context(self) -> float:
        """How much of an object's surroundings must be read."""
        return self.appearance.context if self.appearance else _CONTEXT_WITHOUT_APPEARANCE

    def write(self, archive: Archive) -> None:
        archive.put(step=self.step, overlapping=self.overlapping)
        for number, object_class in enumerate(self.classes):
            object_class.write(archive / "classes" / number)
        if self.appearance is not None:
            self.appearance.write(archive / "appearance")

    @classmethod
    def read(cls, archive: Archive, ndim: int) -> Detector:
        classes = tuple(ObjectClass.read(part, ndim) for part in archive.parts("classes"))
        archive.require(bool(classes), "classes")
        appearance: Appearance | None = None
        if archive.has("appearance"):
            own = archive / "appearance"
            if own.text("recipe") == filter_bank.RECIPE:
                appearance = FilterBank.read(own, len(classes))
            else:
                appearance = NetworkAppearance.read(own, ndim, len(classes))
        return cls(classes, appearance, archive.number("step"), archive.flag("overlapping"))
