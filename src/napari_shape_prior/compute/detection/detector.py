"""Apply a detector to an image: predict the maps, and find each class's objects in them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..appearance.boundary import BoundaryClassifier
from ..appearance.prediction import Prediction
from ..appearance.pyramid import Pyramid
from ..core.grid import Box, bounds, connected_groups, intersecting_pairs
from ..core.image import Image
from ..core.interpolation import sample
from ..core.options import ContourOptions
from ..core.progress import Solver, subtask
from ..core.runtime import Array
from ..shapes.distance import SignedDistance
from ..shapes.starts import Start
from ..shapes.templates import Placements
from .evidence import Evidence
from .hypotheses import Hypotheses
from .model import Detector, ObjectClass
from .shapes_only import contrast_prediction

_DEFAULTS = ContourOptions()
_PREDICTION_TIME = 0.5
"""The share of the progress bar that appearance takes."""
_TEMPLATE_REACHES, _LAST_REACH = (0.3, 0.2), 0.15
"""In inradii: for a template that was fitted to a proposal, and for any."""
_MIN_FILLED = 0.25
"""The mean probability of being inside, below which a template lies on background."""
_CLICK_LOGIT, _MAX_CLICK_GAIN = 4.0, 10.0
"""A click raises the logit to the first, but by no more than the second: sure background stays."""
_CLICK_WIDTH = 1.2
"""In core margins."""


@dataclass(frozen=True, eq=False)
class ClassMaps:
    """What appearance says about the class with an ``index``, in a part of an image."""

    object_class: ObjectClass
    index: int
    prediction: Prediction
    evidence: Evidence
    overlapping: bool


@dataclass(frozen=True, eq=False)
class Detection:
    """One object: a free-form ``shape`` with its ``projection``, or that template alone.

    The ``label`` is 0 for an object that nobody asked for, but that touches one with a start.
    ``start`` is set if the object's contour must set out from there, as it was drawn.
    """

    label: int
    maps: ClassMaps
    projection: Placements
    shape: SignedDistance | None
    start: Start | None = None

    @property
    def is_supported(self) -> bool:
        """Whether the image shows it: as a proposal, or in much of the template's interior."""
        evidence = self.maps.evidence
        inside = sample(evidence.inside, evidence.grid.indices(self.projection.interior))
        return self.shape is not None or bool(inside.mean() > _MIN_FILLED)

    def template(self) -> Placements:
        """The template that follows the object's boundary best, for a method that needs one."""
        reaches = _TEMPLATE_REACHES if self.shape is not None and self.start is None else ()
        return self.maps.evidence.refine_on_boundaries(self.projection, [*reaches, _LAST_REACH])


def class_maps(
    detector: Detector, prediction: Prediction, pyramid: Pyramid | None
) -> list[ClassMaps]:
    found = []
    for index, own in enumerate(detector.classes):
        classifier = (
            BoundaryClassifier(own.boundary_mlp, pyramid) if own.boundary_mlp and pyramid else None
        )
        evidence = Evidence(
            prediction.inside[index],
            prediction.core[index],
            prediction.grid,
            own.core_margin,
            prediction.visibility,
            classifier,
        )
        found.append(ClassMaps(own, index, prediction, evidence, detector.overlapping))
    return found


def predict(detector: Detector, image: Image, box: Box, device: str) -> Solver[list[ClassMaps]]:
    if detector.appearance is None:
        raise ValueError(
            "This model was trained on shapes alone, so it cannot find or judge objects by itself. "
            "Give starts, or train it with the images."
        )
    image = detector.appearance.with_intensity_range(image, box)
    pyramid = Pyramid.of(image, box, detector.step)
    prediction = yield from detector.appearance.predict(image, box, pyramid, device)
    return class_maps(detector, prediction, pyramid)


def detect(
    detector: Detector,
    image: Image,
    starts: Sequence[Start] | None,
    options: ContourOptions,
    every_class: bool = False,
) -> Solver[list[Detection]]:
    """An object for each start, or without starts every object that the detector finds.

    With ``every_class`` there is one of each structure, and a start only places its own.
    """
    if starts is None or every_class:
        return (yield from _in_whole_image(detector, image, starts or [], options))
    found: list[Detection] = []
    reach = max(object_class.search.reach for object_class in detector.classes)
    spans = np.array([bounds(start.box) for start in starts]) * image.spacing
    pairs, done = intersecting_pairs(spans[:, 0] - reach, spans[:, 1] + reach), 0
    for rows in connected_groups(len(starts), pairs):
        steps = _near_starts(detector, image, [starts[k] for k in rows], reach, options)
        found += yield from subtask(steps, done / len(starts), (done + len(rows)) / len(starts))
        done += len(rows)
    return found


def detect_in(
    maps: ClassMaps, starts: Sequence[Start], options: ContourOptions = _DEFAULTS
) -> Solver[list[Detection]]:
    """The objects of one class. Those of the starts come first, with their labels."""
    maps = _with_clicks(maps, [start.position for start in starts if start.is_click])
    hypotheses = Hypotheses(
        maps.object_class, maps.index, maps.prediction, maps.evidence, starts, maps.overlapping
    )
    chosen = yield from hypotheses.solve(options.search)
    if chosen is None:
        return []
    found = [
        Detection(0, maps, chosen.placements[row : row + 1], shape)
        for row, shape in enumerate(chosen.shapes)
    ]
    for row, start in enumerate(starts):
        found[row] = replace(found[row], label=start.label)
        if (start.settled or options.begin == "as-drawn") and not start.is_click:
            projection = maps.object_class.prior.project([start.shape], maps.evidence.visible)
            found[row] = Detection(start.label, maps, projection, start.shape, start)
    return found


def _with_clicks(maps: ClassMaps, clicks: Sequence[Array]) -> ClassMaps:
    """A click is evidence too. It raises the logits around it, where they see background."""
    grid, width = maps.evidence.grid, _CLICK_WIDTH * maps.object_class.core_margin
    logits = maps.evidence.inside_logits
    for click in clicks:
        lacking = _CLICK_LOGIT - sample(maps.evidence.inside_logits, grid.indices(click[None]))[0]
        if lacking > _CLICK_LOGIT and maps.evidence.hidden(click[None])[0] < 0.5:
            logits = logits.copy() if logits is maps.evidence.inside_logits else logits
            box = grid.around(click - 3 * width, click + 3 * width)
            squares = np.square((grid.part(box).positions() - click) / width).sum(-1)
            logits[box] += min(lacking, _MAX_CLICK_GAIN) * np.exp(-squares / 2)
    if logits is maps.evidence.inside_logits:
        return maps
    inside = maps.prediction.inside.copy()
    inside[maps.index] = logits
    prediction = replace(maps.prediction, inside=inside)
    return replace(
        maps, prediction=prediction, evidence=replace(maps.evidence, inside_logits=logits)
    )


def _in_whole_image(
    detector: Detector, image: Image, starts: Sequence[Start], options: ContourOptions
) -> Solver[list[Detection]]:
    steps = predict(detector, image, image.box, options.device)
    all_maps = yield from subtask(steps, 0, _PREDICTION_TIME)
    steps_of_classes = detect_all(all_maps, starts, options)
    return (yield from subtask(steps_of_classes, _PREDICTION_TIME, 1))


def detect_all(
    all_maps: Sequence[ClassMaps], starts: Sequence[Start] = (), options: ContourOptions = _DEFAULTS
) -> Solver[list[Detection]]:
    """Every object that the maps show. A start only places its own structure."""
    found, shares = [], np.linspace(0, 1, len(all_maps) + 1).tolist()
    for maps, own in zip(all_maps, _by_class(all_maps, starts)):
        steps_of_class = detect_in(maps, own[:1], options)
        objects = yield from subtask(steps_of_class, *shares[maps.index : maps.index + 2])
        objects = (
            objects[:1] if own else sorted(objects, key=lambda d: tuple(d.projection.shift[0]))
        )
        label = maps.object_class.label
        found += [replace(d, label=label or number) for number, d in enumerate(objects, 1)]
    return found


def _near_starts(
    detector: Detector, image: Image, starts: list[Start], reach: float, options: ContourOptions
) -> Solver[list[Detection]]:
    """Look around some starts, and further if an object turns out to be abnormally large."""
    spans = np.array([bounds(start.box) for start in starts]) * image.spacing
    low, high, context = spans[:, 0].min(0), spans[:, 1].max(0), detector.context
    while True:
        box = image.around(low - reach - context, high + reach + context)
        if detector.appearance is None:
            prediction = contrast_prediction(image, box, detector, starts, options)
            all_maps = class_maps(detector, prediction, None)
        else:
            steps = predict(detector, image, box, options.device)
            all_maps = yield from subtask(steps, 0, _PREDICTION_TIME)
        found = []
        for maps, own in zip(all_maps, _by_class(all_maps, starts)):
            if own:
                steps_of_class = detect_in(maps, own, options)
                found += yield from subtask(steps_of_class, _PREDICTION_TIME, 1)
        if not any(
            d.label and d.shape and _leaves(d.shape, box, image, context / 2) for d in found
        ):
            return found
        reach = 2 * reach + context


def _leaves(shape: SignedDistance, box: Box, image: Image, margin: float) -> bool:
    """Whether a shape comes near a side of a box beyond which the image goes on."""
    low, high = bounds(box)
    before = (shape.boundary.min(0) < low * image.spacing + margin) & (low > 0)
    after = (shape.boundary.max(0) > high * image.spacing - margin) & (high < image.shape)
    return bool((before | after).any())


def _by_class(all_maps: Sequence[ClassMaps], starts: Sequence[Start]) -> list[list[Start]]:
    """Give each start to the class that the image shows there; on a tie, that of its label."""
    if len(all_maps) == 1:
        return [list(starts)]
    groups: list[list[Start]] = [[] for _ in all_maps]
    for start in starts:
        positions = start.position[None] if start.is_click else start.shape.interior
        indices = all_maps[0].evidence.grid.indices(positions)
        logits = [
            sample(maps.evidence.inside_logits, indices).mean()
            + (maps.object_class.label == start.label)
            for maps in all_maps
        ]
        groups[int(np.argmax(logits))].append(start)
    return groups
