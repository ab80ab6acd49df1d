"""Train an active shape model, from given landmarks or from masks."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from ...appearance.mlp import MLPTrainer, Samples, train_mlps
from ...appearance.training import EncoderSource
from ...core.examples import Example
from ...core.image import Image
from ...core.options import AsmTrainingOptions, ManifoldOptions
from ...core.progress import Progress, Solver, as_one_step, map_interim, subtask
from ...core.report import HeldOut, Report
from ...core.results import Result
from ...core.runtime import Array, in_threads
from ...detection.detector import Detection
from ...detection.evidence import Evidence
from ...detection.training import PartlyTrained, train_without_held_out
from ...shapes.matching import match_templates
from .fitting import Fitter, lines_of
from .landmark_patches import patch_samples
from .model import SCALES, AsmModel
from .pdm import PointModel, centroid_size, mirrored, pose_of, procrustes
from .profiles import Profiles, profiles_at
from .specimens import Specimen, checked, completed, specimens_of

_STAGE = "Learning the landmarks"
_FIRST_BATCH_SIZES = (256,) * 3 + (512,) * 3 + (1024,) * 2
_SECOND_BATCH_SIZES = (512,) * 2 + (1024,) * 2 + (2048,) * 2
_HIDDEN_UNITS = (128, 64)
_MIN_STEPS, _MAX_STEPS, _MAX_PATCHES = 80, 220, 300_000
"""A batch size is kept for half a step per annotated point, within these limits. The number of
training patches grows with the steps."""
_LANDMARK_SAMPLING, _OUTLINE_SAMPLING = (110, 2.8), (45, 1.6)
"""The finest sampling steps in a radius of the shape, and the ratio between scales. Landmarks mark
small details, and begin further off than an outline, which the detector has fitted."""
_MIN_SAMPLING = 0.8
"""In pixels."""
_MAX_VALIDATED, _START_MODES = 16, 3
"""So many held-out specimens are fitted, each starting from so many of its own modes."""
_FREEDOMS = (1.0, 0.5, 0.0)


def train(
    examples: Sequence[Example],
    structures: bool,
    options: AsmTrainingOptions,
    encoder: EncoderSource,
    fit: Callable[[AsmModel, Image, list[Detection]], Solver[Result]],
) -> Solver[tuple[AsmModel, Report]]:
    """``fit`` is how a model will outline what its detector finds, which validation repeats."""
    if not examples[0].has_image:
        raise ValueError(
            "An active shape model learns from images too. Give those with the labels."
        )
    has_landmarks = any(item.points is not None for example in examples for item in example.objects)
    examples = completed(examples) if has_landmarks else checked(examples, structures)
    detecting = train_without_held_out(
        examples, structures, ManifoldOptions.sharing(asdict(options)), encoder, structures
    )
    trained = yield from subtask(map_interim(detecting, None), 0, 0.4)
    yield Progress("Finding corresponding points", 0.4)
    specimens, point_classes, faces, exemplar_points = specimens_of(
        trained, examples, has_landmarks, structures
    )
    unmirrored = np.array([mirrored(s.points) if s.mirror else s.points for s in specimens])
    aligned, sizes = procrustes(unmirrored), centroid_size(unmirrored)
    points = PointModel.fit(aligned, options.modes)
    sampling_steps = _sampling_steps(np.median(sizes), len(point_classes), has_landmarks)
    with_images = [s for s in specimens if s.pyramid is not None]
    held_out = np.array([s.held_out for s in with_images])
    profiles = np.array([_profiles(s, points.mean, faces, sampling_steps) for s in with_images])

    steps = int(np.clip(len(with_images) * len(point_classes) / 2, _MIN_STEPS, _MAX_STEPS))
    trainers = []
    if has_landmarks:
        rows = _MAX_PATCHES * steps // _MAX_STEPS
        trainers = _patch_trainers(with_images, points.mean, sampling_steps, rows)
    yield from subtask(train_mlps(trainers, _FIRST_BATCH_SIZES, steps, _STAGE, False), 0.45, 0.7)
    model = AsmModel(
        detector=trained.blind,
        points=points,
        point_classes=point_classes,
        faces=faces,
        semilandmarks=examples[0].objects[0].semilandmarks if has_landmarks else (),
        exemplar_points=exemplar_points,
        sampling_steps=sampling_steps,
        profiles=Profiles.fit(profiles),
        patch_classifiers=(),
        learned=True,
        freedom=1.0,
        names=tuple(s.name for s in specimens),
        aligned=aligned,
        sizes=sizes,
        scales=np.array([s.scale for s in specimens]),
    )
    cases: list[HeldOut] = []
    if 0 < held_out.sum() < len(held_out) - 1:
        yield Progress("Comparing kinds of appearance", 0.7)
        trial = replace(
            model,
            points=PointModel.fit(aligned[[not s.held_out for s in specimens]], options.modes),
            profiles=Profiles.fit(profiles[~held_out]),
            patch_classifiers=tuple(trainer.mlp() for trainer in trainers),
        )
        if validated := _with_evidence(trained, with_images):
            learned, freedom = _best_settings(trial, validated)
            model, trial = (replace(m, learned=learned, freedom=freedom) for m in (model, trial))
        cases = yield from as_one_step(trained.held_out(partial(fit, trial)), "Validating", 0.72)
    yield from subtask(train_mlps(trainers, _SECOND_BATCH_SIZES, steps, _STAGE, True), 0.75, 0.87)
    detector, report = yield from subtask(trained.complete(cases), 0.87, 1)
    classifiers = tuple(trainer.mlp() for trainer in trainers)
    return replace(model, detector=detector, patch_classifiers=classifiers), report


def _sampling_steps(size: float, count: int, has_landmarks: bool) -> Array:
    """The sampling step at each scale, relative to the centroid ``size`` of ``count`` points."""
    steps_per_radius, ratio = _LANDMARK_SAMPLING if has_landmarks else _OUTLINE_SAMPLING
    finest = max(size / np.sqrt(count) / steps_per_radius, _MIN_SAMPLING)
    return finest * ratio ** np.arange(SCALES)[::-1] / size


def _rotation(specimen: Specimen, mean: Array) -> Array:
    linear = pose_of(mean, specimen.points, specimen.mirror).linear
    return linear / np.linalg.norm(linear[0])


def _profiles(specimen: Specimen, mean: Array, faces: Array, sampling_steps: Array) -> Array:
    """A specimen's profiles, (scales, points, length)."""
    assert specimen.pyramid is not None
    lines = lines_of(faces, specimen.points, _rotation(specimen, mean))
    size = centroid_size(specimen.points)
    return np.array(
        [
            profiles_at(specimen.pyramid, specimen.points[:, None], lines, g * size)[:, 0]
            for g in sampling_steps
        ]
    )


def _patch_trainers(
    with_images: Sequence[Specimen], mean: Array, sampling_steps: Array, rows: int
) -> list[MLPTrainer]:
    """A trainer of a patch classifier for each scale, on about ``rows`` patches."""

    def trainer_at(sampling: float) -> MLPTrainer:
        random = np.random.default_rng(0)
        each = rows // len(with_images)
        parts = [
            patch_samples(
                s.pyramid,
                s.points,
                _rotation(s, mean),
                sampling * float(centroid_size(s.points)),
                each,
                random,
            )
            for s in with_images
            if s.pyramid
        ]
        features, classes = map(np.concatenate, zip(*parts))
        held_out = np.repeat([s.held_out for s in with_images], each)
        return MLPTrainer(Samples(features, classes, held_out), _HIDDEN_UNITS)

    return in_threads(trainer_at, sampling_steps)


def _with_evidence(
    trained: PartlyTrained, specimens: Sequence[Specimen]
) -> list[tuple[Specimen, list[Evidence]]]:
    """Some held-out specimens, each with what the detector says of its classes."""
    by_pyramid = {
        own.classifier.pyramid: [maps.evidence for maps in one.maps]
        for one in trained.validation
        if (own := one.maps[0].evidence).classifier
    }
    held_out = [s for s in specimens if s.held_out and s.pyramid in by_pyramid]
    return [(s, by_pyramid[s.pyramid]) for s in held_out[:_MAX_VALIDATED] if s.pyramid]


def _best_settings(
    trial: AsmModel, held_out: Sequence[tuple[Specimen, list[Evidence]]]
) -> tuple[bool, float]:
    """The ``learned`` and ``freedom`` with which held-out specimens are fitted best.

    Each is fitted from a rough shape, shifted at random by half a step of the coarsest scale.
    """
    errors: dict[tuple[bool, float], list[float]] = {}
    random = np.random.default_rng(0)
    for specimen, evidence in held_out:
        assert specimen.pyramid is not None
        placements = [
            match_templates(f.prior.templates, [s], f.search.max_rotation)
            for f, s in zip(trial.detector.classes, specimen.shapes)
        ]
        pose = pose_of(trial.points.mean, specimen.points, specimen.mirror)
        weights = trial.points.weights(pose.inverse(specimen.points))[:_START_MODES]
        shift = (
            random.normal(size=len(pose.shift))
            * trial.sampling_steps[0]
            * centroid_size(specimen.points)
            / 2
        )
        for learned in (True, False):
            fitter = Fitter(trial, specimen.pyramid, placements, specimen.mirror, learned, evidence)
            *_, bound, free = fitter.rounds(pose(trial.points.shape(weights)) + shift, 1, {})
            for freedom in _FREEDOMS:
                points = bound.points + freedom * (free.points - bound.points)
                errors.setdefault((learned, freedom), []).append(_error(trial, points, specimen))
    return min(errors, key=lambda choice: float(np.mean(errors[choice])))


def _error(model: AsmModel, points: Array, specimen: Specimen) -> float:
    """The mean distance of fitted points from a specimen's landmarks, or from its outlines."""
    if not model.has_outline:
        return float(np.linalg.norm(points - specimen.points, axis=1).mean())
    return float(
        np.mean(
            [
                np.abs(s.at(points[model.point_classes == k])).mean()
                for k, s in enumerate(specimen.shapes)
            ]
        )
    )
