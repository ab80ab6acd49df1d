"""Train an active shape model, from given landmarks or from masks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...appearance.annotations import Annotation
from ...appearance.mlp import MLPTrainer, Samples, train_mlps
from ...appearance.pyramid import Pyramid
from ...appearance.training import EncoderSource
from ...core.examples import Example
from ...core.options import AsmTrainingOptions, ManifoldOptions
from ...core.progress import Progress, Solver, subtask
from ...core.results import Object
from ...core.runtime import Array, in_threads
from ...detection.training import PartlyTrained, train_without_held_out
from ...shapes.distance import SignedDistance
from ...shapes.matching import match_templates
from ...shapes.polygons import signed_area
from .checks import check_counts, check_order, check_topology, misfit
from .correspondence import corresponding
from .fitting import Fitter, lines_of
from .model import SCALES, AsmModel
from .pdm import PointModel, centroid_size, mirrored, pose_of, procrustes
from .profiles import Profiles, profiles_at
from .spots import spot_lesson

_STAGE = "Learning the landmarks"
_FIRST_BATCH_SIZES = (256,) * 3 + (512,) * 3 + (1024,) * 2
_SECOND_BATCH_SIZES = (512,) * 2 + (1024,) * 2 + (2048,) * 2
_SPOT_ROWS = 300_000
_MOST_JUDGED = 16
_MOST_DRAWN = 170
"""Vertices; an ellipse has more, and they mean nothing."""


@dataclass(frozen=True, eq=False)
class Specimen:
    """Corresponding points, and the shapes of each family that they lie on."""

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
) -> Solver[AsmModel]:
    if not examples[0].has_image:
        raise ValueError(
            "An active shape model learns from images too. Give those with the labels."
        )
    given = any(item.points is not None for example in examples for item in example.objects)
    examples = _completed(examples) if given else _checked(examples, structures)
    trained = yield from subtask(
        train_without_held_out(
            examples, structures, ManifoldOptions(appearance="filters"), encoder, structures
        ),
        0,
        0.4,
    )
    yield Progress("Finding corresponding points", 0.4)
    specimens, part, faces, anchored = _specimens(trained, examples, given, structures)
    unmirrored = np.array([mirrored(s.points) if s.mirror else s.points for s in specimens])
    aligned, sizes = procrustes(unmirrored), centroid_size(unmirrored)
    points = PointModel.fit(aligned, options.modes)
    finest = max(float(np.median(sizes)) / np.sqrt(len(part)) / (110 if given else 45), 0.8)
    sampling_steps = finest * (2.8 if given else 1.6) ** np.arange(SCALES)[::-1] / np.median(sizes)
    shown = [s for s in specimens if s.pyramid is not None]
    held_out = np.array([s.held_out for s in shown])
    seen = np.array([_profiles(s, points.mean, faces, sampling_steps) for s in shown])

    steps = int(np.clip(len(shown) * len(part) / 2, 80, 220))
    spots = (
        _spot_learners(shown, points.mean, sampling_steps, _SPOT_ROWS * steps // 220)
        if given
        else []
    )
    yield from subtask(train_mlps(spots, _FIRST_BATCH_SIZES, steps, _STAGE, False), 0.45, 0.7)
    names = tuple(s.name for s in specimens)
    model = AsmModel(
        trained.blind,
        points,
        part,
        faces,
        anchored,
        sampling_steps,
        Profiles.fit(seen),
        (),
        True,
        1.0,
        names,
        aligned,
        sizes,
        np.array([s.scale for s in specimens]),
    )
    if 0 < held_out.sum() < len(held_out) - 1:
        yield Progress("Comparing kinds of appearance", 0.7)
        known = PointModel.fit(aligned[[not s.held_out for s in specimens]], options.modes)
        networks = tuple(spot.mlp() for spot in spots)
        trial = replace(model, points=known, profiles=Profiles.fit(seen[~held_out]), spots=networks)
        learned, freedom = _judged(trial, [s for s in shown if s.held_out][:_MOST_JUDGED])
        model = replace(model, learned=learned, freedom=freedom)
    yield from subtask(train_mlps(spots, _SECOND_BATCH_SIZES, steps, _STAGE, True), 0.75, 0.87)
    detector = yield from subtask(trained.complete(), 0.87, 1)
    return replace(model, detector=detector, spots=tuple(spot.mlp() for spot in spots))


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
        own = [next((item for item in e.objects if item.label == label), None) for e in examples]
        if None in own:
            raise ValueError(
                f"{examples[own.index(None)].name} lacks label {label}, which the others have. "
                "Outline it, or leave the image out."
            )
        check_topology([e.name for e in examples], [item for item in own if item])
    return examples


def _specimens(
    trained: PartlyTrained, examples: Sequence[Example], given: bool, structures: bool
) -> tuple[list[Specimen], Array, Array, tuple[Array, ...]]:
    """The specimens, each point's family, the faces, and each family's points on its anchors."""
    found: dict[tuple[int, int], list[tuple[Array, bool, SignedDistance, bool]]] = {}
    parts: list[int] = []
    faces, anchored = [], []
    for number, places in enumerate(trained.places):
        own, prior = (
            [trained.annotations[k][j] for k, j in places],
            trained.detector.classes[number].prior,
        )
        drawn: list[Array] = []
        if given:
            posed = [
                np.asarray(s.item.points) * examples[k].image.spacing
                for s, (k, _) in zip(own, places)
            ]
            canonical = np.array(
                [(p - s.shape.centre) @ np.linalg.inv(s.linear).T for p, s in zip(posed, own)]
            )
        elif drawn := _as_drawn([(examples[k], s) for s, (k, _) in zip(own, places)]):
            posed = drawn
            canonical = np.array(
                [(p - s.shape.centre) @ np.linalg.inv(s.linear).T for p, s in zip(posed, own)]
            )
            ring = np.c_[np.arange(len(posed[0])), np.roll(np.arange(len(posed[0])), -1)]
            faces.append((ring if signed_area(posed[0]) > 0 else ring[:, ::-1]) + len(parts))
        else:
            canonical, own_faces = corresponding(prior.templates)
            posed = [p @ s.linear.T + s.shape.centre for p, s in zip(canonical, own)]
            faces.append(own_faces + len(parts))
        parts += [number] * canonical.shape[1]
        anchored.append(canonical[prior.templates.exemplars].astype(np.float32))
        for (k, j), points, s in zip(places, posed, own):
            mirror = (
                not (given or drawn)
                and len(trained.detector.classes) == 1
                and bool(np.linalg.det(s.linear) < 0)
            )
            found.setdefault((k, 0 if structures else j + 1), []).append(
                (points, mirror, s.shape, s.held_out)
            )
    assert trained.trainer is not None
    pyramids = dict(zip(trained.trainer.indices, trained.trainer.pyramids))
    specimens = [
        Specimen(
            examples[k].name + f" object {j}" * bool(j),
            np.concatenate([row[0] for row in rows]),
            rows[0][1],
            [row[2] for row in rows],
            pyramids.get(k),
            rows[0][3],
            examples[k].scale,
        )
        for (k, j), rows in found.items()
    ]
    ndim = examples[0].image.ndim
    return (
        specimens,
        np.array(parts),
        np.concatenate(faces or [np.empty((0, ndim), np.int64)]),
        tuple(anchored),
    )


def _as_drawn(outlined: Sequence[tuple[Example, Annotation]]) -> list[Array]:
    """The vertices of polygons, if they were placed as landmarks: equally many, in like places."""
    rings = [s.item.curve * e.image.spacing for e, s in outlined if s.item.curve is not None]
    if len(rings) < max(len(outlined), 3) or len({len(ring) for ring in rings}) > 1:
        return []
    if (
        not 4 < len(rings[0]) <= _MOST_DRAWN
        or np.median([misfit(ring, rings[0]) for ring in rings[1:]]) > 0.25
    ):
        return []
    check_order([example.name for example, _ in outlined], np.array(rings))
    return rings


def _rotation(specimen: Specimen, mean: Array) -> Array:
    linear = pose_of(mean, specimen.points, specimen.mirror).linear
    return linear / np.linalg.norm(linear[0])


def _profiles(specimen: Specimen, mean: Array, faces: Array, sampling_steps: Array) -> Array:
    assert specimen.pyramid is not None
    lines, size = (
        lines_of(faces, specimen.points, _rotation(specimen, mean)),
        centroid_size(specimen.points),
    )
    return np.array(
        [
            profiles_at(specimen.pyramid, specimen.points[:, None], lines, g * size)[:, 0]
            for g in sampling_steps
        ]
    )


def _spot_learners(
    shown: Sequence[Specimen], mean: Array, sampling_steps: Array, rows: int
) -> list[MLPTrainer]:
    """A trainer for each scale."""

    def learner(sampling: float) -> MLPTrainer:
        random, each = np.random.default_rng(0), rows // len(shown)
        parts = [
            spot_lesson(
                s.pyramid,
                s.points,
                _rotation(s, mean),
                sampling * float(centroid_size(s.points)),
                each,
                random,
            )
            for s in shown
            if s.pyramid
        ]
        features, classes = map(np.concatenate, zip(*parts))
        held_out = np.repeat([s.held_out for s in shown], each)
        return MLPTrainer(Samples(features, classes, held_out), (128, 64))

    return in_threads(learner, sampling_steps)


def _judged(trial: AsmModel, held_out: Sequence[Specimen]) -> tuple[bool, float]:
    """Fit held-out specimens from a disturbed start, with each appearance and freedom."""
    errors: dict[tuple[bool, float], list[float]] = {}
    random = np.random.default_rng(0)
    for specimen in held_out:
        assert specimen.pyramid is not None
        placements = [
            match_templates(f.prior.templates, [s], f.search.max_rotation)
            for f, s in zip(trial.detector.classes, specimen.shapes)
        ]
        pose = pose_of(trial.points.mean, specimen.points, specimen.mirror)
        weights = trial.points.weights(pose.inverse(specimen.points))[:3]
        nudge = (
            random.normal(size=len(pose.shift))
            * trial.sampling_steps[0]
            * centroid_size(specimen.points)
            / 2
        )
        for learned in (True, False):
            fitter = Fitter(trial, specimen.pyramid, placements, specimen.mirror, learned)
            *_, bound, free = fitter.rounds(pose(trial.points.shape(weights)) + nudge, 1, {})
            for freedom in (1.0, 0.5, 0.0):
                points = bound.points + freedom * (free.points - bound.points)
                errors.setdefault((learned, freedom), []).append(_error(trial, points, specimen))
    return min(errors, key=lambda choice: float(np.mean(errors[choice])))


def _error(model: AsmModel, points: Array, specimen: Specimen) -> float:
    if not model.has_outline:
        return float(np.linalg.norm(points - specimen.points, axis=1).mean())
    return float(
        np.mean(
            [np.abs(s.at(points[model.part == k])).mean() for k, s in enumerate(specimen.shapes)]
        )
    )
