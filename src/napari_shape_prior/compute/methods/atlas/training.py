"""Prepare atlases: fill in what some lack, score them on each other, and learn a correction."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...appearance.mlp import MLP, MLPTrainer, Samples, train_mlps
from ...core.coverage import Coverage
from ...core.examples import Example
from ...core.options import AtlasOptions, AtlasTrainingOptions
from ...core.progress import Solver, as_one_step, subtask
from ...core.report import Report, compared
from ...core.results import objects_in
from ...registration.texture import Level
from .correction import corrected, training_samples
from .labelling import bands_of, median_correlation, register_and_fuse, supported_objects
from .library import MIN_RELATIVE_CORRELATION, Atlas, AtlasSet, build_atlas_set
from .posteriors import LabelPosteriors

_LEFT_OUT_PIXELS = 24_000_000
"""The budget for leaving atlases out: pixels, times the atlases registered to them."""
_TYPICAL_VOTERS, _VOTERS_RANGE, _MAX_LEFT_OUT = 6, (3, 12), 32
"""How that budget is split: the atlases that vote on each left-out one, and the number of those."""
_MIN_PRESENCE = 0.4
"""A structure in a smaller share of the atlases, such as a lesion, is absent from the rest."""
_MIN_ATLASES, _MIN_LEFT_OUT = 4, 2
"""A correction needs three voters, and one case each for training and for validation."""
_VALIDATION_PERIOD = 4
"""One in so many left-out atlases, from the second on, chooses the correction's weight."""
_CORRECTION_WEIGHTS = (0.0, 0.4, 0.7, 1.0)
_TRAINING_SAMPLES = 400_000
_HIDDEN_UNITS = (96, 48)
_FIRST_STEPS, _SECOND_STEPS = 200, 120
"""For each batch size: without the validation cases, and then with them."""
_FIRST_BATCH_SIZES = (256,) * 3 + (512,) * 3 + (1024,) * 2
_SECOND_BATCH_SIZES = (512,) * 3 + (1024,) * 2 + (2048,) * 3


def train(
    examples: Sequence[Example], structures: bool, options: AtlasTrainingOptions
) -> Solver[tuple[AtlasSet, MLP | None, float, Report]]:
    """The atlases, any correction with its weight, and the scores without that."""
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
        return library, None, 0.0, report
    correction, weight = yield from _correction(library, cases)
    return library, correction, weight, report


def _with_missing_labels(library: AtlasSet) -> Solver[AtlasSet]:
    """A structure that an atlas lacks is unknown there, so the atlases that have it fill it in."""
    present = {atlas: set(np.unique(atlas.labels).tolist()) for atlas in library.atlases}
    counts = Counter(index for own in present.values() for index in own)
    usual = {index for index, count in counts.items() if count >= _MIN_PRESENCE * len(present)}
    atlases = []
    for atlas in library.atlases:
        labels, missing = atlas.labels.copy(), usual - present[atlas]
        nearest = library.nearest(atlas.descriptor) if missing else []
        if voters := [other for other in nearest if missing <= present[other]]:
            _, fused = yield from register_and_fuse(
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
        found = supported_objects(*posteriors.most_probable(), library.values, correlation)
        held_out += (own := compared(truths, found, True, atlas.grid.step, Coverage()))
        agreement[row] = Report(own).scores["dice"]
    return Report(held_out, agreement)


def _correction(
    library: AtlasSet, cases: Sequence[tuple[Atlas, LabelPosteriors]]
) -> Solver[tuple[MLP, float]]:
    random = np.random.default_rng(0)
    count = len(library.values)
    parts = []
    for number, (atlas, posteriors) in enumerate(cases):
        for index, band in bands_of(library, _level(atlas), posteriors, atlas.from_template):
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
    return trainer.mlp(), _CORRECTION_WEIGHTS[int(np.argmin(wrong))]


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
        steps = register_and_fuse(
            library, others, _level(atlas), atlas.from_template, AtlasOptions()
        )
        warped, fused = yield from as_one_step(steps, "Leaving atlases out", done / targets)
        cases.append((atlas, fused.posteriors, median_correlation(warped)))
    return cases


def _errors(
    library: AtlasSet,
    network: MLP,
    correction_weight: float,
    atlas: Atlas,
    posteriors: LabelPosteriors,
) -> int:
    """The number of pixels of a left-out atlas that are wrong after a correction."""
    found = bands_of(library, _level(atlas), posteriors, atlas.from_template)
    return int(
        (
            corrected(network, correction_weight, posteriors, found).most_probable()[0]
            != atlas.labels
        ).sum()
    )
