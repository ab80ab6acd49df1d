"""Train a multi-atlas model, and segment with it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...appearance.mlp import MLP, MLPTrainer, Samples, train_mlps
from ...appearance.pyramid import Pyramid
from ...appearance.training import EncoderSource
from ...core.archive import Archive
from ...core.coverage import Coverage
from ...core.examples import Example
from ...core.grid import Box, bounds
from ...core.image import Image
from ...core.options import AtlasOptions, AtlasTrainingOptions
from ...core.progress import Progress, Solver, as_one_step, subtask
from ...core.report import Report, compared
from ...core.results import Object, Result, objects_in
from ...core.runtime import Array
from ...registration.texture import Level
from ...registration.transforms import Affine
from ...shapes.starts import Start
from ..contract import Estimator
from .correction import RECIPE, BoundaryBand, boundary_bands, corrected, training_samples
from .fusion import Fused, fuse
from .library import MIN_RELATIVE_CORRELATION, Atlas, AtlasSet, build_atlas_set, grey
from .posteriors import LabelPosteriors
from .warping import Warped, warp_all, well_registered

_LEFT_OUT_PIXELS = 24_000_000
"""The budget for leaving atlases out: pixels, times the atlases registered to them."""
_TYPICAL_VOTERS, _VOTERS_RANGE, _MAX_LEFT_OUT = 6, (3, 12), 32
"""How that budget is split: the atlases that vote on each left-out one, and the number of those."""
_MIN_ATLASES, _MIN_LEFT_OUT = 4, 2
"""A correction needs three voters, and one case each for training and for validation."""
_VALIDATION_PERIOD = 4
"""One in so many left-out atlases, from the second on, chooses the correction's weight."""
_CORRECTION_WEIGHTS = (0.0, 0.4, 0.7, 1.0)
_MIN_CORRELATION, _MIN_TARGET_CORRELATION = 0.12, 0.35
"""A target must match the template better than the first, which chance reaches, and by this share
of how well the atlases do."""
_QUICK_ATLASES = 2
"""For comparing views of a target. A single one can register badly by chance."""
_TRAINING_SAMPLES = 400_000
_HIDDEN_UNITS = (96, 48)
_FIRST_STEPS, _SECOND_STEPS = 200, 120
"""For each batch size: without the validation cases, and then with them."""
_FIRST_BATCH_SIZES = (256,) * 3 + (512,) * 3 + (1024,) * 2
_SECOND_BATCH_SIZES = (512,) * 3 + (1024,) * 2 + (2048,) * 3


@dataclass(frozen=True, eq=False)
class AtlasModel:
    """``correction_weight``, from 0 to 1, is how far to follow the ``correction``.

    It is the weight that did best on left-out atlases.
    """

    library: AtlasSet
    correction: MLP | None
    correction_weight: float
    tiling = None
    gives_landmarks = False

    @classmethod
    def train(
        cls,
        examples: Sequence[Example],
        structures: bool,
        options: AtlasTrainingOptions,
        encoder: EncoderSource,
    ) -> Solver[tuple[AtlasModel, Report]]:
        return train(examples, structures, options)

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


def train(
    examples: Sequence[Example], structures: bool, options: AtlasTrainingOptions
) -> Solver[tuple[AtlasModel, Report]]:
    if not structures:
        raise ValueError(
            "Atlases need label values that name recurring structures. "
            "Train a manifold for instances."
        )
    outlined = [k for k, e in enumerate(examples) if e.objects or options.outlined == "all"]
    library = yield from subtask(build_atlas_set([examples[k] for k in outlined]), 0, 0.15)
    if options.outlined != "all":
        library = yield from as_one_step(_with_missing_labels(library), "Completing atlases", 0.15)
    corrects = len(outlined) >= _MIN_ATLASES and options.learn_correction
    count = min(len(outlined), _MAX_LEFT_OUT if corrects else _MIN_LEFT_OUT) * (len(outlined) > 1)
    left_out = yield from subtask(_left_out(library, count), 0.15, 0.75)
    report = _report(library, left_out, outlined)
    threshold = MIN_RELATIVE_CORRELATION * np.median([score for *_, score in left_out] or 0)
    cases = [(atlas, posteriors) for atlas, posteriors, score in left_out if score > threshold]
    if not corrects or len(cases) < _MIN_LEFT_OUT:
        return AtlasModel(library, None, 0.0), report
    return (yield from _with_correction(library, cases)), report


def _with_missing_labels(library: AtlasSet) -> Solver[AtlasSet]:
    """A structure that an atlas lacks is unknown there, so the atlases that have it fill it in."""
    present = {atlas: set(np.unique(atlas.labels).tolist()) for atlas in library.atlases}
    atlases = []
    for atlas in library.atlases:
        labels, missing = atlas.labels.copy(), set(range(len(library.values))) - present[atlas]
        voters = [a for a in library.nearest(atlas.descriptor) if missing <= present[a]]
        if missing and voters:
            _, fused = yield from _fused(
                library,
                voters[:_TYPICAL_VOTERS],
                _level(atlas),
                atlas.from_template,
                AtlasOptions(),
            )
            winner = fused.posteriors.most_probable()[0]
            np.copyto(labels, winner, "unsafe", (labels == 0) & np.isin(winner, list(missing)))
        atlases.append(replace(atlas, labels=labels))
    return replace(library, atlases=tuple(atlases))


def _report(
    library: AtlasSet, left_out: Sequence[tuple[Atlas, LabelPosteriors, float]], rows: Sequence[int]
) -> Report:
    """``rows`` has the index of each atlas among the examples."""
    held_out, agreement = [], {}
    for row, (atlas, posteriors, correlation) in zip(rows, left_out):
        truths = [replace(o, label=int(library.values[o.label])) for o in objects_in(atlas.labels)]
        found = _objects(*posteriors.most_probable(), library.values, correlation)
        held_out += (own := compared(truths, found, True, atlas.grid.step, Coverage()))
        agreement[row] = Report(own).scores["dice"]
    return Report(held_out, agreement)


def _with_correction(
    library: AtlasSet, cases: Sequence[tuple[Atlas, LabelPosteriors]]
) -> Solver[AtlasModel]:
    random = np.random.default_rng(0)
    count = len(library.values)
    parts = []
    for number, (atlas, posteriors) in enumerate(cases):
        for index, band in _bands(library, _level(atlas), posteriors, atlas.from_template):
            features, inside = training_samples(
                band, atlas.labels == index, _TRAINING_SAMPLES // len(cases) // (count - 1), random
            )
            parts.append(
                Samples(
                    features,
                    inside[:, None],
                    np.full(len(inside), number % _VALIDATION_PERIOD == 1),
                )
            )
    trainer = MLPTrainer(Samples.join(parts), _HIDDEN_UNITS)
    stage = "Learning to correct"
    yield from subtask(
        train_mlps([trainer], _FIRST_BATCH_SIZES, _FIRST_STEPS, stage, False), 0.75, 0.9
    )
    validation = cases[1::_VALIDATION_PERIOD]
    wrong = [
        sum(_errors(library, trainer.mlp(), weight, *case) for case in validation)
        for weight in _CORRECTION_WEIGHTS
    ]
    yield from subtask(
        train_mlps([trainer], _SECOND_BATCH_SIZES, _SECOND_STEPS, stage, True), 0.92, 1
    )
    return AtlasModel(library, trainer.mlp(), _CORRECTION_WEIGHTS[int(np.argmin(wrong))])


def _level(atlas: Atlas) -> Level:
    return Level(atlas.image.astype(np.float32), atlas.grid)


def _left_out(library: AtlasSet, most: int) -> Solver[list[tuple[Atlas, LabelPosteriors, float]]]:
    """Segment atlases from the others, as many and from as many as the budget allows.

    With each comes the median correlation of its voters.
    """
    size = np.median([atlas.image.size for atlas in library.atlases])
    pairs = _LEFT_OUT_PIXELS / size
    targets = int(np.clip(pairs / _TYPICAL_VOTERS, _MIN_LEFT_OUT, most))
    each = int(np.clip(pairs / max(targets, 1), *_VOTERS_RANGE))
    cases = []
    for done, atlas in enumerate(library.atlases[:targets]):
        others = [other for other in library.nearest(atlas.descriptor) if other is not atlas][:each]
        steps = _fused(library, others, _level(atlas), atlas.from_template, AtlasOptions())
        warped, fused = yield from as_one_step(steps, "Leaving atlases out", done / targets)
        cases.append((atlas, fused.posteriors, _correlation(warped)))
    return cases


def _correlation(warped: Sequence[Warped]) -> float:
    """Raters, who need no registration, have a correlation of 1."""
    return float(np.median([atlas.fit for atlas in warped] or 1))


def _errors(
    library: AtlasSet,
    network: MLP,
    correction_weight: float,
    atlas: Atlas,
    posteriors: LabelPosteriors,
) -> int:
    """The number of pixels of a left-out atlas that are wrong after a correction."""
    found = _bands(library, _level(atlas), posteriors, atlas.from_template)
    return int(
        (
            corrected(network, correction_weight, posteriors, found).most_probable()[0]
            != atlas.labels
        ).sum()
    )


def _bands(
    library: AtlasSet, target: Level, posteriors: LabelPosteriors, from_template: Affine
) -> Iterator[tuple[int, BoundaryBand]]:
    grid = library.template.grid
    radius = float(np.linalg.norm(grid.end - grid.origin)) / 4
    canonical = Affine(np.eye(len(grid.shape)) / radius, -(grid.origin + grid.end) / 2 / radius)
    pyramid = Pyramid.on(target.values[None], target.grid, 1.0)
    return boundary_bands(
        pyramid,
        posteriors,
        target.grid,
        canonical.after(from_template.inverse),
        len(library.values),
    )


def _fused(
    library: AtlasSet,
    atlases: Sequence[Atlas],
    target: Level,
    from_template: Affine,
    options: AtlasOptions,
) -> Solver[tuple[list[Warped], Fused]]:
    deformable = options.registration == "deformable"
    warped = yield from subtask(warp_all(atlases, target, from_template, deformable), 0, 0.7)
    kept = well_registered(warped)
    if not kept:
        raise ValueError(
            "No atlas's labels overlap the target. Check that it shows the same anatomy."
        )
    votes, images = [w.labels for w in kept], [w.image for w in kept]
    steps = fuse(votes, len(library.values), options, target.grid.step, target.values, images)
    return warped, (yield from subtask(steps, 0.7, 1))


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
        _fused(library, chosen, target, from_template, options), 0.05, 0.9
    )
    if model.correction is not None and model.correction_weight and options.correct:
        yield Progress("Correcting", 0.9)
        found = _bands(library, target, fused.posteriors, from_template)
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
    found = _objects(winner, share, details.values, _correlation(details.warped))
    objects = [item.moved(bounds(details.box)[0]) for item in found]
    uncertainty = np.zeros(shape, np.float32)
    uncertainty[details.box] = 1 - share
    return Result(shape, tuple(objects), maps={"uncertainty": uncertainty}, details=details)


def _objects(winner: Array, share: Array, values: Array, correlation: float) -> list[Object]:
    """Their support is the winner's mean share of the votes, times the atlases' ``correlation``."""
    return [
        replace(
            item,
            label=int(values[item.label]),
            scores={"fit": float(share[item.box][item.mask].mean() * max(correlation, 0))},
        )
        for item in objects_in(winner)
    ]
