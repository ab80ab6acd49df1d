"""A multi-atlas model, and how it segments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...appearance.mlp import MLP
from ...appearance.network import NetworkAppearance
from ...appearance.training import EncoderSource
from ...core.archive import Archive
from ...core.examples import Example
from ...core.grid import Box, Grid, bounds, enclosing
from ...core.image import Image
from ...core.options import AtlasOptions, AtlasTrainingOptions
from ...core.progress import Progress, Solver, subtask
from ...core.report import Report
from ...core.results import Object, Result
from ...core.runtime import Array
from ...shapes.starts import Start
from ..contract import Estimator
from .correction import RECIPE
from .fusion import Fused
from .hints import Hints, probabilities_of
from .labelling import (
    EVEN_WEIGHT,
    Refinement,
    median_correlation,
    register_and_fuse,
    supported_objects,
)
from .library import AtlasSet, grey
from .placement import Placement, located, placed
from .training import train
from .warping import Warped, well_registered

_MIN_CORRELATION, _MIN_TARGET_CORRELATION = 0.12, 0.35
"""A target must match the template better than the first, which chance reaches, and by this share
of how well the atlases do."""
_QUICK_ATLASES = 2
"""For comparing views of a target. A single one can register badly by chance."""


@dataclass(frozen=True, eq=False)
class AtlasModel:
    """Without a ``network``, the atlases go by the intensities alone."""

    library: AtlasSet
    refinement: Refinement
    network: NetworkAppearance | None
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
        library, refinement, network, report = yield from train(
            examples, structures, options, encoder
        )
        return cls(library, refinement, network), report

    def segment(
        self, image: Image, starts: Sequence[Start] | None, options: AtlasOptions, pins: Array
    ) -> Solver[Result]:
        return segment(image, self, starts, options, pins)

    def quick(self, options: AtlasOptions) -> AtlasOptions:
        fewer = min(options.atlases, _QUICK_ATLASES)
        return replace(options, atlases=fewer, fusion="majority", any_pose=False, correct=False)

    def score(self, image: Image, objects: Sequence[Object]) -> list[Object]:
        """Atlases can judge only the labels that they voted for."""
        return list(objects)

    def write(self, archive: Archive) -> None:
        refinement = self.refinement
        archive.put(recipe=RECIPE, trust=refinement.correction_weight)
        self.library.write(archive)
        if refinement.correction is not None:
            refinement.correction.write(archive / "correction")
        if self.network is not None:
            archive.put(network_weight=refinement.network_weight)
            self.network.write(archive / "network")

    @classmethod
    def read(cls, archive: Archive, ndim: int) -> AtlasModel:
        archive.check_recipe(RECIPE)
        correction = MLP.read(archive / "correction", 1) if archive.has("correction") else None
        library, network, weight = AtlasSet.read(archive, ndim), None, EVEN_WEIGHT
        if archive.has("network"):
            network = NetworkAppearance.read(archive / "network", ndim, library.classes.max())
            weight = archive.number("network_weight")
        return cls(library, Refinement(correction, archive.number("trust"), weight), network)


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
    """With starts or pins, the target is fused around what those say; see ``Hints``."""
    library = model.library
    hints = Hints.of(starts or [], pins, library.values)
    placement = yield from subtask(placed(library, model.network, image, options), 0, 0.15)
    if hints.rough:
        placement = _as_hinted(library, placement, hints, image)
    least = max(_MIN_TARGET_CORRELATION * library.correlation, _MIN_CORRELATION)
    if placement.correlation < least and not hints.rough:
        problem = (
            "The model refused the target, which has no overlap with the atlases: "
            f"it matches them at {placement.correlation:.2f}, and they match each other at "
            f"{library.correlation:.2f}. Check that it shows the same anatomy, and that its "
            "spacing is right. Or click in each structure, to say where it is."
        )
        return Result(image.shape, (), (problem,), refused=True)
    steps = _fused(model, image, placement, hints, options)
    box, warped, fused = yield from subtask(steps, 0.15, 0.55 if hints.are_exact else 1)
    if hints.are_exact:
        posteriors = hints.followed(fused.posteriors, box, grid := Grid.over(box, image.spacing))
        placement = placement.guided_by(
            library, probabilities_of(posteriors, library.classes, grid)
        )
        steps = _fused(model, image, placement, hints, options)
        box, warped, fused = yield from subtask(steps, 0.55, 1)
        posteriors = hints.followed(fused.posteriors, box, Grid.over(box, image.spacing))
        fused = replace(fused, posteriors=posteriors)
    kept = well_registered(warped)
    failed = [w for w in warped if w not in kept]
    details = AtlasDetails(box, library.values, tuple(warped), tuple(w.name for w in failed), fused)
    problems = tuple(
        f"The atlas {w.name} did not register (fit {w.fit:.2f}) and was left out." for w in failed
    )
    return replace(result_of(details, image.shape), problems=problems)


def _as_hinted(library: AtlasSet, placement: Placement, hints: Hints, image: Image) -> Placement:
    """Rough starts give the pose. The network's probabilities are kept, to guide from there."""
    rough = hints.rough_probabilities(library, placement.overview, image.spacing)
    return replace(
        located(library, placement.overview, rough), probabilities=placement.probabilities
    )


def _fused(
    model: AtlasModel, image: Image, placement: Placement, hints: Hints, options: AtlasOptions
) -> Solver[tuple[Box, list[Warped], Fused]]:
    """The box that holds the structures and any corrected slices, and all that was fused there."""
    library, from_template = model.library, placement.from_template
    box = enclosing([library.region(image, from_template), *(own.box for own in hints.sections)])
    target = grey(image, box)
    target = placement.probabilities.guiding(target) if placement.probabilities else target
    descriptor = library.descriptor_of(placement.overview, from_template)
    chosen = library.nearest(descriptor)[: options.atlases]
    steps = register_and_fuse(library, chosen, target, from_template, options)
    warped, fused = yield from subtask(steps, 0, 0.9)
    if options.correct:
        yield Progress("Correcting", 0.9)
        posteriors = model.refinement.applied(library, target, fused.posteriors, from_template)
        fused = replace(fused, posteriors=posteriors)
    return box, warped, fused


def result_of(details: AtlasDetails, shape: tuple[int, ...]) -> Result:
    """Objects with the atlases' own values, and an uncertainty: one less the winner's share."""
    winner, share = details.fused.posteriors.most_probable()
    found = supported_objects(winner, share, details.values, median_correlation(details.warped))
    objects = [item.moved(bounds(details.box)[0]) for item in found]
    uncertainty = np.zeros(shape, np.float32)
    uncertainty[details.box] = 1 - share
    return Result(shape, tuple(objects), maps={"uncertainty": uncertainty}, details=details)
