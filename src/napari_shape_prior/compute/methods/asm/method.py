"""Segment with an active shape model: search, fit, and fill in the outlines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...appearance.training import EncoderSource
from ...core.archive import Archive
from ...core.examples import Example
from ...core.grid import bounds
from ...core.image import Image
from ...core.options import AsmOptions, AsmTrainingOptions, ContourOptions
from ...core.progress import Progress, Solver, subtask
from ...core.results import Object, Result, without_overlap
from ...core.runtime import Array
from ...detection.detector import Detection, detect
from ...detection.scoring import score_outlines
from ...shapes.starts import Start
from ..contract import Estimator
from .fitting import Fitted, Fitter
from .mesh import enclosed, rings_in
from .model import AsmModel
from .pdm import aligned_to, mirrored
from .placing import best_landmarks, first_points
from .training import train


@dataclass(frozen=True, eq=False)
class AsmEstimator:
    """An active shape model, as the other parts of the package use any method."""

    model: AsmModel
    tiling = None

    @classmethod
    def train(
        cls,
        examples: Sequence[Example],
        structures: bool,
        options: AsmTrainingOptions,
        encoder: EncoderSource,
    ) -> Solver["AsmEstimator"]:
        return cls((yield from train(examples, structures, options, encoder)))

    def segment(
        self, image: Image, starts: Sequence[Start] | None, options: AsmOptions, pins: Array
    ) -> Solver[Result]:
        return segment(image, self.model, starts, options, pins)

    def score(self, image: Image, objects: Sequence[Object]) -> list[Object]:
        """Objects that still have their fitted points keep their scores."""
        scored = score_outlines(image, self.model.detector, objects)
        return [
            old if old.points is not None and old.scores else new
            for old, new in zip(objects, scored)
        ]

    @property
    def gives_landmarks(self) -> bool:
        return not self.model.has_outline

    def write(self, archive: Archive) -> None:
        self.model.write(archive)

    @classmethod
    def read(cls, archive: Archive, ndim: int) -> "AsmEstimator":
        return cls(AsmModel.read(archive, ndim))


ESTIMATOR: type[Estimator] = AsmEstimator


def segment(
    image: Image,
    model: AsmModel,
    starts: Sequence[Start] | None,
    options: AsmOptions,
    pins: Array,
) -> Solver[Result]:
    """Fit the model at each start, or wherever the search finds it.

    A start that has the model's points is fitted on from those. A pin holds its nearest point.
    """
    several = len(model.detector.classes) > 1
    detections = yield from subtask(
        detect(model.detector, image, starts, ContourOptions(), every_class=several), 0, 0.5
    )
    groups = (
        [detections] if several else [[detection] for detection in detections if detection.label]
    )
    drawn = {
        s.label: s.item.points * image.spacing for s in starts or [] if s.item.points is not None
    }
    learned = model.learned if options.appearance == "auto" else options.appearance == "learned"
    begun = [_begin(model, group, drawn, learned) for group in groups]
    held = _held(pins, [points for _, points in begun])
    done: list[Object] = []
    for number, (group, (fitter, points)) in enumerate(zip(groups, begun)):
        for fitted in fitter.rounds(points, model.freedom, held[number]):
            preview = partial(_result, image, model, list(done), group, fitted)
            yield Progress("Fitting the shape", 0.5 + 0.5 * number / len(groups), preview)
        done += _objects(image, model, group, fitted)
    problems = [
        f"Object {item.label} fits poorly (fit {item.scores['fit']:.2f}): "
        "the image may not show it there."
        for item in done
        if item.scores["fit"] < 0.2
    ]
    if not model.detector.overlapping and model.has_outline:
        done = without_overlap(done)
    return Result(image.shape, tuple(done), tuple(problems))


def _begin(
    model: AsmModel, group: list[Detection], drawn: dict[int, Array], learned: bool
) -> tuple[Fitter, Array]:
    """A fitter, and its first points."""
    view, placements = (
        group[0].maps.evidence.classifier,
        [detection.template() for detection in group],
    )
    assert view is not None
    points, mirror = first_points(model, placements)
    given = [drawn.get(detection.label, np.empty(0)) for detection in group]
    if [len(part) for part in given] == np.bincount(model.part).tolist():
        points = np.concatenate(given)
        if np.isnan(points).any():
            points = model.points.complete(points)
        mirror = model.has_outline and _apart(model, mirrored(points)) < _apart(model, points)
    elif not model.has_outline:
        points = best_landmarks(model, view.pyramid, placements, points, learned).points
    return Fitter(model, view.pyramid, placements, mirror, learned), points


def _apart(model: AsmModel, points: Array) -> float:
    return float(np.linalg.norm(aligned_to(points, model.points.mean) - model.points.mean))


def _held(pins: Array, shapes: list[Array]) -> list[dict[int, Array]]:
    held: list[dict[int, Array]] = [{} for _ in shapes]
    for pin in pins if shapes else []:
        apart = np.linalg.norm(np.array(shapes) - pin, axis=2)
        shape, index = divmod(int(apart.argmin()), apart.shape[1])
        held[shape][index] = pin
    return held


def _result(
    image: Image, model: AsmModel, done: list[Object], group: list[Detection], fitted: Fitted
) -> Result:
    return Result(image.shape, (*done, *_objects(image, model, group, fitted)))


def _objects(image: Image, model: AsmModel, group: list[Detection], fitted: Fitted) -> list[Object]:
    aligned = aligned_to(
        mirrored(fitted.points) if fitted.mirror else fitted.points, model.points.mean
    )
    weights = model.points.weights(aligned)
    usual = np.quantile(np.linalg.norm(model.aligned - model.points.mean, axis=(1, 2)), 0.95)
    scores = {
        "fit": fitted.quality,
        "atypicality": float(np.linalg.norm(aligned - model.points.mean) / max(usual, 0.01)),
        **{f"mode_{k}": float(w) for k, w in enumerate(weights[:10], 1)},
    }
    pixels, objects = fitted.points / image.spacing, []
    for family, detection in enumerate(group):
        own = np.flatnonzero(model.part == family)
        if not model.has_outline:
            item = Object.of_points(pixels, image.shape, detection.label)
        else:
            faces = model.faces[model.part[model.faces[:, 0]] == family] - own[0]
            box = image.around(fitted.points[own].min(0), fitted.points[own].max(0))
            low, high = bounds(box)
            mask = enclosed(pixels[own] - low, faces, tuple(high - low))
            curve = pixels[own] if image.ndim == 2 and len(rings_in(faces)) == 1 else None
            item = Object(detection.label, box, mask, curve=curve, points=pixels[own]).cropped()
        objects.append(replace(item, scores=scores))
    return objects
