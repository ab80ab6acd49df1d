"""Train a multi-atlas model, and segment with it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...appearance.mlp import MLP, MLPTrainer, Samples, train_mlps
from ...appearance.pyramid import Pyramid
from ...appearance.training import EncoderSource
from ...core.archive import Archive
from ...core.examples import Example
from ...core.grid import Box, bounds
from ...core.image import Image
from ...core.options import AtlasOptions, AtlasTrainingOptions
from ...core.progress import Progress, Solver, shown_as, subtask
from ...core.results import Object, Result, objects_in
from ...core.runtime import Array
from ...registration.texture import Level
from ...registration.transforms import Affine
from ...shapes.starts import Start
from ..contract import Estimator
from .beliefs import LabelPosteriors
from .correction import RECIPE, Border, borders, corrected, lesson
from .fusion import Fused, fuse
from .library import Atlas, AtlasSet, collect, grey
from .warping import Warped, sound, warp_all

_LEFT_OUT_CELLS = 24_000_000
"""The budget for leaving atlases out: cells, times the atlases registered to them."""
_ROWS = 400_000
_FIRST_BATCH_SIZES = (256,) * 3 + (512,) * 3 + (1024,) * 2
_SECOND_BATCH_SIZES = (512,) * 3 + (1024,) * 2 + (2048,) * 3


@dataclass(frozen=True, eq=False)
class AtlasModel:
    """``trust`` is how far held-out atlases showed that the ``correction`` should be followed."""

    library: AtlasSet
    correction: MLP | None
    trust: float
    tiling = None
    gives_landmarks = False

    @classmethod
    def train(
        cls,
        examples: Sequence[Example],
        structures: bool,
        options: AtlasTrainingOptions,
        encoder: EncoderSource,
    ) -> Solver["AtlasModel"]:
        return train(examples, structures, options)

    def segment(
        self, image: Image, starts: Sequence[Start] | None, options: AtlasOptions, pins: Array
    ) -> Solver[Result]:
        return segment(image, self, starts, options, pins)

    def score(self, image: Image, objects: Sequence[Object]) -> list[Object]:
        """Atlases can judge only the labels that they voted for."""
        return list(objects)

    def write(self, archive: Archive) -> None:
        archive.put(recipe=RECIPE, trust=self.trust)
        self.library.write(archive)
        if self.correction is not None:
            self.correction.write(archive / "correction")

    @classmethod
    def read(cls, archive: Archive, ndim: int) -> "AtlasModel":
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
) -> Solver[AtlasModel]:
    if not structures:
        raise ValueError(
            "Atlases need label values that name recurring structures. "
            "Train a manifold for instances."
        )
    library = yield from subtask(collect(examples), 0, 0.15)
    if len(examples) < 4 or not options.learn_correction:
        return AtlasModel(library, None, 0.0)
    cases = yield from subtask(_left_out(library), 0.15, 0.75)
    if len(cases) < 2:
        return AtlasModel(library, None, 0.0)
    random, count = np.random.default_rng(0), len(library.values)
    parts = []
    for number, (atlas, beliefs) in enumerate(cases):
        for index, border in _borders(library, _level(atlas), beliefs, atlas.from_template):
            features, inside = lesson(
                border, atlas.labels == index, _ROWS // len(cases) // (count - 1), random
            )
            parts.append(Samples(features, inside[:, None], np.full(len(inside), number % 4 == 1)))
    trainer = MLPTrainer(Samples.join(parts), (96, 48))
    stage = "Learning to correct"
    yield from subtask(train_mlps([trainer], _FIRST_BATCH_SIZES, 200, stage, False), 0.75, 0.9)
    trusts = (0.0, 0.4, 0.7, 1.0)
    wrong = [
        sum(_errors(library, trainer.mlp(), trust, *case) for case in cases[1::4])
        for trust in trusts
    ]
    yield from subtask(train_mlps([trainer], _SECOND_BATCH_SIZES, 120, stage, True), 0.92, 1)
    return AtlasModel(library, trainer.mlp(), trusts[int(np.argmin(wrong))])


def _level(atlas: Atlas) -> Level:
    return Level(atlas.image.astype(np.float32), atlas.grid)


def _left_out(library: AtlasSet) -> Solver[list[tuple[Atlas, LabelPosteriors]]]:
    """Segment atlases from the others, as many and from as many as the budget allows."""
    size, count = np.median([atlas.image.size for atlas in library.atlases]), len(library.atlases)
    pairs = _LEFT_OUT_CELLS / size
    targets = int(np.clip(pairs / 6, 2, min(count, 32)))
    each = int(np.clip(pairs / targets, 3, 12))
    cases = []
    for done, atlas in enumerate(library.atlases[:targets]):
        others = [other for other in library.nearest(atlas.portrait) if other is not atlas][:each]
        steps = _fused(library, others, _level(atlas), atlas.from_template, AtlasOptions())
        warped, fused = yield from shown_as(steps, "Leaving atlases out", done / targets)
        cases.append((atlas, fused.beliefs, np.median([w.fit for w in warped])))
    usual = np.median([fit for _, _, fit in cases])
    return [(atlas, beliefs) for atlas, beliefs, fit in cases if fit > 0.6 * usual]


def _errors(
    library: AtlasSet, network: MLP, trust: float, atlas: Atlas, beliefs: LabelPosteriors
) -> int:
    found = _borders(library, _level(atlas), beliefs, atlas.from_template)
    return int((corrected(network, trust, beliefs, found).decided()[0] != atlas.labels).sum())


def _borders(
    library: AtlasSet, target: Level, beliefs: LabelPosteriors, from_template: Affine
) -> Iterator[tuple[int, Border]]:
    grid = library.template.grid
    radius = float(np.linalg.norm(grid.end - grid.origin)) / 4
    canonical = Affine(np.eye(len(grid.shape)) / radius, -(grid.origin + grid.end) / 2 / radius)
    pyramid = Pyramid.on(target.values[None], target.grid, 1.0)
    return borders(
        pyramid, beliefs, target.grid, canonical.after(from_template.inverse), len(library.values)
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
    kept = sound(warped)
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
    from_template, fit, seen = library.align(image)
    if fit < max(0.35 * library.fit, 0.12):
        raise ValueError(
            "The target has no overlap with the atlases: "
            f"it matches them at {fit:.2f}, and they match each other at "
            f"{library.fit:.2f}. Check that it shows the same anatomy, and that its spacing and "
            "orientation are right."
        )
    box = library.region(image, from_template)
    target = grey(image, box)
    chosen = library.nearest(library.portrait_of(seen, from_template))[: options.atlases]
    warped, fused = yield from subtask(
        _fused(library, chosen, target, from_template, options), 0.05, 0.9
    )
    if model.correction is not None and model.trust and options.correct:
        yield Progress("Correcting", 0.9)
        found = _borders(library, target, fused.beliefs, from_template)
        fused = replace(
            fused, beliefs=corrected(model.correction, model.trust, fused.beliefs, found)
        )
    kept = sound(warped)
    failed = [w for w in warped if w not in kept]
    details = AtlasDetails(box, library.values, tuple(warped), tuple(w.name for w in failed), fused)
    problems = tuple(
        f"The atlas {w.name} did not register (fit {w.fit:.2f}) and was left out." for w in failed
    )
    return replace(result_of(details, image.shape), problems=problems)


def result_of(details: AtlasDetails, shape: tuple[int, ...]) -> Result:
    """Objects with the atlases' own values, and an uncertainty: one less the winner's share."""
    winner, share = details.fused.beliefs.decided()
    low, objects = bounds(details.box)[0], []
    for item in objects_in(winner):
        scores = {"fit": float(share[item.box][item.mask].mean())}
        objects.append(
            Object(int(details.values[item.label]), item.box, item.mask, scores).moved(low)
        )
    uncertainty = np.zeros(shape, np.float32)
    uncertainty[details.box] = 1 - share
    return Result(shape, tuple(objects), maps={"uncertainty": uncertainty}, details=details)
