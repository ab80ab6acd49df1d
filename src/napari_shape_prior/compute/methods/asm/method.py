"""Segment with an active shape model: search, fit, and fill in the outlines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...appearance.pyramid import Pyramid
from ...appearance.training import EncoderSource
from ...core.archive import Archive
from ...core.examples import Example
from ...core.grid import bounds
from ...core.image import Image
from ...core.options import AsmOptions, AsmTrainingOptions, ContourOptions
from ...core.progress import Progress, Solver, subtask
from ...core.report import Report
from ...core.results import Object, Result, without_overlap
from ...core.runtime import Array
from ...detection.detector import Detection, detect
from ...detection.model import Detector
from ...detection.scoring import score_outlines, scored
from ...shapes.starts import Start
from ..contract import Estimator
from .fitting import Fitted, Fitter
from .initialisation import best_landmarks, first_points
from .mesh import enclosed, rings_in
from .model import AsmModel
from .training import train

_TYPICAL_QUANTILE, _MIN_TYPICAL_DISTANCE = 0.95, 0.01
"""Atypicality is one at this quantile of the specimens' distances from the mean, or at this many
centroid sizes if that is more."""
_REPORTED_MODES = 10
_DEFAULTS, _NO_PINS = AsmOptions(), np.empty(0)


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
    ) -> Solver[tuple[AsmEstimator, Report]]:
        model, report = yield from train(examples, structures, options, encoder, _fitted)
        return cls(model), report

    def segment(
        self, image: Image, starts: Sequence[Start] | None, options: AsmOptions, pins: Array
    ) -> Solver[Result]:
        return segment(image, self.model, starts, options, pins)

    def quick(self, options: AsmOptions) -> AsmOptions:
        return options

    def score(self, image: Image, objects: Sequence[Object]) -> list[Object]:
        """Objects that still have their fitted points keep their scores."""
        stale = [item for item in objects if item.points is None or not item.scores]
        judged = score_outlines(image, self.model.detector, stale) if stale else []
        if self.gives_landmarks and stale:
            judged = _with_landmark_support(image, self.model, judged)
        renewed = dict(zip(stale, judged))
        return [renewed.get(item, item) for item in objects]

    @property
    def detector(self) -> Detector:
        return self.model.detector

    @property
    def gives_landmarks(self) -> bool:
        return not self.model.has_outline

    def write(self, archive: Archive) -> None:
        self.model.write(archive)

    @classmethod
    def read(cls, archive: Archive, ndim: int) -> AsmEstimator:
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
    detector = model.detector
    steps = detect(
        detector, image, starts, ContourOptions(device=options.device), len(detector.classes) > 1
    )
    detections = yield from subtask(steps, 0, 0.5)
    return (yield from _fitted(model, image, detections, starts, options, pins))


def _fitted(
    model: AsmModel,
    image: Image,
    detections: list[Detection],
    starts: Sequence[Start] | None = None,
    options: AsmOptions = _DEFAULTS,
    pins: Array = _NO_PINS,
) -> Solver[Result]:
    several = len(model.detector.classes) > 1
    groups = (
        [detections] if several else [[detection] for detection in detections if detection.label]
    )
    drawn = {
        s.label: s.item.points * image.spacing for s in starts or [] if s.item.points is not None
    }
    learned = model.learned if options.appearance == "auto" else options.appearance == "learned"
    initial = [_initialise(model, group, drawn, learned) for group in groups]
    pinned = _pinned_points(pins, [points for _, points in initial])
    done: list[Object] = []
    for number, (group, (fitter, points)) in enumerate(zip(groups, initial)):
        for fitted in fitter.rounds(points, model.freedom, pinned[number]):
            preview = partial(_result, image, model, list(done), group, fitted)
            yield Progress("Fitting the shape", 0.5 + 0.5 * number / len(groups), preview)
        done += map(partial(_supported, image, model), group, _objects(image, model, group, fitted))
    if not model.detector.overlapping and model.has_outline:
        done = without_overlap(done)
    return Result(image.shape, tuple(done))


def _supported(image: Image, model: AsmModel, detection: Detection, item: Object) -> Object:
    """An outline is judged as one from anywhere else would be. Landmarks keep their own score."""
    if not model.has_outline or not item.mask.any():
        return item
    (judged,) = scored(image, detection.maps, [item], detection.projection)
    return replace(item, scores={**item.scores, "fit": judged.scores["fit"]})


def _with_landmark_support(image: Image, model: AsmModel, objects: list[Object]) -> list[Object]:
    """Landmarks are supported point by point, not by their hull. Other objects have no support."""
    fitter = Fitter(
        model, Pyramid.of(image, image.box, model.detector.step), [], False, model.learned
    )
    judged = []
    for item in objects:
        support = np.nan
        if item.points is not None and item.points.shape == model.points.mean.shape:
            points = item.points * image.spacing
            support = fitter.support(
                model.points.complete(points) if np.isnan(points).any() else points
            )
        judged.append(replace(item, scores={**item.scores, "fit": support}))
    return judged


def _initialise(
    model: AsmModel, group: list[Detection], drawn: dict[int, Array], learned: bool
) -> tuple[Fitter, Array]:
    """A fitter, and its first points."""
    classifier = group[0].maps.evidence.classifier
    placements = [detection.template() for detection in group]
    assert classifier is not None
    points, mirror = first_points(model, placements)
    given = [drawn.get(detection.label, np.empty(0)) for detection in group]
    if is_given := [len(part) for part in given] == np.bincount(model.point_classes).tolist():
        points = np.concatenate(given)
        if np.isnan(points).any():
            points = model.points.complete(points)
        mirror = model.is_mirrored(points)
    evidence = [detection.maps.evidence for detection in group]
    fitter = Fitter(model, classifier.pyramid, placements, mirror, learned, evidence)
    return fitter, points if is_given or model.has_outline else best_landmarks(
        fitter, points
    ).points


def _pinned_points(pins: Array, shapes: list[Array]) -> list[dict[int, Array]]:
    """For each shape, the pins that are nearest to it, by the index of their nearest point."""
    pinned: list[dict[int, Array]] = [{} for _ in shapes]
    if not shapes:
        return pinned
    for pin in pins:
        distances = np.linalg.norm(np.array(shapes) - pin, axis=2)
        shape, index = divmod(int(distances.argmin()), distances.shape[1])
        pinned[shape][index] = pin
    return pinned


def _result(
    image: Image, model: AsmModel, done: list[Object], group: list[Detection], fitted: Fitted
) -> Result:
    return Result(image.shape, (*done, *_objects(image, model, group, fitted)))


def _objects(image: Image, model: AsmModel, group: list[Detection], fitted: Fitted) -> list[Object]:
    aligned = model.aligned_shape(fitted.points, fitted.mirror)
    weights = model.points.weights(aligned)
    typical = np.quantile(
        np.linalg.norm(model.aligned - model.points.mean, axis=(1, 2)), _TYPICAL_QUANTILE
    )
    scores = {
        "fit": fitted.quality,
        "atypicality": float(
            np.linalg.norm(aligned - model.points.mean) / max(typical, _MIN_TYPICAL_DISTANCE)
        ),
        **{f"mode_{k}": float(w) for k, w in enumerate(weights[:_REPORTED_MODES], 1)},
    }
    pixels = fitted.points / image.spacing
    objects = []
    for class_index, detection in enumerate(group):
        own = np.flatnonzero(model.point_classes == class_index)
        if not model.has_outline:
            item = Object.of_points(pixels, image.shape, detection.label, model.semilandmarks)
        else:
            faces = model.faces[model.point_classes[model.faces[:, 0]] == class_index] - own[0]
            box = image.around(fitted.points[own].min(0), fitted.points[own].max(0))
            low, high = bounds(box)
            mask = enclosed(pixels[own] - low, faces, tuple(high - low))
            curve = pixels[own] if image.ndim == 2 and len(rings_in(faces)) == 1 else None
            item = Object(detection.label, box, mask, curve=curve, points=pixels[own]).cropped()
        is_inferred = fitted.is_inferred[own]
        share = {"inferred": float(is_inferred.mean())}
        objects.append(replace(item, scores=scores | share, inferred=pixels[own][is_inferred]))
    return objects
