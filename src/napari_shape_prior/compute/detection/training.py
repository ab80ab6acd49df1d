"""Train a detector: first the shapes, then appearance, then what to expect of held-out objects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..appearance.annotations import AnnotatedImage, Annotation, core_margin
from ..appearance.completeness import UNLABELLED_IMAGE
from ..appearance.network import NetworkAppearance
from ..appearance.occluders import with_occluders
from ..appearance.prediction import Appearance
from ..appearance.training import AppearanceTrainer, ClassTraits, EncoderSource
from ..core.coverage import Coverage
from ..core.examples import Example, main_parts, objects_overlap
from ..core.image import Image
from ..core.options import ManifoldOptions
from ..core.progress import Progress, Solver, as_one_step, map_interim, subtask
from ..core.report import HeldOut, Report, compared
from ..core.results import Result
from ..core.runtime import Array
from ..shapes.distance import SignedDistance
from .detector import Detection, class_maps, detect_all, predict
from .model import Detector, Expectations, ObjectClass
from .prior import ShapePrior
from .self_training import self_train
from .validation import ValidationImage, measure_expectations

HELD_OUT_EVERY = 5
_MANY_IMAGES = 8
"""From so many images on, whole ones are held out. Of fewer, single objects are."""
_MAX_VALIDATION_IMAGES, _MAX_VALIDATION_OBJECTS = 8, {2: 120, 3: 12}
_MIN_HELD_OUT = 12
"""Fewer held-out instances may all be hard ones by chance. What to expect of an object is then
measured on others too."""
_MAX_REPEATS = 8
"""A held-out object is hidden in at most so many ways."""
_MIN_VOLUME_QUANTILE, _MIN_VOLUME_FACTOR, _MIN_VOLUME_RANGE = 0.05, 0.7, (0.04, 0.2)
"""A proposal is debris below a fraction of the smallest examples' volume, within limits that are
fractions of the median volume."""
_CONNECTED_SHARE = 0.85
_UNMEASURED = Expectations(quality=0.05, template_quality=0.0)
"""For an interim detector, whose right outlines may have any quality. It keeps nearly all
proposals, and does not search."""


@dataclass(frozen=True, eq=False)
class PartlyTrained:
    """A ``detector`` whose appearance has yet to learn from the held-out objects.

    annotations
        For each example, its objects.
    places
        For each class: which annotations its manifold's examples are, as pairs of indices.
    validation
        Images with held-out objects. Their maps belong to ``blind``, which is the detector without
        the held-out shapes too.
    """

    detector: Detector
    blind: Detector
    annotations: list[list[Annotation]]
    places: list[list[tuple[int, int]]]
    trainer: AppearanceTrainer | None
    validation: list[ValidationImage]

    def occluded_validation(self, wanted: int, device: str) -> Solver[list[ValidationImage]]:
        """The validation images with held-out objects partly hidden, if there is a network.

        Fewer objects than ``wanted`` are hidden in several ways, so that no lucky guess decides.
        """
        appearance, images = self.blind.appearance, []
        unseen = [one for one in self.validation if any(a.held_out for a in one.references)]
        if isinstance(appearance, NetworkAppearance) and unseen:
            held_out = sum(a.held_out for one in unseen for a in one.references)
            repeats = int(np.clip(wanted // held_out, 1, _MAX_REPEATS))
            for seed, one in enumerate(unseen * repeats):
                copy = with_occluders(one.annotated, seed)
                maps = yield from predict(self.blind, copy.image, copy.box, device)
                images.append(ValidationImage(copy, maps, ()))
        return images

    def held_out(
        self, outline: Callable[[Image, list[Detection]], Solver[Result]]
    ) -> Solver[list[HeldOut]]:
        """How well a method does with no starts, given how it outlines what ``blind`` detects."""
        cases: list[HeldOut] = []
        for one in self.validation:
            annotated = one.annotated
            result = yield from outline(annotated.image, (yield from detect_all(one.maps)))
            truths = [annotation.item for annotation in one.references]
            structures = self.blind.classes[0].is_structure
            own = compared(
                truths, result.objects, structures, annotated.image.spacing, annotated.coverage
            )
            cases += [replace(c, is_seen=not a.held_out) for c, a in zip(own, one.references)]
        return cases

    def complete(self, held_out: list[HeldOut]) -> Solver[tuple[Detector, Report]]:
        """Go on training, with all objects."""
        trainer = self.trainer
        if trainer is None:
            return self.detector, Report()
        agreement = {trainer.indices[k]: dice for k, dice in trainer.agreement().items()}
        finding = self_train(self.detector, trainer, held_out)
        taught = yield from as_one_step(finding, "Finding unlabelled objects", 0)
        yield from trainer.train_with_held_out()
        report = Report(held_out, agreement, trainer.is_partial, taught)
        return _with_appearance(self.detector, trainer, trainer.appearance()), report


def train_without_held_out(
    examples: Sequence[Example],
    structures: bool,
    options: ManifoldOptions,
    encoder: EncoderSource,
    keep_truncated: bool = False,
) -> Solver[PartlyTrained]:
    """Learn one class of instances, or with ``structures`` one for each label value.

    Objects that the border cuts teach appearance but not shape, unless ``keep_truncated``.
    """
    labels = sorted({o.label for e in examples for o in e.objects}) if structures else [0]
    annotations = yield from subtask(_annotated(examples, labels), 0, 0.03)
    classes, all_places = [], []
    for index, label in enumerate(labels):
        yield Progress("Learning the shapes", 0.03)
        places = _shape_examples(examples, annotations, index, keep_truncated)
        if structures and len(places) < 2:
            raise ValueError(f"Label {label} is outlined only once. Outline it in more images.")
        prior, poses = ShapePrior.fit([annotations[k][j].shape for k, j in places], options)
        for (k, j), linear in zip(places, poses):
            annotations[k][j] = replace(annotations[k][j], linear=linear)
        classes.append(_object_class(label, prior, index, annotations, places))
        all_places.append(places)
    detector = Detector(tuple(classes), None, 1.0, objects_overlap(examples))
    if not examples[0].has_image:
        return PartlyTrained(detector, detector, annotations, all_places, None, [])

    yield Progress("Preparing the images", 0.08)
    rotations = [own.prior.max_rotation for own in classes if own.prior.max_rotation is not None]
    traits = ClassTraits(
        [_median_inradius(annotations, places) for places in all_places],
        instances=not structures,
        overlapping=detector.overlapping,
        max_rotation=max(rotations) if structures and rotations else None,
    )
    images = [
        AnnotatedImage(e.image, e.image.box, own, _coverage(e, labels, options.outlined))
        for e, own in zip(examples, annotations)
    ]
    trainer = AppearanceTrainer(images, traits, options, encoder)
    lenient = replace(detector, classes=tuple(replace(c, expected=_UNMEASURED) for c in classes))
    interim = partial(_with_appearance, lenient, trainer)
    yield from subtask(map_interim(trainer.train_without_held_out(), interim), 0.1, 0.95)
    detector = _with_appearance(detector, trainer, trainer.appearance())
    held_out = [np.array([annotations[k][j].held_out for k, j in own]) for own in all_places]
    blind = _without_shapes(detector, held_out)
    validation = yield from as_one_step(
        _validation(blind, trainer, options.device), "Validating", 0.95
    )
    expected = [measure_expectations(validation, index) for index in range(len(classes))]

    def expecting(old: Detector) -> Detector:
        return replace(
            old, classes=tuple(replace(c, expected=e) for c, e in zip(old.classes, expected))
        )

    blind = expecting(blind)
    validation = [
        replace(one, maps=[replace(m, object_class=c) for m, c in zip(one.maps, blind.classes)])
        for one in validation
    ]
    return PartlyTrained(expecting(detector), blind, annotations, all_places, trainer, validation)


def _annotated(examples: Sequence[Example], labels: list[int]) -> Solver[list[list[Annotation]]]:
    """Each object with its shape. Its pose is only its size, until its class is aligned."""
    structures = labels != [0]
    by_image = structures or sum(bool(e.objects) for e in examples) >= _MANY_IMAGES
    annotations: list[list[Annotation]] = []
    count = images = 0
    for k, example in enumerate(examples):
        yield Progress("Measuring the outlines", k / len(examples))
        annotations.append([])
        for item in example.objects:
            shape = SignedDistance.of(item, example.image.spacing)
            index = labels.index(item.label) if structures else 0
            held_out = (images if by_image else count) % HELD_OUT_EVERY == 1
            if example.held_out is not None:
                held_out = item.label in example.held_out
            linear = np.eye(shape.phi.ndim) * shape.radius
            annotations[k].append(Annotation(item, shape, index, linear, held_out))
            count += 1
        images += bool(example.objects)
    return annotations


def _coverage(example: Example, labels: list[int], outlined: str) -> Coverage:
    """Unless all is outlined, an image with no outlines, or a missing structure, is unknown."""
    if outlined == "all":
        return example.coverage
    if not example.objects:
        return replace(example.coverage, completeness=UNLABELLED_IMAGE)
    present = {item.label for item in example.objects}
    missing = tuple(k for k, label in enumerate(labels) if label and label not in present)
    return replace(example.coverage, missing=missing)


def _shape_examples(
    examples: Sequence[Example],
    annotations: list[list[Annotation]],
    index: int,
    keep_truncated: bool,
) -> list[tuple[int, int]]:
    """Where a class's annotations are, without those cut by the border unless too few remain."""
    places = [
        (k, j)
        for k, row in enumerate(annotations)
        for j, a in enumerate(row)
        if a.class_index == index
    ]
    whole = [
        (k, j)
        for k, j in places
        if not annotations[k][j].item.is_truncated(examples[k].image.shape)
    ]
    return whole if not keep_truncated and len(whole) >= max(2, len(places) // 5) else places


def _median_inradius(annotations: list[list[Annotation]], places: list[tuple[int, int]]) -> float:
    return float(np.median([annotations[k][j].shape.inradius for k, j in places]))


def _object_class(
    label: int,
    prior: ShapePrior,
    index: int,
    annotations: list[list[Annotation]],
    places: list[tuple[int, int]],
) -> ObjectClass:
    own = [a for row in annotations for a in row if a.class_index == index]
    volumes = [a.shape.volume for a in own]
    min_volume = np.clip(
        _MIN_VOLUME_FACTOR * np.quantile(volumes, _MIN_VOLUME_QUANTILE),
        *np.multiply(_MIN_VOLUME_RANGE, np.median(volumes)),
    )
    in_one_piece = np.mean([len(main_parts(annotations[k][j].item)) == 1 for k, j in places])
    margin = core_margin(_median_inradius(annotations, places))
    return ObjectClass(
        label, prior, margin, float(min_volume), bool(in_one_piece > _CONNECTED_SHARE)
    )


def _with_appearance(
    detector: Detector, trainer: AppearanceTrainer, appearance: Appearance
) -> Detector:
    mlps = trainer.boundary_mlps()
    classes = tuple(replace(own, boundary_mlp=mlp) for own, mlp in zip(detector.classes, mlps))
    return Detector(classes, appearance, trainer.step, detector.overlapping)


def _without_shapes(detector: Detector, held_out: Sequence[Array]) -> Detector:
    """A detector whose templates leave out the held-out shapes."""
    classes = tuple(
        replace(own, prior=replace(own.prior, templates=own.prior.templates.without(held)))
        for own, held in zip(detector.classes, held_out)
    )
    return replace(detector, classes=classes)


def _validation(
    blind: Detector, trainer: AppearanceTrainer, device: str
) -> Solver[list[ValidationImage]]:
    assert blind.appearance is not None
    images: list[ValidationImage] = []
    objects = 0
    held_out = sum(a.held_out for one in trainer.images for a in one.annotations)
    uses_all = 0 < held_out < _MIN_HELD_OUT and not blind.classes[0].is_structure
    pairs = sorted(
        zip(trainer.images, trainer.pyramids),
        key=lambda pair: not any(a.held_out for a in pair[0].annotations),
    )
    for one, pyramid in pairs:
        references = [a for a in one.annotations if a.held_out or uses_all]
        limit = _MAX_VALIDATION_OBJECTS[one.image.ndim]
        if references and len(images) < _MAX_VALIDATION_IMAGES and objects < limit:
            prediction = yield from blind.appearance.predict(one.image, one.box, pyramid, device)
            images.append(ValidationImage(one, class_maps(blind, prediction, pyramid), references))
            objects += len(references)
    return images
