"""A multi-atlas model, and how it segments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...appearance.mlp import MLP
from ...appearance.training import EncoderSource
from ...core.archive import Archive
from ...core.examples import Example
from ...core.grid import Box, bounds
from ...core.image import Image
from ...core.options import AtlasOptions, AtlasTrainingOptions
from ...core.progress import Progress, Solver, subtask
from ...core.report import Report
from ...core.results import Object, Result
from ...core.runtime import Array
from ...shapes.starts import Start
from ..contract import Estimator
from .correction import RECIPE, corrected
from .fusion import Fused
from .labelling import bands_of, median_correlation, register_and_fuse, supported_objects
from .library import AtlasSet, grey
from .training import train
from .warping import Warped, well_registered

_MIN_CORRELATION, _MIN_TARGET_CORRELATION = 0.12, 0.35
"""A target must match the template better than the first, which chance reaches, and by this share
of how well the atlases do."""
_QUICK_ATLASES = 2
"""For comparing views of a target. A single one can register badly by chance."""


@dataclass(frozen=True, eq=False)
class AtlasModel:
    """``correction_weight``, from 0 to 1, is how far to follow the ``correction``.

    It is the weight that did best on left-out atlases.
    """

    library: AtlasSet
    correction: MLP | None
    correction_weight: float
    tiling = detector = None
    gives_landmarks = False

    @classmethod
    def train(
        cls,
        examples: Sequence[Example],
        structures: bool,
        options: AtlasTrainingOptions,
        encoder: EncoderSource,
    ) -> Solver[tuple[AtlasModel, Report]]:
        library, correction, weight, report = yield from train(examples, structures, options)
        return cls(library, correction, weight), report

    def segment(
        self, image: Image, starts: Sequence[Start] | None, options: AtlasOptions, pins: Array
    ) -> Solver[Result]:
        return segment(image, self, starts, options, pins)

    def quick(self, options: AtlasOptions) -> AtlasOptions:
        fewer = min(options.atlases, _QUICK_ATLASES)
        return replace(options, atlases=fewer, fusion="majority", correct=False)

    def score(self, image: Image, objects: Sequence[Object]) -> list[Object]:
        """Atlases can judge only the labels that they voted for."""
        return list(objects)

    def write(self, archive: Archive) -> None:
        archive.put(recipe=RECIPE, trust=self.correction_weight)
        self.library.write(archive)
        if self.correction is not None:
            self.correction.write(archive / "correction")

    @classmethod
    def read(cls, archive: Archive, ndim: int) -> AtlasModel:
        archive.check_recipe(RECIPE)
        correction = MLP.read(archive / "correction", 1) if archive.has("correction") else None
        return cls(AtlasSet.read(archive, ndim), correction, archive.number("trust"))


ESTIMATOR: type[Estimator] = AtlasModel


@dataclass(frozen=True, eq=False)
class AtlasDetails:
    """What went into a fusion. All arrays cover ``box`` of the target; labels index ``values``."""

    box: Box
    values: Array
    warped: tuple[Warped, ...]
    left_out: tuple[str, ...]
    fused: Fused


def segment(
    image: Image,
    model: AtlasModel,
    starts: Sequence[Start] | None,
    options: AtlasOptions,
    pins: Array,
) -> Solver[Result]:
    if starts is not None or len(pins):
        raise ValueError("Atlases place themselves. Leave out the starts and pins.")
    library = model.library
    yield Progress("Aligning the target", 0)
    from_template, correlation, view = library.align(image)
    if correlation < max(_MIN_TARGET_CORRELATION * library.correlation, _MIN_CORRELATION):
        problem = (
            "The model refused the target, which has no overlap with the atlases: "
            f"it matches them at {correlation:.2f}, and they match each other at "
            f"{library.correlation:.2f}. Check that it shows the same anatomy, "
            "and that its spacing and orientation are right."
        )
        return Result(image.shape, (), (problem,), refused=True)
    box = library.region(image, from_template)
    target = grey(image, box)
    chosen = library.nearest(library.descriptor_of(view, from_template))[: options.atlases]
    warped, fused = yield from subtask(
        register_and_fuse(library, chosen, target, from_template, options), 0.05, 0.9
    )
    if model.correction is not None and model.correction_weight and options.correct:
        yield Progress("Correcting", 0.9)
        found = bands_of(library, target, fused.posteriors, from_template)
        fused = replace(
            fused,
            posteriors=corrected(
                model.correction, model.correction_weight, fused.posteriors, found
            ),
        )
    kept = well_registered(warped)
    failed = [w for w in warped if w not in kept]
    details = AtlasDetails(box, library.values, tuple(warped), tuple(w.name for w in failed), fused)
    problems = tuple(
        f"The atlas {w.name} did not register (fit {w.fit:.2f}) and was left out." for w in failed
    )
    return replace(result_of(details, image.shape), problems=problems)


def result_of(details: AtlasDetails, shape: tuple[int, ...]) -> Result:
    """Objects with the atlases' own values, and an uncertainty: one less the winner's share."""
    winner, share = details.fused.posteriors.most_probable()
    found = supported_objects(winner, share, details.values, median_correlation(details.warped))
    objects = [item.moved(bounds(details.box)[0]) for item in found]
    uncertainty = np.zeros(shape, np.float32)
    uncertainty[details.box] = 1 - share
    return Result(shape, tuple(objects), maps={"uncertainty": uncertainty}, details=details)
