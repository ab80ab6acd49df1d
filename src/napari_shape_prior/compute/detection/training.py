"""Train a manifold model: shapes, then appearance, then the weights, on held-out examples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..appearance.samples import Specimen
from ..appearance.training import Course, rim_of
from ..core.examples import Example, main_parts, objects_overlap
from ..core.options import ManifoldOptions
from ..core.progress import Progress, Solver, subtask
from ..core.runtime import Array
from ..manifold.manifold import Manifold
from ..methods.shape_contour.calibration import tuned
from ..shapes.distance import SignedDistance
from .model import USUAL_WEIGHTS, ManifoldModel, ObjectClass
from .search import Habits


@dataclass(frozen=True, eq=False)
class Apprentice:
    """A model that has yet to learn from its held-out examples, and so can be judged on them.

    ``places`` says, for each family, which ``specimens`` its manifold's examples are.
    """

    trial: ManifoldModel
    classes: list[ObjectClass]
    specimens: list[list[Specimen]]
    places: list[list[tuple[int, int]]]
    course: Course | None

    def complete(self) -> Solver[ManifoldModel]:
        if self.course is None:
            return self.trial
        yield from self.course.complete()
        return _model(self.classes, self.course)


def train(
    examples: Sequence[Example], structures: bool, options: ManifoldOptions
) -> Solver[ManifoldModel]:
    """Learn one family of instances, or with ``structures`` one for each label value."""
    if any(item.points is not None for example in examples for item in example.objects):
        raise ValueError(
            "A manifold learns from outlines, not points. Give masks, or train an asm."
        )
    learner = yield from subtask(apprentice(examples, structures, options), 0, 0.7)
    return (yield from subtask(learner.complete(), 0.7, 1))


def apprentice(
    examples: Sequence[Example], structures: bool, options: ManifoldOptions, keep_cut: bool = False
) -> Solver[Apprentice]:
    """Learn from all but the held-out examples. ``keep_cut`` keeps shapes that the border cuts."""
    labels = sorted({o.label for e in examples for o in e.objects}) if structures else [0]
    specimens: list[list[Specimen]] = []
    for k, example in enumerate(examples):
        yield Progress("Measuring the outlines", 0.08 * k / len(examples))
        before = sum(map(len, specimens))
        specimens.append([])
        for n, item in enumerate(example.objects, before):
            shape = SignedDistance.of(item, example.image.spacing)
            family = labels.index(item.label) if structures else 0
            # Whole images are held out when there are enough of them.
            held_out = (k if structures or len(examples) >= 8 else n) % 4 == 1
            linear = np.eye(shape.phi.ndim) * shape.radius
            specimens[k].append(Specimen(item, shape, family, linear, held_out))

    classes, depths, unseen, all_places = [], [], [], []
    habits = Habits(recurring=structures, overlapping=objects_overlap(examples))
    for number, label in enumerate(labels):
        yield Progress("Learning the shapes", 0.1)
        places = _whole(examples, specimens, number, keep_cut)
        all_places.append(places)
        own = [specimens[k][j] for k, j in places]
        if structures and len(own) < 2:
            raise ValueError(f"Label {label} is outlined only once. Outline it in more images.")
        manifold = Manifold.fit([specimen.shape for specimen in own], options)
        for (k, j), linear in zip(places, manifold.linear):
            specimens[k][j] = replace(specimens[k][j], linear=linear)
        depths.append(float(np.median([specimen.shape.inradius for specimen in own])))
        unseen.append(np.array([specimen.held_out for specimen in own]))
        connected = bool(np.mean([len(main_parts(specimen.item)) == 1 for specimen in own]) > 0.85)
        own_habits = replace(habits, connected=connected)
        classes.append(
            ObjectClass(label, manifold, rim_of(depths[-1]), own_habits, USUAL_WEIGHTS, None)
        )
    if not examples[0].has_image:
        return Apprentice(
            ManifoldModel(tuple(classes), None, 1.0), classes, specimens, all_places, None
        )

    oriented = structures and any(family.manifold.max_rotation is not None for family in classes)
    course = Course(examples, specimens, depths, oriented, habits)
    yield from subtask(course.begin(), 0.2, 0.8)
    yield Progress("Weighing shape against appearance", 0.8)
    classes = tuned(_without(_model(classes, course), unseen), classes, course)
    return Apprentice(_model(classes, course), classes, specimens, all_places, course)


def _whole(
    examples: Sequence[Example], specimens: list[list[Specimen]], family: int, keep_cut: bool
) -> list[tuple[int, int]]:
    """Where a family's specimens are, without those cut by the border unless too few remain."""
    places = [
        (k, j) for k, row in enumerate(specimens) for j, s in enumerate(row) if s.family == family
    ]
    whole = [
        (k, j) for k, j in places if not specimens[k][j].item.is_truncated(examples[k].image.shape)
    ]
    return whole if not keep_cut and len(whole) >= max(2, len(places) // 5) else places


def _model(classes: Sequence[ObjectClass], course: Course) -> ManifoldModel:
    taught = tuple(replace(f, boundary=net) for f, net in zip(classes, course.boundaries()))
    return ManifoldModel(taught, course.regions(), course.step)


def _without(model: ManifoldModel, unseen: Sequence[Array]) -> ManifoldModel:
    """A model whose templates leave out the held-out shapes."""
    classes = tuple(
        replace(f, manifold=replace(f.manifold, templates=f.manifold.templates.without(held)))
        for f, held in zip(model.classes, unseen)
    )
    return replace(model, classes=classes)
