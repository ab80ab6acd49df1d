"""Turn examples, with landmarks or with masks, into specimens whose points correspond."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...appearance.annotations import Annotation
from ...appearance.pyramid import Pyramid
from ...core.examples import Example
from ...core.results import Object
from ...core.runtime import Array
from ...detection.training import PartlyTrained
from ...shapes.distance import SignedDistance
from ...shapes.polygons import signed_area
from .checks import check_counts, check_order, check_topology, procrustes_distance
from .correspondence import corresponding
from .pdm import PointModel, procrustes
from .semilandmarks import resampled, usual_counts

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


def completed(examples: Sequence[Example]) -> list[Example]:
    """Check given landmarks, space any semilandmarks evenly, and fill in missing points."""
    for example in examples:
        if len(example.objects) != 1 or example.objects[0].points is None:
            raise ValueError(
                f"{example.name} has no landmarks, where the others have. Give each image one set."
            )
    names = [example.name for example in examples]
    counts = usual_counts([example.objects[0] for example in examples])
    found = [
        np.asarray(resampled(e.name, e.objects[0], counts, e.image.spacing).points)
        * e.image.spacing
        for e in examples
    ]
    check_counts(names, found)
    check_order(names, np.array(found))
    whole = PointModel.fit(procrustes(np.array([p for p in found if not np.isnan(p).any()])))
    items = [
        Object.of_points(whole.complete(points) / e.image.spacing, e.image.shape, 1, counts)
        for e, points in zip(examples, found)
    ]
    return [replace(example, objects=(item,)) for example, item in zip(examples, items)]


def checked(examples: Sequence[Example], structures: bool) -> Sequence[Example]:
    """The same examples with masks, if one model can describe them."""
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


def specimens_of(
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
