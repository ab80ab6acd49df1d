"""Train an active shape model, from given landmarks or from masks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...appearance.annotations import Annotation
from ...appearance.mlp import MLPTrainer, Samples, train_mlps
from ...appearance.pyramid import Pyramid
from ...appearance.training import EncoderSource
from ...core.examples import Example
from ...core.image import Image
from ...core.options import AsmTrainingOptions, ManifoldOptions
from ...core.progress import Progress, Solver, as_one_step, map_interim, subtask
from ...core.report import HeldOut, Report
from ...core.results import Object, Result
from ...core.runtime import Array, in_threads
from ...detection.detector import Detection
from ...detection.evidence import Evidence
from ...detection.training import PartlyTrained, train_without_held_out
from ...shapes.distance import SignedDistance
from ...shapes.matching import match_templates
from ...shapes.polygons import signed_area
from .checks import check_counts, check_order, check_topology, procrustes_distance
from .correspondence import corresponding
from .fitting import Fitter, lines_of
from .landmark_patches import patch_samples
from .model import SCALES, AsmModel
from .pdm import PointModel, centroid_size, mirrored, pose_of, procrustes
from .profiles import Profiles, profiles_at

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
_MIN_POLYGONS, _MAX_POLYGON_DISTANCE = 3, 0.25
"""Vertices are landmarks if so many polygons lie within this Procrustes distance of each other."""
_MIN_DRAWN, _MAX_DRAWN = 5, 170
"""Vertices. A rectangle has fewer and an ellipse has more, and theirs are no landmarks."""


@dataclass(frozen=True, eq=False)
class Specimen:
    """Corresponding points, and the shapes of each class that they lie on."""

    name: str
    points: Array
    mirror: bool
    shapes: list[SignedDistance]
    pyramid: Pyramid | None
    held_out: bool
    scale: float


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
    examples = _completed(examples) if has_landmarks else _checked(examples, structures)
    detecting = train_without_held_out(
        examples, structures, ManifoldOptions.sharing(options), encoder, structures
    )
    trained = yield from subtask(map_interim(detecting, None), 0, 0.4)
    yield Progress("Finding corresponding points", 0.4)
    specimens, point_classes, faces, exemplar_points = _specimens(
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
        learned, freedom = _best_settings(trial, _with_evidence(trained, with_images))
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


def _completed(examples: Sequence[Example]) -> list[Example]:
    """Check given landmarks, and fill in the missing ones from the complete specimens."""
    for example in examples:
        if len(example.objects) != 1 or example.objects[0].points is None:
            raise ValueError(
                f"{example.name} has no landmarks, where the others have. Give each image one set."
            )
    names = [example.name for example in examples]
    found = [np.asarray(e.objects[0].points) * e.image.spacing for e in examples]
    check_counts(names, found)
    check_order(names, np.array(found))
    whole = PointModel.fit(procrustes(np.array([p for p in found if not np.isnan(p).any()])))
    return [
        replace(e, objects=(Object.of_points(whole.complete(p) / e.image.spacing, e.image.shape),))
        for e, p in zip(examples, found)
    ]


def _checked(examples: Sequence[Example], structures: bool) -> Sequence[Example]:
    labels = sorted({item.label for e in examples for item in e.objects}) if structures else []
    for label in labels:
        own = [(e.name, item) for e in examples for item in e.objects if item.label == label]
        check_topology(*zip(*own))
    if labels and sum(len(e.objects) == len(labels) for e in examples) < 2:
        raise ValueError(
            "An active shape model needs at least 2 images in which every structure is outlined. "
            "Complete some, or train a manifold."
        )
    return examples


def _specimens(
    trained: PartlyTrained, examples: Sequence[Example], has_landmarks: bool, structures: bool
) -> tuple[list[Specimen], Array, Array, tuple[Array, ...]]:
    """The specimens, each point's class, the faces, and each class's points on its exemplars."""
    found: dict[tuple[int, int], list[tuple[Array, bool, SignedDistance, bool]]] = {}
    point_classes: list[int] = []
    faces, exemplar_points = [], []
    for number, places in enumerate(trained.places):
        templates = trained.detector.classes[number].prior.templates
        annotated = [(examples[k], trained.annotations[k][j]) for k, j in places]
        annotations = [annotation for _, annotation in annotated]
        if has_landmarks:
            landmarks = [np.asarray(a.item.points) * e.image.spacing for e, a in annotated]
        else:
            landmarks = _as_drawn(annotated)
        if landmarks:
            posed = landmarks
            canonical = np.array(
                [
                    (p - a.shape.centre) @ np.linalg.inv(a.linear).T
                    for p, a in zip(posed, annotations)
                ]
            )
            if not has_landmarks:
                ring = np.c_[np.arange(len(posed[0])), np.roll(np.arange(len(posed[0])), -1)]
                ring = ring if signed_area(posed[0]) > 0 else ring[:, ::-1]
                faces.append(ring + len(point_classes))
        else:
            canonical, class_faces = corresponding(templates)
            posed = [p @ a.linear.T + a.shape.centre for p, a in zip(canonical, annotations)]
            faces.append(class_faces + len(point_classes))
        point_classes += [number] * canonical.shape[1]
        exemplar_points.append(canonical[templates.exemplars].astype(np.float32))
        may_mirror = not landmarks and len(trained.detector.classes) == 1
        for (k, j), points, a in zip(places, posed, annotations):
            mirror = may_mirror and bool(np.linalg.det(a.linear) < 0)
            key = (k, 0 if structures else j + 1)
            found.setdefault(key, []).append((points, mirror, a.shape, a.held_out))
    assert trained.trainer is not None
    pyramids = dict(zip(trained.trainer.indices, trained.trainer.pyramids))
    specimens = [
        Specimen(
            name=f"{examples[k].name} object {j}" if j else examples[k].name,
            points=np.concatenate([row[0] for row in rows]),
            mirror=rows[0][1],
            shapes=[row[2] for row in rows],
            pyramid=pyramids.get(k),
            held_out=rows[0][3],
            scale=examples[k].scale,
        )
        for (k, j), rows in found.items()
        if len(rows) == len(trained.places)  # one that lacks a structure teaches only appearance
    ]
    ndim = examples[0].image.ndim
    return (
        specimens,
        np.array(point_classes),
        np.concatenate(faces or [np.empty((0, ndim), np.int64)]),
        tuple(exemplar_points),
    )


def _as_drawn(outlined: Sequence[tuple[Example, Annotation]]) -> list[Array]:
    """The vertices of polygons, if they were placed as landmarks: equally many, in like places."""
    rings = [s.item.curve * e.image.spacing for e, s in outlined if s.item.curve is not None]
    if len(rings) < max(len(outlined), _MIN_POLYGONS) or len({len(ring) for ring in rings}) > 1:
        return []
    if not _MIN_DRAWN <= len(rings[0]) <= _MAX_DRAWN:
        return []
    distances = [procrustes_distance(ring, rings[0]) for ring in rings[1:]]
    if np.median(distances) > _MAX_POLYGON_DISTANCE:
        return []
    check_order([example.name for example, _ in outlined], np.array(rings))
    return rings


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
