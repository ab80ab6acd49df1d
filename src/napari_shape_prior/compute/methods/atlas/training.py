"""Prepare atlases: fill in what some lack, train the network, and learn to refine fusion."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...appearance.mlp import MLPTrainer, Samples, train_mlps
from ...appearance.network import NetworkAppearance
from ...appearance.training import FIRST_STAGE, EncoderSource
from ...core.coverage import Coverage
from ...core.examples import Example
from ...core.options import AtlasOptions, AtlasTrainingOptions
from ...core.progress import Progress, Solver, as_one_step, map_interim, subtask
from ...core.report import Report, compared
from ...core.results import objects_in
from ...core.runtime import floats
from ...registration.texture import Level
from .correction import training_samples
from .labelling import (
    EVEN_WEIGHT,
    Refinement,
    bands_of,
    median_correlation,
    register_and_fuse,
    supported_objects,
)
from .library import MIN_RELATIVE_CORRELATION, Atlas, AtlasSet
from .network_guide import probabilities_in, shared_out, trainer_for
from .posteriors import LabelPosteriors
from .template import box_of, build_atlas_set

_LEAVING_OUT, _CORRECTING = "Leaving atlases out", "Learning to correct"
_MIN_OVERLAP = 0.25
"""Aligned atlases of real anatomy agree on a half of their labels or more."""
_LEFT_OUT_PIXELS = 24_000_000
"""The budget for leaving atlases out: pixels, times the atlases registered to them."""
_TYPICAL_VOTERS, _VOTERS_RANGE, _MAX_LEFT_OUT = 6, (3, 12), 32
"""How that budget is split: the atlases that vote on each left-out one, and the number of those."""
_MIN_PRESENCE = 0.4
"""A structure in a smaller share of the atlases, such as a lesion, is absent from the rest."""
_MIN_ATLASES, _MIN_LEFT_OUT = 4, 2
"""A correction needs three voters, and one case each for training and for validation."""
_HELD_OUT_EVERY = 4
"""One in so many atlases, from the second on, is held out at first."""
_TRAINING_SAMPLES = 400_000
_HIDDEN_UNITS = (96, 48)
_FIRST_STEPS, _SECOND_STEPS = 200, 120
"""For each batch size: without the validation cases, and then with them."""
_FIRST_BATCH_SIZES = (256,) * 3 + (512,) * 3 + (1024,) * 2
_SECOND_BATCH_SIZES = (512,) * 3 + (1024,) * 2 + (2048,) * 3


@dataclass(frozen=True, eq=False)
class LeftOut:
    """The atlas with an ``index``, as the others labelled it.

    ``target`` has the network's probabilities as its guides. ``correlation`` is the median of the
    voters. A case that is ``held_out`` chooses the weights, and the network has not seen it.
    """

    index: int
    atlas: Atlas
    target: Level
    posteriors: LabelPosteriors
    correlation: float
    held_out: bool

    def refined(self, library: AtlasSet, refinement: Refinement) -> LabelPosteriors:
        return refinement.applied(library, self.target, self.posteriors, self.atlas.from_template)


def train(
    examples: Sequence[Example],
    structures: bool,
    options: AtlasTrainingOptions,
    encoder: EncoderSource,
) -> Solver[tuple[AtlasSet, Refinement, NetworkAppearance | None, Report]]:
    if not structures:
        raise ValueError(
            "Atlases need label values that name recurring structures. "
            "Train a manifold for instances."
        )
    rows = [k for k, e in enumerate(examples) if e.objects or options.outlined == "all"]
    examples = [examples[k] for k in rows]
    library = yield from subtask(build_atlas_set(examples), 0, 0.05)
    _check_alignment(library)
    if options.outlined != "all":
        library = yield from as_one_step(_with_missing_labels(library), "Completing atlases", 0.05)
    held_out = [k % _HELD_OUT_EVERY == 1 for k in range(len(rows))]
    trainer = None
    if options.appearance == "network":
        trainer = trainer_for(library, examples, held_out, options, encoder)
        yield from subtask(map_interim(trainer.train(FIRST_STAGE, False), None), 0.05, 0.5)
    corrects = len(rows) >= _MIN_ATLASES and options.learn_correction
    most = min(len(rows), _MAX_LEFT_OUT if corrects else _MIN_LEFT_OUT) * (len(rows) > 1)
    blind = trainer.appearance() if trainer else None
    leaving = _left_out(library, examples, held_out, most, blind, options.device)
    cases = yield from subtask(leaving, 0.5, 0.7)
    refinement, report = yield from subtask(_refinement(library, cases, corrects, rows), 0.7, 0.8)
    if trainer is not None:
        yield from subtask(trainer.train(1, True), 0.8, 1)
    return library, refinement, trainer.appearance() if trainer else None, report


def _check_alignment(library: AtlasSet) -> None:
    """Their labels must overlap once the atlases are aligned."""
    guides = np.array(library.pyramid[-1].guides)
    count = len(library.atlases)
    # The chance that another atlas has the same class where one has it.
    overlap = (count * np.square(guides).sum() / guides.sum() - 1) / max(count - 1, 1)
    if count > 1 and overlap < _MIN_OVERLAP:
        raise ValueError(
            f"The atlases cannot be aligned: at best, {overlap:.0%} of their labels agree. Check "
            "that each value marks the same structure in all of them, and that their spacings are "
            "right. For structures with no common layout, train a manifold."
        )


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
                atlas.level(),
                atlas.from_template,
                AtlasOptions(),
            )
            winner = fused.posteriors.most_probable()[0]
            np.copyto(labels, winner, "unsafe", (labels == 0) & np.isin(winner, list(missing)))
        atlases.append(replace(atlas, labels=labels))
    return replace(library, atlases=tuple(atlases))


def _left_out(
    library: AtlasSet,
    examples: Sequence[Example],
    held_out: Sequence[bool],
    most: int,
    network: NetworkAppearance | None,
    device: str,
) -> Solver[list[LeftOut]]:
    """Segment atlases from the others, as many and from as many as the budget allows.

    Held-out ones are a half of them if there are so many, and otherwise all are among them.
    """
    size = np.median([atlas.image.size for atlas in library.atlases])
    pairs = _LEFT_OUT_PIXELS / size
    count = int(np.clip(pairs / _TYPICAL_VOTERS, _MIN_LEFT_OUT, most))
    each = int(np.clip(pairs / max(count, 1), *_VOTERS_RANGE))
    chosen = np.flatnonzero(held_out)[: (count + 1) // 2].tolist()
    chosen = (chosen + [k for k, own in enumerate(held_out) if not own])[:count]
    cases = []
    for done, index in enumerate(chosen):
        atlas, example, progress = library.atlases[index], examples[index], done / count
        target = atlas.level()
        if network is not None:
            steps = probabilities_in(network, example.image, box_of(example), device)
            target = (yield from as_one_step(steps, _LEAVING_OUT, progress)).guiding(target)
        others = [other for other in library.nearest(atlas.descriptor) if other is not atlas][:each]
        fusing = register_and_fuse(library, others, target, atlas.from_template, AtlasOptions())
        warped, fused = yield from as_one_step(fusing, _LEAVING_OUT, progress)
        correlation = median_correlation(warped)
        cases.append(LeftOut(index, atlas, target, fused.posteriors, correlation, held_out[index]))
    return cases


def _refinement(
    library: AtlasSet, cases: Sequence[LeftOut], corrects: bool, rows: Sequence[int]
) -> Solver[tuple[Refinement, Report]]:
    """The report is of the refinement before it has learned from the held-out cases."""
    least = MIN_RELATIVE_CORRELATION * np.median([case.correlation for case in cases] or 0)
    good = [case for case in cases if case.correlation > least]
    validation = [case for case in good if case.held_out]
    refinement, trainer = Refinement(), None
    if corrects and 0 < len(validation) < len(good):
        trainer = MLPTrainer(_correction_samples(library, good), _HIDDEN_UNITS)
        learning = train_mlps([trainer], _FIRST_BATCH_SIZES, _FIRST_STEPS, _CORRECTING, False)
        yield from subtask(learning, 0, 0.5)
        refinement = Refinement(trainer.mlp(), 1.0)
        steps = [(case, case.posteriors, case.refined(library, refinement)) for case in validation]
        refinement = replace(refinement, correction_weight=_best_weight(steps))
    steps = []
    for case in (case for case in validation if len(case.target.guides)):
        posteriors = case.refined(library, refinement)
        steps.append(
            (case, posteriors, shared_out(case.target.guides, posteriors, library.classes))
        )
    refinement = replace(refinement, network_weight=_best_weight(steps))
    yield Progress("Validating", 0.6)
    report = _report(library, cases, refinement, rows)
    if trainer is not None:
        learning = train_mlps([trainer], _SECOND_BATCH_SIZES, _SECOND_STEPS, _CORRECTING, True)
        yield from subtask(learning, 0.7, 1)
        refinement = replace(refinement, correction=trainer.mlp())
    return refinement, report


def _best_weight(steps: Sequence[tuple[LeftOut, LabelPosteriors, LabelPosteriors]]) -> float:
    """The share of the way from some posteriors to others that leaves the least squared error.

    Each label counts alike, whatever its size. With no cases, both posteriors count alike.
    """
    gain = length = 0.0
    for case, before, after in steps:
        for index, (box, values) in before.parts.items():
            truth, change = case.atlas.labels[box] == index, floats(after.parts[index][1]) - values
            size = truth.sum() + floats(values).sum() + 1
            gain += float((change * (truth - floats(values))).sum() / size)
            length += float(np.square(change).sum() / size)
    return float(np.clip(gain / length, 0, 1)) if length else EVEN_WEIGHT


def _correction_samples(library: AtlasSet, cases: Sequence[LeftOut]) -> Samples:
    random = np.random.default_rng(0)
    each = _TRAINING_SAMPLES // len(cases) // (len(library.values) - 1)
    parts = []
    for case in cases:
        atlas = case.atlas
        for index, band in bands_of(library, case.target, case.posteriors, atlas.from_template):
            features, inside = training_samples(band, atlas.labels == index, each, random)
            parts.append(Samples(features, inside[:, None], np.full(len(inside), case.held_out)))
    return Samples.join(parts)


def _report(
    library: AtlasSet, cases: Sequence[LeftOut], refinement: Refinement, rows: Sequence[int]
) -> Report:
    """``rows`` has the index of each atlas among the examples."""
    scored, agreement = [], {}
    for case in cases:
        labels, step = case.atlas.labels, case.atlas.grid.step
        truths = [replace(o, label=int(library.values[o.label])) for o in objects_in(labels)]
        winner, share = case.refined(library, refinement).most_probable()
        found = supported_objects(winner, share, library.values, case.correlation)
        own = compared(truths, found, True, step, Coverage())
        agreement[rows[case.index]] = Report(own).scores["dice"]
        scored += [replace(one, is_seen=not case.held_out) for one in own]
    return Report(scored, agreement)
