"""Segment with a shape manifold: detect the objects, evolve their contours, and score them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...appearance.training import EncoderSource
from ...contours import solve
from ...core.archive import Archive
from ...core.examples import Example
from ...core.image import Image
from ...core.options import ContourOptions, LevelSetOptions, ManifoldOptions
from ...core.progress import Solver, as_one_step, map_interim, subtask
from ...core.report import Report
from ...core.results import Object, Result
from ...core.runtime import Array
from ...detection.detector import Detection, detect
from ...detection.model import Detector
from ...detection.scoring import score_outlines, scored
from ...detection.training import train_without_held_out
from ...shapes.starts import Start
from ...shapes.templates import Placements
from ..contract import Estimator, Tiling
from .calibration import MAX_OBJECTS, PROJECTIONS, SHAPES_ONLY_WEIGHTS, USUAL_WEIGHTS, fit_weights
from .energy import TERMS, ModelForces

_FIRST_STAGE, _CALIBRATED = 0.68, 0.72
"""Shares of the progress bar."""


@dataclass(frozen=True, eq=False)
class ShapeContourModel:
    """``weights`` has, for each way of projecting, the energy's weights as (classes, terms)."""

    detector: Detector
    weights: Mapping[str, Array]
    gives_landmarks = False

    @classmethod
    def train(
        cls,
        examples: Sequence[Example],
        structures: bool,
        options: ManifoldOptions,
        encoder: EncoderSource,
    ) -> Solver[tuple[ShapeContourModel, Report]]:
        if any(item.points is not None for example in examples for item in example.objects):
            raise ValueError(
                "A manifold learns from outlines, not points. Give masks, or train an asm."
            )
        steps = train_without_held_out(examples, structures, options, encoder)
        trained = yield from subtask(map_interim(steps, cls._uncalibrated), 0, _FIRST_STAGE)
        count = len(trained.detector.classes)
        rows = [dict.fromkeys(PROJECTIONS, SHAPES_ONLY_WEIGHTS)] * count
        if trained.trainer is not None:
            stage = "Weighing shape against appearance"
            hiding = trained.occluded_validation(
                MAX_OBJECTS[examples[0].image.ndim], options.device
            )
            occluded = yield from as_one_step(hiding, stage, _FIRST_STAGE)
            for index in range(count):
                fitting = fit_weights(trained.validation, occluded, index)
                rows[index] = yield from as_one_step(fitting, stage, _FIRST_STAGE)
        weights = {way: np.array([row[way] for row in rows]) for way in PROJECTIONS}
        blind = partial(
            cls(trained.blind, weights)._outlined, starts=None, options=LevelSetOptions()
        )
        held_out = yield from as_one_step(trained.held_out(blind), "Validating", _CALIBRATED)
        detector, report = yield from subtask(trained.complete(held_out), _CALIBRATED, 1)
        return cls(detector, weights), report

    @classmethod
    def _uncalibrated(cls, detector: Detector) -> ShapeContourModel:
        weights = np.tile(USUAL_WEIGHTS, (len(detector.classes), 1))
        return cls(detector, dict.fromkeys(PROJECTIONS, weights))

    def segment(
        self, image: Image, starts: Sequence[Start] | None, options: ContourOptions, pins: Array
    ) -> Solver[Result]:
        detections = yield from subtask(detect(self.detector, image, starts, options), 0, 0.5)
        return (yield from self._outlined(image, detections, starts, options, pins))

    def _outlined(
        self,
        image: Image,
        detections: list[Detection],
        starts: Sequence[Start] | None,
        options: ContourOptions,
        pins: Array | None = None,
    ) -> Solver[Result]:
        pinned = {} if pins is None else solve.pins_by_label(starts or [], pins)
        move = solve.mover(options, image.ndim, pinned, advection=False)
        if starts is None:  # the search places a structure even where no pixel looks like it
            detections = [detection for detection in detections if detection.is_supported]
        forces = ModelForces(image, detections, self.weights[options.projection], options)
        contours = yield from solve.evolve_with_progress(
            forces, move, partial(solve.outlines_of, image.shape)
        )
        items = {k: contour.to_object() for k, contour in enumerate(contours) if contour.label}
        problems = [
            f"The outline of start {item.label} vanished: the model sees only background there. "
            "Start on an object, or add examples that look like it."
            for item in items.values()
            if starts is not None and not item.mask.any()
        ]
        objects = []
        for maps, rows in forces.by_class([k for k in items if items[k].mask.any()]).items():
            own = [
                items[k].largest_part() if maps.object_class.connected else items[k] for k in rows
            ]
            projections = Placements.join([forces.projections[k] for k in rows])
            objects += scored(image, maps, own, projections)
        merge = solve.topology_of(options) == "merge"
        return solve.finished(image.shape, objects, not self.detector.overlapping, merge, problems)

    def quick(self, options: ContourOptions) -> ContourOptions:
        return replace(options, search=options.search and self.detector.classes[0].is_structure)

    def score(self, image: Image, objects: Sequence[Object]) -> list[Object]:
        return score_outlines(image, self.detector, objects)

    @property
    def tiling(self) -> Tiling | None:
        detector, first = self.detector, self.detector.classes[0]
        margin = first.search.reach + detector.context / 2
        return None if first.is_structure else Tiling(detector.step, margin, detector.overlapping)

    def write(self, archive: Archive) -> None:
        self.detector.write(archive / "detector")
        for way, weights in self.weights.items():
            (archive / "weights" / way).put(**dict(zip(TERMS, weights.T)))

    @classmethod
    def read(cls, archive: Archive, ndim: int) -> ShapeContourModel:
        detector = Detector.read(archive / "detector", ndim)
        count = len(detector.classes)
        weights = {
            way: np.stack([(archive / "weights" / way).array(term, count) for term in TERMS], 1)
            for way in PROJECTIONS
        }
        return cls(detector, weights)


ESTIMATOR: type[Estimator] = ShapeContourModel
